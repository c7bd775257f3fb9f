"""`distill`: train a small model from a large one, and measure both."""

import logging
import math
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from learningmachine.api.training import train
from learningmachine.config.document import as_overrides
from learningmachine.config.loader import load_config
from learningmachine.console import log_held_back
from learningmachine.data.rows import Rows
from learningmachine.data.tables.table import Table
from learningmachine.dataset.distillation import load_teacher, match_targets, teachers_rows
from learningmachine.dataset.split import VALID
from learningmachine.events import Listener, ignore
from learningmachine.fitters.fit import Fit
from learningmachine.model.corpus import read_labelled, read_train
from learningmachine.model.model import Model
from learningmachine.model.scores import score
from learningmachine.model.seen_rows import SeenRows, unseen_rows
from learningmachine.problems.metrics.metric import first_metric
from learningmachine.problems.problem import PredictOptions
from learningmachine.storage.model_folder import megabytes_of

log = logging.getLogger(__name__)


class Distillation(NamedTuple):
    """The score, megabytes and rows a second of the teacher and of the student."""

    scored_by: str  # the metric and the rows, as in "accuracy on test"
    models: dict[str, tuple[float, float, float]]


def distill(
    conf: Path,
    teacher: Path,
    overrides: Sequence[str] = (),
    *,
    unlabelled: list[Path] | None = None,
    output: Path | None = None,
    force: bool = False,
    resume: bool | str = False,
    devices: int = 1,
    events: Listener = ignore,
) -> Distillation | None:
    """Train a config's model as a teacher's student. Under torchrun, only rank 0 gets a result."""
    keys = {"training.teacher.model": teacher, "data.unlabelled": unlabelled, "output": output}
    config = replace(load_config(conf, [*overrides, *as_overrides(keys)]), auto=None)
    _, fit = train(config, force=force, resume=resume, devices=devices, events=events)
    if not fit:
        return None
    student, teacher_model = fit.model, load_teacher(config)
    with log_held_back():  # training has said what there is to say of these rows
        rows_name, tables = _rows_to_score(fit)
        chunks = (Rows.parse(table, teacher_model.processor.inputs)[0] for table in tables)
        learnt = SeenRows() if config.data.keep_seen else teachers_rows(config)
        unseen = [rows.table for rows in unseen_rows(chunks, learnt, "", may_be_none=True)]
    if not unseen:
        log.warning("The teacher has learnt these rows, and gets no score. Name a data.test.")
    teacher_score = _score(teacher_model, student, unseen) if unseen else math.nan
    student_score = _score(student, student, unseen or tables)
    models = {
        "teacher": (teacher_score, megabytes_of(teacher), _rows_a_second(teacher_model, tables)),
        "student": (student_score, megabytes_of(config.output), _rows_a_second(student, tables)),
    }
    return Distillation(f"{next(iter(fit.scores))} on {rows_name}", models)


def _rows_to_score(fit: Fit) -> tuple[str, list[Table]]:
    """Return a name and the tables of rows that the student did not learn, or else of train."""
    data, student = fit.model.config.data, fit.model
    for name in ("test", "valid"):
        if files := data.labelled_sets.get((name,)):
            chunks = read_labelled(files, data, student.processor)
            seen = SeenRows() if data.keep_seen else student.seen
            if tables := [r.table for r in unseen_rows(chunks, seen, name, may_be_none=True)]:
                return name, tables
    tables, held_out, start = [rows.table for rows in read_train(data, student.processor)], [], 0
    for table in tables:
        roles = fit.split.roles[start : start + len(table)]
        start += len(table)
        if places := np.flatnonzero(roles == VALID).tolist():
            held_out.append(table.take(places))
    return ("held-out rows", held_out) if held_out else ("train", tables)


def _score(model: Model, student: Model, tables: list[Table]) -> float:
    """Score a model by the student's first metric, which it may not have been trained with."""
    student_target, target = next(iter(match_targets(model.processor, student.processor).items()))
    metric, _ = first_metric(student.problems[student_target])
    scored = model.scored_by(target, [metric], "the student's metric")
    scores = score(scored.predictions_on(tables), scored.calibration)
    return scores[model.processor.key(target, metric)]


def _rows_a_second(model: Model, tables: list[Table]) -> float:
    started = time.perf_counter()
    for table in tables:
        model.answer(Rows.parse(table, model.processor.inputs)[0], PredictOptions())
    return sum(map(len, tables)) / (time.perf_counter() - started)
