"""Tables with tabs, commas or semicolons between their cells."""

import csv
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, islice

from learningmachine import limits
from learningmachine.data.formats.conll import refusing_webanno
from learningmachine.data.formats.fasttext import is_fasttext, read_fasttext
from learningmachine.data.formats.headers import (
    ROWS_SAMPLED,
    count_titles,
    refuse_row_as_header,
    under_header,
    with_options_as_names,
)
from learningmachine.data.formats.sheet import Record, Request, Sheet
from learningmachine.data.tables.table import Fault, fold, missing_column
from learningmachine.errors import UserError, counted

SEPARATORS = "\t,;"
_LINE_ENDS = "\r\n"
_NO_SEPARATOR = "\x1f"  # a one-column file is read as if by a separator that it does not hold
_QUOTES = {"csv": '"', "single": "'", "none": ""}
_QUOTED_CELL = re.compile(r'"(?:[^"]|"")*"')
_CELL_AND_SPACE = re.compile(rf"({_QUOTED_CELL.pattern}|\S+)(?:\s+|$)")


@dataclass(frozen=True)
class _Layout:
    header: list[str]
    separator: str
    quote: str
    """The character that quotes cells as in CSV, or "" if a line is a row."""
    first_line: int
    unnamed: int = 0
    """The empty cells at the end of the header."""


def read_delimited(lines: Iterator[str], request: Request) -> Sheet:
    """Find the header, and read the rows below it."""
    csv.field_size_limit(max(csv.field_size_limit(), limits.CELL_CHARACTERS + 1))
    head: list[str] = []
    lines = _with_one_line_of_names(refusing_webanno(lines, request), request)
    if request.settings.skip_header:
        head.extend(islice(lines, ROWS_SAMPLED))
        layout = _headerless_layout(head[1:], request)
        # Below a title, a header still shows itself where it has the same names.
        names = [list(map(fold, cells_in(line, layout.separator))) for line in head]
        expected = list(map(fold, layout.header))
        layout = replace(layout, first_line=2 + (names.index(expected) if expected in names else 0))
    else:
        lines, titles = _with_titles_counted(lines, request)
        head.extend(islice(lines, titles))
        detected = _find_header(lines, head, request)
        if not detected and not request.settings.columns and is_fasttext(head):
            return read_fasttext(chain(head, lines), request)
        layout = detected or _headerless_layout(head, request)
        if detected and request.wanted.labels_required:
            head.extend(islice(lines, ROWS_SAMPLED))
            cells = [cells_in(line, layout.separator, layout.quote) for line in head]
            above, below = cells[: layout.first_line - 2], cells[layout.first_line - 1 :]
            refuse_row_as_header(above, layout.header, below, request)
            if _may_shift_a_label(layout, head[layout.first_line - 1 :], request):
                layout = replace(layout, unnamed=0)
    rows = chain(head[layout.first_line - 1 :], lines)
    split = _split_csv if layout.quote else _split_lines
    if _ends_in_a_text(layout, request):
        split = _split_at_first_spaces
    records = _fit_to_header(split(rows, layout, request), layout, request)
    header, decimal_comma = list(layout.header), layout.separator == ";"
    return Sheet(header, under_header(header, records, request), decimal_comma)


def _with_one_line_of_names(lines: Iterator[str], request: Request) -> Iterator[str]:
    """Put the names that a survey has on its second line into the first."""
    head = list(islice(lines, 0 if request.is_a_pipe else 2))
    for separator in SEPARATORS if len(head) == 2 else "":
        if names := with_options_as_names(*(cells_in(line, separator) for line in head)):
            head[0] = separator.join('"' + name.replace('"', '""') + '"' for name in names) + "\n"
    return chain(head, lines)


def _with_titles_counted(lines: Iterator[str], request: Request) -> tuple[Iterator[str], int]:
    """Return the same lines, and how many lie above the header if no wanted name will show it."""
    if request.wanted.required or request.settings.columns or request.is_a_pipe:
        return lines, 0
    head = list(islice(lines, ROWS_SAMPLED))
    marks = _separators_to_try(request)
    mark = max(marks, key=lambda mark: sum(mark in line for line in head))
    return chain(head, lines), count_titles([cells_in(line, mark) for line in head])


def _may_shift_a_label(layout: _Layout, lines: list[str], request: Request) -> bool:
    """Return whether an extra cell may come of a separator in a text, and not of padded rows."""
    padded = sum(line.rstrip(_LINE_ENDS).endswith(layout.separator) for line in lines)
    ends_in_a_label = fold(layout.header[-1]) in map(fold, request.wanted.labels)
    return ends_in_a_label and 2 * padded <= len(lines)


