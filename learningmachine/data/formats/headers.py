"""Headers that are missing, repeated, too short, or several lines long."""

import logging
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice, zip_longest
from typing import Any

from learningmachine.data.formats.sheet import Record, Request
from learningmachine.data.tables.cells import as_text
from learningmachine.data.tables.table import Fault, fold
from learningmachine.errors import UserError, counted, quoted

log = logging.getLogger(__name__)

ROWS_SAMPLED = 50
_NUMBER = re.compile(r"[-+]?[0-9]+([.,][0-9]+)?")
_WORDS_OF_A_TEXT, _ROWS_TO_JUDGE_BY, _SHARE_THAT_FITS = 4, 5, 0.9
_TYPED = re.compile(r"[-+]?[0-9][-+0-9.,:/ t]*(z|[ap]m)?|true|false")  # numbers, dates and the like
_NO_TITLES = {"", "na", "n/a", "nan", "null", "none", "-", "?", "unknown"}
_OPEN_QUESTION = "open-ended response"
_SUBTITLES = {"response", _OPEN_QUESTION}  # as SurveyMonkey writes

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


def count_titles(rows: Cells) -> int:
    """Return how many of a table's first rows are titles, where no name can show its header.

    A title has one cell at most, and lies above a row of several short names that fits the rest.
    """
    filled = [list(filter(None, _folded(cells))) for cells in rows]
    count = next((place for place, cells in enumerate(filled) if len(cells) > 1), 0)
    names, below = filled[count] if count else [], list(filter(None, filled[count + 1 :]))
    are_names = all(len(n.split()) < _WORDS_OF_A_TEXT and not _TYPED.fullmatch(n) for n in names)
    fitting = sum(1 < len(cells) <= len(names) for cells in below)
    return count if are_names and fitting > _SHARE_THAT_FITS * len(below) else 0


def with_options_as_names(header: Sequence[Any], below: Sequence[Any]) -> list[str] | None:
    """Return the names of a SurveyMonkey export, whose second line names each box to tick."""
    if _OPEN_QUESTION not in _folded(below):
        return None
    pairs = zip_longest(map(as_text, header), map(as_text, below), fillvalue="")
    return [name if fold(option) in {"", *_SUBTITLES} else option for name, option in pairs]


def under_header(header: list[str], rows: Iterable[Record], request: Request) -> Iterator[Record]:
    """Skip the header where it comes again, and name the columns that it left out."""
    names, width = list(map(fold, header)), len(header)
    repeats, overflows = [], []
    may_skip = width > 1 and request.wanted.labels_required  # each row gets its prediction
    for record in _below_all_header_lines(header, iter(rows), request):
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


def _below_all_header_lines(
    header: list[str], rows: Iterator[Record], request: Request
) -> Iterator[Record]:
    """Skip the lines that say more of each column, such as a survey's questions."""
    stated = request.settings.header_lines
    if stated or request.settings.columns or request.is_a_pipe:
        return islice(rows, (stated or 1) - 1, None)
    head = list(islice(rows, ROWS_SAMPLED))
    cells = [[] if isinstance(record, Fault) else _folded(record[1]) for record in head]
    count = max((n for n in (1, 2) if _ends_a_header(header, cells[n - 1 :], request)), default=0)
    if count:
        log.warning(
            "%s: the header takes %d lines. If they are rows, set `data.header_lines: 1`.",
            *(request.source, count + 1),
        )
    return chain(head[count:], rows)


def _ends_a_header(header: list[str], lines: list[list[str]], request: Request) -> bool:
    """Return whether the first of some lines describes the columns of the others."""
    first, below = (lines or [[]])[0], list(filter(None, lines[1:]))
    if any(cell.startswith('{"importid"') for cell in first):  # as Qualtrics writes
        return True
    if _OPEN_QUESTION in first:
        return True
    if len(below) < _ROWS_TO_JUDGE_BY or not first:
        return False
    columns = zip(first, *below, strict=False)
    typed = [top for top, *cells in columns if all(map(_TYPED.fullmatch, cells))]
    if not typed or any(map(_TYPED.fullmatch, typed)):
        return False
    letters = [re.sub(r"[\W_]", "", name) for name in (*_folded(header), *first)]
    is_respelt = any(a and a == b for a, b in zip(letters, letters[len(header) :], strict=False))
    subtitles = sum(map(_SUBTITLES.__contains__, first))
    if is_respelt or subtitles > 1:
        return True
    # Titles alone are no firm sign, and a row to predict must never be lost.
    return request.wanted.labels_required and sum(title not in _NO_TITLES for title in typed) > 1


def _folded(cells: Sequence[Any]) -> list[str]:
    return [fold(as_text(cell)) for cell in cells]
