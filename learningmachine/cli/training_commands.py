"""`train`, `distill` and `tune`."""

import logging
import math
import time
from argparse import Namespace
from dataclasses import replace
from itertools import compress
from pathlib import Path
from typing import TYPE_CHECKING

from learningmachine.config.config import Config
from learningmachine.config.description import find_model
from learningmachine.config.document import as_overrides
from learningmachine.config.formatting import config_text
from learningmachine.config.loading import (
    load_config,
    reading_keys,
)
from learningmachine.config.sections import DataSection
from learningmachine.console import log_held_back
from learningmachine.data.tables.reading import Source
from learningmachine.errors import UserError
from learningmachine.files import to_json
from learningmachine.pipeline.corpus import read_train
from learningmachine.pipeline.distillation import taught_by
from learningmachine.pipeline.model import Model
from learningmachine.pipeline.split import held_out
from learningmachine.problems.metrics.metric import first_metric
from learningmachine.problems.problem import PredictOptions
from learningmachine.registry import run_plugins
from learningmachine.search.folds import cross_validate
from learningmachine.search.tuning import Search
from learningmachine.storage import before_refit
from learningmachine.storage.manifest import Manifest
from learningmachine.storage.model_folder import load_model, megabytes_of
from learningmachine.storage.run_folder import RunFolder
from learningmachine.training import run

if TYPE_CHECKING:
    from learningmachine.inspection.proposing import Proposal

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
    start, manifest = run.Start(options.force, options.resume), Manifest(config.output)
    if proposal:
        manifest.refuse_others([_CONFIG])
    if config.auto and options.folds is not None:
        raise UserError("--folds and `auto` do not go together. Cross-validate its best.yaml.")
    if config.auto:
        from learningmachine.search.auto.supervising import search

        scores = search(config, start, options.began, options.devices)
    elif options.folds is None:
        scores = run.train(config, start, options.devices).metrics
    else:
        scores = cross_validate(config, options.folds, start, options.devices)
    if run.torchrun_rank():  # of the processes of torchrun, only the first speaks
        return
    if proposal:
        keys, comments = (config.document.value, None) if options.overrides else proposal
        text = config_text(keys | {"output": config.output}, config.output / _CONFIG, comments)
        manifest.write_text(_CONFIG, text)
    print(to_json(scores, indent=2))


def _proposal(options: Namespace) -> "Proposal":
    from learningmachine.inspection.proposing import propose

    reading = reading_keys([keys for keys in options.overrides if keys.startswith("data.")])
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
    student, metrics, *_ = run.train(
        config, run.Start(options.force, options.resume), options.devices
    )
    if run.torchrun_rank():
        return
    config, metric = student.config, next(iter(metrics["valid"]))
    name, rows = _rows_to_score(student)
    teacher = load_model(options.teacher)
    heading = f"{metric} on {name}"
    print(f"{'':9}{heading}  {'MB':>7}  rows/s")
    for role, model, folder in (
        ("teacher", teacher, options.teacher),
        ("student", student, config.output),
    ):
        with log_held_back():  # training has said what there is to say of these rows
            scored = model if role == "student" else _unseeing(model, folder, config, name)
            score = _score(scored, student, rows, config.data) if scored else math.nan
            speed = _speed(model, rows, config.data)
        if not scored:
            log.warning("The teacher has learnt these rows, and gets no score. Name a data.test.")
        print(f"{role:9}{score:{len(heading)}.4f}  {megabytes_of(folder):7.1f}  {speed:6.0f}")


def _unseeing(teacher: Model, folder: Path, config: Config, rows: str) -> Model | None:
    """The teacher from before any refit with the rows that the student holds out."""
    same_file = teacher.config.as_json()["data"]["train"] == config.as_json()["data"]["train"]
    if rows in ("test", "valid") or not (same_file and before_refit.was_refit(find_model(folder))):
        return teacher
    return before_refit.load(RunFolder(find_model(folder).parent).cache, find_model(folder))


def _rows_to_score(student: Model) -> tuple[str, Source]:
    """Those that the student did not learn from, if there are any."""
    processor, data = student.processor, student.config.data
    name = next(name for name in ("test", "valid", "train") if (name,) in data.labelled_sets)
    files = data.labelled_sets[name,]
    if name != "train" or not data.hold_out:
        return name, files
    with log_held_back():
        picks = held_out(read_train(data, processor), processor, student.config.training.seed)
        tables = (rows.table for rows in read_train(data, processor))
        held = [
            dict(zip(table.header, cells, strict=True))
            for table, picked in zip(tables, picks, strict=True)
            for cells in compress(zip(*table.columns, strict=True), picked)
        ]
    return ("held-out rows", held) if held else (name, files)


def _score(model: Model, student: Model, rows: Source, settings: DataSection) -> float:
    """The student's first metric, which the teacher may not have been trained with."""
    ours, theirs = next(iter(taught_by(model.processor, student.processor).items()))
    metric, _ = first_metric(student.problems[ours])
    scored = model.scored_by(theirs, metric, "the student's metric")
    return scored.evaluate(rows, settings)[model.processor.key(theirs, metric)]


def _speed(model: Model, rows: Source, settings: DataSection) -> float:
    started = time.perf_counter()
    count = sum(map(len, model.predict(rows, settings, PredictOptions())))
    return count / (time.perf_counter() - started)


def tune(options: Namespace) -> None:
    """Search, and print what was found."""
    keys = {
        "tune.trials": options.trials,
        "tune.seconds": options.seconds,
        "output": options.output,
    }
    search = Search(options.conf, options.overrides + as_overrides(keys), force=options.force)
    print(to_json(search.run(), indent=2))
