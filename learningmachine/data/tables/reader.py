"""Read files, folders, data frames and rows in memory as a stream of `Table` chunks."""

import functools
import glob
import gzip
import os
import queue
import re
import sys
import threading
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, zip_longest
from operator import itemgetter, length_hint
from pathlib import Path
from typing import TYPE_CHECKING, Any, Union

import numpy as np

from learningmachine import limits
from learningmachine.config.sections import DataSection
from learningmachine.console import log_held_back
from learningmachine.data.formats.annotations import without_withdrawn_responses
from learningmachine.data.formats.conll import read_conll
from learningmachine.data.formats.delimited import read_delimited, read_text
from learningmachine.data.formats.excel import read_excel
from learningmachine.data.formats.fasttext import read_fasttext
from learningmachine.data.formats.folders import read_folder
from learningmachine.data.formats.json_rows import read_json, read_json_lines, read_objects
from learningmachine.data.formats.parquet import (
    cells_of,
    parquet_parts,
    read_parquet,
    read_parquet_part,
)
from learningmachine.data.formats.rasa import read_rasa
from learningmachine.data.formats.sheet import Record, Request, Sheet, Wanted
from learningmachine.data.formats.word_rows import group_into_sentences
from learningmachine.data.tables.gathering import Votes
from learningmachine.data.tables.nested_cells import with_nested_cells
from learningmachine.data.tables.repeated_rows import merge_repeated_rows
from learningmachine.data.tables.table import Fault, StoredCells, Table, fold
from learningmachine.data.tables.totals import without_totals
from learningmachine.errors import UserError, counted, quoted
from learningmachine.options import as_list

if TYPE_CHECKING:
    from pandas import DataFrame

Source = Union[
    str, os.PathLike[str], Sequence[os.PathLike[str]], "DataFrame", Iterable[Mapping[str, Any]]
]

STANDARD_STREAM = "-"
GIVEN_ROWS = ".in-memory.jsonl"
"""The ending of a copy of rows that a program gave."""
MODEL_LABELLED, CHECKED = ".model-labelled.jsonl", ".checked.jsonl"
"""The endings of the tables of an LLM's labels, and of a person's check of them."""
CHUNK_ROWS = 8192
CHUNK_CHARACTERS = 4_000_000  # so that memory does not grow with the length of the texts
_WITH_A_PATH = re.compile(r"(.+?\.(?:json|jsonl|jsonlines|ndjson)(?:\.gz)?)#(.+)", re.IGNORECASE)
_PAUSE_SECONDS = 0.05
_BYTES, _LISTS = bytes | bytearray, list | tuple | np.ndarray
_NAME_THE_ENCODING = "name its encoding in data.encoding (such as utf-8, cp1252 or utf-16)."

_READERS: dict[str, Callable[[Iterator[str], Request], Sheet]] = {
    "tsv": read_delimited,
    "csv": read_delimited,
    "text": read_text,
    "jsonl": read_json_lines,
    "json": read_json,
    "conll": read_conll,
    "conllu": read_conll,
    "fasttext": read_fasttext,
    "rasa": read_rasa,
}
_OTHER_EXTENSIONS = {"jsonlines": "jsonl", "ndjson": "jsonl", "yml": "rasa", "yaml": "rasa"}
_BINARY_READERS = {"xlsx": read_excel, "parquet": read_parquet}


def files_of(source: Source) -> list[Path]:
    """Return the files of a source, with patterns expanded. Rows in memory have none."""
    return list(dict.fromkeys(file for file, _ in _places_of(source)))


def _places_of(source: Source) -> list[tuple[Path, str | None]]:
    """Return each file of a source, with any path to its rows."""
    paths: Any = source if isinstance(source, list | tuple) else [source]
    if not isinstance(source, str) and not all(isinstance(item, os.PathLike) for item in paths):
        return []
    parts = (split_rows_path(Path(item)) for item in paths)
    places = ((file, rows) for pattern, rows in parts for file in _expand_pattern(pattern))
    return list(dict.fromkeys(places))


