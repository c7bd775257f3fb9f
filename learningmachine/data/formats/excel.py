"""Excel workbooks."""

import datetime
import errno
import io
import re
import warnings
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any

from learningmachine import limits
from learningmachine.data.formats.headers import (
    ROWS_SAMPLED,
    count_titles,
    refuse_row_as_header,
    under_header,
    with_options_as_names,
)
from learningmachine.data.formats.sheet import Record, Request, Sheet
from learningmachine.data.tables.cells import as_text
from learningmachine.data.tables.table import missing_column
from learningmachine.errors import UserError, import_extra, listed, quoted

_MOST_CHARACTERS, _MOST_ROWS = 32_767, 1_048_576
_EXACT_INTEGERS = 10**15
_END_OF_SHEET = b"</worksheet>"
# The format spells a character that XML cannot hold as _x000D_, and so that spelling as _x005F_.
_TO_ESCAPE = re.compile(r"[\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")
_ESCAPED = re.compile(r"_x(005F|00[01][0-9A-F]|D[89A-F][0-9A-F]{2}|FFF[EF])_", re.IGNORECASE)

NumberedRows = Iterator[tuple[int, list[Any]]]


def import_openpyxl() -> Any:
    """Import openpyxl, or say how to install it."""
    return import_extra("openpyxl", "tables", "An .xlsx file")


def sheet_names(path: Path, request: Request) -> list[str]:
    """Return the names of a workbook's sheets."""
    return [page.title for page in _open_workbook(path, request).worksheets]


def read_excel(path: Path, request: Request) -> Sheet:
    """Read the one sheet that has the wanted columns, or the one that `data.sheet` names."""
    book = _open_workbook(path, request)
    name = request.settings.sheet if book.sheetnames[1:] else None
    if name and name not in book.sheetnames:
        raise UserError(
            f"{request.source}: data.sheet is {quoted(name)}, but its sheets are"
            f" {listed(book.sheetnames)}. Name one of those."
        )
    pages = [book[name]] if name else book.worksheets
    if columns := request.settings.columns:
        rows = islice(_numbered_rows(pages[0], request), request.settings.skip_header, None)
        return _build_sheet(list(columns), rows, request)
    matching = {page.title: sheet for page in pages if (sheet := _below_header(page, request))}
    if len(matching) > 1:
        raise UserError(
            f"{request.source}: the sheets {listed(matching)} all have the columns. Name one in"
            " data.sheet."
        )
    if not matching:
        header = next((cells for _, cells in _numbered_rows(pages[0], request) if cells), [])
        names = list(map(as_text, header))
        missing = request.missing_from(names)
        too_low = f"the header lies below row {limits.LINES_ABOVE_HEADER + 1}. Move it up."
        raise UserError(
            f"{request.source}: {missing_column(missing[0], names) if missing else too_low}"
        )
    return next(iter(matching.values()))


def write_excel(rows: Iterable[Iterable[Any]], path: Path, name: Path) -> None:
    """Write numbers and dates as such, and all else as text that is never a formula."""
    openpyxl = import_openpyxl()
    book = openpyxl.Workbook(write_only=True)
    page = book.create_sheet()

    def cell_of(value: Any) -> Any:
        if isinstance(value, int | float | None) and abs(value or 0) < _EXACT_INTEGERS:
            return value
        if isinstance(value, datetime.datetime) and not value.tzinfo and value.year >= 1900:
            return value
        cell = openpyxl.cell.WriteOnlyCell(page, _escaped(value))
        cell.data_type = "s"
        return cell

    try:
        for row in within_limits(rows, name):
            page.append(list(map(cell_of, row)))
        page.close()
    except BaseException as error:
        with suppress(Exception):  # or it would fail once more when it is collected
            page.close()
        if type(error).__name__ == "SerialisationError":  # what lxml makes of an OSError
            raise _disk_full_error() from None
        raise
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:  # `book.save` may leak it
        openpyxl.writer.excel.ExcelWriter(book, archive).save()
    with zipfile.ZipFile(path) as archive, archive.open(page.path.lstrip("/")) as sheet:
        sheet.seek(-len(_END_OF_SHEET), io.SEEK_END)
        if sheet.read() != _END_OF_SHEET:  # lxml says nothing when its last write fails
            raise _disk_full_error()


