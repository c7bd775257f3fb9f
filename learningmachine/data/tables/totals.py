"""Leave out the row of totals below a table, which is known by its sum and not by its words."""

import logging
import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np

from learningmachine.data.arrays import Array
from learningmachine.data.tables.table import Table
from learningmachine.errors import counted, quoted

log = logging.getLogger(__name__)

_FOOTER_ROWS = 3  # a mean or a note may follow the totals
_FEWEST_TERMS = 5
_CELLS_SAMPLED = 20
_ROUNDING = 1e-3  # a spreadsheet saves what it shows, but adds up what it holds
_DIGITS_BEYOND_CHANCE = 4
_UNITS_AND_GAPS = re.compile(r"[\s'$€£¥%]")


@dataclass(frozen=True)
class _Sum:
    """The sum of a column's numbers, the largest of them, and how many are not zero."""

    total: float = 0.0
    largest: float = 0.0
    terms: int = 0

    def plus(self, numbers: Array) -> "_Sum":
        numbers = numbers[np.isfinite(numbers)]
        with np.errstate(all="ignore"):
            total = self.total + float(numbers.sum())
        largest = max(self.largest, float(abs(numbers).max(initial=0)))
        return _Sum(total, largest, self.terms + int(np.count_nonzero(numbers)))

    def is_stated_by(self, number: float) -> bool:
        """Return whether the number is this sum, in a way that chance does not explain."""
        if self.terms < _FEWEST_TERMS or not math.isfinite(number):
            return False
        if abs(number) > 1.5 * self.largest:
            return math.isclose(number, self.total, rel_tol=_ROUNDING)
        # With gains and losses the sum looks like any cell, and on a scale of -1, 0, 1 may be one.
        digits = f"{abs(number):.9e}".partition("e")[0].replace(".", "").rstrip("0")
        return len(digits) >= _DIGITS_BEYOND_CHANCE and math.isclose(number, self.total)


def without_totals(tables: Iterator[Table]) -> Iterator[Table]:
    """Yield the chunks of one file, up to a closing row that holds the sum of a column."""
    sums: dict[int, _Sum] = defaultdict(_Sum)

    def add_to_sums(table: Table, rows: slice) -> None:
        for place, cells in enumerate(table.columns):
            sums[place] = sums[place].plus(_parse_numbers(cells[rows], table.decimal_comma))

    last = next(tables)
    for table in tables:
        add_to_sums(last, slice(None))
        yield last
        last = table
    footer_start = max(0, len(last) - _FOOTER_ROWS)
    add_to_sums(last, slice(footer_start))
    for row in range(footer_start, len(last)):
        for place, cells in enumerate(last.columns):
            # A total is often the only number that is large enough for a mark for thousands.
            readings = (_parse_number(cells[row], decimal_comma) for decimal_comma in (False, True))
            if any(map(sums[place].is_stated_by, readings)):
                yield _drop_footer(last, row, last.header[place])
                return
        add_to_sums(last, slice(row, row + 1))
    yield last


def _drop_footer(table: Table, row: int, column: str) -> Table:
    below = len(table) - row - 1
    log.warning(
        "%s:%d: left out a row of totals%s. Its %s is the sum of the rows above.",
        *(table.source, table.lines[row]),
        f", and {counted(below, 'row')} below it" if below else "",
        quoted(column),
    )
    faults = [fault for fault in table.faults if fault.line < table.lines[row]]
    return replace(table.take(range(row)), faults=faults)


def _parse_numbers(cells: Sequence[Any], has_semicolons: bool) -> Array:
    """Return the cells as numbers, or none if the first few show that they hold something else."""
    filled = (cell for cell in cells if cell is not None and not (type(cell) is str and not cell))
    sample = islice(filled, _CELLS_SAMPLED)
    if all(math.isnan(_parse_number(cell, has_semicolons)) for cell in sample):
        return np.empty(0)
    try:
        return np.fromiter(map(float, cells), float)
    except (TypeError, ValueError, OverflowError):
        decimal_comma = has_semicolons and any(type(c) is str and "," in c for c in cells)
        return np.array([_parse_number(cell, decimal_comma) for cell in cells])


def _parse_number(cell: Any, decimal_comma: bool) -> float:
    """Return a cell's number, with any currency sign and marks for thousands, or else NaN."""
    if isinstance(cell, str):
        cell = _UNITS_AND_GAPS.sub("", cell).replace("\N{MINUS SIGN}", "-")
        cell = cell.replace(".", "").replace(",", ".") if decimal_comma else cell.replace(",", "")
    try:
        return math.nan if isinstance(cell, np.ndarray) else float(cell)
    except (TypeError, ValueError, OverflowError):
        return math.nan
