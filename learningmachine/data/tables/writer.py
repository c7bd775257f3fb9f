"""Write a stream of `Table` chunks, so that every cell reads back as it was."""

import csv
import datetime
import json
import logging
import re
import shutil
import sys
import tempfile
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from learningmachine.data.arrays import Array
from learningmachine.data.formats.conll import conll_sentence, conllu_sentences
from learningmachine.data.formats.excel import import_openpyxl, within_limits, write_excel
from learningmachine.data.formats.parquet import import_pyarrow, write_parquet
from learningmachine.data.tables.cells import LISTS, as_text, for_json
from learningmachine.data.tables.table import Table, distinct_names, fold
from learningmachine.errors import UserError, counted, listed, suggest
from learningmachine.files import atomic, temporary_files_beside

log = logging.getLogger(__name__)

WRITTEN_FORMATS = ("tsv", "csv", "jsonl", "json", "conll", "conllu", "xlsx", "parquet")

_SHEET_TYPES = (int, float, datetime.datetime, type(None))
_BREAKS_A_LINE = re.compile(r"[\t\r\n]")
_RUNS_IN_A_SPREADSHEET = re.compile(r"\s*[=+\-@]")
_SIGNED_NUMBER = re.compile(r"\s*[-+](\d+([.,]\d*)?|\.\d+)([eE][-+]?\d+)?\s*")


def output_format(path: Path) -> str:
    """Return the format that a file's extension asks for."""
    extension = path.suffix.lower().lstrip(".")
    if extension not in (*WRITTEN_FORMATS, "txt", ""):
        choices = [f".{name}" for name in WRITTEN_FORMATS]
        raise UserError(f"{path}: this format cannot be written. {suggest(path.suffix, choices)}")
    return extension if extension in WRITTEN_FORMATS else "tsv"


def check_table_format(path: Path, *, has_spans: bool) -> None:
    """Refuse a format from which `train` would not get the rows back, or whose extra is missing."""
    format_name = output_format(path)
    unfit = dict.fromkeys(["conll", "conllu"], "CoNLL has no place for these columns")
    if has_spans:
        unfit["csv"] = "CSV puts a ' before some texts, which would shift their spans"
    if format_name in unfit:
        raise UserError(f"{path}: {unfit[format_name]}. Write .xlsx, .tsv or .jsonl.")
    if format_name == "xlsx":
        import_openpyxl()
    elif format_name == "parquet":
        import_pyarrow()


def check_cells(tables: Iterable[Table], path: Path) -> None:
    """Refuse, before any slow work, the tables that `write_file` would refuse after it."""
    format_name = output_format(path)
    if format_name == "xlsx":
        deque(within_limits(_excel_rows(tables), path), maxlen=0)
    elif format_name in ("tsv", "csv", "parquet"):
        deque(_with_one_header(tables), maxlen=0)


def write_file(tables: Iterable[Table], path: Path, *, raw: bool = False) -> None:
    """Write a file whole or not at all. `raw` leaves CSV cells that a spreadsheet would run."""
    with atomic(path) as draft:
        write_draft(tables, draft, path, raw=raw)


def write_draft(tables: Iterable[Table], draft: Path, path: Path, *, raw: bool = False) -> None:
    """Write the file that is to become `path`."""
    format_name = output_format(path)
    if format_name == "xlsx":
        with temporary_files_beside(draft):
            write_excel(_excel_rows(tables), draft, path)
        return
    if format_name == "parquet":
        write_parquet(_with_one_header(tables), draft)
        return
    with _open_text(draft) as file:
        if format_name != "tsv":
            _write_text_format(tables, file, format_name, raw)
            return
        # The header says how the cells are quoted, so it is written when all have been seen.
        with tempfile.TemporaryFile(dir=draft.parent) as spool, _open_text(spool.fileno()) as body:
            header, multiline = [], False
            for table in _with_one_header(tables):
                header = table.header
                multiline |= _write_tsv_rows(table, body)
            body.seek(0)
            file.write(_tsv_header(header, multiline))
            file.flush()
            shutil.copyfileobj(body.buffer, file.buffer)


def write_matrix(chunks: Iterable[Array], path: Path) -> None:
    """Write rows of float32 as one .npy file. Its header has their number, so they wait on disk."""
    with atomic(path) as draft, tempfile.TemporaryFile(dir=draft.parent) as spool:
        shape = (0, 0)
        for chunk in chunks:
            spool.write(chunk.astype("<f4").tobytes())
            shape = (shape[0] + len(chunk), chunk.shape[1])
        spool.seek(0)
        with draft.open("wb") as file:
            header = {"descr": "<f4", "fortran_order": False, "shape": shape}
            np.lib.format.write_array_header_1_0(file, header)
            shutil.copyfileobj(spool, file)


def write_stdout(tables: Iterable[Table], format_name: str, *, raw: bool = False) -> None:
    """Write tables to standard output, each chunk as soon as it comes."""
    sys.stdout.flush()
    with open(sys.stdout.fileno(), "w", closefd=False, **_TEXT_OPTIONS) as file:
        _write_text_format(_flush_after_each(tables, file), file, format_name, raw)


# JSON can hold half a surrogate pair, which UTF-8 cannot.
_TEXT_OPTIONS: dict[str, Any] = {"encoding": "utf-8", "errors": "backslashreplace", "newline": ""}


def _open_text(file: Path | int) -> TextIO:
    return open(file, "w+", closefd=isinstance(file, Path), **_TEXT_OPTIONS)


