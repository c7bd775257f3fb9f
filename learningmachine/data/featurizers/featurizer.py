"""The base classes of featurizers."""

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
        """Load the state that `fit` returned."""
        self.state = state

    @abstractmethod
    def encode(self, *fields: Any) -> Columns:
        """Encode the fields as columns that have an item for each example."""

    def sizes(self, columns: Columns) -> Array | int:
        """Return each example's length if it can exceed its number of tokens, or else 0."""
        return 0

    def collate(self, columns: Columns) -> Arrays:
        """Make one batch's columns into the keyword arguments of the layer's `forward`."""
        return columns


class Prunable(Featurizer):
    """A featurizer that can drop words or n-grams from its vocabulary, which are then unknown."""

    @property
    @abstractmethod
    def entries(self) -> list[tuple[str, int]]:
        """Each word or n-gram, with its count in training."""

    @property
    @abstractmethod
    def items_of_ids(self) -> Array:
        """For each id, its place among the `entries`. A reserved one has -1."""

    @abstractmethod
    def state_with(self, kept: Array) -> dict[str, Any]:
        """Return the state with only the entries that `kept` flags."""
