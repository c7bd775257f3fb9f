"""Rows of unequal length in one flat array, and moments that add up chunk by chunk."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, pairwise
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Arrays = dict[str, Array]


@dataclass(frozen=True)
class Ragged:
    """Rows of unequal length. Row `i` is `values[offsets[i]:offsets[i + 1]]`."""

    values: Array
    offsets: Array

    @staticmethod
    def from_lengths(values: Array, lengths: Array | Sequence[int]) -> "Ragged":
        """Cut `values` into consecutive rows."""
        offsets = np.zeros(len(lengths) + 1, dtype=np.int64)
        np.cumsum(lengths, out=offsets[1:])
        return Ragged(values, offsets)

    @staticmethod
    def from_lists(rows: Sequence[Sequence[int]]) -> "Ragged":
        """Flatten lists of ids."""
        values = np.fromiter(chain.from_iterable(rows), dtype=np.int32)
        return Ragged.from_lengths(values, [len(row) for row in rows])

    @staticmethod
    def from_padded(padded: Array, lengths: Array) -> "Ragged":
        """Drop the padding of a `[rows, time, ...]` array."""
        return Ragged.from_lengths(padded[np.arange(padded.shape[1]) < lengths[:, None]], lengths)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __iter__(self) -> Iterator[Array]:
        return (self.values[start:stop] for start, stop in pairwise(self.offsets.tolist()))

    def __getitem__(self, rows: Array) -> "Ragged":
        starts = self.offsets.take(rows)
        return self._gather(starts, self.offsets[1:].take(rows) - starts)

    @property
    def lengths(self) -> Array:
        """The length of each row."""
        return np.diff(self.offsets)

    @property
    def owners(self) -> Array:
        """The row of each value."""
        return np.repeat(np.arange(len(self)), self.lengths)

    @property
    def positions(self) -> Array:
        """The position of each value within its row."""
        return np.arange(len(self.values)) - np.repeat(self.offsets[:-1], self.lengths)

    def with_values(self, values: Array) -> "Ragged":
        """Return rows of the same lengths, filled with other values."""
        return Ragged(values, self.offsets)

    def slices(self, rows: Array, starts: Array, stops: Array) -> "Ragged":
        """Return `row[start:stop]` for each of `rows`."""
        return self._gather(self.offsets[rows] + starts, stops - starts)

    def padded(self, fill: float = 0) -> Array:
        """Return a `[rows, time, ...]` array. Time is at least 1, so that no axis is empty."""
        lengths = self.lengths
        time = int(lengths.max(initial=1))
        padded = np.full((len(self), time, *self.values.shape[1:]), fill, dtype=self.values.dtype)
        padded[np.arange(time) < lengths[:, None]] = self.values
        return padded

    def mask(self) -> Array:
        """Return a `[rows, time]` array that is true where `padded` holds a real value."""
        lengths = self.lengths
        return np.arange(lengths.max(initial=1)) < lengths[:, None]

    def _gather(self, starts: Array, lengths: Array) -> "Ragged":
        offsets = Ragged.from_lengths(self.values, lengths).offsets
        index = np.repeat(starts - offsets[:-1], lengths)
        index += np.arange(len(index))
        return Ragged(self.values.take(index, axis=0), offsets)


# An array, a `Ragged` or anything else that has one item per row or example.
Column = Any
Columns = dict[str, Column]
Key = TypeVar("Key")


def concatenate(parts: Sequence[dict[Key, Column]]) -> dict[Key, Column]:
    """Stack the like-named arrays or `Ragged`s of several parts."""
    return {key: _stack([part[key] for part in parts]) for key in parts[0]}


def _stack(columns: list[Column]) -> Column:
    if len(columns) == 1:
        return columns[0]
    if not isinstance(columns[0], Ragged):
        return np.concatenate(columns)
    values = np.concatenate([column.values for column in columns])
    return Ragged.from_lengths(values, np.concatenate([column.lengths for column in columns]))


@dataclass(frozen=True)
class Moments:
    """The count, means and centred cross products of some variables, which add up over chunks."""

    count: int
    means: Array
    products: Array  # centred, since raw sums of squares cancel when the values are large

    @staticmethod
    def of(*variables: Array) -> "Moments":
        """Return the moments of paired variables."""
        values = np.stack(variables).astype(np.float64)
        means = values.sum(axis=1) / max(values.shape[1], 1)
        centred = values - means[:, None]
        return Moments(values.shape[1], means, centred @ centred.T)

    def __add__(self, other: "Moments") -> "Moments":
        count, shift = self.count + other.count, other.means - self.means
        share = other.count / max(count, 1)
        between = np.outer(shift, shift) * (self.count * share) if self.count else 0
        return Moments(count, self.means + shift * share, self.products + other.products + between)

    def scaling(self) -> dict[str, float]:
        """Return the first variable's mean and standard deviation, which is 1 for a constant."""
        spread = float(np.sqrt(self.products[0, 0] / max(self.count, 1)))
        return {"mean": float(self.means[0]), "spread": spread or 1.0}


def split_into_blocks(sizes: Array, size: int) -> list[Array]:
    """Group the indices of consecutive items into blocks whose sizes add up to about `size`."""
    edges = np.flatnonzero(np.diff(np.cumsum(sizes) // size)) + 1
    return list(filter(len, np.split(np.arange(len(sizes)), edges)))


def weighted_sum(arrays: Iterable[Array], weights: Sequence[float]) -> Array:
    """Return the weighted sum of arrays of one shape."""
    return np.sum([array * weight for array, weight in zip(arrays, weights, strict=True)], axis=0)


def unit_rows(vectors: Array) -> Array:
    """Scale each row to length 1."""
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