def _flush_after_each(tables: Iterable[Table], file: TextIO) -> Iterator[Table]:
    for table in tables:
        yield table
        file.flush()


def _write_text_format(tables: Iterable[Table], file: TextIO, format_name: str, raw: bool) -> None:
    match format_name:
        case "tsv":
            _write_tsv(tables, file)
        case "csv":
            _write_csv(tables, file, raw)
        case "conll":
            for table in tables:
                originals = map(table.originals.get, table.lines)
                file.writelines(map(conll_sentence, _text_rows(table), originals))
        case "conllu":
            file.writelines(chain.from_iterable(map(conllu_sentences, tables)))
        case "jsonl":
            file.writelines(f"{row}\n" for row in _json_rows(tables))
        case "json":
            file.write("[")
            for number, row in enumerate(_json_rows(tables)):
                file.write(f",\n{row}" if number else f"\n{row}")
            file.write("\n]\n")


def _with_one_header(tables: Iterable[Table]) -> Iterator[Table]:
    """Put the columns of later files in the order of the first one's."""
    header = None
    for table in tables:
        header = header or table.header
        if table.header != header:
            first_keys, keys = (distinct_names(list(map(fold, h))) for h in (header, table.header))
            new = [n for n, key in zip(table.header, keys, strict=True) if key not in first_keys]
            if new:
                raise UserError(
                    f"{table.source}: {listed(new)} first appears after the header was written."
                    " Give every row the same columns, or write .jsonl."
                )
            by_key = dict(zip(keys, table.columns, strict=True))
            columns = [by_key.get(key, [None] * len(table)) for key in first_keys]
            table = replace(table, header=header, columns=columns)
        yield table


def _cell_text(cell: Any, tokenised: bool) -> str:
    if isinstance(cell, dict) or (isinstance(cell, LISTS) and not tokenised):
        return json.dumps(cell, ensure_ascii=False, default=for_json)
    return as_text(cell)


def _text_columns(table: Table) -> list[list[str]]:
    tokenised = set(map(fold, table.tokenised))
    return [
        list(map(str, cells))
        if set(map(type, cells)) <= {str, float}
        else [_cell_text(cell, name in tokenised) for cell in cells]
        for name, cells in zip(map(fold, table.header), table.columns, strict=True)
    ]


def _text_rows(table: Table) -> Iterator[tuple[str, ...]]:
    return zip(*_text_columns(table), strict=True)


def _excel_rows(tables: Iterable[Table]) -> Iterator[Iterable[Any]]:
    for number, table in enumerate(_with_one_header(tables)):
        if number == 0:
            yield table.header
        for cells, texts in zip(zip(*table.columns, strict=True), _text_rows(table), strict=True):
            pairs = zip(cells, texts, strict=True)
            yield (cell if isinstance(cell, _SHEET_TYPES) else text for cell, text in pairs)


def _json_rows(tables: Iterable[Table]) -> Iterator[str]:
    for table in tables:
        names = distinct_names(table.header)
        for row in zip(*table.columns, strict=True):
            record = dict(zip(names, row, strict=True))
            yield json.dumps(record, ensure_ascii=False, default=for_json)


def _quote(cell: str) -> str:
    return '"' + cell.replace('"', '""') + '"'


def _tsv_header(header: list[str], multiline: bool) -> str:
    """Return the header line. Quoting it tells the reader that cells may hold tabs and breaks."""
    quote = multiline or any(_BREAKS_A_LINE.search(name) or '"' in name for name in header)
    return "\t".join(map(_quote, header) if quote else header) + "\n"


def _write_tsv_rows(table: Table, file: TextIO) -> bool:
    """Write rows with as few quotes as will do. Return whether a cell holds a tab or a break."""
    multiline, columns = False, _text_columns(table)
    for cells in columns:
        joined = "".join(cells)
        has_breaks = any(character in joined for character in "\t\r\n")
        multiline |= has_breaks
        if has_breaks or '"' in joined:
            cells[:] = [
                _quote(c) if c[:1] == '"' or (has_breaks and _BREAKS_A_LINE.search(c)) else c
                for c in cells
            ]
    file.write("\n".join([*map("\t".join, zip(*columns, strict=True)), ""]))
    return multiline


def _write_tsv(tables: Iterable[Table], file: TextIO) -> None:
    """Stream TSV. It cannot wait for the last row, so the first chunk sets the header's quoting."""
    for number, table in enumerate(_with_one_header(tables)):
        if number == 0:
            multiline = any(map(_BREAKS_A_LINE.search, chain.from_iterable(_text_rows(table))))
            file.write(_tsv_header(table.header, multiline))
        _write_tsv_rows(table, file)


def _write_csv(tables: Iterable[Table], file: TextIO, raw: bool) -> None:
    writer, escaped = csv.writer(file), 0

    def escape_formula(cell: str) -> str:
        nonlocal escaped
        if raw or not _RUNS_IN_A_SPREADSHEET.match(cell) or _SIGNED_NUMBER.fullmatch(cell):
            return cell
        escaped += 1
        return f"'{cell}"

    for number, table in enumerate(_with_one_header(tables)):
        rows = chain([table.header] if number == 0 else [], _text_rows(table))
        writer.writerows(map(escape_formula, row) for row in rows)
    if escaped:
        log.info(
            "Put ' before %s that a spreadsheet would run as a formula. --raw turns this off.",
            counted(escaped, "cell"),
        )
