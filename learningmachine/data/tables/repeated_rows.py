"""Merge the rows that repeat a text, each with one rater's vote, into one row."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

from learningmachine import limits
from learningmachine.data.tables.cells import as_name
from learningmachine.data.tables.gathering import Votes
from learningmachine.data.tables.table import Table, fold, fold_text
from learningmachine.errors import UserError, counted

log = logging.getLogger(__name__)


def merge_repeated_rows(
    tables: Iterator[Table], inputs: Sequence[str], labels: Sequence[str], voted: Sequence[Votes]
) -> Iterator[Table]:
    """Yield one file's chunks, with only the first row of each text if its rows are votes.

    That row gets the votes of them all. Any other target takes its first label that is not empty.
    """
    first = next(tables)
    if not (voted := [votes for votes in voted if votes.stand_in_rows(first)]):
        yield from chain([first], tables)
        return
    plain = [name for name in labels if fold(name) not in {fold(votes.column) for votes in voted}]
    # The copies of a text may lie anywhere in the file, so all rows wait in memory.
    places: dict[tuple[str, ...], tuple[Table, int]] = {}
    merged, count = [], 0
    for table in chain([first], tables):
        keys = _keys_of(table, inputs)
        firsts = {key: row for row, key in reversed(list(enumerate(keys))) if key not in places}
        kept = replace(table.take(sorted(firsts.values())), faults=table.faults)
        for votes in voted:
            kept = kept.with_cells(votes.column, [[] for _ in kept.lines])
        places |= {
            key: (kept, row) for row, key in enumerate(sorted(firsts, key=firsts.__getitem__))
        }
        if len(places) > limits.ROWS_IN_MEMORY:
            raise UserError(
                f"{table.source}: the votes of repeated rows are gathered for"
                f" {limits.ROWS_IN_MEMORY:,} texts at most. List them in one row a text."
            )
        for votes in voted:
            for cells, row, items in _beside(places, keys, votes.column, votes.in_each_row(table)):
                cells[row] += items
        for name in filter(first.has, plain):
            for cells, row, cell in _beside(places, keys, name, iter(table.cells(name))):
                cells[row] = cells[row] if as_name(cells[row]) else cell
        merged.append(kept)
        count += len(table)
    if count > len(places):
        texts = counted(len(places), "text")
        log.info("%s: %s rows hold the votes on %s.", first.source, f"{count:,}", texts)
    yield from merged


def _keys_of(table: Table, inputs: Sequence[str]) -> list[tuple[str, ...]]:
    columns = (map(fold_text, table.inputs(name)) for name in inputs if len(table))
    return list(zip(*columns, strict=True))


def _beside(
    places: dict[tuple[str, ...], tuple[Table, int]],
    keys: list[tuple[str, ...]],
    column: str,
    values: Iterator[Any],
) -> Iterator[tuple[list[Any], int, Any]]:
    """Yield each value with the cells of the merged table that has its text, and the row there."""
    columns: dict[int, list[Any]] = {}
    for key, value in zip(keys, values, strict=True):
        table, row = places[key]
        if id(table) not in columns:
            columns[id(table)] = table.cells(column)
        yield columns[id(table)], row, value
