"""Labels that are paths, such as billing/refund/late, and answers that stop at a parent."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

import numpy as np

from learningmachine import limits
from learningmachine.data.arrays import Array
from learningmachine.data.tables.cells import as_name
from learningmachine.data.tables.table import fold
from learningmachine.errors import UserError, quoted
from learningmachine.problems.classes.decision import Decision, State
from learningmachine.problems.classes.threshold import as_shown

MIN_PARENT_CONFIDENCE = "min_parent_confidence"


@dataclass(frozen=True)
class Hierarchy(Decision):
    """Chooses the likeliest whole path, so a child never stands under another's parent.

    The probability of a parent is the sum of those of the paths that start with it.
    """

    separator: str

    calibrated_keys = (MIN_PARENT_CONFIDENCE,)

    def parts(self, label: str) -> list[str]:
        """Return the names along a path, without the spaces around them."""
        return [part.strip() for part in label.split(self.separator.strip() or self.separator)]

    def checked(self, label: Any) -> Any:
        parts = self.parts(as_name(label))
        path = list(takewhile(bool, parts))
        if any(parts[len(path) :]):
            raise UserError(f"the path {quoted(label)} leaves a level out. Fill it in.")
        if len(path) > limits.LEVELS:
            raise UserError(f"a path may have {limits.LEVELS} levels. Shorten {quoted(label)}.")
        return self.separator.join(path)

    def depth(self, names: Sequence[str]) -> int:
        """Return the levels of the longest path."""
        return max((len(self.parts(name)) for name in names), default=1)

    def default_metrics(self, names: Sequence[str]) -> list[str]:
        levels = (f"accuracy_level_{level + 1}" for level in range(self.depth(names)))
        return [*super().default_metrics(names), *levels]

    def right_levels(self, gold: Array, predicted: Array, name_of: Callable[[int], str]) -> Array:
        """Return how many levels of each answer are right. A right answer is so on every level."""

        @functools.cache
        def shared(first: int, second: int) -> int:
            if first == second:
                return limits.LEVELS
            paths = (self.parts(fold(name_of(number))) for number in (first, second))
            return sum(takewhile(bool, map(str.__eq__, *paths)))

        return np.array(list(map(shared, gold.tolist(), predicted.tolist())), int)

    def parent_confidences(self, probabilities: Array, names: Sequence[str]) -> Array:
        """Return `[rows, levels]`: the probability of each start of the likeliest path.

        It is -1 where the start is no parent: past the path's end, or at an end with no children.
        """
        paths, chosen = [tuple(self.parts(fold(n))) for n in names], probabilities.argmax(axis=1)
        columns = [np.empty((len(chosen), 0))]
        for level in range(1, self.depth(names)):
            starts = dict.fromkeys(path[:level] for path in paths if len(path) > level)
            numbers = {start: number for number, start in enumerate(starts)}
            parents = np.array(
                [numbers.get(p[:level], -1) if p[level - 1 :] else -1 for p in paths]
            )
            sums = (probabilities * (parents == parents[chosen, None])).sum(axis=1)
            columns.append(np.where(parents[chosen] < 0, -1, as_shown(sums))[:, None])
        return np.hstack(columns)

    def accepted_levels(self, probabilities: Array, is_accepted: Array, state: State) -> Array:
        """Return how many levels of each answer keep the precision: all, if it `is_accepted`."""
        names, least = state["labels"], state.get(MIN_PARENT_CONFIDENCE)
        depths = np.array([len(self.parts(name)) for name in names])
        is_sure = self.parent_confidences(probabilities, names) >= (least or np.inf)
        return np.where(is_accepted, depths[probabilities.argmax(axis=1)], is_sure.sum(axis=1))

    def start_of(self, label: str, levels: int) -> str:
        """Return the first levels of a path."""
        return self.separator.join(self.parts(label)[:levels])
