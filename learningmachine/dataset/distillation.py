"""Knowledge distillation: a teacher adds its answers to the rows that a student learns from."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain
from typing import Any

from learningmachine.config.sections import DataSection
from learningmachine.console import progress_bar
from learningmachine.data.rows import Rows
from learningmachine.data.tables.table import Table, fold
from learningmachine.errors import UserError, counted, listed, quoted
from learningmachine.model.corpus import read_inputs, without_excluded
from learningmachine.model.model import Model
from learningmachine.model.processor import Processor, soft_column
from learningmachine.problems.capabilities import Distillable, Labelled
from learningmachine.problems.problem import PredictOptions

log = logging.getLogger(__name__)


def taught_by(teacher: Processor, student: Processor) -> dict[str, str]:
    """For each target of the student, the teacher's target of the same column."""
    known = {fold(problem.column): name for name, problem in teacher.problems.items()}
    for problem in student.problems.values():
        if not (isinstance(problem, Distillable) and problem.teachable):
            raise UserError(f"{problem.kind} cannot be distilled. Train it without a teacher.")
        theirs = known.get(fold(problem.column))
        if not theirs or teacher.problems[theirs].kind != problem.kind:
            offered = (f"{p.column} ({p.kind})" for p in teacher.problems.values())
            raise UserError(
                f"the student predicts {quoted(f'{problem.column} ({problem.kind})')}, but the"
                f" teacher {listed(offered)}. Give them the same target."
            )
    return {name: known[fold(problem.column)] for name, problem in student.problems.items()}


def unlabelled_rows(student: Processor, cfg: DataSection) -> Iterator[Rows]:
    """Those of `data.unlabelled`, with empty labels whatever the file has."""
    wanted = student.wanted(labels=False)
    for source in filter(None, [cfg.unlabelled]):
        for rows in without_excluded(
            read_inputs(source, cfg, wanted, student.inputs), cfg, student
        ):
            weights = (own.row_weights for own in student.targets.values() if own.row_weights)
            blank = {column: [None] * len(rows) for column in [*wanted.labels, *weights]}
            if len(rows):
                yield replace(rows, table=rows.table.with_columns(blank))


def with_soft_labels(teacher: Model, student: Processor, chunks: Iterable[Rows]) -> Iterator[Rows]:
    """Add the teacher's soft answers. Its answer also fills each label that is missing."""

    problems = [
        teacher.processor.problems[name] for name in taught_by(teacher.processor, student).values()
    ]
    strange: dict[str, set[str]] = {problem.column: set() for problem in problems}
    count = 0
    with progress_bar(desc="teacher", unit="row") as bar:
        for rows in chunks:
            for problem in (own for own in problems if isinstance(own, Labelled)):
                strange[problem.column] |= _strange_labels(problem, rows)
            yield _taught(teacher, student, rows)
            bar.update(len(rows))
            count += len(rows)
    log.info("The teacher has answered %s.", counted(count, "row"))
    for column, labels in strange.items():
        if labels:
            log.warning(
                "The teacher does not know %s of column %s, so only the rows that are labelled so"
                " teach them. If the teacher has other names for them, rename them.",
                *(listed(sorted(labels)), quoted(column)),
            )


def _strange_labels(teachers: Labelled, rows: Rows) -> set[str]:
    strange = teachers.unseen(rows)
    if strange and len(strange) == len(set(chain.from_iterable(teachers.labels_in(rows)))):
        raise UserError(
            f"{rows.table.source}: column {quoted(teachers.column)} holds "
            f"{listed(sorted(strange))}, but the teacher knows only"
            f" {listed(teachers.labels.names)}. Give both the same labels."
        )
    return strange


def _taught(teacher: Model, student: Processor, rows: Rows) -> Rows:
    seen, faults = Rows.parse(rows.table, teacher.processor.inputs)
    _refuse(rows.table, faults)
    decoded = teacher.decode(teacher.processor.encode(seen, labels=False), PredictOptions())[0]
    added: dict[str, list[Any]] = {}
    for ours, theirs in taught_by(teacher.processor, student).items():
        problem, teachers = student.problems[ours], teacher.problems[theirs]
        assert isinstance(teachers, Distillable)
        answers, soft = teachers.soft_labels(decoded[theirs])
        if isinstance(teachers, Labelled) and (strange := teachers.unseen(rows)):
            for row, names in enumerate(teachers.labels_in(rows)):
                if new := strange.intersection(map(str, names)):
                    soft[row] = _with_new_labels(soft[row], new, problem.kind)
        added[soft_column(ours)] = soft
        guessed = replace(rows, table=rows.table.with_columns({problem.column: answers}))
        _refuse(rows.table, problem.faults(guessed))
        choices = zip(
            problem.labelled(rows), rows.table.cells(problem.column), answers, strict=True
        )
        added[problem.column] = [given if known else answer for known, given, answer in choices]
    return replace(rows, table=rows.table.with_columns(added))


def _with_new_labels(soft: Any, labels: set[str], kind: str) -> Any:
    """Return a soft answer that does not speak against labels which the teacher lacks."""
    if kind == "tagging":
        return [{} for _ in soft]
    return (soft if kind == "multi_label" else {}) | dict.fromkeys(labels, 1.0)


def _refuse(table: Table, faults: dict[int, str]) -> None:
    for row, reason in faults.items():
        raise UserError(
            f"{table.source}:{table.lines[row]}: the teacher and the student must read this row"
            f" alike, with the same tokenizer. As the teacher reads it, {reason}"
        )