def split_rows_path(path: Path) -> tuple[Path, str | None]:
    """Split `all.json#train` into the file and the path to its rows."""
    match = _WITH_A_PATH.fullmatch(path.name)
    return (path.with_name(match[1]), match[2]) if match and not path.exists() else (path, None)


def name_of(source: Source) -> str:
    """Return the name by which messages refer to a source."""
    match [Path(f"{file}#{rows}") if rows else file for file, rows in _places_of(source)]:
        case []:
            return "<rows>"
        case [file] if file.name.endswith(GIVEN_ROWS):
            return f"<rows of {file.name.removesuffix(GIVEN_ROWS)}>"
        case [file]:
            return "<stdin>" if str(file) == STANDARD_STREAM else str(file)
        case files:
            return f"{files[0]} and {counted(len(files) - 1, 'more file')}"


def has_a_known_extension(path: Path) -> bool:
    """Return whether a file's extension names a format that can be read."""
    extension = extension_of(path)
    return _OTHER_EXTENSIONS.get(extension, extension) in (*_READERS, *_BINARY_READERS, "ann")


def extension_of(path: Path) -> str:
    """Return the extension that tells the format: `tsv` for a.TSV and for a.tsv.gz."""
    return Path(split_rows_path(path)[0].name.lower().removesuffix(".gz")).suffix.lstrip(".")


def _expand_pattern(path: Path) -> list[Path]:
    """Expand a glob pattern. A path that exists is taken as it is, brackets and stars included."""
    if path.exists() or str(path) == STANDARD_STREAM:
        return [path]
    folder = next(parent for parent in path.parents if parent.exists())
    pattern = glob.iglob(str(path.relative_to(folder)), root_dir=folder, recursive=True)
    return sorted(folder / name for name in pattern if (folder / name).is_file()) or [path]


def read_tables(source: Source, settings: DataSection, wanted: Wanted) -> Iterator[Table]:
    """Yield a source's rows in chunks: at least one, so that a header with no rows is seen."""
    places = _places_of(source)
    if not places:
        request = Request(name_of(source), "", settings, wanted)
        yield from _sheet_to_tables(request, _read_in_memory(source, request))
    for file, rows_path in places:
        name = name_of(file) + (f"#{rows_path}" if rows_path else "")
        if _is_our_table(file):
            yield from _read_our_table(file, wanted)
            continue
        request = Request(name, format_of(file, settings), settings, wanted, rows_path)
        if rows_path is None and request.format in ("json", "jsonl"):
            request = replace(request, usual_path=_usual_rows_path(settings))
        if file.is_dir() and (parts := parquet_parts(file)):
            for part in parts:
                request = replace(request, source=str(part), format="parquet")
                yield from _sheet_to_tables(request, read_parquet_part(part, file, request))
            continue
        if file.is_dir():
            sheet = read_folder(file, request, lambda path: "".join(lines_of(path, settings)))
        elif request.format == "ann":
            raise UserError(f"{file}: brat's files are read together. Name their folder.")
        elif request.format in _BINARY_READERS:
            sheet = _BINARY_READERS[request.format](file, request)
        else:
            sheet = _READERS[request.format](lines_of(file, settings), request)
        yield from _sheet_to_tables(request, sheet, live=str(file) == STANDARD_STREAM)


def _is_our_table(path: Path) -> bool:
    return path.name.endswith((MODEL_LABELLED, CHECKED))


def _read_our_table(file: Path, wanted: Wanted) -> Iterator[Table]:
    """Read a table that stands beside the user's, whose encoding and layout it does not share."""
    request = Request(str(file), "jsonl", DataSection(), replace(wanted, gatherings=()))
    sheet = read_json_lines(lines_of(file, request.settings), request)
    return (replace(table, definite_lists=True) for table in _sheet_to_tables(request, sheet))


def _usual_rows_path(settings: DataSection) -> str | None:
    """Return the path to the rows of the training file, which other files may share."""
    return next((split_rows_path(Path(path))[1] for path in as_list(settings.train or [])), None)


