"""`train`, `test` and `predict`."""

import dataclasses
import logging
from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from learningmachine.config.config import Config
from learningmachine.config.loading import (
    ConfigSource,
    changed_data_section,
    load_config,
    reading_keys,
)
from learningmachine.config.plugins import run_plugins
from learningmachine.config.sections import DataSection
from learningmachine.config.writing import config_text
from learningmachine.data.tables.sources import STANDARD_STREAM, Source, files_of
from learningmachine.data.tables.writing import output_format, write_file, write_stdout
from learningmachine.errors import UserError
from learningmachine.files import to_json
from learningmachine.machine import default_source
from learningmachine.pipeline.model import Model
from learningmachine.problems.problem import Rendering
from learningmachine.storage.manifest import Manifest
from learningmachine.storage.model_folder import load_model
from learningmachine.storage.outputs import check_not_trained_on, check_output

if TYPE_CHECKING:
    from learningmachine.inspection.proposing import Proposal

log = logging.getLogger(__name__)

_CONFIG = "config.yaml"


def train(options: Namespace) -> None:
    """Train, and print the final scores."""
    from learningmachine.search.folds import cross_validate
    from learningmachine.training import run
    from learningmachine.training.devices.forming import launched_rank

    if bool(options.target) != bool(options.data):
        raise UserError(
            "--data and --target go together, in place of --conf. Pass both or neither."
        )
    if options.problem and options.conf:
        raise UserError("--problem goes with --data. A config names its own problem.")
    proposal = _proposal(options) if options.data else None
    config = config_of(options, proposal.config if proposal else options.conf, options.overrides)
    start, manifest = run.Start(options.force, options.resume), Manifest(config.output)
    if proposal:
        manifest.refuse_others([_CONFIG])
    if options.folds is None:
        scores = run.train(config, start, options.devices)[1]
    else:
        scores = cross_validate(config, options.folds, start, options.devices)
    if launched_rank():  # of the processes of torchrun, only the first speaks
        return
    if proposal:
        keys, comments = (config.document.value, None) if options.overrides else proposal
        text = config_text(keys | {"output": config.output}, config.output / _CONFIG, comments)
        manifest.write_text(_CONFIG, text)
    print(to_json(scores, indent=2))


def config_of(options: Namespace, source: ConfigSource, overrides: list[str]) -> Config:
    """A config, with the run folder that the options name."""
    config = load_config(source, overrides)
    return dataclasses.replace(config, output=options.output or config.output)


def _proposal(options: Namespace) -> "Proposal":
    from learningmachine.inspection.proposing import propose

    reading = reading_keys([keys for keys in options.overrides if keys.startswith("data.")])
    proposal = propose(options.data, options.target, options.problem, reading)
    log.info("%s", config_text(proposal.config, None, proposal.comments))
    proposal.config["output"] = Path("runs", options.data.name.partition(".")[0])
    return proposal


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
    check_output(
        out, [*files_of(source), *map(Path, options.plugins), *(config.files if config else [])]
    )
    check_not_trained_on(out, model.codec)
    write_file(tables, out, raw=options.raw)


def _written_format(options: Namespace) -> str:
    if options.out == STANDARD_STREAM:
        return options.format or "tsv"
    written = output_format(Path(options.out))
    if options.format not in (None, written):
        raise UserError(f"{options.out}: its extension sets the format. Leave --format out.")
    return written


def _open(options: Namespace, key: str) -> tuple[Model, Config | None, Source, DataSection]:
    run_plugins(options.plugins)
    config = load_config(options.conf, options.overrides) if options.conf else None
    source = options.data or default_source(config, key)
    if config:
        return load_model(config.output, config), config, source, config.data
    model = load_model(options.model)
    return model, None, source, changed_data_section(model.codec.config, options.overrides)
