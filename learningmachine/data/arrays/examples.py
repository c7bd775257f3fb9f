"""Encoded examples, and batches of them."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from learningmachine.data.arrays.ragged import Array, Arrays, Column, Columns

Collate = Callable[[Columns], Arrays]

_BATCHES_PER_POOL = 100
_EVALUATION_TOKENS, _EVALUATION_EXAMPLES = 4096, 512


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

    def weightless(self) -> "Batch":
        """A batch of no examples that a network can still run: none counts in any loss."""
        labels = {name: own | {"weight": own["weight"] * 0} for name, own in self.labels.items()}
        return Batch(0, self.inputs, labels)


@dataclass(frozen=True)
class Examples:
    """Flat columns with an item for each example, and the way to collate each part's columns."""

    columns: dict[tuple[Part, str], Column]
    collators: Mapping[Part, Collate]
    sizes: Array

    def __len__(self) -> int:
        return len(self.sizes)

    def __getitem__(self, indices: Array) -> "Examples":
        columns = {key: column[indices] for key, column in self.columns.items()}
        return Examples(columns, self.collators, self.sizes[indices])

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


def evaluation_order(sizes: Array, batch_size: int | None = None) -> Iterator[Array]:
    """Batches of like length, longest first. By default each has a bounded number of tokens."""
    order, start = np.argsort(-sizes, kind="stable"), 0
    while start < len(order):
        fitting = _EVALUATION_TOKENS // max(sizes[order[start]], 1)
        count = batch_size or int(np.clip(fitting, 1, _EVALUATION_EXAMPLES))
        yield order[start : start + count]
        start += count