def check_fits_in_memory(
    files: Source, settings: DataSection, wanted: Wanted, command: str, fix: str
) -> None:
    """Refuse files too large for a command that holds every row. This pass holds none."""
    rows = characters = 0
    with log_held_back():  # the command reads them again, and says the same
        for table in read_tables(files, settings, wanted):
            rows += len(table)
            characters += sum(map(length_hint, chain.from_iterable(table.columns)))
            if rows > limits.ROWS_IN_MEMORY or characters > limits.CHARACTERS_IN_MEMORY:
                raise UserError(
                    f"{name_of(files)}: `{command}` takes {limits.ROWS_IN_MEMORY:,} rows and"
                    f" {limits.CHARACTERS_IN_MEMORY:,} characters at most. {fix}"
                )


def table_of(rows: Iterable[Any], wanted: Wanted) -> Table:
    """Return rows in memory as one table, however many they are."""
    request = Request("rows", "", DataSection(), wanted)
    sheet = _read_in_memory(rows, request)
    return _build_table(request, sheet, list(sheet.records))


def format_of(path: Path, settings: DataSection) -> str:
    """Return a file's format: `data.format` if it is like the training file, else by extension."""
    if path.name.endswith(GIVEN_ROWS):
        return "jsonl"
    extension = extension_of(path)
    train = [file for file in as_list(settings.train or []) if not _is_our_table(file)]
    like_train = not train or extension in map(extension_of, train)
    known = has_a_known_extension(path)
    if settings.format and (like_train or not known):
        return settings.format
    return _OTHER_EXTENSIONS.get(extension, extension) if known else "tsv"


def _sheet_to_tables(request: Request, sheet: Sheet, *, live: bool = False) -> Iterator[Table]:
    if request.settings.sentence_column:
        sheet = group_into_sentences(sheet, request)
    chunks = _in_chunks(_with_pauses(sheet.records) if live else sheet.records)
    tables: Iterator[Table]
    tables = (_build_table(request, sheet, chunk) for chunk in chain([next(chunks, [])], chunks))
    if request.paths:
        tables = (with_nested_cells(table, request.paths) for table in tables)
    # To `predict`, a row of totals is like any other, since each row must get its answer.
    if request.wanted.labels_required:
        labels = request.wanted.labels
        tables = (without_withdrawn_responses(table, labels) for table in without_totals(tables))
    for gathering in request.gatherings:
        tables = gathering.gathered(tables)
    wanted, voted = request.wanted, [g for g in request.gatherings if isinstance(g, Votes)]
    if voted and wanted.inputs:
        tables = merge_repeated_rows(tables, wanted.inputs, wanted.labels, voted)
    yield from tables


def lines_of(file: Path, settings: DataSection) -> Iterator[str]:
    """Yield a file's decoded lines, with their line ends."""
    encoding, name = settings.encoding, name_of(file)
    try:
        with _open_text(file, encoding=encoding, newline="") as text:
            lines = iter(functools.partial(text.readline, limits.LINE_CHARACTERS + 1), "")
            for number, line in enumerate(lines, 1):
                if len(line) > limits.LINE_CHARACTERS:
                    raise UserError(
                        f"{name}:{number}: a line may hold {limits.LINE_CHARACTERS:,} characters at"
                        " most. Put each row on a line of its own."
                    )
                yield line
    except UnicodeError:
        raise UserError(
            f"{name}: this is not {encoding.removesuffix('-sig')} text. Save it so,"
            f" or {_NAME_THE_ENCODING}"
        ) from None
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise UserError(
            f"{name}: this is not a whole gzip file ({error}). Get it again, or if it is"
            " unpacked, take .gz off its name."
        ) from None
    except OSError as error:
        raise UserError(f"{name}: {error.strerror}. Check the path.") from None


def _open_text(file: Path, **text: Any) -> Any:
    if str(file) == STANDARD_STREAM:
        return open(sys.stdin.fileno(), closefd=False, **text)
    return gzip.open(file, "rt", **text) if file.suffix.lower() == ".gz" else file.open(**text)


def _read_in_memory(rows: Any, request: Request) -> Sheet:
    if not hasattr(rows, "itertuples"):
        return read_objects(enumerate([rows] if isinstance(rows, Mapping) else rows, 1), request)
    cells = zip(*(_cells_of_series(series) for _, series in rows.items()), strict=True)
    return Sheet(list(map(str, rows.columns)), enumerate(map(list, cells), 1))


