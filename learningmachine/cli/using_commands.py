"""`test`, `predict`, `embed`, `compress` and `export`."""

from argparse import Namespace
from dataclasses import fields, replace
from pathlib import Path
from typing import TYPE_CHECKING

from learningmachine.cli.parser import TOLERANCE
from learningmachine.config.config import Config
from learningmachine.config.loader import (
    override_data_section,
)
from learningmachine.config.sections import DataSection
from learningmachine.data.tables.reader import STANDARD_STREAM, Source, files_of
from learningmachine.data.tables.writer import (
    WRITTEN_FORMATS,
    output_format,
    write_file,
    write_matrix,
    write_stdout,
)
from learningmachine.errors import UserError
from learningmachine.files import to_json
from learningmachine.machine import default_source
from learningmachine.model import embedding
from learningmachine.model.model import Model
from learningmachine.model.retrieval_index import searching
from learningmachine.problems.problem import PredictOptions
from learningmachine.registry import run_plugins
from learningmachine.storage.model_folder import load_model
from learningmachine.storage.outputs import check_not_trained_on, check_output

if TYPE_CHECKING:
    from learningmachine.deployment.tolerance import Tolerance

_OF_VECTORS = ("", ".txt", ".npy", *(f".{n}" for n in WRITTEN_FORMATS if not n.startswith("conll")))


def test(options: Namespace) -> None:
    """Print a model's scores."""
    model, _, source, settings = _open(options, "test")
    model = model.with_metrics(options.metrics, "--metric")
    scores = searching(model, options.candidates, settings).evaluate(source, settings)
    width = max(map(len, scores))
    lines = (f"{name:{width}}  {value:.4f}" for name, value in scores.items())
    print(to_json(scores) if options.json else "\n".join(lines))


def predict(options: Namespace) -> None:
    """Write rows with their predictions."""
    asked = PredictOptions(**{f.name: getattr(options, f.name) for f in fields(PredictOptions)})
    out = Path(options.out)
    written = _written_format(options)
    model, config, source, settings = _open(options, "predict")
    if written in ("conll", "conllu"):
        _require_a_tag_per_token(model, asked)
        asked = replace(asked, pretokenized=True)
    _check_out(options, model, config, [*files_of(source), *(options.candidates or [])])
    tables = searching(model, options.candidates, settings).predict(source, settings, asked)
    if options.out == STANDARD_STREAM:
        write_stdout(tables, written, raw=options.raw)
    else:
        write_file(tables, out, raw=options.raw)


def embed(options: Namespace) -> None:
    """Write rows with their vectors, or the vectors alone."""
    out = Path(options.out)
    is_matrix = out.suffix.lower() == ".npy"
    if out.suffix.lower() not in _OF_VECTORS:
        raise UserError(
            f"{out}: this format holds no vector. Write .npy, .jsonl, .parquet or .tsv."
        )
    model, config, source, settings = _open(options, "predict")
    _check_out(options, model, config, files_of(source))
    chunks = embedding.embed(model, source, settings, as_candidates=options.as_candidates)
    if is_matrix:
        write_matrix((vectors for _, vectors in chunks), out)
        return
    # Seven digits are all that a float32 has.
    tables = (
        table.with_columns({"vector": [[float(f"{x:.7g}") for x in row] for row in own.tolist()]})
        for table, own in chunks
    )
    write_stdout(tables, "tsv") if options.out == STANDARD_STREAM else write_file(tables, out)


def _check_out(options: Namespace, model: Model, config: Config | None, reads: list[Path]) -> None:
    if options.out != STANDARD_STREAM:
        out, of_config = Path(options.out), config.files if config else []
        check_output(out, [*reads, *map(Path, options.plugins), *of_config])
        check_not_trained_on(out, model)


def _require_a_tag_per_token(model: Model, asked: PredictOptions) -> None:
    if (
        asked.entities
        or asked.tokenize
        or all(p.kind != "tagging" for p in model.problems.values())
    ):
        raise UserError(
            "CoNLL holds only the tags of text that is already tokenised, and no entities."
            " Write .tsv or .jsonl."
        )


def _written_format(options: Namespace) -> str:
    if options.out == STANDARD_STREAM:
        return options.format or "tsv"
    written = output_format(Path(options.out))
    if options.format not in (None, written):
        raise UserError(f"{options.out}: its extension sets the format. Leave --format out.")
    return written


def _open(options: Namespace, key: str) -> tuple[Model, Config | None, Source, DataSection]:
    config = options.config
    source = options.data or default_source(config, key)
    if config:
        return load_model(config.output, config), config, source, config.data
    model = load_model(options.model)
    return model, None, source, override_data_section(model.config, options.overrides)


def compress(options: Namespace) -> None:
    """Write a smaller model, and print its score beside the original's."""
    from learningmachine.deployment import compression

    if options.megabytes is not None and not options.megabytes > 0:
        raise UserError(f"--megabytes must be above 0, but is {options.megabytes}.")
    run_plugins(options.plugins)
    tolerance = _tolerance(options)
    compression.compress(
        options.model, options.out, options.megabytes, tolerance, force=options.force
    )


def _tolerance(options: Namespace) -> "Tolerance":
    from learningmachine.deployment.tolerance import Tolerance

    return Tolerance(
        TOLERANCE if options.tolerance is None else options.tolerance, options.data, print
    )


def export(options: Namespace) -> None:
    """Write a model as ONNX."""
    from learningmachine.deployment import onnx_export

    if not options.int8 and (options.data or options.tolerance is not None):
        raise UserError("--data and --tolerance go with --int8. Add it, or leave them out.")
    run_plugins(options.plugins)
    int8 = _tolerance(options) if options.int8 else None
    onnx_export.export(options.model, options.out, force=options.force, int8=int8)