def read_text(lines: Iterator[str], request: Request) -> Sheet:
    """Read plain text, in which each line is a row of the only input."""
    if len(request.wanted.required) > 1:
        raise UserError(
            f"{request.source}: the format text gives one column, but"
            f" {len(request.wanted.required)} are needed. Use a table with a header."
        )
    records = ((number, [line.rstrip(_LINE_ENDS)]) for number, line in enumerate(lines, 1))
    return Sheet(request.wanted.required, records)


def _separators_to_try(request: Request) -> str:
    configured = request.settings.separator or ""
    return configured + ("," if request.format == "csv" else "") + SEPARATORS


def cells_in(line: str, separator: str, quote: str = '"') -> list[str]:
    """Return the cells of one line, less the empty ones at its end."""
    line = line.rstrip(_LINE_ENDS)
    try:
        if quote:
            cells = next(csv.reader([line], delimiter=separator, quotechar=quote))
        else:
            cells = line.split(separator)
    except csv.Error:
        return []
    while cells and not cells[-1].strip():
        cells.pop()
    return cells


def _quote_of(request: Request, separator: str, header_line: str = "") -> str:
    if request.settings.quoting != "auto":
        return _QUOTES[request.settings.quoting]
    is_csv = request.format == "csv" if separator == _NO_SEPARATOR else separator != "\t"
    cells = header_line.rstrip(_LINE_ENDS).split(separator)
    return '"' if is_csv or any(map(_QUOTED_CELL.fullmatch, cells)) else ""


def has_single_quotes(lines: Iterable[str], separator: str) -> bool:
    """Return whether single quotes hold a separator within a cell, as double quotes do in CSV."""
    mark = re.escape(separator)
    cell = re.compile(rf"(?:^|{mark})'(?:[^'{mark}]|'')*+{mark}(?:[^']|'')*+'(?:{mark}|\s*$)")
    return any(cell.search(line) and not _QUOTED_CELL.match(line) for line in lines)


def _find_header(lines: Iterator[str], head: list[str], request: Request) -> _Layout | None:
    """Return the layout by the first line with the wanted names. Lines read are added to `head`."""
    wanted = request.wanted.required
    for line in islice(lines, limits.LINES_ABOVE_HEADER + 1):
        head.append(line)
        quote = _QUOTES.get(request.settings.quoting) or '"'
        splits = {mark: cells_in(line, mark, quote) for mark in _separators_to_try(request)}
        # With no name to look for, the separator is the one that gives the most columns.
        for separator in splits if wanted else sorted(splits, key=lambda mark: -len(splits[mark])):
            header = splits[separator]
            if not request.missing_from(header):
                used = separator if separator in line else _NO_SEPARATOR
                quoting = _quote_of(request, used, line)
                unnamed = len(cells_in(f"{line.rstrip(_LINE_ENDS)}{separator}.", separator)) - 1
                return _Layout(header, used, quoting, len(head) + 1, unnamed - len(header))
        if request.settings.columns and line.strip():
            # Without a header every line is data, and one that repeats a name must not hide others.
            head.extend(islice(lines, ROWS_SAMPLED))
            break
    return None


def _headerless_layout(head: list[str], request: Request) -> _Layout:
    """Return the layout that gives the most lines as many cells as `data.columns` names."""
    if not request.settings.columns:
        raise _no_header_error(head, request)

    def fitting_lines(layout: _Layout) -> int:
        rows = (cells_in(line, layout.separator, layout.quote) for line in head)
        if _ends_in_a_text(layout, request):
            return sum(len(line.split()) >= len(layout.header) for line in head)
        return sum(len(cells) == len(layout.header) for cells in rows)

    layouts = [
        _Layout(columns, separator, _quote_of(request, separator), first_line=1)
        for columns in request.layouts()
        for separator in (_separators_to_try(request) if len(columns) > 1 else _NO_SEPARATOR)
    ]
    if len(layouts[-1].header) == 1 and any("\t" in line for line in head):
        return max(layouts[:-1] or layouts, key=fitting_lines)
    return max(layouts, key=fitting_lines)


def _no_header_error(head: list[str], request: Request) -> UserError:
    candidates = [
        (number, cells)
        for number, line in enumerate(head, 1)
        for separator in _separators_to_try(request)
        if (cells := cells_in(line, separator))
    ]
    if not candidates:
        return UserError(f"{request.source}: the file is empty. It needs a header and rows.")

    def missing(cells: list[str]) -> list[str]:
        return request.missing_from(cells)

    number, cells = min(candidates, key=lambda c: (len(missing(c[1])), c[0], -len(c[1])))
    message = f"{request.source}:{number}: {missing_column(missing(cells)[0], cells)}"
    if missing(cells) == missing([]):
        message += (
            "\nIf the file has no header, name its columns in data.columns."
            " For another layout set data.separator, or data.format: `conll` for a token"
            " a line, `text` for a text a line. For lines that start with their label, set"
            ' `columns: [label, text]` and `separator: " "`.'
        )
    return UserError(message)


