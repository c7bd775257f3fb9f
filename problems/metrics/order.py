"""Metrics for ordered labels, which ask how far off an answer is."""

from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from learningmachine.data.arrays import Array
from learningmachine.errors import UserError
from learningmachine.problems.classification import Classification
from learningmachine.problems.metrics.metric import every_row, metric
from learningmachine.problems.problem import Outcome

Pairs = Counter[tuple[int, int]]


class _Cells(NamedTuple):
    """The filled cells of a confusion matrix: their places on the scale, and their shares."""

    gold: Array
    predicted: Array
    shares: Array

    @staticmethod
    def of(pairs: Pairs, problem: Classification) -> "_Cells":
        scale = problem.places(range(len(problem.labels.names)))
        gold, predicted = (problem.places(side) for side in zip(*pairs, strict=True))
        # A label that has no place is as far from the answer as the scale allows.
        farthest = np.where(2 * predicted > scale.min() + scale.max(), scale.min(), scale.max())
        shares = np.array(list(pairs.values())) / pairs.total()
        return _Cells(np.where(np.isnan(gold), farthest, gold), predicted, shares)


def _count_pairs(outcome: Outcome) -> Pairs:
    return Counter(zip(outcome.gold.tolist(), outcome.predicted.tolist(), strict=True))


def _require_an_order(problem: Classification) -> None:
    if np.isnan(problem.places(range(len(problem.labels.names)))).any():
        raise UserError(
            "this metric needs labels that have an order. Give the target `ordered: true`, and list"
            " its `labels` from the lowest to the highest."
        )


_TRAITS: dict[str, Any] = {"takes_problem": True, "check": _require_an_order}


@metric("qwk", ["classification"], _count_pairs, bounds=(-1, 1), **_TRAITS)
def quadratic_weighted_kappa(pairs: Pairs, problem: Classification) -> Any:
    """Return Cohen's kappa, where a mistake costs the square of its distance."""
    gold, predicted, shares = _Cells.of(pairs, problem)
    gold, predicted = gold - shares @ gold, predicted - shares @ gold
    by_chance = shares @ gold**2 + shares @ predicted**2
    return 1 - shares @ (gold - predicted) ** 2 / by_chance if by_chance > 1e-12 else np.nan


@metric(
    "mae", ["classification"], _count_pairs, higher_is_better=False, bounds=(0, np.inf), **_TRAITS
)
def mean_distance(pairs: Pairs, problem: Classification) -> Any:
    """Return the mean distance of an answer from its label."""
    gold, predicted, shares = _Cells.of(pairs, problem)
    return shares @ abs(gold - predicted)


@metric("within_one", ["classification"], _count_pairs, cases=every_row, **_TRAITS)
def within_one(pairs: Pairs, problem: Classification) -> Any:
    """Return the share of the answers that are right, or one step off."""
    gold, predicted, shares = _Cells.of(pairs, problem)
    steps = np.diff(np.unique(problem.places(range(len(problem.labels.names)))))
    return shares @ (abs(gold - predicted) <= 1.001 * steps.min(initial=np.inf))
