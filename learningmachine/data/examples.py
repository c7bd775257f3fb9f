"""Encoded examples: in batches, and on disk behind memory maps."""

import json
import mmap
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from learningmachine.data.arrays import Array, Arrays, Column, Columns, Ragged

Collate = Callable[[Columns], Arrays]

_BATCHES_PER_POOL = 100
_EVALUATION_TOKENS, _EVALUATION_EXAMPLES = 4096, 512
_INDEX = "columns.json"
_RESIDENT_BYTES = 64 * 2**20

Name = tuple[str, ...]


class Part(NamedTuple):
    """The owner of some arrays: the `inputs` of a layer, or the `labels` of a target."""

    role: str
    name: str


@dataclass(frozen=True)
class Batch:
    """The arrays of some examples: inputs by the layer that reads them, and labels by target."""

    size: int
    inputs: dict[str, Arrays]
    labels: dict[str, Arrays]

    def weightless(self) -> "Batch":
        """Return a batch that a network can still run, but that counts in no loss."""
        labels = {name: gold | {"weight": gold["weight"] * 0} for name, gold in self.labels.items()}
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

    def with_part(self, part: Part, columns: Columns, collate: Collate) -> "Examples":
        """Return the examples with other columns for one part."""
        kept = {name: column for name, column in self.columns.items() if name[0] != part}
        added = {(part, key): column for key, column in columns.items()}
        return Examples(kept | added, {**self.collators, part: collate}, self.sizes)

    def only(self, part: Part) -> "Examples":
        """Return the examples with just one part, whose batches are quicker to make."""
        kept = {name: column for name, column in self.columns.items() if name[0] == part}
        return Examples(kept, self.collators, self.sizes)

    def batch(self, indices: Array) -> Batch:
        """Slice a batch out, with no Python work per token."""
        parts: dict[Part, Columns] = defaultdict(dict)
        for (part, key), column in self.columns.items():
            parts[part][key] = column[indices]
        roles: dict[str, dict[str, Arrays]] = {"inputs": {}, "labels": {}}
        for part, columns in parts.items():
            roles[part.role][part.name] = self.collators[part](columns)
        return Batch(len(indices), **roles)


def padded(columns: Columns) -> Arrays:
    """Pad the sequences among a batch's labels or context with -1."""
    return {key: c.padded(-1) if isinstance(c, Ragged) else c for key, c in columns.items()}


def training_order(sizes: Array, batch_size: int, seed: int, epoch: int) -> list[Array]:
    """Return an epoch's batches. Sorting within large shuffled pools saves most of the padding."""
    random = np.random.default_rng([seed, epoch])
    shuffled, pool_size = random.permutation(len(sizes)), batch_size * _BATCHES_PER_POOL
    batches = []
    for pool in np.split(shuffled, range(pool_size, len(sizes), pool_size)):
        pool = pool[np.argsort(sizes[pool], kind="stable")]
        batches += np.split(pool, range(batch_size, len(pool), batch_size))
    return [batches[number] for number in random.permutation(len(batches))]


def evaluation_order(sizes: Array, batch_size: int | None = None) -> Iterator[Array]:
    """Yield batches of like length, longest first, by default with a bounded number of tokens."""
    order, start = np.argsort(-sizes, kind="stable"), 0
    while start < len(order):
        capacity = _EVALUATION_TOKENS // max(sizes[order[start]], 1)
        count = batch_size or int(np.clip(capacity, 1, _EVALUATION_EXAMPLES))
        yield order[start : start + count]
        start += count


def write_columns(folder: Path, chunks: Iterable[dict[Name, Column]]) -> None:
    """Append each chunk's arrays or `Ragged`s to a file for each column."""
    index: dict[Name, dict[str, Any]] = {}
    ends: dict[Name, int] = {}
    for chunk in chunks:
        for name, column in chunk.items():
            ragged = isinstance(column, Ragged)
            values = column.values if ragged else column
            layout = {"dtype": values.dtype.str, "shape": values.shape[1:], "ragged": ragged}
            entry = index.setdefault(name, {"name": name, "file": len(index), **layout})
            assert layout.items() <= entry.items(), f"the chunks of {name} differ in layout"
            _append(folder / f"{entry['file']}.values", values)
            if ragged:
                offsets = column.offsets[1:] + ends[name] if name in ends else column.offsets
                _append(folder / f"{entry['file']}.offsets", offsets.astype(np.int64))
                ends[name] = ends.get(name, 0) + len(values)
    (folder / _INDEX).write_text(json.dumps(list(index.values())), encoding="ascii")


class MappedColumns:
    """The columns that `write_columns` wrote, memory-mapped."""

    def __init__(self, folder: Path) -> None:
        self._maps: list[mmap.mmap] = []
        self.columns: dict[Name, Column] = {}
        for entry in json.loads((folder / _INDEX).read_bytes()):
            stem = folder / str(entry["file"])
            column: Column = self._map(stem.with_suffix(".values"), entry["dtype"], entry["shape"])
            if entry["ragged"]:
                column = Ragged(column, self._map(stem.with_suffix(".offsets"), "int64", ()))
            self.columns[tuple(entry["name"])] = column
        self._is_large = sum(map(len, self._maps)) > _RESIDENT_BYTES

    def release(self) -> None:
        """Hand the pages that were read back to the system's cache, or they would add up."""
        if self._is_large and hasattr(mmap, "MADV_DONTNEED"):
            for mapped in self._maps:
                mapped.madvise(mmap.MADV_DONTNEED)

    def _map(self, path: Path, dtype: str, shape: Sequence[int]) -> Array:
        if not path.stat().st_size:  # an empty file cannot be mapped
            return np.empty((0, *shape), dtype)
        with path.open("rb") as file:
            self._maps.append(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        return np.frombuffer(self._maps[-1], dtype).reshape(-1, *shape)


def _append(path: Path, values: Array) -> None:
    with path.open("ab") as file:
        file.write(values.tobytes())
