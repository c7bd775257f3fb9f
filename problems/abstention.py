"""Find the confidence from which answers keep a precision, at 90% confidence.

This is Learn then Test. From a start, ever lower thresholds are tested until one fails. The starts
share the risk, so trying many thresholds does not add to it. Each test counts groups of rows, and
where every row is a group of its own, it is the exact binomial test.
"""

from typing import NamedTuple

import numpy as np

from learningmachine.data.arrays import Array
from learningmachine.problems.bounds import risk_of_less

# Each start: its share of the risk, of the rows, and the errors that it must be able to bear.
_STARTS = ((0.05, 0.5, 2), (0.025, 0.25, 0), (0.025, 0.1, 0))
_MOST_ROWS = 10**7


class Trials(NamedTuple):
    """What the answers come to that have at least some confidence, from the highest on."""

    confidences: Array
    answers: Array
    precisions: Array
    variances: Array
    """Of the groups' own precisions."""
    groups: Array
    """Their effective number."""

    @staticmethod
    def of(confidences: Array, right: Array, groups: Array) -> "Trials":
        """Count answers by their confidence, whether each is right, and the group of its row."""
        order = np.argsort(-confidences, kind="stable")
        ends = np.flatnonzero(np.diff(confidences[order], append=-1))
        wrong = (~right[order]).astype(float)
        size, errors = (_so_far(values, groups[order]) for values in (np.ones(len(wrong)), wrong))
        # Sums over the groups, which each answer raises by what it adds to its own group's term.
        squared_sizes = np.cumsum(2 * size - 1)[ends]
        squared_errors = np.cumsum(wrong * (2 * errors - 1))[ends]
        products = np.cumsum(errors + wrong * (size - 1))[ends]
        answers = ends + 1
        rates = np.cumsum(wrong)[ends] / answers
        squares = squared_errors - 2 * rates * products + rates**2 * squared_sizes
        variances = squares.clip(min=0) / squared_sizes
        return Trials(
            confidences[order][ends], answers, 1 - rates, variances, answers**2.0 / squared_sizes
        )

    def threshold(self, precision: float) -> float | None:
        """Return the lowest confidence that the answers back, if any."""
        if not len(self.answers):
            return None
        chances, passed = risk_of_less(precision, self.precisions, self.variances, self.groups), []
        for risk, share, errors in _STARTS:
            best_case = (1 - errors / self.groups).clip(min=0)
            chance = risk_of_less(precision, best_case, best_case * (1 - best_case), self.groups)
            fits = np.flatnonzero((chance <= risk) & (self.answers >= share * self.answers[-1]))
            start = fits[0] if len(fits) else len(chances) - 1
            stop = start + np.append(chances[start:] <= risk, False).argmin()
            if stop > start:
                passed.append(stop - 1)
        return float(self.confidences[max(passed)]) if passed else None

    def best_precision(self) -> float | None:
        """Return the highest precision that the answers back, in whole percent."""
        precisions = (percent / 100 for percent in range(99, 0, -1))
        return next((wanted for wanted in precisions if self.threshold(wanted) is not None), None)

    def answers_needed(self, precision: float) -> int | None:
        """Return how many answers like these would back a precision, or None if no number would."""
        factor = 1.0
        while len(self.answers) and (factor := factor * 1.1) * self.answers[-1] < _MOST_ROWS:
            if self._replace(groups=self.groups * factor).threshold(precision) is not None:
                return int(np.ceil(self.answers[-1] * factor))
        return None


def _so_far(values: Array, groups: Array) -> Array:
    """Return, for each item, the sum of its group's values up to and including its own."""
    order = np.argsort(groups, kind="stable")
    totals = np.cumsum(values[order])
    firsts = np.searchsorted(groups[order], groups[order])
    sums = np.empty(len(values))
    sums[order] = totals - (totals - values[order])[firsts]
    return sums
