"""A data set in a folder of the cache, so that its size does not matter to memory."""

import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from learningmachine.config.sections import InputSection
from learningmachine.data.arrays import Array, Column, Ragged
from learningmachine.data.examples import (
    Batch,
    Collate,
    Examples,
    MappedColumns,
    Name,
    Part,
    write_columns,
)
from learningmachine.data.parallel_map import map_in_workers, usable_cores
from learningmachine.data.rows import Rows, Windows
from learningmachine.data.tables.cells import for_json
from learningmachine.data.tables.table import Table, fold
from learningmachine.model.processor import Chunk, Processor

_SIZES = ("sizes",)
_CHUNKS_PER_WORKER, _MOST_WORKERS = 2, 8


class EncodedRows:
    """A file of cells for each chunk of rows, and the encoded examples of them all."""

    def __init__(self, folder: Path, processor: Processor, *, whole: bool = False) -> None:
        """It keeps the columns that the processor reads, or else `whole` rows."""
        self._folder, self._processor, self._whole = folder, processor, whole
        self._chunks = len(list(folder.glob("*.rows")))
        self.rows_added = 0
        self._maps: list[MappedColumns] = []

    def add(self, table: Table) -> None:
        """Store rows that have passed their checks."""
        wanted = self._processor.wanted(labels=True)
        names = set(map(fold, [*wanted.required, *wanted.optional]))
        kept = [n for n, name in enumerate(table.header) if self._whole or fold(name) in names]
        header, columns = [table.header[n] for n in kept], [table.columns[n] for n in kept]
        table = replace(table, header=header, columns=columns, faults=[], originals={})
        self._folder.mkdir(exist_ok=True)
        self._file(self._chunks).write_text(
            json.dumps(vars(table), default=for_json), encoding="ascii"
        )
        self._chunks += 1
        self.rows_added += len(table)

    def adding(self, chunks: Iterable[Rows]) -> Iterator[Rows]:
        """Add rows, and pass them on."""
        for rows in chunks:
            self.add(rows.table)
            yield rows

    def tables(self) -> Iterator[Table]:
        """The rows, as they were added."""
        return map(_read_table, map(self._file, range(self._chunks)))

    def parse(self, table: Table) -> Rows:
        """Tokenise some of the rows."""
        return Rows.parse(table, self._processor.inputs)[0]

    def encode(self) -> None:
        """Store the examples of every row."""
        workers = min(usable_cores(), self._chunks // _CHUNKS_PER_WORKER, _MOST_WORKERS)
        chunks = map_in_workers(self._encoded, range(self._chunks), workers if workers > 1 else 0)
        self._folder.mkdir(exist_ok=True)
        write_columns(self._folder, chunks)

    def drop_rows(self) -> None:
        """Keep only the examples, which are all that training needs."""
        for number in range(self._chunks):
            self._file(number).unlink()

    @property
    def sizes(self) -> Array:
        """The positions of each example."""
        return self._examples.sizes

    def batch(self, indices: Array) -> Batch:
        """Some of the examples."""
        batch = self._examples.batch(indices)
        self._release()
        return batch

    def __iter__(self) -> Iterator[Chunk]:
        start = 0
        for number in range(self._chunks):
            windows = Windows.over(rows := self._rows(number))
            examples = self._examples[np.arange(start, start := start + len(windows))]
            self._release()
            reread = partial(_read_rows, self._file(number), self._processor.inputs)
            yield Chunk(rows, windows, examples, reread)

    def digest_of(self, part: Part) -> str:
        """A hash of one part of all the examples."""
        total = hashlib.sha256()
        for column in (own for name, own in self._examples.columns.items() if name[0] == part):
            for array in (
                (column.values, column.offsets) if isinstance(column, Ragged) else [column]
            ):
                total.update(array.data)
        self._release()
        return total.hexdigest()

    def replace(self, part: Part, folder: Path, collate: Collate) -> None:
        """Take a part of the examples from the columns in another folder."""
        old = self._examples
        columns = {name: column for name, column in old.columns.items() if name[0] != part}
        columns |= {(part, key): column for (key,), column in self._map(folder).items()}
        self._examples = Examples(columns, {**old.collators, part: collate}, old.sizes)

    def _map(self, folder: Path) -> dict[Name, Column]:
        self._maps.append(MappedColumns(folder))
        return dict(self._maps[-1].columns)

    def _release(self) -> None:
        for mapped in self._maps:
            mapped.release()

    @cached_property
    def _examples(self) -> Examples:
        stored = self._map(self._folder)
        sizes = np.array(stored.pop(_SIZES, []), np.int64)
        columns = {(Part(role, name), key): column for (role, name, key), column in stored.items()}
        return Examples(columns, self._processor.collators, sizes)

    def _file(self, number: int) -> Path:
        return self._folder / f"{number}.rows"

    def _rows(self, number: int) -> Rows:
        return _read_rows(self._file(number), self._processor.inputs)

    def _encoded(self, number: int) -> dict[Name, Column]:
        examples = self._processor.encode(self._rows(number), labels=True).examples
        columns: dict[Name, Column] = {_SIZES: examples.sizes}
        return columns | {(*part, key): column for (part, key), column in examples.columns.items()}


def _read_table(file: Path) -> Table:
    return Table(**json.loads(file.read_bytes()))


def _read_rows(file: Path, inputs: Mapping[str, InputSection]) -> Rows:
    return Rows.parse(_read_table(file), inputs)[0]
