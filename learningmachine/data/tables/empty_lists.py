"""Tell a label cell of `[]` that says "none applies" from one in a row that nobody has read."""

import logging
import math
import pickle
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, groupby
from operator import attrgetter

import numpy as np

from learningmachine.data.arrays import Array
from learningmachine.data.formats.annotations import is_doccano, is_prodigy
from learningmachine.data.tables.cells import is_empty_list
from learningmachine.data.tables.reader import CHECKED, MODEL_LABELLED
from learningmachine.data.tables.table import Table, find_column
from learningmachine.errors import UserError, counted, quoted

log = logging.getLogger(__name__)

HOW_TO_SETTLE = (
    "Pass `--set data.empty_lists=unlabelled` if nobody has read those rows, or"
    " `--set data.empty_lists=none` if no label applies to them."
)
_SHORTEST_RUN, _LEAST_SHARE, _BEYOND_CHANCE = 10, 0.05, 1e-6
_BYTES_IN_MEMORY = 32_000_000


class UnreadRows:
    """Blanks the label cells of `[]` in rows that nobody has annotated.

    `data.empty_lists` or the file itself says which those are. `counts` has them per column.
    """

    def __init__(self, columns: Sequence[str], empty_lists: str) -> None:
        self._columns = [] if empty_lists == "none" else list(dict.fromkeys(columns))
        self._all_are_unread = empty_lists == "unlabelled"
        self.counts: Counter[str] = Counter()

    def unlabelled(self, tables: Iterable[Table]) -> Iterator[Table]:
        """Yield the same chunks, with no label in the rows that nobody has read."""
        blank_unread = self._blank_all if self._all_are_unread else self._blank_unread_runs
        for source, chunks in groupby(tables, attrgetter("source")):
            before = self.counts.copy()
            yield from blank_unread(chunks)
            for column, count in (self.counts - before).items():
                log.warning(
                    "%s: column %s is [] in %s that nobody has read, left out of its loss and"
                    " scores. If no label applies to them, set `data.empty_lists: none`.",
                    *(source, quoted(column), counted(count, "row")),
                )

    def _blank_all(self, chunks: Iterator[Table]) -> Iterator[Table]:
        for table in chunks:
            is_ours = table.source.endswith((MODEL_LABELLED, CHECKED))
            yield table if is_ours else self._blank_cells(table, self._empty_lists_in(table))

    def _blank_unread_runs(self, chunks: Iterator[Table]) -> Iterator[Table]:
        """Yield the chunks, with `[]` made unlabelled where it stands in a run of unread rows."""
        rows_before = 0
        for table in chunks:
            is_empty = self._empty_lists_in(table)
            if is_empty.any() and not has_definite_lists(table):
                yield from self._blank_at_the_end(table, chunks, rows_before)
                return
            rows_before += len(table)
            yield table

    def _blank_at_the_end(
        self, first: Table, rest: Iterator[Table], rows_before: int
    ) -> Iterator[Table]:
        """Judge by the whole file. Stdin cannot be read twice, so the chunks wait on disk."""
        with tempfile.SpooledTemporaryFile(_BYTES_IN_MEMORY) as spool:
            parts = [np.zeros((len(self._columns), rows_before), bool), self._empty_lists_in(first)]
            for table in rest:
                parts.append(self._empty_lists_in(table))
                pickle.dump(table, spool)
            columns = zip(self._columns, np.hstack(parts), strict=True)
            unread = np.array([_unread_rows(is_empty, name, first) for name, is_empty in columns])
            spool.seek(0)
            start = rows_before
            for table in chain([first], (pickle.load(spool) for _ in parts[2:])):
                yield self._blank_cells(table, unread[:, start : start + len(table)])
                start += len(table)

    def _empty_lists_in(self, table: Table) -> Array:
        """Return `[columns, rows]`, true where a cell is `[]`."""
        is_empty = np.zeros((len(self._columns), len(table)), bool)
        for place, column in enumerate(self._columns):
            if table.has(column):
                is_empty[place] = list(map(is_empty_list, table.cells(column)))
        return is_empty

    def _blank_cells(self, table: Table, unread: Array) -> Table:
        columns = list(table.columns)
        for column, flags in zip(self._columns, unread, strict=True):
            if flags.any() and (place := find_column(table.header, column, "")) is not None:
                pairs = zip(columns[place], flags.tolist(), strict=True)
                columns[place] = [None if is_unread else cell for cell, is_unread in pairs]
                self.counts[column] += int(flags.sum())
        return replace(table, columns=columns)


def has_definite_lists(table: Table) -> bool:
    """Return whether whatever wrote the table gives `[]` only to rows that someone has judged."""
    is_from_audit = "conflicts_with" in table.header  # which sorts the plainest rows to the end
    return table.definite_lists or is_from_audit or is_prodigy(table.header)


def _unread_rows(is_empty: Array, column: str, sample: Table) -> Array:
    """Return which of a file's rows nobody has read, or refuse a file that cannot tell."""
    from_doccano = is_doccano(sample.header)
    if from_doccano and is_empty.all():  # it exports a file for each member of the project
        return is_empty
    unread = np.zeros_like(is_empty)
    for start, stop in _improbable_runs(is_empty):
        if from_doccano:
            unread[start:stop] = True
        elif stop - start >= _LEAST_SHARE * len(is_empty):  # less may be one dull document
            raise UserError(
                f"{sample.source}: column {quoted(column)} is [] in all of the rows {start + 1:,}"
                f" to {stop:,}, and in far fewer of the others. {HOW_TO_SETTLE}"
            )
    return unread


def _improbable_runs(is_empty: Array) -> Iterator[tuple[int, int]]:
    """Yield the runs of `[]` that shuffling the rows would never give, the longest first."""
    runs = np.flatnonzero(np.diff(is_empty, prepend=False, append=False)).reshape(-1, 2)
    rows, empties = len(is_empty), int(is_empty.sum())
    for start, stop in runs[np.argsort(runs[:, 0] - runs[:, 1], kind="stable")]:
        length, drawn = int(stop - start), np.arange(stop - start)
        log_chance = math.log(rows) + np.log((empties - drawn) / (rows - drawn)).sum()
        if length < _SHORTEST_RUN or log_chance > math.log(_BEYOND_CHANCE):
            return
        yield int(start), int(stop)
        rows, empties = rows - length, empties - length
