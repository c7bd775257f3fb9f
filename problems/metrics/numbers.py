"""Metrics for regression."""

from typing import Any

import numpy as np

from learningmachine.data.arrays import Moments
from learningmachine.problems.metrics.metric import concat_field, kept, metric
from learningmachine.problems.problem import Outcome

_KINDS = ["regression"]
_GOLD, _PREDICTED, _ABSOLUTE_ERROR, _SQUARED_ERROR = range(4)


def moments(outcome: Outcome) -> Moments:
    """Return the moments of the gold values, the predictions and their errors."""
    errors = outcome.predicted - outcome.gold
    return Moments.of(outcome.gold, outcome.predicted, abs(errors), errors**2)


@metric("mse", _KINDS, moments, higher_is_better=False, bounds=(0, np.inf))
def mean_squared_error(sums: Moments) -> Any:
    """Return the mean squared error."""
    return sums.means[_SQUARED_ERROR]


@metric("rmse", _KINDS, moments, higher_is_better=False, bounds=(0, np.inf))
def root_mean_squared_error(sums: Moments) -> Any:
    """Return the root of the mean squared error."""
    return np.sqrt(sums.means[_SQUARED_ERROR])


@metric("mae", _KINDS, moments, higher_is_better=False, bounds=(0, np.inf))
def mean_absolute_error(sums: Moments) -> Any:
    """Return the mean absolute error."""
    return sums.means[_ABSOLUTE_ERROR]


@metric("r2", _KINDS, moments, bounds=(-np.inf, 1))
def r_squared(sums: Moments) -> Any:
    """Return the share of the gold values' variance that the predictions explain."""
    variance = sums.products[_GOLD, _GOLD] / sums.count
    return 1 - sums.means[_SQUARED_ERROR] / variance if variance else np.nan


@metric("pearson", _KINDS, moments, bounds=(-1, 1))
def pearson(sums: Moments) -> Any:
    """Return Pearson's correlation."""
    spreads = np.sqrt(np.diag(sums.products))
    return np.clip(sums.products[_GOLD, _PREDICTED] / (spreads[_GOLD] * spreads[_PREDICTED]), -1, 1)


@metric("spearman", _KINDS, kept, bounds=(-1, 1))
def spearman(outcomes: list[Outcome]) -> Any:
    """Return Spearman's rank correlation."""
    from scipy.stats import rankdata  # slow to import, and most runs do without

    ranks = (rankdata(concat_field(outcomes, field)) for field in ("gold", "predicted"))
    return pearson(Moments.of(*ranks))
