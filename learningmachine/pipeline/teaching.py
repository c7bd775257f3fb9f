"""Have a trained model add its answers to the rows that another is to learn from."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain
from typing import Any

from tqdm import tqdm

from learningmachine.data.rows import Rows
from learningmachine.data.tables.table import Table, fold
from learningmachine.errors import UserError, counted, listed, quoted
from learningmachine.pipeline.codec import Codec, soft_column
from learningmachine.pipeline.corpus import read_inputs
from learningmachine.pipeline.model import Model
from learningmachine.problems.problem import Problem, Rendering

log = logging.getLogger(__name__)


def taught_by(teacher: Codec, student: Codec) -> dict[str, str]:
    """For each target of the student, the teacher's target of the same column."""
    known = {fold(problem.column): name for name, problem in teacher.problems.items()}
    for problem in student.problems.values():
        if not problem.teachable:
            raise UserError(f"{problem.kind} cannot be distilled. Train it without a teacher.")
        theirs = known.get(fold(problem.column))
        if not theirs or teacher.problems[theirs].kind != problem.kind:
            offered = (f"{p.column} ({p.kind})" for p in teacher.problems.values())
            raise UserError(
                f"the student predicts {quoted(f'{problem.column} ({problem.kind})')}, but the"
                f" teacher {listed(offered)}. Give them the same target."
            )
    return {name: known[fold(problem.column)] for name, problem in student.problems.items()}


def unlabelled_rows(student: Codec) -> Iterator[Rows]:
    """Those of `data.unlabelled`, with empty labels whatever the file has."""
    config = student.config
    wanted = student.wanted(labels=False)
    for source in filter(None, [config.data.unlabelled]):
        for rows in read_inputs(source, config.data, wanted, config.inputs):
            weights = (keys.row_weights for keys in config.targets.values() if keys.row_weights)
            blank = {column: [None] * len(rows) for column in [*wanted.labels, *weights]}
            if len(rows):
                yield replace(rows, table=rows.table.with_columns(blank))


def teach(teacher: Model, student: Codec, chunks: Iterable[Rows]) -> Iterator[Rows]:
    """Add the teacher's soft answers. Its answer also fills each label that is missing."""
    problems = [teacher.codec.problems[name] for name in taught_by(teacher.codec, student).values()]
    strange: dict[str, set[str]] = {problem.column: set() for problem in problems}
    count = 0
    with tqdm(desc="teacher", unit="row", leave=False, disable=None) as bar:
        for rows in chunks:
            for problem in problems:
                strange[problem.column] |= _strange_labels(problem, rows)
            yield _taught(teacher, student, rows)
            bar.update(len(rows))
            count += len(rows)
    log.info("The teacher has answered %s.", counted(count, "row"))
    for column, labels in strange.items():
        if labels:
            log.warning(
                "The teacher does not know %s of column %s, and speaks against them. Rename them,"
                " or lower training.teacher.weight.",
                *(listed(sorted(labels)), quoted(column)),
            )


def _strange_labels(teachers: Problem, rows: Rows) -> set[str]:
    strange = teachers.unseen(rows)
    if strange and len(strange) == len(set(chain.from_iterable(teachers.labels_in(rows)))):
        raise UserError(
            f"{rows.table.source}: column {quoted(teachers.column)} holds "
            f"{listed(sorted(strange))}, but the teacher knows only {listed(teachers.classes)}."
            " Give both the same labels."
        )
    return strange


def _taught(teacher: Model, student: Codec, rows: Rows) -> Rows:
    seen, faults = Rows.parse(rows.table, teacher.codec.config.inputs)
    _refuse(rows.table, faults)
    decoded = teacher.decode(teacher.codec.encode(seen, labels=False), Rendering())
    added: dict[str, list[Any]] = {}
    for ours, theirs in taught_by(teacher.codec, student).items():
        problem = student.problems[ours]
        answers, added[soft_column(ours)] = teacher.codec.problems[theirs].teach(decoded[theirs])
        guessed = replace(rows, table=rows.table.with_columns({problem.column: answers}))
        _refuse(rows.table, problem.faults(guessed))
        choices = zip(
            problem.labelled(rows), rows.table.cells(problem.column), answers, strict=True
        )
        added[problem.column] = [given if known else answer for known, given, answer in choices]
    return replace(rows, table=rows.table.with_columns(added))


def _refuse(table: Table, faults: dict[int, str]) -> None:
    for row, reason in faults.items():
        raise UserError(
            f"{table.source}:{table.lines[row]}: the teacher and the student must read this row"
            f" alike, with the same tokenizer. As the teacher reads it, {reason}"
        )
