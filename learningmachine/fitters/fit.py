"""A fitted model with what is known of it, and what can be made of such fits."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from learningmachine.config.config import Config
from learningmachine.dataset.dataset import Prepared
from learningmachine.dataset.split import Split
from learningmachine.files import atomic_folder
from learningmachine.model.blend import Blend
from learningmachine.model.model import Model
from learningmachine.model.scores import Predictions, calibrate, provisional, score
from learningmachine.storage import model_folder
from learningmachine.storage.pruning import TooLargeError, recalibrated, shrink, without_promises

log = logging.getLogger(__name__)


class Fit(NamedTuple):
    """What a fitter gives, and a whole run."""

    model: Model
    """Calibrated, if any rows were held out."""
    metrics: dict[str, Any]
    valid: Predictions
    outlines: list[list[dict[str, Any]]]
    """The layers of each member."""
    folder: Path
    """Where the model is stored."""
    learning_curve: Callable[[float], list[tuple[int, Predictions]]] | None = None
    """Given the seconds that it may take: validations after ever more training examples."""
    split: Split | None = None


def blended(fits: Sequence[Fit], weights: Sequence[float], names: Sequence[str]) -> Fit:
    """The blend of models that were validated on the same rows. It is not yet stored."""
    first = fits[0]
    model = Blend.of([own.model for own in fits], weights, {})
    valid = model.pooled([own.valid for own in fits])
    seen = any(own.metrics.get("validated_on") == "train" for own in fits)
    model = replace(model, calibration={} if seen else calibrate(valid))
    members = [
        {"name": name, "weight": weight, "valid": provisional(own.metrics["valid"])}
        | ({"refit": True} if own.metrics.get("refit") else {})
        for name, weight, own in zip(names, model.weights, fits, strict=True)
    ]
    metrics = {key: own for key, own in first.metrics.items() if key not in ("monitor", "refit")}
    metrics |= {"valid": score(valid, model.calibration), "blend": members}
    metrics |= {"validated_on": "train"} if seen else {}
    metrics |= {"refit": True} if any("refit" in own for own in members) else {}
    curve = next(filter(None, (own.learning_curve for own in fits)), None)
    outlines = [own.outlines[0] for own in fits]
    return Fit(model, metrics, valid, outlines, first.folder, curve, first.split)


def within_its_size(fit: Fit, config: Config, data: Prepared) -> Fit:
    """Compress the stored model to `training.megabytes`, and validate it anew."""
    megabytes = config.training.megabytes
    if not megabytes or model_folder.megabytes_of(fit.folder) <= megabytes:
        return fit
    tables = list(data.valid.tables())
    try:
        with atomic_folder(fit.folder, replacing=model_folder.CONTENTS) as draft:
            shrink(fit.model, fit.folder, draft, megabytes)
            model = model_folder.load_model(draft, config)
            model = recalibrated(model, tables) if data.holds_out else without_promises(model)
            model_folder.describe(draft, model)
    except TooLargeError as error:
        log.warning("%s: %s It is kept whole.", config.where("training", "megabytes"), error)
        return fit
    valid = model.predictions_on(tables).kept()
    scores = score(valid, model.calibration, keep_nan="loss" in fit.metrics["valid"])
    metrics = (
        fit.metrics | {"valid": scores} | ({} if data.holds_out else {"validated_on": "train"})
    )
    return fit._replace(model=model, metrics=metrics, valid=valid)
