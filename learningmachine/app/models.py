"""The jobs that use a trained model: on a typed text, on a file, and in an export."""

import functools
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

from learningmachine.api import compression, inference
from learningmachine.app.folder import EXPORTS, Folder, free_path, stem_of
from learningmachine.app.tables import first_rows, shown
from learningmachine.config.description import DESCRIPTION, find_model
from learningmachine.config.sections import DataSection
from learningmachine.data.tables.writer import WRITTEN_FORMATS
from learningmachine.errors import RefusedError, UserError, suggest
from learningmachine.files import atomic, to_json
from learningmachine.model.model import Model
from learningmachine.permissions import as_private_as
from learningmachine.problems.problem import PredictOptions
from learningmachine.storage.model_folder import load_model
from learningmachine.storage.row_sources import row_sources
from learningmachine.web.openapi import summary_of
from learningmachine.web.requests import answer_all, parse_request, response_body

_FORMATS = ("model", "onnx", "mlflow", "transformers")


def _model_of(folder: Folder, run: str) -> Model:
    path = find_model(folder.inside(run))
    status = (path / DESCRIPTION).stat()  # a search replaces its model whenever it finds a better
    return _loaded(path, status.st_ino, status.st_mtime_ns)


@functools.lru_cache(maxsize=1)
def _loaded(path: Path, *_stamps: int) -> Model:
    return load_model(path)


def describe(folder: Folder, run: str) -> dict[str, Any]:
    """Return what a model reads and predicts, as `serve` does."""
    return summary_of(_model_of(folder, run))


def answer(folder: Folder, run: str, request: dict[str, Any]) -> str:
    """Return the body with which `serve` would answer a request for one row."""
    model = _model_of(folder, run)
    parsed = parse_request(to_json(request).encode(), model, max_rows=1)
    (table,) = answer_all(model, [parsed], lambda _: None)
    if isinstance(table, RefusedError):
        raise table
    return response_body(table)


def predict(
    folder: Folder, run: str, table: str, extension: str, reading: Sequence[str] = ()
) -> dict[str, Any]:
    """Write a table's rows with their predictions, and return that file's name and first rows."""
    if extension not in WRITTEN_FORMATS:
        raise UserError(f"this format cannot be written. {suggest(extension, WRITTEN_FORMATS)}")
    path = folder.inside(table)
    folder.reading(reading)
    out = free_path(path.with_name(f"{stem_of(path)}.predicted.{extension}"))
    trained = inference.TrainedModel.from_folder(folder.inside(run), reading)
    inference.predict_to_file(trained, path, PredictOptions(), out)
    return shown(first_rows(out, DataSection()), 5) | {"name": folder.name_of(out)}


def export(
    folder: Folder, run: str, kind: Literal["model", "onnx", "mlflow", "transformers"]
) -> str:
    """Write a model, as it is or for another library, into a zip file. Return that file's name."""
    if kind not in _FORMATS:
        raise UserError(f"there is no such export. {suggest(kind, _FORMATS)}")
    path = folder.inside(run)
    exports, source = folder.inside(EXPORTS), find_model(path)
    if kind != "model":
        source = free_path(exports / f"{path.name}-{kind}")
        compression.export(path, source, format=kind)
    out = free_path(exports / f"{path.name}-{kind}.zip")
    with as_private_as(row_sources(models=[path])), atomic(out) as draft:
        Path(shutil.make_archive(str(draft), "zip", source)).replace(draft)
    return folder.name_of(out)
