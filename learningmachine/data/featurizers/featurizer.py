"""What every featurizer does."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

from learningmachine.config.sections import InputSection
from learningmachine.data.arrays import Array, Arrays, Columns
from learningmachine.data.rows import Rows


class Featurizer(ABC):
    """Turns one input, or several together, into the arrays that a layer reads.

    A featurizer is a dataclass of its options. It learns from the training rows through `observe`
    and `fit`, and what it learnt is plain JSON, which `restore` takes.
    """

    padded: ClassVar[bool] = True
    """Whether a batch costs as much as its longest example, so that like lengths should meet."""

    state: dict[str, Any]
    vectors_found: Array | None = None
    """What only training needs of `fit`, such as vectors to start from. No model stores it."""

    def inherit(self, state: dict[str, Any]) -> None:  # noqa: B027
        """Keep what an earlier model learnt, beside what is about to be observed."""

    def observe_rows(self, rows: Rows, inputs: Sequence[str]) -> None:
        """Count the named inputs of a chunk of training rows."""
        self.observe(*(rows.fields[name] for name in inputs))

    @abstractmethod
    def observe(self, *fields: Any) -> None:
        """Count the fields of a chunk of training rows."""

    @abstractmethod
    def fit(self, inputs: Sequence[InputSection]) -> dict[str, Any]:
        """Return what was learnt from the rows observed, which came from `inputs`."""

    def restore(self, state: dict[str, Any]) -> None:
        """Take on what `fit` returned."""
        self.state = state

    @abstractmethod
    def encode(self, *fields: Any) -> Columns:
        """Columns with an item for each example."""

    def sizes(self, columns: Columns) -> Array | int:
        """The positions of each example, if they can be more than its tokens."""
        return 0

    def collate(self, columns: Columns) -> Arrays:
        """Make one batch's columns into the keyword arguments of the layer's `forward`."""
        return columns


class Prunable(Featurizer):
    """It can forget some of its words or n-grams, which are then as any that it never saw."""

    @property
    @abstractmethod
    def entries(self) -> list[tuple[str, int]]:
        """Each item, and how common it was in training."""

    @property
    @abstractmethod
    def items_of_ids(self) -> Array:
        """For each id, its place among the `entries`. A reserved one has -1."""

    @abstractmethod
    def state_with(self, kept: Array) -> dict[str, Any]:
        """Its state, with only the entries that are flagged."""
