"""Read any source of rows as a stream of `Table` chunks."""

import os
import queue
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import islice, zip_longest
from pathlib import Path
from typing import TYPE_CHECKING, Any, Union

from learningmachine import limits
from learningmachine.config.sections import DataSection
from learningmachine.data.formats.conll import read_conll
from learningmachine.data.formats.delimited import read_delimited, read_text
from learningmachine.data.formats.json_rows import read_json, read_json_lines, read_objects
from learningmachine.data.formats.sheet import Record, Request, Sheet, Wanted
from learningmachine.data.table import Fault, Table
from learningmachine.errors import UserError

if TYPE_CHECKING:
    from pandas import DataFrame

Source = Union[str, os.PathLike[str], "DataFrame", Iterable[Mapping[str, Any]]]

STANDARD_STREAM = "-"
CHUNK_ROWS = 8192
_PAUSE_SECONDS = 0.05

_READERS: dict[str, Callable[[Iterator[str], Request], Sheet]] = {
    "tsv": read_delimited,
    "csv": read_delimited,
    "text": read_text,
    "jsonl": read_json_lines,
    "json": read_json,
    "conll": read_conll,
    "conllu": read_conll,
}


def read_tables(source: Source, settings: DataSection, wanted: Wanted) -> Iterator[Table]:
    """Yield at least one table, so that a header with no rows is still seen."""
    live = isinstance(source, str | os.PathLike) and os.fspath(source) == STANDARD_STREAM
    if isinstance(source, str | os.PathLike):
        name = "<stdin>" if live else os.fspath(source)
        request = Request(name, format_of(Path(source), settings), settings, wanted)
        lines = _lines(sys.stdin.fileno() if live else name, request)
        sheet = _READERS[request.format](lines, request)
    else:
        name, sheet = "<rows>", _read_in_memory(source, Request("<rows>", "", settings, wanted))

    chunks = _as_they_arrive(sheet.records) if live else _in_chunks(sheet.records)
    yield _table(name, sheet, next(chunks, []))
    for records in chunks:
        yield _table(name, sheet, records)


def format_of(path: Path, settings: DataSection) -> str:
    """`data.format` is about files like the training file; others go by their extension."""
    extension = path.suffix.lower().lstrip(".")
    like_train = settings.train is None or settings.train.suffix.lower() == path.suffix.lower()
    if settings.format and (like_train or extension not in _READERS):
        return settings.format
    return extension if extension in _READERS else "tsv"


def _lines(file: str | int, request: Request) -> Iterator[str]:
    encoding = request.settings.encoding
    try:
        with open(file, encoding=encoding, newline="", closefd=isinstance(file, str)) as lines:
            yield from lines
    except UnicodeError:
        raise UserError(
            f"{request.source}: this is not {encoding.removesuffix('-sig')} text. Save it as UTF-8,"
            " or name its encoding in data.encoding (such as cp1252 or utf-16)."
        ) from None
    except OSError as error:
        raise UserError(f"{request.source}: {error.strerror}. Check the path.") from None


def _read_in_memory(rows: Any, request: Request) -> Sheet:
    if not hasattr(rows, "itertuples"):
        return read_objects(enumerate([rows] if isinstance(rows, Mapping) else rows, 1), request)
    cells = rows.astype(object).where(rows.notna(), None).itertuples(index=False, name=None)
    return Sheet(list(map(str, rows.columns)), enumerate(map(list, cells), 1))


def _in_chunks(records: Iterator[Record]) -> Iterator[list[Record]]:
    while chunk := list(islice(records, CHUNK_ROWS)):
        yield chunk


def _as_they_arrive(records: Iterator[Record]) -> Iterator[list[Record]]:
    """End a chunk when the writer pauses, since it may be waiting for our answer."""
    arrived: queue.Queue[Record | Exception] = queue.Queue(CHUNK_ROWS)

    def receive() -> None:
        try:
            while True:
                arrived.put(next(records))
        except Exception as ending:
            arrived.put(ending)

    threading.Thread(target=receive, daemon=True).start()
    chunk: list[Record] = []
    while True:
        try:
            item = arrived.get(timeout=_PAUSE_SECONDS if chunk else None)
        except queue.Empty:
            item = None
        if isinstance(item, tuple):
            chunk.append(item)
        if chunk and (not isinstance(item, tuple) or len(chunk) == CHUNK_ROWS):
            yield chunk
            chunk = []
        if isinstance(item, StopIteration):
            return
        if isinstance(item, Exception):
            raise item


def _table(name: str, sheet: Sheet, records: list[Record]) -> Table:
    header = list(sheet.header)
    faults = [record for record in records if isinstance(record, Fault)]
    rows = [record for record in records if not isinstance(record, Fault)]
    for line, cells in rows:
        if any(type(cell) is str and len(cell) > limits.CELL_CHARACTERS for cell in cells):
            raise UserError(
                f"{name}:{line}: a cell may hold {limits.CELL_CHARACTERS:,} characters at most."
                " Split the text over several rows."
            )
    columns = [list(column[1:]) for column in zip_longest(header, *(cells for _, cells in rows))]
    return Table(name, header, columns, [line for line, _ in rows], faults, sheet.decimal_comma)