def _cells_of_series(series: Any) -> Iterable[Any]:
    if hasattr(series.dtype, "pyarrow_dtype"):
        return cells_of(series.array.__arrow_array__())
    return series.astype(object).where(series.notna(), None)


def _in_chunks(records: Iterable[Record | None]) -> Iterator[list[Record]]:
    """Group records into chunks. A chunk ends when it is full, and at each None."""
    chunk: list[Record] = []
    characters = 0
    for record in chain(records, [None]):
        if record:
            chunk.append(record)
            characters += sum(map(length_hint, record[1]))
        if chunk and (not record or len(chunk) == CHUNK_ROWS or characters > CHUNK_CHARACTERS):
            yield chunk
            chunk, characters = [], 0


def _with_pauses(records: Iterator[Record]) -> Iterator[Record | None]:
    """Yield the records, and None when their writer pauses: it may be waiting for an answer."""
    arrived: queue.Queue[Record | Exception] = queue.Queue(CHUNK_ROWS)

    def receive() -> None:
        try:
            while True:
                arrived.put(next(records))
        except Exception as ending:
            arrived.put(ending)

    threading.Thread(target=receive, daemon=True).start()
    while True:
        try:
            item = arrived.get(timeout=_PAUSE_SECONDS)
        except queue.Empty:
            yield None
            item = arrived.get()
        if isinstance(item, StopIteration):
            return
        if isinstance(item, Exception):
            yield None  # the rows before a fault still get their answers
            raise item
        yield item


def _build_table(request: Request, sheet: Sheet, records: list[Record]) -> Table:
    source, header, max_length = request.source, list(sheet.header), limits.CELL_CHARACTERS
    faults = [record for record in records if type(record) is Fault]
    rows = [record for record in records if type(record) is not Fault] if faults else records
    lines: list[int] = list(map(itemgetter(0), rows))
    columns = [list(column[1:]) for column in zip_longest(header, *map(itemgetter(1), rows))]
    needed = set(map(fold, request.wanted.required))
    for title, column in zip(header, columns, strict=False):
        if fold(title) in needed and _may_hold_bytes(column):
            _decode_bytes(column, title, lines, request)
        if max(map(length_hint, column), default=0) <= max_length:
            continue
        for line, cell in zip(lines, column, strict=True):
            if type(cell) is str and len(cell) > max_length:
                raise UserError(
                    f"{source}:{line}: a cell may hold {max_length:,} characters at most."
                    " Split the text over several rows."
                )
    for place, array in enumerate(sheet.take_arrays(len(rows)) if sheet.take_arrays else ()):
        columns[place] = StoredCells(columns[place], array)
    originals = {line: sheet.originals.pop(line) for line in sheet.originals.keys() & lines}
    return Table(
        *(source, header, columns, lines, faults, sheet.decimal_comma),
        originals=originals,
        definite_lists=sheet.definite_lists,
        lacking=frozenset(sheet.lacking),
    )


def _may_hold_bytes(cells: Iterable[Any]) -> bool:
    return any(issubclass(kind, _BYTES | _LISTS) for kind in set(map(type, cells)))


def _decode_bytes(column: list[Any], title: str, lines: list[int], request: Request) -> None:
    """Turn a column's bytes into text, in place."""
    encoding = request.settings.encoding

    def decoded(cell: Any) -> Any:
        if isinstance(cell, _LISTS) and _may_hold_bytes(cell):
            return [item.decode(encoding) if isinstance(item, _BYTES) else item for item in cell]
        return cell.decode(encoding) if isinstance(cell, _BYTES) else cell

    for place, line in enumerate(lines):
        try:
            column[place] = decoded(column[place])
        except UnicodeError:
            raise UserError(
                f"{request.source}:{line}: column {quoted(title)} holds bytes that are not"
                f" {encoding.removesuffix('-sig')} text. Save it so, or {_NAME_THE_ENCODING}"
            ) from None