def within_limits(rows: Iterable[Iterable[Any]], name: Path) -> Iterator[list[Any]]:
    """Yield the rows, and refuse the first that a sheet cannot hold."""
    for number, row in enumerate(map(list, rows)):
        if number == _MOST_ROWS:
            raise UserError(f"{name}: a sheet of Excel holds {_MOST_ROWS:,} rows. Write .tsv.")
        for cell in row:
            if isinstance(cell, str) and len(_escaped(cell)) > _MOST_CHARACTERS:
                raise UserError(
                    f"{name}: a cell of Excel holds {_MOST_CHARACTERS:,} characters, which is too"
                    f" few for {quoted(cell)}. Write .tsv."
                )
        yield row


def _escaped(value: Any) -> str:
    return _TO_ESCAPE.sub(lambda match: f"_x{ord(match[0]):04X}_", str(value))


def _disk_full_error() -> OSError:
    return OSError(errno.ENOSPC, "no room for its scratch file")


def _open_workbook(path: Path, request: Request) -> Any:
    openpyxl = import_openpyxl()
    try:
        with warnings.catch_warnings(action="ignore"):  # of styles and the like, which we pass over
            return openpyxl.load_workbook(
                io.BytesIO(path.read_bytes()), read_only=True, data_only=True
            )
    except (zipfile.BadZipFile, KeyError, ValueError, SyntaxError):
        raise _damaged_file_error(request) from None


def _damaged_file_error(request: Request) -> UserError:
    return UserError(
        f"{request.source}: this is no whole .xlsx file. Save it again, with no password."
    )


def _numbered_rows(page: Any, request: Request) -> NumberedRows:
    page.reset_dimensions()  # some programs record them wrongly
    try:
        for number, row in enumerate(page.iter_rows(), 1):
            cells = [None if cell.data_type == "e" else _cell_value(cell.value) for cell in row]
            while cells and not as_text(cells[-1]).strip():
                cells.pop()
            yield number, cells
    except (zipfile.BadZipFile, zlib.error, KeyError, ValueError, SyntaxError):
        raise _damaged_file_error(request) from None


def _cell_value(cell: Any) -> Any:
    if isinstance(cell, str):
        return _ESCAPED.sub(lambda match: chr(int(match[1], 16)), cell)
    return cell if isinstance(cell, int | float | datetime.datetime | None) else str(cell)


def _below_header(page: Any, request: Request) -> Sheet | None:
    """Return a worksheet's rows below its header, or None if no row has the wanted columns."""
    rows = _numbered_rows(page, request)
    head = list(islice(rows, ROWS_SAMPLED))
    if not request.wanted.required:
        del head[: count_titles([cells for _, cells in head])]
    if len(head) >= 2 and (names := with_options_as_names(head[0][1], head[1][1])):
        head[0] = head[0][0], names
    rows = chain(head, rows)
    above: list[list[Any]] = []
    for _, cells in islice(rows, limits.LINES_ABOVE_HEADER + 1):
        header = list(map(as_text, cells))
        if not request.missing_from(header):
            below = list(islice(rows, ROWS_SAMPLED))
            refuse_row_as_header(above, header, [cells for _, cells in below], request)
            return _build_sheet(header, chain(below, rows), request)
        above.append(cells)
    return None


def _build_sheet(header: list[str], rows: NumberedRows, request: Request) -> Sheet:
    return Sheet(header, under_header(header, _pad_rows(rows, len(header)), request))


def _pad_rows(rows: NumberedRows, width: int) -> Iterator[Record]:
    held_back: list[Record] = []  # empty rows count only between the rows of a single column
    for number, cells in rows:
        if cells:
            yield from [*held_back, (number, cells + [None] * (width - len(cells)))]
            held_back.clear()
        elif width == 1:
            held_back.append((number, [None]))
