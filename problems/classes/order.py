"""Ordered labels, such as ratings, where a near miss is better than a far one."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from learningmachine.data.arrays import Array
from learningmachine.data.tables.cells import as_name
from learningmachine.data.tables.table import fold
from learningmachine.errors import UserError, quoted
from learningmachine.problems.classes.decision import Decision, State

_NUMBER = re.compile(r"[-+]?[0-9]{1,15}([.,][0-9]{1,15})?")
_RULE, _CUTS = "rule", "cuts"
_RULES = {"qwk": "mean", "mae": "median", "within_one": "median"}
_ROWS_OF_THE_PRIOR, _MOST_STRETCH = 20, 4.0


def number_of(label: str) -> float:
    """Return the number that a label spells, or NaN."""
    text = label.strip().replace("\N{MINUS SIGN}", "-")
    return float(text.replace(",", ".")) if _NUMBER.fullmatch(text) else math.nan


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

    def place(self, label: Any) -> float:
        """Return where a label lies on the scale."""
        return places_of([as_name(label)], self.listed)[0]

    def arranged(self, names: list[str]) -> list[str]:
        if unplaced := [name for name in names if math.isnan(self.place(name))]:
            raise UserError(f"{quoted(unplaced[0])} has no place in the order. Add it to `names`.")
        return sorted(names, key=self.place)

    def default_metrics(self, names: Sequence[str]) -> list[str]:
        return ["qwk", "mae", "within_one", *super().default_metrics(names)]

    def calibrate(self, gold: Array, probabilities: Array, state: State) -> State:
        """Place the cuts between the labels, on the scale of the rows' mean places.

        Means huddle around the middle. Kappa is highest once they spread as widely as the labels.
        """
        if not len(gold):
            return {}
        places = np.array(places_of(state["labels"], self.listed))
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
            places = np.array(places_of(state["labels"], self.listed))
            return np.searchsorted(state.get(_CUTS) or _halfway(places), probabilities @ places)
        return probabilities.argmax(axis=1)


def places_of(names: Sequence[str], listed: Sequence[str]) -> list[float]:
    """Return where labels lie on the scale: their numbers, or else their positions in `listed`.

    A label that has no place gives NaN.
    """
    numbers = list(map(number_of, listed))
    if all(map(float.__lt__, numbers, [*numbers[1:], math.inf])):
        return list(map(number_of, names))
    positions = {fold(name): float(position) for position, name in enumerate(listed)}
    return [positions.get(fold(name), math.nan) for name in names]


def _halfway(places: Array) -> Array:
    return (places[1:] + places[:-1]) / 2
