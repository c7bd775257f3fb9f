"""`train`, `distill` and `tune`."""

import logging
import math
import sys
import time
from argparse import Namespace
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from learningmachine.api import training
from learningmachine.cli.closing_lines import closing_lines
from learningmachine.config.description import find_model
from learningmachine.config.document import as_overrides
from learningmachine.config.loader import (
    data_keys_from_overrides,
    load_config,
)
from learningmachine.config.writer import config_text
from learningmachine.console import log_held_back, warnings_noted
from learningmachine.data.rows import Rows
from learningmachine.data.tables.table import Table
from learningmachine.dataset.distillation import taught_by
from learningmachine.dataset.split import VALID
from learningmachine.errors import UserError
from learningmachine.files import scratch_folder, to_json
from learningmachine.fitters.fit import Fit
from learningmachine.fitters.gradient.distributed import torchrun_rank
from learningmachine.model.corpus import read_labelled, read_train
from learningmachine.model.model import Model
from learningmachine.model.scores import score
from learningmachine.model.seen_rows import SeenRows, unseen_rows
from learningmachine.problems.metrics.metric import first_metric
from learningmachine.problems.problem import PredictOptions
from learningmachine.registry import run_plugins
from learningmachine.storage.manifest import Manifest
from learningmachine.storage.model_folder import is_export, load_model, megabytes_of
from learningmachine.storage.run_folder import RunFolder

if TYPE_CHECKING:
    from learningmachine.inspection.proposal import Proposal

log = logging.getLogger(__name__)

_CONFIG = "config.yaml"


def train(options: Namespace) -> None:
    """Train, and print the final scores."""
    if bool(options.target) != bool(options.data):
        raise UserError(
            "--data and --target go together, in place of --conf. Pass both or neither."
        )
    if options.problem and options.conf:
        raise UserError("--problem goes with --data. A config names its own problem.")
    proposal = _proposal(options) if options.data else None
    config = load_config(proposal.config, options.overrides) if proposal else options.config
    config = replace(config, output=options.output or config.output)
    manifest = Manifest(config.output)
    if proposal:
        manifest.refuse_others([_CONFIG])
    with warnings_noted() as warnings:
        scores, _ = training.train(
            config,
            force=options.force,
            resume=options.resume,
            devices=options.devices,
            folds=options.folds,
            began=options.began,
        )
    if torchrun_rank():  # of the processes of torchrun, only the first speaks
        return
    if proposal:
        keys, comments = (config.document.value, None) if options.overrides else proposal
        text = config_text(keys | {"output": config.output}, config.output / _CONFIG, comments)
        manifest.write_text(_CONFIG, text)
    if sys.stdout.isatty():
        print(*closing_lines(config.output, scores, warnings), sep="\n")
    else:
        print(to_json(scores, indent=2))


def _proposal(options: Namespace) -> "Proposal":
    from learningmachine.inspection.proposal import propose

    reading = data_keys_from_overrides(
        [keys for keys in options.overrides if keys.startswith("data.")]
    )
    with log_held_back():  # training reads the file again, and says the same
        proposal = propose(options.data, options.target, options.problem, reading)
    log.info("%s", config_text(proposal.config, None, proposal.comments))
    proposal.config["output"] = Path("runs", options.data.name.partition(".")[0] or "model")
    return proposal


def distill(options: Namespace) -> None:
    """Train the student, and print its score, size and speed beside the teacher's."""
    run_plugins(options.plugins)
    keys = {"training.teacher.model": options.teacher, "data.unlabelled": options.unlabelled}
    config = load_config(
        options.conf, options.overrides + as_overrides(keys | {"output": options.output})
    )
    _, fit = training.train(
        replace(config, auto=None),
        force=options.force,
        resume=options.resume,
        devices=options.devices,
    )
    if not fit:
        return
    student, teacher = fit.model, load_model(options.teacher)
    metric = next(iter(fit.scores))
    with log_held_back():  # training has said what there is to say of these rows
        name, tables = _rows_to_score(fit)
        scored_teacher, unseen = _teacher_on_new_rows(teacher, options.teacher, tables)
    if not unseen:
        log.warning("The teacher has learnt these rows, and gets no score. Name a data.test.")
    heading = f"{metric} on {name}"
    print(f"{'':9}{heading}  {'MB':>7}  rows/s")
    for role, model, scored, folder in (
        ("teacher", teacher, scored_teacher if unseen else None, options.teacher),
        ("student", student, student, config.output),
    ):
        value = _score(scored, student, unseen or tables) if scored else math.nan
        speed = _speed(model, tables)
        print(f"{role:9}{value:{len(heading)}.4f}  {megabytes_of(folder):7.1f}  {speed:6.0f}")


def _rows_to_score(fit: Fit) -> tuple[str, list[Table]]:
    """Return the rows that the student did not learn, if there are any, with all their columns."""
    data, student = fit.model.config.data, fit.model
    for name in ("test", "valid"):
        if files := data.labelled_sets.get((name,)):
            chunks = read_labelled(files, data, student.processor)
            seen = SeenRows() if data.keep_seen else student.seen
            if tables := [r.table for r in unseen_rows(chunks, seen, name, may_be_none=True)]:
                return name, tables
    tables, held_out, start = [rows.table for rows in read_train(data, student.processor)], [], 0
    for table in tables:
        roles = fit.split.roles[start : (start := start + len(table))]
        if places := np.flatnonzero(roles == VALID).tolist():
            held_out.append(table.take(places))
    return ("held-out rows", held_out) if held_out else ("train", tables)


def _teacher_on_new_rows(
    teacher: Model, folder: Path, tables: list[Table]
) -> tuple[Model, list[Table]]:
    """Return the teacher to score, and the rows that it has not learnt.

    If it was refit on all of them, its weights from before the refit may have held them out.
    """

    def unseen_by(seen: SeenRows) -> list[Table]:
        chunks = (Rows.parse(table, teacher.processor.inputs)[0] for table in tables)
        return [rows.table for rows in unseen_rows(chunks, seen, "", may_be_none=True)]

    if unseen := unseen_by(teacher.seen):
        return teacher, unseen
    run = RunFolder.around(find_model(folder))
    with scratch_folder() as scratch:
        validated = None if is_export(run.model) else run.validated_model(scratch)
        if validated in (None, run.model):
            return teacher, []
        return load_model(scratch), unseen_by(teacher.seen.before_refit())


def _score(model: Model, student: Model, tables: list[Table]) -> float:
    """The student's first metric, which the teacher may not have been trained with."""
    ours, theirs = next(iter(taught_by(model.processor, student.processor).items()))
    metric, _ = first_metric(student.problems[ours])
    scored = model.scored_by(theirs, [metric], "the student's metric")
    scores = score(scored.predictions_on(tables), scored.calibration)
    return scores[model.processor.key(theirs, metric)]


def _speed(model: Model, tables: list[Table]) -> float:
    started = time.perf_counter()
    for table in tables:
        model.answer(Rows.parse(table, model.processor.inputs)[0], PredictOptions())
    return sum(map(len, tables)) / (time.perf_counter() - started)


def tune(options: Namespace) -> None:
    """Search, and print what was found."""
    keys = {
        "tune.trials": options.trials,
        "tune.seconds": options.seconds,
        "output": options.output,
    }
    overrides = options.overrides + as_overrides(keys)
    print(to_json(training.tune(options.conf, overrides, force=options.force), indent=2))
