"""Draw a sample of a whole table in bounded memory, with some rows of every class."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from operator import length_hint
from typing import Any, NamedTuple

import numpy as np

from learningmachine.data.tables.table import Table, distinct_names

_MOST_ROWS, _MOST_CHARACTERS = 20_000, 48_000_000
_MOST_CLASSES, _ROWS_OF_A_CLASS = 1000, 3


class _Row(NamedTuple):
    """A sampled row, which stays while its random `ticket` is among the lowest."""

    ticket: float
    is_first_of_class: bool
    line: int
    characters: int
    cells: dict[str, Any]


def sample_of(tables: Iterable[Table], targets: Sequence[str]) -> Table:
    """Return random rows in their order, and the first few of each of a target's values."""
    random, cutoff = np.random.default_rng(0), 1.0
    classes = {target: Counter[str]() for target in targets}
    names: dict[str, str] = {}
    kept: list[_Row] = []
    for table in tables:
        keys = distinct_names(table.header)
        names |= dict(zip(keys, table.header, strict=True))
        tickets, first_rows = random.random(len(table)), _first_rows_of_each_class(table, classes)
        for row in sorted({*np.flatnonzero(tickets < cutoff).tolist(), *first_rows}):
            cells = {key: column[row] for key, column in zip(keys, table.columns, strict=False)}
            characters = sum(map(length_hint, cells.values()))
            kept.append(_Row(tickets[row], row in first_rows, table.lines[row], characters, cells))
        cutoff = min(cutoff, _ticket_cutoff(kept))
        kept = [row for row in kept if row.ticket < cutoff or (row.is_first_of_class and classes)]
    columns = [[row.cells.get(key) for row in kept] for key in names]
    lines = [row.line for row in kept]
    return replace(table, header=list(names.values()), columns=columns, lines=lines, faults=[])


def _first_rows_of_each_class(table: Table, classes: dict[str, Counter[str]]) -> set[int]:
    """Return the rows among the first few of their class, and update the counts in `classes`.

    A target with too many values to be classes is dropped from `classes`.
    """
    first_rows: set[int] = set()
    for target, counts in list(classes.items()):
        rows = []
        for row, value in enumerate(table.texts(target) if table.has(target) else []):
            counts[value] += 1
            if counts[value] <= _ROWS_OF_A_CLASS:
                rows.append(row)
        if len(counts) > _MOST_CLASSES:
            del classes[target]
        else:
            first_rows.update(rows)
    return first_rows


def _ticket_cutoff(rows: list[_Row]) -> float:
    """Return the lowest ticket that no longer fits within the limits on rows and characters."""
    tickets = np.array([row.ticket for row in rows])
    order = np.argsort(tickets)
    characters = np.cumsum(np.array([row.characters for row in rows])[order])
    fitting = min(_MOST_ROWS, max(1, int(np.searchsorted(characters, _MOST_CHARACTERS))))
    return float(tickets[order[fitting]]) if fitting < len(rows) else 1.0
