"""The interface of a `Fitter`, and the one validation of a fitter that takes no steps."""

import logging
import sys
import time
from typing import NamedTuple, Protocol

from learningmachine.dataset.dataset import Dataset
from learningmachine.events import Ended, Listener, Validated
from learningmachine.fitters.fit import Fit, Outline, ValidatedOn
from learningmachine.model.model import Model
from learningmachine.model.scores import Predictions, Scores, score, without_abstention_metrics

log = logging.getLogger(__name__)


class Estimate(NamedTuple):
    """A model's layers, and the seconds of training: in all if it has an end, and of an epoch."""

    outline: Outline
    total: float | None
    epoch: float | None = None


class Fitter(Protocol):
    """One way to get a model's weights from encoded rows."""

    def fit(self, dataset: Dataset, events: Listener) -> Fit:
        """Fit and calibrate a model in memory, between the events `Started` and `Ended`."""

    def estimate(self, dataset: Dataset) -> Estimate:
        """Return what fitting would cost."""


def validate_once(
    model: Model,
    valid: Predictions,
    validated_on: ValidatedOn,
    outline: Outline,
    dataset: Dataset,
    events: Listener,
    *,
    summary: str,
    began: float,
    iterations: int = 0,
) -> Fit:
    """Score a model that was fitted in one go, and end its fit. `summary` opens the log's line."""

    def scores_of(predictions: Predictions) -> Scores:
        return without_abstention_metrics(score(predictions, model.calibration, keep_nan=False))

    scores = scores_of(valid) if valid.chunks else {}
    seconds = time.perf_counter() - began
    monitor = {name: scores_of(model.predictions(rows)) for name, rows in dataset.monitored.items()}
    validation = Validated(
        epoch=1,
        step=iterations,
        lr=0.0,
        seconds=seconds,
        train={},
        valid=scores,
        best=True,
        examples_per_second=len(dataset.train.sizes) / seconds,
        peak_memory_gb=peak_memory(),
        monitor=monitor or None,
    )
    validated_on = validated_on if valid.chunks else ValidatedOn.NOTHING
    fit = Fit(model, valid, validated_on, scores, [validation.as_line()], [outline], dataset.split)
    log.info("%s  %.1f s  %s", summary, seconds, fit.describe_validation() if scores else "")
    events(validation)
    events(Ended())
    return fit


def peak_memory() -> float | None:
    """Return this process's peak memory in GB, or None on Windows."""
    if sys.platform == "win32":
        return None
    import resource

    unit = 1 if sys.platform == "darwin" else 1024
    return round(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9, 3)
