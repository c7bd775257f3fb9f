"""Rows that have the same inputs, and whether their labels agree."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from learningmachine.data.row_keys import input_keys
from learningmachine.data.rows import Rows
from learningmachine.data.tables.table import fold, plain
from learningmachine.problems.multi_label import MultiLabel
from learningmachine.problems.problem import Problem


class Example(NamedTuple):
    """The hash of a row's inputs, and its label for each target."""

    key: int
    labels: tuple[str, ...]

    def clash_with(self, other: "Example") -> tuple[str, str] | None:
        """The labels of the first target in which both have one, and differ."""
        pairs = zip(self.labels, other.labels, strict=True)
        return next(((a, b) for a, b in pairs if a and b and plain(a) != plain(b)), None)


def examples_in(rows: Rows, problems: Iterable[Problem]) -> Iterator[Example | None]:
    """A row whose inputs are all empty is nobody's duplicate, and gives None."""
    inputs = zip(*map(rows.texts, rows.inputs), strict=True)
    labels = zip(*(_labels(problem, rows) for problem in problems), strict=True)
    for cells, key, own in zip(inputs, input_keys(rows).tolist(), labels, strict=True):
        yield Example(key, own) if any(map(str.strip, cells)) else None


def _labels(problem: Problem, rows: Rows) -> list[str]:
    if isinstance(problem, MultiLabel):
        return [",".join(sorted(set(map(fold, names)))) for names in problem.labels_in(rows)]
    if problem.kind == "regression":
        return ["" if np.isnan(value) else f"{value:g}" for value in problem.gold(rows)]
    return list(map(str.strip, rows.table.texts(problem.column)))
