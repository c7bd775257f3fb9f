"""What every problem type does."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from learningmachine.data.ragged import Array, Arrays, Columns, Ragged
from learningmachine.data.rows import Rows, Windows
from learningmachine.errors import UserError

_DIGITS = 6


@dataclass(frozen=True)
class Target:
    """A target's name and column, and the names of the config's text inputs."""

    name: str
    column: str
    texts: Sequence[str]


@dataclass(frozen=True)
class Rendering:
    """What to write beside `prediction` and `confidence`."""

    probabilities: bool = False
    top_k: int | None = None

    def __post_init__(self) -> None:
        if self.top_k is not None and self.top_k < 1:
            raise UserError(f"top-k must be 1 or more, but is {self.top_k}.")


@dataclass(frozen=True)
class Outcome:
    """Gold and predicted answers of the rows that have a label: what metrics are computed on."""

    gold: Any
    predicted: Any
    probabilities: Any = None


class Problem(ABC):
    """One target: it turns a column into arrays for a head, and the head's arrays into answers.

    The engine calls the methods in the order in which they stand here. Keyword-only parameters
    of the constructor are the target's options.
    """

    kind: ClassVar[str]
    """Says which metrics and losses apply."""
    default_head: ClassVar[str]

    def __init__(self, target: Target, /) -> None:
        self.name, self.column = target.name, target.column
        self.state: dict[str, Any] = {}

    @property
    def fitted(self) -> bool:
        """False while the wiring is checked, before any data is read."""
        return bool(self.state)

    @property
    def columns(self) -> list[str]:
        """The columns that training reads."""
        return [self.column]

    @property
    def classes(self) -> list[str]:
        """The labels, by id."""
        return list(self.state.get("labels", []))

    def class_id(self, label: object | None) -> int:
        """The id of a label that the config names. With None, that of the positive class."""
        raise NotImplementedError(f"{self.kind} has no classes")

    @abstractmethod
    def default_metrics(self) -> list[str]:
        """The metrics to report where the config names none."""

    def faults(self, rows: Rows) -> dict[int, str]:
        """The reason for each row whose label is malformed."""
        return {}

    def labelled(self, rows: Rows) -> Array:
        """Whether each row has a label."""
        return np.array([bool(text.strip()) for text in rows.table.texts(self.column)], dtype=bool)

    def strata(self, rows: Rows) -> list[str] | None:
        """For each row, a key of which held-out rows should have their fair share."""
        return None

    def units(self, rows: Rows) -> list[str] | None:
        """For each row, a key whose rows must be held out together or not at all."""
        return None

    @abstractmethod
    def observe(self, rows: Rows) -> None:
        """Count a chunk of training rows."""

    @abstractmethod
    def fit(self) -> dict[str, Any]:
        """Return what was learnt from the rows observed, as plain JSON."""

    def restore(self, state: dict[str, Any]) -> None:
        """Take on what `fit` returned."""
        self.state = state

    def unseen(self, rows: Rows) -> set[str]:
        """The labels of these rows that training lacked."""
        return set()

    @abstractmethod
    def gold(self, rows: Rows) -> Any:
        """Each row's right answer, in the form that `encode` and `outcome` take."""

    @abstractmethod
    def encode(self, gold: Any, rows: Rows, windows: Windows) -> Columns:
        """The head's labels for each example. `weight` is 0 where there is nothing to learn."""

    def collate(self, columns: Columns) -> Arrays:
        """One batch's labels. Sequences are padded with -1."""
        return {k: c.padded(-1) if isinstance(c, Ragged) else c for k, c in columns.items()}

    @abstractmethod
    def preview(self, outputs: Arrays, labels: Arrays) -> Outcome:
        """The outcome of one training batch, for streaming metrics."""

    def collect(self, outputs: Arrays, step: Callable[[Arrays], Arrays]) -> Columns:
        """Keep an item for each example of a batch. `step` runs a head that generates."""
        return outputs

    @abstractmethod
    def decode(self, collected: Columns, rows: Rows, windows: Windows) -> Any:
        """Merge the examples of each row, and find the row's answer."""

    @abstractmethod
    def outcome(self, gold: Any, decoded: Any) -> Outcome:
        """Pair the answers of the rows that have a label."""

    @abstractmethod
    def render(self, decoded: Any, rows: Rows, rendering: Rendering) -> dict[str, list[Any]]:
        """The columns of a prediction file."""


def rounded(probabilities: Array) -> list[Any]:
    """Probabilities as Python numbers, without the digits that are only rounding noise."""
    return probabilities.astype(np.float64).round(_DIGITS).tolist()


def softmax(scores: Array) -> Array:
    """Probabilities along the last axis."""
    powers = np.exp(scores - scores.max(axis=-1, keepdims=True))
    return powers / powers.sum(axis=-1, keepdims=True)
