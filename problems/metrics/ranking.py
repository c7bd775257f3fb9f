"""How well the rows of each group are ranked."""

import math
from collections import defaultdict
from collections.abc import Callable

import numpy as np

from learningmachine.data.arrays.ragged import Array
from learningmachine.problems.metrics.metric import joined, kept, metric
from learningmachine.problems.problem import Outcome

OfRanks = Callable[[Array], float]


def _mean_over_groups(of_ranks: OfRanks, groups: Array, relevant: Array, scores: Array) -> float:
    """Groups with no relevant row are left out. Of rows that tie, the relevant ones rank last."""
    ranked = defaultdict(list)
    for row in np.lexsort((relevant, -scores)).tolist():
        ranked[groups[row]].append(relevant[row])
    values = [of_ranks(np.flatnonzero(rows) + 1) for rows in ranked.values() if any(rows)]
    return math.fsum(values) / len(values) if values else math.nan


def _register(name: str, of_ranks: OfRanks) -> None:
    @metric(name, ["classification"], kept, of_one_class=True, by_group=True, streams=False)
    def by_probability(outcomes: list[Outcome], number: int) -> float:
        relevant, scores = joined(outcomes, "gold") == number, joined(outcomes, "probabilities")
        return _mean_over_groups(of_ranks, joined(outcomes, "groups"), relevant, scores[:, number])

    @metric(name, ["regression"], kept, by_group=True, streams=False)
    def by_value(outcomes: list[Outcome]) -> float:
        relevant, scores = joined(outcomes, "gold") > 0, joined(outcomes, "predicted")
        return _mean_over_groups(of_ranks, joined(outcomes, "groups"), relevant, scores)


_register("map", lambda ranks: float(np.mean(np.arange(1, len(ranks) + 1) / ranks)))
_register("mrr", lambda ranks: 1 / ranks[0])
