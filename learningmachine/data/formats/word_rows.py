"""A table that has a word a row, and a column that tells the sentences apart."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path
from typing import Any

from learningmachine.data.formats.sheet import Record, Request, Sheet
from learningmachine.data.tables.cells import as_name, as_text
from learningmachine.data.tables.table import Fault, find_column, fold, missing_column
from learningmachine.errors import UserError, quoted
from learningmachine.options import as_list


def group_into_sentences(sheet: Sheet, request: Request) -> Sheet:
    """Join each sentence's words into a row. Only the training file must have the column."""
    return replace(sheet, records=_sentence_rows(sheet, request))


def _sentence_rows(sheet: Sheet, request: Request) -> Iterator[Record]:
    words: list[Record] = []
    place, current = None, ""
    for record in sheet.records:
        if place is None:  # the header of JSON grows as it is read
            place = find_column(sheet.header, str(request.settings.sentence_column), request.source)
        if place is None:
            _require_column_in_train(sheet, request)
            yield record
            continue
        name = "" if isinstance(record, Fault) else as_name(record[1][place])
        if words and name not in ("", current):
            yield _join_words(words, sheet.header, place, request)
            words = []
        current = name or current
        words.append(record)
    if words and place is not None:
        yield _join_words(words, sheet.header, place, request)


def _require_column_in_train(sheet: Sheet, request: Request) -> None:
    cfg = request.settings
    if request.wanted.labels_required and Path(request.source) in as_list(cfg.train or []):
        raise UserError(
            f"{request.source}: {missing_column(str(cfg.sentence_column), sheet.header)}"
        )


def _join_words(words: list[Record], header: list[str], place: int, request: Request) -> Record:
    rows: list[tuple[int, list[Any]]] = []
    for word in words:
        if isinstance(word, Fault):
            return word
        rows.append(word)
    columns = [list(map(as_name, column)) for column in zip_longest(*(cells for _, cells in rows))]
    labels = request.wanted.folded_targets
    for name, column in zip(header, columns, strict=False):
        if fold(name) in labels and any(column) and not all(column):
            return Fault(
                rows[column.index("")][0], f"this word has no {quoted(name)}. Give it a tag."
            )
    cells = [as_text(column) if any(column) else "" for column in columns]
    cells[place] = columns[place][0]
    return rows[0][0], cells
