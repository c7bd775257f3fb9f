"""Keys by which to find rows that have the same inputs, and to see if their labels agree."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from learningmachine.data.row_keys import input_keys
from learningmachine.data.rows import Rows
from learningmachine.data.tables.cells import as_name
from learningmachine.data.tables.table import fold, fold_text
from learningmachine.problems.classification import Classification
from learningmachine.problems.multi_label import MultiLabel
from learningmachine.problems.problem import Problem


class Example(NamedTuple):
    """The hash of a row's inputs, and its label for each target."""

    key: int
    labels: tuple[str, ...]

    def clash_with(self, other: "Example") -> tuple[str, str] | None:
        """Return the first pair of labels in which two examples differ, ignoring empty ones."""
        pairs = zip(self.labels, other.labels, strict=True)
        return next(((a, b) for a, b in pairs if a and b and fold_text(a) != fold_text(b)), None)


def examples_in(rows: Rows, problems: Iterable[Problem]) -> Iterator[Example | None]:
    """Yield each row's example, or None if its inputs are all empty and so duplicate nothing."""
    inputs = zip(*map(rows.texts, rows.inputs), strict=True)
    labels = zip(*(_comparable_labels(problem, rows) for problem in problems), strict=True)
    for cells, key, row_labels in zip(inputs, input_keys(rows).tolist(), labels, strict=True):
        yield Example(key, row_labels) if any(map(str.strip, cells)) else None


def _comparable_labels(problem: Problem, rows: Rows) -> list[str]:
    """Return each row's label as a text that is equal for equal labels."""
    if isinstance(problem, MultiLabel):
        return [",".join(sorted(set(map(fold, names)))) for names in problem.labels_in(rows)]
    if isinstance(problem, Classification):
        return ["".join(map(as_name, labels)) for labels in problem.labels_in(rows)]
    if problem.kind == "regression":
        return ["" if np.isnan(value) else f"{value:g}" for value in problem.gold(rows)]
    return list(map(str.strip, rows.table.texts(problem.column)))
