"""Several raters: the label of their majority, and how far they agree."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Any

import numpy as np

from learningmachine.data.arrays import Array
from learningmachine.data.tables.cells import as_name
from learningmachine.data.tables.table import fold

_MOST_RATERS = 20
Votes = Sequence[tuple[str, int]]
"""One row's votes: each one's rater, which may be "", and the id of its label."""


def majority(labels: Sequence[Any], break_tie: Callable[[list[Any]], Any] = itemgetter(0)) -> Any:
    """Return the commonest label, or "" if there is none. By default the first wins a tie."""
    keys = [fold(as_name(label)).removesuffix(".0") for label in labels]
    counts = Counter(keys)
    tied = [labels[keys.index(key)] for key in counts if counts[key] == max(counts.values())]
    return break_tie(tied) if tied else ""


@dataclass
class Agreement:
    """Counts how often votes on the same row agree. Rows with one vote tell nothing of that."""

    rows: int = 0
    _coincidences: dict[tuple[int, int], float] = field(default_factory=lambda: defaultdict(float))
    _by_rater: dict[str, list[float]] = field(default_factory=lambda: defaultdict(lambda: [0, 0]))
    _of_the_model: float = 0.0

    def add(self, votes: Votes, predicted: int | None = None) -> None:
        """Count a row's votes, and the model's answer for it."""
        if (others := len(votes) - 1) < 1:
            return
        counts = Counter(label for _, label in votes)
        self.rows += 1
        for first, times in counts.items():
            for second, again in counts.items():
                self._coincidences[first, second] += times * (again - (first == second)) / others
        for rater, label in votes:
            self._by_rater[rater][0] += (counts[label] - 1) / others
            self._by_rater[rater][1] += 1
        if predicted is not None:
            self._of_the_model += counts[predicted] / len(votes)

    def add_all(self, rows: Iterable[Votes]) -> None:
        """Count the votes of rows that no model has answered."""
        for votes in rows:
            self.add(votes)

    def alpha(self, *, ordered: bool) -> float:
        """Return Krippendorff's alpha: 1 for full agreement, and 0 for that of chance.

        With `ordered`, the labels' ids are their order, and distances are ordinal.
        """
        labels = sorted({label for label, _ in self._coincidences})
        positions = {label: position for position, label in enumerate(labels)}
        observed = np.zeros((len(labels), len(labels)))
        for (first, second), weight in self._coincidences.items():
            observed[positions[first], positions[second]] = weight
        totals = observed.sum(axis=1)
        distances: Array = 1 - np.eye(len(labels))
        if ordered:
            ranks = totals.cumsum() - totals / 2
            distances = (ranks[:, None] - ranks) ** 2
        if not (expected := totals @ distances @ totals):
            return math.nan
        return float(1 - (totals.sum() - 1) * (observed * distances).sum() / expected)

    @property
    def raters(self) -> list[tuple[str, float, int]]:
        """Each rater, the share of the others' votes that match theirs, and their rows.

        Of many raters, these are the busiest.
        """
        by_rows = sorted(self._by_rater.items(), key=lambda item: -item[1][1])[:_MOST_RATERS]
        return [(rater, agreed / rows, int(rows)) for rater, (agreed, rows) in by_rows]

    @property
    def model(self) -> float:
        """The share of the votes that match the model's answer."""
        return self._of_the_model / self.rows
