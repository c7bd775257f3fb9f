"""The command `compress`."""

import logging
from pathlib import Path

from learningmachine.config.description import find_model
from learningmachine.deployment.tolerance import Tolerance
from learningmachine.errors import UserError
from learningmachine.files import atomic_folder
from learningmachine.problems.capabilities import MIN_CONFIDENCE
from learningmachine.storage import model_folder
from learningmachine.storage.model_folder import load_model
from learningmachine.storage.outputs import check_model_folder
from learningmachine.storage.pruning import TooLargeError, recalibrated, shrink, without_promises

log = logging.getLogger(__name__)


def compress(
    source: Path, out: Path, megabytes: float | None, tolerance: Tolerance, *, force: bool = False
) -> None:
    """The folder appears whole or not at all."""
    check_model_folder(out, find_model(source), replace=force)
    model = load_model(source)
    if model_folder.is_export(find_model(source)):
        raise UserError(f"{source}: this is an export. Compress its model, and export that.")

    def write(original: Path, folder: Path) -> bool:
        try:
            return shrink(model, original, folder, megabytes)
        except TooLargeError as error:
            raise UserError(
                f"{error} Raise --megabytes, or `distill` it into a smaller one."
            ) from None

    with (
        tolerance.baseline(source, model) as baseline,
        atomic_folder(out, replacing=model_folder.CONTENTS) as draft,
    ):
        pruned = write(find_model(source), draft)
        promises = any(MIN_CONFIDENCE in own for own in model.calibration.values())
        if (pruned or promises) and baseline.held_out:
            scored = baseline.for_held_out_rows(draft, write)
            small = recalibrated(load_model(scored), baseline.held_out)
            for folder in {scored, draft}:
                model_folder.describe(folder, small)
        elif pruned and model.calibration:
            model_folder.describe(draft, without_promises(load_model(draft)))
            log.warning(
                "With no validation rows at hand, the pruned model is not calibrated anew%s.",
                ", and accepts no answer" * promises,
            )
        baseline.require_kept_by(draft, write)
    log.info("The compressed model is in %s", out)
