"""Checks for a header that is missing, repeated or too short, as in tables kept by hand."""

import logging
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from learningmachine.data.formats.sheet import Record, Request
from learningmachine.data.tables.cells import as_text
from learningmachine.data.tables.table import Fault, fold
from learningmachine.errors import UserError, counted, quoted

log = logging.getLogger(__name__)

ROWS_SAMPLED = 50
_NUMBER = re.compile(r"[-+]?[0-9]+([.,][0-9]+)?")
_WORDS_OF_A_TEXT = 4

Cells = Sequence[Sequence[Any]]


def refuse_row_as_header(above: Cells, header: list[str], below: Cells, request: Request) -> None:
    """Refuse a header that is really a row, such as one of the class 2 when a column is named 2."""
    names, wanted = list(map(fold, header)), set(map(fold, request.wanted.required))
    filled = list(filter(None, names))
    if any(filled == [str(first + n) for n in range(len(filled))] for first in (0, 1)):
        return  # pandas numbers the columns that have no names
    rows = [row for row in map(_folded, [*above, *below]) if row != names]
    beneath_rows = (
        len(names) > 1
        and any(above)
        and all(len(cells) in (0, len(names)) for cells in above)
        and bool(above[-1])
    )
    like_a_row = any(_NUMBER.fullmatch(n) or len(n.split()) >= _WORDS_OF_A_TEXT for n in names)
    for place, name in enumerate(names):
        recurs = any(row[place : place + 1] == [name] for row in rows)
        if beneath_rows:
            is_a_cell = recurs or bool(_NUMBER.fullmatch(name))
        else:
            is_a_cell = recurs and like_a_row and not request.wanted.inputs
        if name in wanted and is_a_cell:
            raise UserError(
                f"{request.source}: This file has no header: {quoted(header[place])} on line"
                f" {len(above) + 1} is a cell like those of the other rows. Name its columns in"
                " data.columns, as in `--set data.columns=[text,label]`."
            )


def under_header(header: list[str], rows: Iterable[Record], request: Request) -> Iterator[Record]:
    """Skip the header where it comes again, and name the columns that it left out."""
    names, width = list(map(fold, header)), len(header)
    repeats, overflows = [], []
    may_skip = width > 1 and request.wanted.labels_required  # each row gets its prediction
    for record in rows:
        if not isinstance(record, Fault):
            line, cells = record
            if may_skip and fold(str(cells[-1])) == names[-1] and _folded(cells) == names:
                repeats.append(line)
                continue
            if len(cells) > width:
                overflows.append(line)
                header.extend(f"column{n + 1}" for n in range(len(header), len(cells)))
        yield record
    if repeats:
        log.warning(
            "%s:%d: the header comes again, and is skipped (%s in all).",
            *(request.source, repeats[0], counted(len(repeats), "time")),
        )
    if overflows:
        log.warning(
            "%s:%d: this row has cells in columns with no name, which are not learnt from (%s in"
            " all). If they are the rest of %s, put them back in it.",
            *(request.source, overflows[0], counted(len(overflows), "row")),
            quoted(header[width - 1]),
        )


def _folded(cells: Sequence[Any]) -> list[str]:
    return [fold(as_text(cell)) for cell in cells]
