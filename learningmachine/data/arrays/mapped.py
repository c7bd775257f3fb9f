"""Columns on disk: written a chunk at a time, and read through memory maps."""

import json
import mmap
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from learningmachine.data.arrays.ragged import Array, Column, Ragged

_INDEX = "columns.json"
_RESIDENT_BYTES = 64 * 2**20

Name = tuple[str, ...]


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
    """The columns that `write_columns` wrote."""

    def __init__(self, folder: Path) -> None:
        self._maps: list[mmap.mmap] = []
        self.columns: dict[Name, Column] = {}
        for entry in json.loads((folder / _INDEX).read_bytes()):
            stem = folder / str(entry["file"])
            column: Column = self._map(stem.with_suffix(".values"), entry["dtype"], entry["shape"])
            if entry["ragged"]:
                column = Ragged(column, self._map(stem.with_suffix(".offsets"), "int64", ()))
            self.columns[tuple(entry["name"])] = column
        self._large = sum(map(len, self._maps)) > _RESIDENT_BYTES

    def release(self) -> None:
        """Hand the pages that were read back to the system's cache, or they would add up."""
        if self._large and hasattr(mmap, "MADV_DONTNEED"):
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
