"""Rows in JSON: a line each, in a list, or at the end of a path."""

import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import chain, islice
from typing import Any

from learningmachine.data.formats.annotations import from_prodigy, from_squad, is_squad
from learningmachine.data.formats.label_studio import from_label_studio, is_label_studio
from learningmachine.data.formats.row_paths import Steps, names_a_split, row_paths
from learningmachine.data.formats.sheet import Record, Request, Sheet
from learningmachine.data.tables.paths import parse_path, rows_at, spell_path, transposed
from learningmachine.data.tables.table import Fault, fold, missing_column
from learningmachine.errors import UserError, listed, located, quoted

ROWS_SAMPLED = 200


def read_json_lines(lines: Iterator[str], request: Request) -> Sheet:
    """Read a JSON object from each line, or the rows that lie inside each."""
    values = ((n, parse_json_value(line)) for n, line in enumerate(lines, 1) if line.strip())
    first = list(islice(values, 1))
    steps = _stated_path([value for _, value in first], request)

    def rows() -> Iterator[tuple[int, Any]]:
        for number, value in chain(first, values):
            is_one_row = not steps or isinstance(value, Fault)
            for row in [value] if is_one_row else rows_at([value], steps):
                yield number, named_row(row, request)

    return read_objects(from_prodigy(rows(), request), request)


def read_json(lines: Iterator[str], request: Request) -> Sheet:
    """Read the rows of a JSON file, wherever they lie in it. They are numbered from 1."""
    value = parse_json_value("".join(lines))
    if isinstance(value, Fault):
        raise UserError(
            f"{request.source}:{value.line}: {value.reason}"
            " If the file holds an object a line, set `data.format: jsonl`."
        )
    steps = _stated_path(value, request)
    if not steps and is_squad(value):
        return replace(read_objects(from_squad(value, request), request), definite_lists=True)
    rows = list(rows_at(value, steps)) if steps else _find_rows(value, request)
    if steps and not rows:
        raise _no_rows_error(value, request, f"there are no rows at {quoted(spell_path(steps))}")
    if is_label_studio(rows, request):
        sheet = read_objects(enumerate(from_label_studio(rows, request), 1), request)
        return replace(sheet, definite_lists=True)
    named = (named_row(row, request) for row in rows)
    return read_objects(from_prodigy(enumerate(named, 1), request), request)


def named_row(row: Any, request: Request) -> Any:
    """Return a row that is a list as a mapping, and any other as it is.

    Its cells take the names of `data.columns`. An item that is a mapping gives its own keys, as in
    spaCy's pairs of a text and its annotations.
    """
    if not isinstance(row, list):
        return row
    cells = [item for item in row if not isinstance(item, dict)]
    keyed = {key: cell for item in row if isinstance(item, dict) for key, cell in item.items()}
    layouts = [*request.layouts(), ["text"]]
    names = next((names for names in layouts if len(names) == len(cells)), None)
    if names is None:
        return Fault(0, f"{quoted(row)} is a list. Name each of its cells in `data.columns`.")
    return keyed | dict(zip(names, cells, strict=True))


def _stated_path(value: Any, request: Request) -> Steps:
    """Return the path after the file's name, or else that of the training file if it fits here."""
    with located(request.source):
        if request.rows_path:
            return parse_path(request.rows_path)
        usual = parse_path(request.usual_path) if request.usual_path else ()
    if not usual or names_a_split(usual):
        return ()
    is_nested = not isinstance(value, list) or usual in row_paths(value)
    return usual if is_nested and any(rows_at(value, usual)) else ()


def _find_rows(value: Any, request: Request) -> list[Any]:
    """Return a file's rows where no path is given: its items, or the one list with the columns."""
    if isinstance(value, list):
        return value
    if (columns := transposed(value)) and not request.missing_from(value):
        return columns
    fitting = [path for path in row_paths(value) if _has_the_columns(value, path, request)]
    if len(fitting) == 1:
        return list(rows_at(value, fitting[0]))
    fault = "rows lie in several places" if fitting else "no list in it has the columns"
    raise _no_rows_error(value, request, fault, fitting)


def _has_the_columns(value: Any, path: Steps, request: Request) -> bool:
    rows = (named_row(row, request) for row in islice(rows_at(value, path), ROWS_SAMPLED))
    header = {key for row in rows if isinstance(row, dict) for key in row}
    return bool(header) and not request.missing_from(header)


def _no_rows_error(
    value: Any, request: Request, fault: str, paths: list[Steps] | None = None
) -> UserError:
    spelt, file = list(map(spell_path, paths or row_paths(value))), request.source.split("#")[0]
    if not spelt:
        return UserError(f"{request.source}: expected a list of objects, one for each row.")
    needed = "" if paths else f" The rows need {listed(request.wanted.required)}."
    return UserError(
        f"{request.source}: {fault}.{needed} Say where they are after the file's name, as in"
        f" {file}#{spelt[0]}. It has {listed(spelt, 8)}."
    )


def read_objects(rows: Iterable[tuple[int, Any]], request: Request) -> Sheet:
    """Make a table of mappings. A row may lack any key but that of an input."""
    header: list[str] = []
    wanted = request.wanted
    read = set(map(fold, [*wanted.inputs, *wanted.labels, *wanted.optional]))
    slots: dict[Any, int] = {}
    lacking: set[str] = set()
    complete: set[tuple[int, ...]] = set()  # the slots of rows that have had every input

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
        if (shape := tuple(cells)) not in complete:
            if missing := request.missing_from(map(header.__getitem__, shape), wanted.inputs):
                return Fault(number, missing_column(missing[0], list(map(str, row))))
            complete.add(shape)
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
