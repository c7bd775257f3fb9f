"""Ordered labels, such as ratings, where a near miss is better than a far one."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from learningmachine.data.arrays import Array
from learningmachine.data.tables.cells import as_name
from learningmachine.data.tables.table import fold
from learningmachine.errors import UserError, quoted
from learningmachine.problems.classes.decision import Decision, State, number_of

_RULE, _CUTS = "rule", "cuts"
_RULES = {"qwk": "mean", "mae": "median", "within_one": "median"}
_ROWS_OF_THE_PRIOR, _MOST_STRETCH = 20, 4.0


@dataclass(frozen=True)
class Order(Decision):
    """Chooses a label by the middle of the probabilities along the scale.

    Args:
        listed: The labels from the lowest to the highest. Without them, the labels are numbers.
        metric: The first metric. For kappa the mean is best, for a distance the median, and for
            any other the likeliest label.
    """

    listed: Sequence[str]
    metric: str

    calibrated_keys = (_RULE, _CUTS)
    needs_true_shares = True

    def checked(self, label: Any) -> Any:
        if not self.listed and as_name(label) and math.isnan(number_of(as_name(label))):
            raise UserError(
                f"{quoted(label)} is no number, so it has no place in the order. Correct it, or"
                " list all labels from the lowest to the highest, as in `labels: [low, high]`."
            )
        return label

    def places(self, names: Sequence[str]) -> list[float]:
        """Return the labels' numbers if those rise along the scale, or else their positions."""
        numbers = list(map(number_of, self.listed))
        if all(map(float.__lt__, numbers, [*numbers[1:], math.inf])):
            return list(map(number_of, names))
        positions = {fold(name): float(position) for position, name in enumerate(self.listed)}
        return [positions.get(fold(name), math.nan) for name in names]

    def break_tie(self, labels: list[Any]) -> Any:
        """Return the middle label. Of two in the middle, it is the one that was given first."""
        ranked = sorted(labels, key=self._place)
        middle = ranked[(len(labels) - 1) // 2 : len(labels) // 2 + 1]
        return next(label for label in labels if label in middle)

    def _place(self, label: Any) -> float:
        return self.places([as_name(label)])[0]

    def arranged(self, names: list[str]) -> list[str]:
        if unplaced := [name for name in names if math.isnan(self._place(name))]:
            raise UserError(f"{quoted(unplaced[0])} has no place in the order. Add it to `names`.")
        return sorted(names, key=self._place)

    def default_metrics(self, names: Sequence[str]) -> list[str]:
        return ["qwk", "mae", "within_one", *super().default_metrics(names)]

    def calibrate(self, gold: Array, probabilities: Array, state: State) -> State:
        """Place the cuts between the labels, on the scale of the rows' mean places.

        Means huddle around the middle. Kappa is highest once they spread as widely as the labels.
        """
        if not len(gold):
            return {}
        places = np.array(self.places(state["labels"]))
        means, truths = probabilities @ places, places[gold]
        trust = len(gold) / (len(gold) + _ROWS_OF_THE_PRIOR)
        stretch = np.clip(truths.std() / (means.std() + 1e-9), 1, _MOST_STRETCH) ** trust
        cuts = means.mean() + (_halfway(places) - means.mean()) / stretch
        return {_RULE: _RULES.get(self.metric, "mode"), _CUTS: cuts.round(6).tolist()}

    def choose(self, probabilities: Array, state: State) -> Array:
        rule = state.get(_RULE) or _RULES.get(self.metric, "mode")
        if rule == "median":
            return (probabilities.cumsum(axis=1)[:, :-1] < 0.5).sum(axis=1)
        if rule == "mean":
            places = np.array(self.places(state["labels"]))
            return np.searchsorted(state.get(_CUTS) or _halfway(places), probabilities @ places)
        return probabilities.argmax(axis=1)


def _halfway(places: Array) -> Array:
    return (places[1:] + places[:-1]) / 2
