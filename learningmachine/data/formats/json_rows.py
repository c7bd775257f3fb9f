"""Rows in JSON: lines, lists and SQuAD's layout."""

import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from learningmachine.data.formats.annotations import from_prodigy, from_spacy
from learningmachine.data.formats.label_studio import from_label_studio, is_label_studio
from learningmachine.data.formats.sheet import Record, Request, Sheet
from learningmachine.data.tables.table import Fault, fold, missing_column
from learningmachine.errors import UserError, quoted

_SQUAD_COLUMNS = ["id", "title", "question", "passage", "answer", "answer_start"]
_SQUAD_ALIASES = {"context": "passage", "paragraph": "passage", "answers": "answer"}


def read_squad(articles: Any, request: Request) -> Sheet:
    """Read each question as a row, numbered from 1. Its answers and their starts are lists."""
    wanted = map(fold, request.wanted.inputs + request.wanted.labels)
    renamed = {_SQUAD_ALIASES[name]: name for name in wanted if name in _SQUAD_ALIASES}
    header = [renamed.get(name, name) for name in _SQUAD_COLUMNS]
    return Sheet(header, _squad_rows(articles, request), definite_lists=True)


def _squad_rows(articles: Any, request: Request) -> Iterator[Record]:
    number = 1
    try:
        for article in articles:
            for paragraph in article["paragraphs"]:
                for question in paragraph["qas"]:
                    gold = [] if question.get("is_impossible") else question.get("answers")
                    answers = [gold and [a[key] for a in gold] for key in ("text", "answer_start")]
                    about = [question.get("id"), article.get("title")]
                    yield number, [*about, question["question"], paragraph["context"], *answers]
                    number += 1
    except (KeyError, TypeError, AttributeError) as error:
        fault = f"lacks the key {error}" if isinstance(error, KeyError) else "is laid out otherwise"
        raise UserError(
            f"{request.source}: question {number} {fault}. SQuAD has `data`, a list of articles"
            " with `paragraphs`, each with a `context` and its `qas`."
        ) from None


def read_json_lines(lines: Iterator[str], request: Request) -> Sheet:
    """Read a JSON object from each line."""
    rows = ((n, parse_json_value(line)) for n, line in enumerate(lines, 1) if line.strip())
    return read_objects(from_prodigy(rows, request), request)


def read_json(lines: Iterator[str], request: Request) -> Sheet:
    """Read a list of objects, Label Studio's tasks or SQuAD. The rows are numbered from 1."""
    value = parse_json_value("".join(lines))
    if isinstance(value, Fault):
        raise UserError(
            f"{request.source}:{value.line}: {value.reason}"
            " If the file holds an object a line, set `data.format: jsonl`."
        )
    if isinstance(value, dict) and "data" in value:
        return read_squad(value["data"], request)
    if not isinstance(value, list):
        raise UserError(f"{request.source}: expected a list of objects, one for each row.")
    if is_label_studio(value, request):
        sheet = read_objects(enumerate(from_label_studio(value, request), 1), request)
        return replace(sheet, definite_lists=True)
    return read_objects(from_prodigy(enumerate(map(from_spacy, value), 1), request), request)


def read_objects(rows: Iterable[tuple[int, Any]], request: Request) -> Sheet:
    """Make a table of mappings. A row may lack any key but that of an input."""
    header: list[str] = []
    wanted = request.wanted
    read = set(map(fold, [*wanted.inputs, *wanted.labels, *wanted.optional]))
    slots: dict[Any, int] = {}
    lacking: set[str] = set()

    def slot_of(key: Any) -> int:
        # Spellings of a column that is read share a slot; other keys are kept apart.
        name = str(key)
        twins = [n for n, old in enumerate(header) if fold(old) == fold(name) and fold(old) in read]
        if not twins:
            header.append(name)
        return slots.setdefault(key, twins[0] if twins else len(header) - 1)

    def record(number: int, row: Any) -> Record:
        if isinstance(row, Fault):
            return Fault(number, row.reason)
        if not isinstance(row, Mapping):
            return Fault(number, f"expected an object of columns, but found {quoted(row)}.")
        known = len(header)
        cells = {slots[key] if key in slots else slot_of(key): cell for key, cell in row.items()}
        if len(cells) < len(row):
            return Fault(number, "a column appears twice, in different spellings. Keep one.")
        if known:  # the rows above lack a key that is new
            lacking.update(header[known:])
        if len(cells) < len(header):
            lacking.update(name for slot, name in enumerate(header) if slot not in cells)
        present = {fold(header[slot]) for slot in cells}
        for name in wanted.inputs:
            if fold(name) not in present:
                return Fault(number, missing_column(name, list(map(str, row))))
        return number, [cells.get(slot) for slot in range(len(header))]

    def records() -> Iterator[Record]:
        yield from (record(number, row) for number, row in rows)
        if not header:
            header.extend(wanted.required)

    return Sheet(header, records(), lacking=lacking)


def parse_json_value(text: str) -> Any:
    """Parse JSON, and return its value, or a `Fault` if it is not valid."""
    try:
        return json.loads(text, parse_constant=lambda name: None if name == "NaN" else name)
    except json.JSONDecodeError as error:
        return Fault(error.lineno, f"this is not valid JSON: {error.msg} (column {error.colno}).")
    except (RecursionError, ValueError):
        return Fault(1, "this JSON is nested too deeply, or holds a number that is too long.")
