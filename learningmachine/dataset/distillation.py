"""Knowledge distillation: a teacher adds its answers to the rows that a student learns from."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain
from typing import Any

from learningmachine.config.config import Config
from learningmachine.config.description import find_model
from learningmachine.config.sections import DataSection
from learningmachine.console import progress_bar
from learningmachine.data.rows import Rows
from learningmachine.data.tables.table import Table, fold
from learningmachine.errors import UserError, counted, listed, quoted
from learningmachine.files import scratch_folder
from learningmachine.model.corpus import read_inputs, without_excluded
from learningmachine.model.model import Model
from learningmachine.model.processor import Processor, soft_column
from learningmachine.model.seen_rows import SeenRows
from learningmachine.problems.capabilities import Distillable, Labelled
from learningmachine.problems.problem import PredictOptions
from learningmachine.storage.model_folder import (
    is_export,
    load_model,
    load_processor,
    member_folders,
)
from learningmachine.storage.run_folder import RunFolder

log = logging.getLogger(__name__)


def load_teacher(config: Config) -> Model:
    """Open the model that teaches a config's student."""
    run, is_before_refit = _teachers_run(config)
    with scratch_folder() as scratch:
        return load_model((is_before_refit and run.validated_model(scratch)) or run.model)


def teachers_rows(config: Config) -> SeenRows:
    """Return the rows that the teacher knows. It passes their labels on, so they score nothing."""
    run, is_before_refit = _teachers_run(config)
    seen = SeenRows()
    for member in member_folders(run.model):
        seen |= load_processor(member)[1].seen
    return seen.before_refit() if is_before_refit else seen


def _teachers_run(config: Config) -> tuple[RunFolder, bool]:
    """Return the teacher's run, and whether to teach by the weights from before its refit.

    Those have not learnt the teacher's held-out rows, which can then validate the student.
    """
    assert config.training.teacher
    run = RunFolder.around(find_model(config.training.teacher.model))
    holds_out = config.data.hold_out and not config.data.valid
    return run, bool(holds_out and not is_export(run.model) and run.weights_before_refit())


def match_targets(teacher: Processor, student: Processor) -> dict[str, str]:
    """Map each target of the student to the teacher's target of the same column."""
    by_column = {fold(problem.column): name for name, problem in teacher.problems.items()}
    for problem in student.problems.values():
        if not (isinstance(problem, Distillable) and problem.teachable):
            raise UserError(f"{problem.kind} cannot be distilled. Train it without a teacher.")
        match = by_column.get(fold(problem.column))
        if not match or teacher.problems[match].kind != problem.kind:
            offered = (f"{p.column} ({p.kind})" for p in teacher.problems.values())
            raise UserError(
                f"the student predicts {quoted(f'{problem.column} ({problem.kind})')}, but the"
                f" teacher {listed(offered)}. Give them the same target."
            )
    return {name: by_column[fold(problem.column)] for name, problem in student.problems.items()}


def unlabelled_rows(student: Processor, cfg: DataSection) -> Iterator[Rows]:
    """Yield the rows of `data.unlabelled`, with empty labels whatever the file has."""
    if not cfg.unlabelled:
        return
    wanted = student.wanted(labels=False)
    weights = [target.row_weights for target in student.targets.values() if target.row_weights]
    wanted = replace(wanted, optional=[*wanted.optional, *student.group_by])
    chunks = read_inputs(cfg.unlabelled, cfg, wanted, student.inputs)
    for rows in filter(len, without_excluded(chunks, cfg, student)):
        blank = {column: [None] * len(rows) for column in [*wanted.labels, *weights]}
        yield replace(rows, table=rows.table.with_columns(blank))


def with_soft_labels(teacher: Model, student: Processor, chunks: Iterable[Rows]) -> Iterator[Rows]:
    """Yield the rows with the teacher's soft labels. Its answers also fill in missing labels."""
    names = match_targets(teacher.processor, student).values()
    problems = [teacher.processor.problems[name] for name in names]
    unknown: dict[str, set[str]] = {problem.column: set() for problem in problems}
    count = 0
    with progress_bar(desc="teacher", unit="row") as bar:
        for rows in chunks:
            for problem in (p for p in problems if isinstance(p, Labelled)):
                unknown[problem.column] |= _labels_unknown_to(problem, rows)
            yield _add_teacher_answers(teacher, student, rows)
            bar.update(len(rows))
            count += len(rows)
    log.info("The teacher has answered %s.", counted(count, "row"))
    for column, labels in unknown.items():
        if labels:
            log.warning(
                "The teacher does not know %s of column %s, so only the rows that are labelled so"
                " teach them. If the teacher has other names for them, rename them.",
                *(listed(sorted(labels)), quoted(column)),
            )


def _labels_unknown_to(teacher_problem: Labelled, rows: Rows) -> set[str]:
    """Return the rows' labels that the teacher lacks. Refuse the rows if it knows none."""
    unknown = teacher_problem.unseen(rows)
    if unknown and len(unknown) == len(set(chain.from_iterable(teacher_problem.labels_in(rows)))):
        raise UserError(
            f"{rows.table.source}: column {quoted(teacher_problem.column)} holds "
            f"{listed(sorted(unknown))}, but the teacher knows only"
            f" {listed(teacher_problem.labels.names)}. Give both the same labels."
        )
    return unknown


def _add_teacher_answers(teacher: Model, student: Processor, rows: Rows) -> Rows:
    parsed, faults = Rows.parse(rows.table, teacher.processor.inputs)
    _refuse_faults(rows.table, faults)
    decoded = teacher.decode(teacher.processor.encode(parsed, labels=False), PredictOptions())[0]
    added: dict[str, list[Any]] = {}
    for target, teacher_target in match_targets(teacher.processor, student).items():
        problem, teacher_problem = student.problems[target], teacher.problems[teacher_target]
        assert isinstance(teacher_problem, Distillable)
        answers, soft = teacher_problem.soft_labels(decoded[teacher_target])
        if isinstance(teacher_problem, Labelled) and (unknown := teacher_problem.unseen(rows)):
            for row, names in enumerate(teacher_problem.labels_in(rows)):
                if new := unknown.intersection(map(str, names)):
                    soft[row] = _with_new_labels(soft[row], new, problem.kind)
        added[soft_column(target)] = soft
        guessed = replace(rows, table=rows.table.with_columns({problem.column: answers}))
        _refuse_faults(rows.table, problem.faults(guessed))
        labels = rows.table.cells(problem.column)
        choices = zip(problem.labelled(rows), labels, answers, strict=True)
        added[problem.column] = [label if known else answer for known, label, answer in choices]
    return replace(rows, table=rows.table.with_columns(added))


def _with_new_labels(soft: Any, labels: set[str], kind: str) -> Any:
    """Return a soft answer that does not speak against labels which the teacher lacks."""
    if kind == "tagging":
        return [{} for _ in soft]
    return (soft if kind == "multi_label" else {}) | dict.fromkeys(labels, 1.0)


def _refuse_faults(table: Table, faults: dict[int, str]) -> None:
    for row, reason in faults.items():
        raise UserError(
            f"{table.source}:{table.lines[row]}: the teacher and the student must read this row"
            f" alike, with the same tokenizer. As the teacher reads it, {reason}"
        )
