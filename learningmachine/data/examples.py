"""Encoded examples, and batches of them."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from learningmachine.data.ragged import Array, Arrays, Column, Columns, concatenate

Collate = Callable[[Columns], Arrays]

_BATCHES_PER_POOL = 100
_EVALUATION_TOKENS = 4096


class Part(NamedTuple):
    """Whose arrays these are: the `inputs` of a layer, or the `labels` of a target."""

    role: str
    name: str


@dataclass(frozen=True)
class Batch:
    """The arrays of some examples: inputs by the layer that reads them, and labels by target."""

    size: int
    inputs: dict[str, Arrays]
    labels: dict[str, Arrays]


@dataclass(frozen=True)
class Examples:
    """Flat columns with an item for each example, and the way to collate each part's columns."""

    columns: dict[tuple[Part, str], Column]
    collators: Mapping[Part, Collate]
    sizes: Array

    @staticmethod
    def join(chunks: Sequence["Examples"]) -> "Examples":
        """The examples of several chunks."""
        columns = concatenate([chunk.columns for chunk in chunks])
        return Examples(columns, chunks[0].collators, np.concatenate([c.sizes for c in chunks]))

    def __len__(self) -> int:
        return len(self.sizes)

    def batch(self, indices: Array) -> Batch:
        """Slice a batch out, with no Python work per token."""
        parts: dict[Part, Columns] = defaultdict(dict)
        for (part, key), column in self.columns.items():
            parts[part][key] = column[indices]
        roles: dict[str, dict[str, Arrays]] = {"inputs": {}, "labels": {}}
        for part, columns in parts.items():
            roles[part.role][part.name] = self.collators[part](columns)
        return Batch(len(indices), **roles)


def training_order(sizes: Array, batch_size: int, seed: int, epoch: int) -> list[Array]:
    """An epoch's batches. Sorting within large shuffled pools saves most of the padding."""
    random = np.random.default_rng([seed, epoch])
    shuffled, pool_size = random.permutation(len(sizes)), batch_size * _BATCHES_PER_POOL
    batches = []
    for pool in np.split(shuffled, range(pool_size, len(sizes), pool_size)):
        pool = pool[np.argsort(sizes[pool], kind="stable")]
        batches += np.split(pool, range(batch_size, len(pool), batch_size))
    return [batches[number] for number in random.permutation(len(batches))]


def evaluation_order(sizes: Array, max_examples: int = 512) -> Iterator[Array]:
    """Batches of like length, longest first, each with a bounded number of padded tokens."""
    order, start = np.argsort(-sizes, kind="stable"), 0
    while start < len(order):
        count = int(np.clip(_EVALUATION_TOKENS // max(sizes[order[start]], 1), 1, max_examples))
        yield order[start : start + count]
        start += count
