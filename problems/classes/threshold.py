"""Predict one class from a threshold on, and find the threshold that keeps a recall."""

import bisect
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from learningmachine.data.arrays import Array
from learningmachine.errors import UserError, counted, quoted
from learningmachine.problems.classes.decision import Decision, State
from learningmachine.problems.confidence_bounds import effective_groups, p_value_above
from learningmachine.problems.labels import PROBABILITY_DIGITS

POSITIVE, THRESHOLD, PART_THRESHOLDS = "positive", "threshold", "part_thresholds"
PARTS = 10
# The promise is to fail once in ten. Whoever checks it does so on a sample too, whose luck adds to
# that of validation. So the threshold takes far less risk, where there are rows enough for that.
_RISK, _MOST_RISK = 0.02, 0.05


class TooFewPositivesError(UserError):
    """The held-out rows cannot back a recall."""


@dataclass(frozen=True)
class Threshold(Decision):
    """Chooses the positive class where its probability reaches a threshold, and else the likeliest.

    The threshold is `given`, or found on held-out rows so that it keeps a `min_recall`.
    """

    given: float | None = None
    min_recall: float | None = None

    calibrated_keys = (THRESHOLD, PART_THRESHOLDS)
    needs_true_shares = True

    @property
    def recall_to_keep(self) -> float | None:
        return self.min_recall

    def default_metrics(self, names: Sequence[str]) -> list[str]:
        return ["average_precision", "recall", "precision", "f1", *super().default_metrics(names)]

    def threshold(self, state: State) -> float:
        """Return the probability from which the positive class is predicted."""
        return float(self.given or state.get(THRESHOLD, 0.5))

    def choose(self, probabilities: Array, state: State) -> Array:
        return _from_thresholds(probabilities, state[POSITIVE], self.threshold(state))

    def choose_in_validation(self, probabilities: Array, state: State) -> Array:
        """Choose for the rows that set the threshold, each by one that was set without it."""
        thresholds = np.array(state.get(PART_THRESHOLDS) or [self.threshold(state)] * PARTS)
        by_row = thresholds[parts_of(as_shown(probabilities[:, state[POSITIVE]]))]
        return _from_thresholds(probabilities, state[POSITIVE], by_row)


def parts_of(scores: Array) -> Array:
    """Deal rows into parts by the last digit of their scores, which keeps copies together."""
    return np.nan_to_num(scores * 10**PROBABILITY_DIGITS).round().astype(int) % PARTS


def as_shown(probabilities: Array) -> Array:
    """Round probabilities as predictions do, so that a reader can apply the threshold too."""
    return probabilities.astype(np.float64).round(PROBABILITY_DIGITS)


def _from_thresholds(probabilities: Array, positive: int, thresholds: Array | float) -> Array:
    is_other = np.arange(probabilities.shape[1]) != positive
    others = np.where(is_other, probabilities, -1).argmax(axis=1)
    return np.where(as_shown(probabilities[:, positive]) >= thresholds, positive, others)


def groups_needed(recall: float) -> int:
    """Return the fewest independent positive rows that can back a recall."""
    return math.ceil(math.log(_MOST_RISK) / math.log(recall))


def require_enough_positives(groups: Array, recall: float, label: str, advice: str = "") -> None:
    """Raise unless the held-out rows of a label, with these groups, can back a recall."""
    sizes, needed = np.unique(groups, return_counts=True)[1], groups_needed(recall)
    worth = effective_groups(sizes) if len(sizes) else 0
    if worth >= needed:
        return
    rows = f"{counted(len(groups), 'row')} of {quoted(label)}"
    if worth < len(groups):
        rows += f", which count as {math.floor(worth)} since some share a text or a group"
    fix = f"Label more such rows{advice}"
    if (best := math.floor(100 * _MOST_RISK ** (1 / worth)) / 100 if worth >= 1 else 0) >= 0.5:
        fix += f", or ask for `min_recall: {best:g}`"
    raise TooFewPositivesError(
        f"a `min_recall` of {recall:g} takes at least {needed} positive rows to choose its"
        f" threshold on, and validation has {rows}. {fix}."
    )


def threshold_for(recall: float, scores: Array, is_positive: Array, groups: Array) -> float:
    """Return the highest threshold at which the lower confidence bound of the recall is enough.

    Recall can only grow as the threshold falls, so trying many thresholds adds no risk. With too
    few positive rows, it is the one that finds them all.
    """
    positives, negatives = scores[is_positive], scores[~is_positive]
    if not len(positives):
        return 0.0
    owners = np.unique(groups[is_positive], return_inverse=True)[1]
    sizes, candidates = np.bincount(owners), np.unique(positives)

    def fails(threshold: float) -> bool:
        found = np.bincount(owners, positives >= threshold)
        share = found.sum() / sizes.sum()
        variance = ((found - share * sizes) ** 2).sum() / (sizes**2).sum()
        return bool(p_value_above(recall, share, variance, effective_groups(sizes)) > _RISK)

    threshold = candidates[max(bisect.bisect_left(candidates, True, key=fails) - 1, 0)]
    # Down to the next negative row, a lower threshold finds more and costs nothing.
    below = negatives[negatives < threshold].max(initial=0)
    halfway = (below + candidates[candidates > below].min(initial=threshold)) / 2
    return float(
        min(math.ceil(halfway * 10**PROBABILITY_DIGITS) / 10**PROBABILITY_DIGITS, threshold)
    )
