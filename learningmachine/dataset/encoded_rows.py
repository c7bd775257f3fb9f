"""`EncodedRows`: a data set in a folder of the cache, so that it need not fit in memory."""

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

_SIZES, _STARTS_A_ROW = ("sizes",), ("starts_a_row",)
_CHUNKS_PER_WORKER, _MOST_WORKERS = 2, 8


class EncodedRows:
    """A set of rows on disk: a file of cells for each chunk, and all the encoded examples."""

    def __init__(self, folder: Path, processor: Processor, *, whole: bool = False) -> None:
        """Open a folder. Only the columns that the processor reads are kept, unless `whole`."""
        self._folder, self._processor, self._whole = folder, processor, whole
        self._chunk_count = len(list(folder.glob("*.rows")))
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
        text = json.dumps(vars(table), default=for_json)
        self._file(self._chunk_count).write_text(text, encoding="ascii")
        self._chunk_count += 1
        self.rows_added += len(table)

    def adding(self, chunks: Iterable[Rows]) -> Iterator[Rows]:
        """Store each chunk of rows, and yield it."""
        for rows in chunks:
            self.add(rows.table)
            yield rows

    def tables(self) -> Iterator[Table]:
        """Read the chunks of rows back, as they were added."""
        return map(_read_table, map(self._file, range(self._chunk_count)))

    def parse(self, table: Table) -> Rows:
        """Tokenise a table of these rows."""
        return Rows.parse(table, self._processor.inputs)[0]

    def encode(self) -> None:
        """Encode every row, and store the examples."""
        count = self._chunk_count
        workers = min(usable_cores(), count // _CHUNKS_PER_WORKER, _MOST_WORKERS)
        chunks = map_in_workers(self._encode_chunk, range(count), workers if workers > 1 else 0)
        self._folder.mkdir(exist_ok=True)
        write_columns(self._folder, chunks)

    def drop_rows(self) -> None:
        """Delete the files of cells, since training needs only the examples."""
        for number in range(self._chunk_count):
            self._file(number).unlink()

    @property
    def chunk_count(self) -> int:
        """The number of chunks that its rows come in."""
        return self._chunk_count

    @property
    def sizes(self) -> Array:
        """The length of each example, by which batches are formed."""
        return self._examples.sizes

    @property
    def row_numbers(self) -> Array:
        """The row of each example. A long row has several."""
        return np.cumsum(MappedColumns(self._folder).columns.get(_STARTS_A_ROW, []), dtype=int) - 1

    def batch(self, indices: Array) -> Batch:
        """Return the examples at `indices` as a batch."""
        batch = self._examples.batch(indices)
        self._release_pages()
        return batch

    def take(self, indices: Array) -> Examples:
        """Return the examples at `indices`, not yet collated."""
        examples = self._examples[indices]
        self._release_pages()
        return examples

    def __iter__(self) -> Iterator[Chunk]:
        start = 0
        for number in range(self._chunk_count):
            rows = self._rows(number)
            windows = Windows.over(rows)
            examples = self.take(np.arange(start, start + len(windows)))
            start += len(windows)
            reread = partial(_read_rows, self._file(number), self._processor.inputs)
            yield Chunk(rows, windows, examples, reread)

    def digest_of(self, part: Part) -> str:
        """Return a hash of one part of all the examples."""
        total = hashlib.sha256()
        for column in (c for name, c in self._examples.columns.items() if name[0] == part):
            arrays = (column.values, column.offsets) if isinstance(column, Ragged) else [column]
            for array in arrays:
                total.update(array.data)
        self._release_pages()
        return total.hexdigest()

    def replace(self, part: Part, folder: Path, collate: Collate) -> None:
        """Replace one part of the examples with the columns in another folder."""
        columns = {key: column for (key,), column in self._memory_map(folder).items()}
        self._examples = self._examples.with_part(part, columns, collate)

    def _memory_map(self, folder: Path) -> dict[Name, Column]:
        self._maps.append(MappedColumns(folder))
        return dict(self._maps[-1].columns)

    def _release_pages(self) -> None:
        for mapped in self._maps:
            mapped.release()

    @cached_property
    def _examples(self) -> Examples:
        stored = self._memory_map(self._folder)
        sizes = np.array(stored.pop(_SIZES, []), np.int64)
        stored.pop(_STARTS_A_ROW, None)
        columns = {(Part(role, name), key): column for (role, name, key), column in stored.items()}
        return Examples(columns, self._processor.collators, sizes)

    def _file(self, number: int) -> Path:
        return self._folder / f"{number}.rows"

    def _rows(self, number: int) -> Rows:
        return _read_rows(self._file(number), self._processor.inputs)

    def _encode_chunk(self, number: int) -> dict[Name, Column]:
        _, windows, examples, _ = self._processor.encode(self._rows(number), labels=True)
        starts_a_row = np.diff(windows.rows, prepend=-1) > 0
        columns: dict[Name, Column] = {_SIZES: examples.sizes, _STARTS_A_ROW: starts_a_row}
        return columns | {(*part, key): column for (part, key), column in examples.columns.items()}


def _read_table(file: Path) -> Table:
    return Table(**json.loads(file.read_bytes()))


def _read_rows(file: Path, inputs: Mapping[str, InputSection]) -> Rows:
    return Rows.parse(_read_table(file), inputs)[0]