Split = Iterator[tuple[int, list[str]]]


def _split_csv(lines: Iterator[str], layout: _Layout, request: Request) -> Split:
    reader = csv.reader(lines, delimiter=layout.separator, quotechar=layout.quote, strict=True)
    number = layout.first_line
    try:
        for cells in reader:
            yield number, cells
            number = layout.first_line + reader.line_num
    except csv.Error as error:
        fault = "a quote opens in this row and does not close at the end of a cell"
        if "field limit" in str(error):
            fault += f", or a cell is past the limit of {limits.CELL_CHARACTERS:,} characters"
        raise UserError(
            f"{request.source}:{number}: {fault}. Close it and double any quote inside it,"
            " or set `data.quoting: none` if quotes are plain text in this file."
        ) from None


def _ends_in_a_text(layout: _Layout, request: Request) -> bool:
    """Return whether spaces part the cells, and the last column is a text that has some too."""
    settings, wanted = request.settings, request.wanted
    if layout.separator != " " or not settings.columns or settings.quoting != "auto":
        return False
    return fold(layout.header[-1]) not in map(fold, wanted.labels)


def _split_at_first_spaces(lines: Iterator[str], layout: _Layout, request: Request) -> Split:
    width = len(layout.header)
    for number, line in enumerate(lines, layout.first_line):
        rest, cells = line.strip(), list[str]()
        while len(cells) < width - 1 and (cell := _CELL_AND_SPACE.match(rest)):
            cells.append(cell[1])
            rest = rest[cell.end() :]
        quoted = (
            cell[1:-1].replace('""', '"') if _QUOTED_CELL.fullmatch(cell) else cell
            for cell in (*cells, rest)
        )
        yield number, list(quoted)


def _split_lines(lines: Iterator[str], layout: _Layout, request: Request) -> Split:
    unquote, separator = request.settings.quoting == "auto", layout.separator
    for number, line in enumerate(lines, layout.first_line):
        cells = line.rstrip(_LINE_ENDS).split(separator)
        yield number, list(map(_unquoted, cells)) if unquote and '""' in line else cells


def _unquoted(cell: str) -> str:
    """Unquote a cell if doubled quotes inside show that a program quoted it. `"Hello"` stays."""
    if '""' in cell[1:-1] and _QUOTED_CELL.fullmatch(cell):
        return cell[1:-1].replace('""', '"')
    return cell


def _fit_to_header(rows: Split, layout: _Layout, request: Request) -> Iterator[Record]:
    """Yield the rows that are as wide as the header, and a `Fault` for each other one."""
    width = len(layout.header)
    held_back: list[Record] = []  # empty lines are rows only between the rows of a single column
    for record in rows:
        number, cells = record
        if len(cells) == width and cells[0].strip() and not held_back:  # as nearly all are
            yield record
            continue
        if not any(map(str.strip, cells)):
            if width == 1 and (layout.quote and cells == [""]):
                yield from [*held_back, (number, cells)]  # `""` is how CSV spells an empty row
                held_back.clear()
            elif width == 1:
                held_back.append((number, cells[:1] or [""]))
            continue
        yield from held_back
        held_back.clear()
        fits_the_unnamed = len(cells) <= width + layout.unnamed
        while len(cells) > width and not cells[-1].strip():
            cells.pop()
        if len(cells) == width or (len(cells) > width and fits_the_unnamed):
            yield number, cells
        else:
            yield Fault(number, _wrong_width_message(cells, layout, request))


def _wrong_width_message(cells: list[str], layout: _Layout, request: Request) -> str:
    named = layout.first_line == 1 or request.settings.skip_header
    names = "the config's list of columns" if named else "the header"
    has = f"{'names' if layout.unnamed else 'has'} {len(layout.header)}"
    reason = f"this row has {counted(len(cells), 'cell')}, but {names} {has}."
    if layout.quote != "'" and has_single_quotes([layout.separator.join(cells)], layout.separator):
        return f"{reason} If single quotes enclose a cell, set `data.quoting: single`."
    if not layout.quote and any(cell.count('"') % 2 for cell in cells):
        return f"{reason} If a quoted cell holds a tab or a line break, set `data.quoting: csv`."
    if len(cells) == 1 == len(request.wanted.required):
        return f"{reason} If each line is one text, pass `--set data.format=text`."
    return reason
