"""Find the confidence from which answers keep a precision, at 90% confidence.

This is Learn then Test. From a start, ever lower thresholds are tested until one fails. The starts
share the risk, so trying many thresholds does not add to it. Each test counts groups of rows, and
where every row is a group of its own, it is the exact binomial test.
"""

from typing import NamedTuple

import numpy as np

from learningmachine.data.arrays import Array
from learningmachine.problems.confidence_bounds import p_value_above

# Each start's risk, the least share of the answers that it covers, and the errors it tolerates.
_STARTS = ((0.05, 0.5, 2), (0.025, 0.25, 0), (0.025, 0.1, 0))
_MOST_ROWS = 10**7


class Trials(NamedTuple):
    """Statistics of the answers that each confidence threshold accepts, from the highest down."""

    confidences: Array
    answers: Array
    precisions: Array
    variances: Array
    """The variance of the precision between groups."""
    groups: Array
    """The effective number of groups."""

    @staticmethod
    def of(
        confidences: Array, right: Array, groups: Array, is_new: Array | None = None
    ) -> "Trials":
        """Build the statistics from each answer's confidence, correctness and group.

        An item that `is_new` does not mark changes an earlier answer, which may make that wrong.
        """
        order = np.argsort(-confidences, kind="stable")
        ends = np.flatnonzero(np.diff(confidences[order], append=-1))
        wrong = (~right[order]).astype(float)
        added = np.ones(len(wrong)) if is_new is None else is_new[order].astype(float)
        size, errors = _group_cumsum(added, groups[order]), _group_cumsum(wrong, groups[order])
        # Sums over the groups, which each answer raises by what it adds to its own group's term.
        squared_sizes = np.cumsum(added * (2 * size - 1))[ends]
        squared_errors = np.cumsum(wrong * (2 * errors - 1))[ends]
        products = np.cumsum(added * errors + wrong * (size - added))[ends]
        answers = np.cumsum(added)[ends].astype(int)
        rates = np.cumsum(wrong)[ends] / answers
        squares = squared_errors - 2 * rates * products + rates**2 * squared_sizes
        variances = squares.clip(min=0) / squared_sizes
        effective_groups = answers**2.0 / squared_sizes
        return Trials(confidences[order][ends], answers, 1 - rates, variances, effective_groups)

    def threshold(self, precision: float) -> float | None:
        """Return the lowest confidence threshold that keeps a precision by the test, or None."""
        if not len(self.answers):
            return None
        p_values = p_value_above(precision, self.precisions, self.variances, self.groups)
        passed = []
        for risk, share, errors in _STARTS:
            best_case = (1 - errors / self.groups).clip(min=0)
            best_p = p_value_above(precision, best_case, best_case * (1 - best_case), self.groups)
            viable = np.flatnonzero((best_p <= risk) & (self.answers >= share * self.answers[-1]))
            start = viable[0] if len(viable) else len(p_values) - 1
            stop = start + np.append(p_values[start:] <= risk, False).argmin()
            if stop > start:
                passed.append(stop - 1)
        return float(self.confidences[max(passed)]) if passed else None

    def best_precision(self) -> float | None:
        """Return the highest precision, in steps of 0.01, for which there is a threshold."""
        precisions = (percent / 100 for percent in range(99, 0, -1))
        return next((wanted for wanted in precisions if self.threshold(wanted) is not None), None)

    def answers_needed(self, precision: float) -> int | None:
        """Return how many answers like these would prove a precision, or None if none would."""
        factor = 1.1
        while len(self.answers) and factor * self.answers[-1] < _MOST_ROWS:
            if self._replace(groups=self.groups * factor).threshold(precision) is not None:
                return int(np.ceil(self.answers[-1] * factor))
            factor *= 1.1
        return None


def _group_cumsum(values: Array, groups: Array) -> Array:
    """Return the running sum of the values within each group, in the items' original order."""
    order = np.argsort(groups, kind="stable")
    totals = np.cumsum(values[order])
    firsts = np.searchsorted(groups[order], groups[order])
    sums = np.empty(len(values))
    sums[order] = totals - (totals - values[order])[firsts]
    return sums
