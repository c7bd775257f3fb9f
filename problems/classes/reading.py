"""Read a row's class from its cell, which may hold the votes of several raters."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from learningmachine.data.tables.cells import (
    as_labels,
    as_name,
    is_multi_hot,
    multi_hot_indices,
    parse_cell,
)
from learningmachine.data.tables.votes import Vote, as_votes
from learningmachine.errors import UserError, listed
from learningmachine.problems.classes.decision import Decision
from learningmachine.problems.labels import FixedLabels, Names

NONE = "none"
"""The class of an empty cell, under `empty_means_none`."""


@dataclass(frozen=True)
class ClassReader:
    """The target's options that say what a cell means.

    Its methods also take the declared labels, and a test of whether a whole cell names a class.
    """

    decision: Decision
    names: Names
    exact: bool
    empty_means_none: bool
    has_raters: bool
    separator: str | None
    """What stands between the votes in a cell."""

    def votes(self, cell: Any, fixed: FixedLabels, is_class: Callable[[Any], bool]) -> list[Vote]:
        """Return the votes in a cell, each with its label read."""
        is_one = isinstance(cell, str) and is_class(cell)
        votes = [Vote("", cell)] if is_one else as_votes(cell, self.separator)
        votes = [Vote(rater, self.label(label, fixed, is_class)) for rater, label in votes]
        return [vote for vote in votes if as_name(vote.label)]

    def label(self, cell: Any, fixed: FixedLabels, is_class: Callable[[Any], bool]) -> Any:
        """Return one label. A list or mapping stands for its one item, unless it is a class."""
        is_name = isinstance(cell, str) and (self.exact or cell.lstrip()[:1] not in ("[", "{"))
        if not is_name and isinstance(parse_cell(cell), list | dict) and not is_class(cell):
            labels = as_labels(cell, None) or []
            if is_multi_hot(labels):
                labels = list(map(self.names.at, multi_hot_indices(labels)))
            if len(set(labels)) > 1:
                raise UserError(
                    f"this row has several labels: {listed(labels)}. Keep one, or give the target"
                    " `multi_label: true`. If they are votes, give it `raters: true`. If the cell"
                    " is one name, give it `exact_labels: true`."
                )
            cell = "".join(labels[:1])
        if self.empty_means_none and not as_name(cell):
            cell = NONE
        label = self.names.of(as_name(cell)) if self.names else cell
        return fixed.checked(self.decision.checked(label))
