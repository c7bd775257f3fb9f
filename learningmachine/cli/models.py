"""`train`, `test` and `predict`."""

import dataclasses
import os
from argparse import Namespace
from contextlib import suppress
from pathlib import Path
from typing import Any

from learningmachine.config.config import Config
from learningmachine.config.loading import changed_data_section, load_config
from learningmachine.config.sections import DataSection
from learningmachine.data.sources import STANDARD_STREAM, Source, files_of
from learningmachine.data.writing import output_format, write_file, write_stdout
from learningmachine.errors import UserError
from learningmachine.files import to_json
from learningmachine.machine import default_source
from learningmachine.pipeline.model import Model
from learningmachine.plugins import run_plugins
from learningmachine.problems.problem import Rendering
from learningmachine.storage.model_folder import load_model


def train(options: Namespace) -> None:
    """Train, and print the final scores."""
    if result := run_training(options, options.overrides):
        print(to_json(result[1], indent=2))


def run_training(options: Namespace, overrides: list[str]) -> tuple[Model, dict[str, Any]] | None:
    """Train as the options say. Of the processes of torchrun, only the first gets the result."""
    from learningmachine.training import run
    from learningmachine.training.devices.forming import launched_rank

    config = load_config(options.conf, overrides)
    if options.output:
        config = dataclasses.replace(config, output=options.output)
    result = run.train(config, run.Start(options.force, options.resume), options.devices)
    return None if launched_rank() else result


def test(options: Namespace) -> None:
    """Print a model's scores."""
    model, _, source, settings = _open(options, "test")
    scores = model.evaluate(source, settings)
    width = max(map(len, scores))
    lines = (f"{name:{width}}  {value:.4f}" for name, value in scores.items())
    print(to_json(scores) if options.json else "\n".join(lines))


def predict(options: Namespace) -> None:
    """Write rows with their predictions."""
    rendering = Rendering(
        **{f.name: getattr(options, f.name) for f in dataclasses.fields(Rendering)}
    )
    out = Path(options.out)
    written = _written_format(options)
    model, config, source, settings = _open(options, "predict")
    if written == "conll":
        model.require_a_tag_per_token(rendering)
    tables = model.predict(source, settings, rendering)
    if options.out == STANDARD_STREAM:
        write_stdout(tables, written, raw=options.raw)
        return
    _refuse_to_replace(out, source, "the input file")
    for labelled in config.data.labelled_sets.values() if config else []:
        _refuse_to_replace(out, labelled, "labelled data of the config")
    write_file(tables, out, raw=options.raw)


def _written_format(options: Namespace) -> str:
    if options.out == STANDARD_STREAM:
        return options.format or "tsv"
    written = output_format(Path(options.out))
    if options.format not in (None, written):
        raise UserError(f"{options.out}: its extension sets the format. Leave --format out.")
    return written


def _refuse_to_replace(out: Path, source: Source, what: str) -> None:
    for file in files_of(source) if out.exists() else []:
        with suppress(FileNotFoundError):
            given = os.fstat(0) if str(file) == STANDARD_STREAM else file.stat()
            if os.path.samestat(given, out.stat()):
                raise UserError(f"{out}: this is {what}. Choose another name for --out.")


def _open(options: Namespace, key: str) -> tuple[Model, Config | None, Source, DataSection]:
    run_plugins(options.plugins)
    config = load_config(options.conf, options.overrides) if options.conf else None
    source = options.data or default_source(config, key)
    if config:
        return load_model(config.output, config), config, source, config.data
    model = load_model(options.model)
    return model, None, source, changed_data_section(model.codec.config, options.overrides)
