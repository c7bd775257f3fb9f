"""`distill`."""

import json
import time
from argparse import Namespace
from dataclasses import replace
from pathlib import Path

from learningmachine.cli.models import config_of
from learningmachine.config.description import find_model
from learningmachine.config.sections import DataSection, Files
from learningmachine.pipeline.model import Model
from learningmachine.pipeline.teaching import taught_by
from learningmachine.plugins import run_plugins
from learningmachine.problems.problem import Rendering
from learningmachine.storage.model_folder import FILES, load_model
from learningmachine.training import run
from learningmachine.training.devices.forming import launched_rank


def distill(options: Namespace) -> None:
    """Train the student, and print its score, size and speed beside the teacher's."""
    run_plugins(options.plugins)
    keys = {"training.teacher.model": options.teacher, "data.unlabelled": options.unlabelled}
    given = [f"{key}={json.dumps(value, default=str)}" for key, value in keys.items() if value]
    config = config_of(options, options.conf, [*options.overrides, *given])
    student, metrics = run.train(config, run.Start(options.force, options.resume), options.devices)
    if launched_rank():
        return
    config, metric = student.codec.config, next(iter(metrics["valid"]))
    sets = config.data.labelled_sets
    name = next(name for name in ("test", "valid", "train") if (name,) in sets)
    teacher = load_model(options.teacher)
    heading = f"{metric} on {name}"
    print(f"{'':9}{heading}  {'MB':>7}  rows/s")
    for role, model, folder in (
        ("teacher", teacher, options.teacher),
        ("student", student, config.output),
    ):
        score = _score(model, student, sets[name,], config.data)
        speed = _speed(model, sets[name,], config.data)
        print(f"{role:9}{score:{len(heading)}.4f}  {_megabytes(folder):7.1f}  {speed:6.0f}")


def _score(model: Model, student: Model, rows: Files, settings: DataSection) -> float:
    """The student's first metric, which the teacher may not have been trained with."""
    codec = model.codec
    ours, theirs = next(iter(taught_by(codec, student.codec).items()))
    metric = next(iter(student.codec.metrics(ours)))
    own = replace(codec.config.targets[theirs], metrics=[metric])
    codec.config = replace(codec.config, targets=codec.config.targets | {theirs: own})
    return model.evaluate(rows, settings)[codec.key(theirs, metric)]


def _speed(model: Model, rows: Files, settings: DataSection) -> float:
    started = time.perf_counter()
    count = sum(map(len, model.predict(rows, settings, Rendering())))
    return count / (time.perf_counter() - started)


def _megabytes(folder: Path) -> float:
    return sum((find_model(folder) / name).stat().st_size for name in FILES) / 1e6
