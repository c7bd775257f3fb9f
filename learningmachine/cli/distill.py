"""`distill`."""

import time
from argparse import Namespace
from dataclasses import replace
from itertools import compress
from pathlib import Path

from learningmachine.cli.models import config_of
from learningmachine.config.description import find_model
from learningmachine.config.overrides import as_overrides
from learningmachine.config.plugins import run_plugins
from learningmachine.config.sections import DataSection
from learningmachine.console import log_held_back
from learningmachine.data.tables.sources import Source
from learningmachine.pipeline.corpus import held_out, read_labelled
from learningmachine.pipeline.model import Model
from learningmachine.pipeline.teaching import taught_by
from learningmachine.problems.problem import Rendering
from learningmachine.storage.model_folder import FILES, load_model
from learningmachine.training import run
from learningmachine.training.devices.forming import launched_rank


def distill(options: Namespace) -> None:
    """Train the student, and print its score, size and speed beside the teacher's."""
    run_plugins(options.plugins)
    keys = {"training.teacher.model": options.teacher, "data.unlabelled": options.unlabelled}
    config = config_of(options, options.conf, options.overrides + as_overrides(keys))
    student, metrics = run.train(config, run.Start(options.force, options.resume), options.devices)
    if launched_rank():
        return
    config, metric = student.codec.config, next(iter(metrics["valid"]))
    name, rows = _rows_to_score(student)
    teacher = load_model(options.teacher)
    heading = f"{metric} on {name}"
    print(f"{'':9}{heading}  {'MB':>7}  rows/s")
    for role, model, folder in (
        ("teacher", teacher, options.teacher),
        ("student", student, config.output),
    ):
        with log_held_back():  # training has said what there is to say of these rows
            score = _score(model, student, rows, config.data)
            speed = _speed(model, rows, config.data)
        print(f"{role:9}{score:{len(heading)}.4f}  {_megabytes(folder):7.1f}  {speed:6.0f}")


def _rows_to_score(student: Model) -> tuple[str, Source]:
    """Those that the student did not learn from, if there are any."""
    codec, data = student.codec, student.codec.config.data
    name = next(name for name in ("test", "valid", "train") if (name,) in data.labelled_sets)
    files = data.labelled_sets[name,]
    if name != "train" or not data.hold_out:
        return name, files
    with log_held_back():
        picks = held_out(read_labelled(files, data, codec), codec)
        tables = (rows.table for rows in read_labelled(files, data, codec))
        held = [
            dict(zip(table.header, cells, strict=True))
            for table, picked in zip(tables, picks, strict=True)
            for cells in compress(zip(*table.columns, strict=True), picked)
        ]
    return ("held-out rows", held) if held else (name, files)


def _score(model: Model, student: Model, rows: Source, settings: DataSection) -> float:
    """The student's first metric, which the teacher may not have been trained with."""
    codec = model.codec
    ours, theirs = next(iter(taught_by(codec, student.codec).items()))
    metric = next(iter(student.codec.metrics(ours)))
    own = replace(codec.config.targets[theirs], metrics=[metric])
    codec.config = replace(codec.config, targets=codec.config.targets | {theirs: own})
    return model.evaluate(rows, settings)[codec.key(theirs, metric)]


def _speed(model: Model, rows: Source, settings: DataSection) -> float:
    started = time.perf_counter()
    count = sum(map(len, model.predict(rows, settings, Rendering())))
    return count / (time.perf_counter() - started)


def _megabytes(folder: Path) -> float:
    return sum((find_model(folder) / name).stat().st_size for name in FILES) / 1e6
