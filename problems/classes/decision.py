"""The plain decision, which takes the likeliest class. The other decisions build on it."""

from collections.abc import Sequence
from typing import Any, ClassVar

from learningmachine.data.arrays import Array

State = dict[str, Any]


class Decision:
    """How a classifier's labels relate to each other, and how one of them is chosen.

    It keeps nothing that was learnt. That is in the `state` of its problem, which it is given.
    """

    calibrated_keys: ClassVar[tuple[str, ...]] = ()
    """The keys of the state that held-out rows set."""
    needs_true_shares: ClassVar[bool] = False
    """Whether it uses more of the probabilities than their order, so each class is calibrated."""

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
