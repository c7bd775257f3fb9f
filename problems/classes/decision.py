"""The plain decision, which takes the likeliest class. The other decisions build on it."""

import math
import re
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from learningmachine.data.arrays import Array

State = dict[str, Any]
_NUMBER = re.compile(r"[-+]?[0-9]{1,15}([.,][0-9]{1,15})?")


class Decision:
    """How a classifier's labels relate to each other, and how one of them is chosen.

    It keeps nothing that was learnt. That is in the `state` of its problem, which it is given.
    """

    calibrated_keys: ClassVar[tuple[str, ...]] = ()
    """The keys of the state that held-out rows set."""
    needs_true_shares: ClassVar[bool] = False
    """Whether it uses more of the probabilities than their order, so each class is calibrated."""

    @property
    def recall_to_keep(self) -> float | None:
        """The share of the positive rows that it must find, if it promises one."""
        return None

    def places(self, names: Sequence[str]) -> list[float]:
        """Return where labels lie on a scale. That is their number, or else NaN."""
        return list(map(number_of, names))

    def break_tie(self, labels: list[Any]) -> Any:
        """Return one of the labels that have the most votes, which come in the order of voting."""
        return labels[0]

    def checked(self, label: Any) -> Any:
        """Return a row's label in the spelling of its class, or raise if it cannot be one."""
        return label

    def arranged(self, names: list[str]) -> list[str]:
        """Return the classes, which come sorted by name, in the order of their ids."""
        return names

    def default_metrics(self, names: Sequence[str]) -> list[str]:
        """Return the metrics that suit it, for these classes."""
        return ["accuracy", "macro_f1", "ece"]

    def calibrate(self, gold: Array, probabilities: Array, state: State) -> State:
        """Return what it learns from held-out rows, given their calibrated probabilities."""
        return {}

    def choose(self, probabilities: Array, state: State) -> Array:
        """Return the id of each row's class."""
        return probabilities.argmax(axis=1)

    def choose_in_validation(self, probabilities: Array, state: State) -> Array:
        """Choose for the rows that it was calibrated on, without the advantage that gives."""
        return self.choose(probabilities, state)

    def right_levels(
        self, gold: Array, predicted: Array, name_of: Callable[[int], str]
    ) -> Array | None:
        """Return how many levels of each answer are right, if the labels have levels."""
        return None


def number_of(label: str) -> float:
    """Return the number that a label spells, or NaN."""
    text = label.strip().replace("\N{MINUS SIGN}", "-")
    return float(text.replace(",", ".")) if _NUMBER.fullmatch(text) else math.nan
