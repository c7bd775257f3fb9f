"""`compress` and `export`: write a smaller or portable copy of a model."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from learningmachine.config.description import find_model
from learningmachine.deployment.tolerance import Tolerance
from learningmachine.errors import UserError, argument, import_extra, located
from learningmachine.events import Listener, ignore
from learningmachine.files import atomic_folder
from learningmachine.permissions import as_private_as
from learningmachine.problems.capabilities import MIN_CONFIDENCE
from learningmachine.storage import model_folder, pruning
from learningmachine.storage.model_folder import load_model
from learningmachine.storage.outputs import (
    check_library_export,
    check_model_folder,
    record_exported_files,
)
from learningmachine.storage.row_sources import row_sources

log = logging.getLogger(__name__)


def compress(
    source: Path,
    out: Path,
    *,
    megabytes: float | None = None,
    data: list[Path] | None = None,
    tolerance: float | None = None,
    force: bool = False,
    events: Listener = ignore,
) -> None:
    """Write a smaller copy of a model, unless it loses more than `tolerance` on `data`."""
    if megabytes is not None and not megabytes > 0:
        raise UserError(f"{argument('megabytes')} must be above 0, but is {megabytes}.")
    limit = Tolerance(tolerance, data, events)
    check_model_folder(out, find_model(source), replace=force)
    model = load_model(source)
    if model_folder.is_export(find_model(source)):
        raise UserError(f"{source}: this is an export. Compress its model, and export that.")

    def write(original: Path, folder: Path) -> bool:
        try:
            return pruning.shrink(model, original, folder, megabytes)
        except pruning.TooLargeError as error:
            raise UserError(
                f"{error} Raise {argument('megabytes')}, or `distill` it into a smaller one."
            ) from None

    with (
        as_private_as(row_sources(data or [], [source])),
        limit.baseline(source, model) as baseline,
        atomic_folder(out, replacing=model_folder.CONTENTS) as draft,
    ):
        pruned = write(find_model(source), draft)
        abstains = any(MIN_CONFIDENCE in calibration for calibration in model.calibration.values())
        if (pruned or abstains) and baseline.held_out:
            scored = baseline.copy_for_held_out_rows(draft, write)
            small = pruning.recalibrate(load_model(scored), baseline.held_out)
            for folder in {scored, draft}:
                model_folder.write_descriptions(folder, small)
        elif pruned and model.calibration:
            small = pruning.without_confidence_thresholds(load_model(draft))
            model_folder.write_descriptions(draft, small)
            log.warning(
                "With no validation rows at hand, the pruned model is not calibrated anew%s.",
                ", and accepts no answer" if abstains else "",
            )
        baseline.check_loss(draft, write)
    log.info("The compressed model is in %s", out)


def export(
    source: Path,
    out: Path,
    *,
    format: Literal["onnx", "mlflow", "transformers"] = "onnx",
    plugins: Sequence[Path] = (),
    int8: bool = False,
    data: list[Path] | None = None,
    tolerance: float | None = None,
    force: bool = False,
    events: Listener = ignore,
) -> None:
    """Write a model in another format. With `int8`, refuse if it loses over `tolerance` on `data`.

    An MLflow model takes the `plugins` along.
    """
    if int8 and format != "onnx":
        raise UserError(f"{argument('int8')} is for ONNX. For MLflow, export such an export.")
    if not int8 and (data or tolerance is not None):
        raise UserError(
            f"{argument('data')} and {argument('tolerance')} go with {argument('int8')}. Add it, or"
            " leave them out."
        )
    limit = Tolerance(tolerance, data, events) if int8 else None
    with as_private_as(row_sources(data or [], [source])):
        if format == "onnx":
            from learningmachine.deployment import onnx_export  # it imports torch

            onnx_export.export(source, out, force=force, int8=limit)
        else:
            _export_for(format, source, out, plugins, force=force)


def _export_for(
    library: str, source: Path, out: Path, plugins: Sequence[Path], *, force: bool
) -> None:
    """Write the folder that another library opens, whole or not at all."""
    check_library_export(out, find_model(source), replace=force)
    model, source = load_model(source), find_model(source)
    with atomic_folder(out) as draft, located(str(source)):
        if library == "mlflow":
            from learningmachine.deployment.mlflow_model import write_mlflow_model

            write_mlflow_model(model, source, draft, plugins)
        elif model_folder.is_export(source):
            raise UserError("this is an export. Name the model that it was made from.")
        else:
            for package in ("onnx", "onnxruntime", "onnxscript"):
                import_extra(package, "transformers", "This format")
            from learningmachine.deployment.transformers_export import write_transformers_model

            write_transformers_model(model, source, draft)
        record_exported_files(draft)
    log.info("The export is in %s", out)
