"""The confidence from which answers keep a precision, at 90% confidence.

This is Learn then Test. From a start, ever lower thresholds get an exact binomial test, until one
fails. The starts share the risk, so trying many thresholds does not add to it.
"""

from typing import NamedTuple

import numpy as np

from learningmachine.data.arrays import Array

# Each start: its share of the risk, of the rows, and the errors that it must be able to bear.
_STARTS = ((0.05, 0.5, 2), (0.025, 0.25, 0), (0.025, 0.1, 0))
_MOST_ROWS = 10**7


class Trials(NamedTuple):
    """For each distinct confidence, from the highest on: the answers that have at least that, and
    the wrong ones among them.
    """

    confidences: Array
    answers: Array
    errors: Array

    @staticmethod
    def of(confidences: Array, right: Array) -> "Trials":
        """From each answer's confidence, and whether it is right."""
        order = np.argsort(-confidences, kind="stable")
        ends = np.flatnonzero(np.diff(confidences[order], append=-1))
        return Trials(confidences[order][ends], ends + 1, np.cumsum(~right[order])[ends])

    def threshold(self, precision: float) -> float | None:
        """The lowest that the answers back, if any."""
        if not len(self.answers):
            return None
        chances, passed = _chance(self.errors, self.answers, precision), []
        for risk, share, errors in _STARTS:
            bears = _chance(errors, self.answers, precision) <= risk
            fits = np.flatnonzero(bears & (self.answers >= share * self.answers[-1]))
            start = fits[0] if len(fits) else len(chances) - 1
            stop = start + np.append(chances[start:] <= risk, False).argmin()
            passed += [stop - 1] * int(stop > start)
        return float(self.confidences[max(passed)]) if passed else None

    def best_precision(self) -> float | None:
        """The highest that they back, in whole percent."""
        precisions = (percent / 100 for percent in range(99, 0, -1))
        return next((own for own in precisions if self.threshold(own) is not None), None)

    def answers_needed(self, precision: float) -> int | None:
        """So many would back it, at the rates of these. None if no number would."""
        factor = 1.0
        while len(self.answers) and (factor := factor * 1.1) * self.answers[-1] < _MOST_ROWS:
            answers, errors = (np.ceil(own * factor).astype(int) for own in self[1:])
            if self._replace(answers=answers, errors=errors).threshold(precision) is not None:
                return int(answers[-1])
        return None


def _chance(errors: Array | int, answers: Array, precision: float) -> Array:
    """Of so few errors, if the true precision were only this."""
    from scipy.special import bdtr  # slow to import

    return bdtr(np.minimum(errors, answers), answers, 1 - precision)
