"""From the body of a request to its rows, and from their answers to the body of a response."""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from learningmachine import limits
from learningmachine.data.formats.json_rows import parse_json_value
from learningmachine.data.rows import Rows
from learningmachine.data.tables.reading import table_of
from learningmachine.data.tables.table import Fault, Table, distinct_names, fold
from learningmachine.errors import Mistakes, UserError, quoted, suggest
from learningmachine.files import to_json
from learningmachine.pipeline.model import Model
from learningmachine.problems.problem import Rendering

OPTIONS = {option.name: bool if option.default is False else int for option in fields(Rendering)}

_DEEPEST, _MOST_FIELDS = 16, 200


class RefusedError(Exception):
    """A request that gets no answer, and the HTTP status that says why."""

    def __init__(self, status: int, reason: str) -> None:
        super().__init__(reason)
        self.status = status


@dataclass(frozen=True)
class Question:
    """The rows of a request, which are well formed as far as their cells show, and its options."""

    table: Table
    how: Rendering
    size: int  # of the body, in bytes


def question_of(body: bytes, model: Model, max_rows: int) -> Question:
    """Parse a body. What is wrong with it is refused before it meets any other request."""
    try:
        value = parse_json_value(body.decode("utf-8-sig"))
    except UnicodeError:
        raise RefusedError(400, "The body is not UTF-8 text. Send JSON.") from None
    if isinstance(value, Fault):
        raise RefusedError(400, f"Line {value.line}: {value.reason}")
    rows = value.pop("rows", None) if isinstance(value, dict) else None
    if not isinstance(rows, list):
        raise RefusedError(422, 'rows: expected a body like {"rows": [{...}, {...}]}.')
    if len(rows) > max_rows:
        raise RefusedError(413, f"A request may hold {max_rows:,} rows. Send them in parts.")
    try:
        return Question(_table(rows, model), _rendering(value, model), len(body))
    except UserError as error:
        raise RefusedError(422, str(error)) from None


def answer_all(model: Model, questions: list[Question]) -> list[str | RefusedError]:
    """The body for each of some questions that have the same options, from one prediction."""
    how = questions[0].how
    inputs = model.inputs_for(how)
    columns = model.codec.wanted(labels=False).inputs
    cells = [[cell for q in questions for cell in q.table.cells(column)] for column in columns]
    lines = [line for question in questions for line in question.table.lines]
    owners = np.repeat(np.arange(len(questions)), [len(question.table) for question in questions])
    rows, faults = Rows.parse(Table("rows", columns, cells, lines), inputs)
    mistakes = [Mistakes() for _ in questions]
    for row, reason in sorted(faults.items()):
        mistakes[owners[row]].add([_at(lines[row], reason)])
    if faults:
        rows = rows[np.flatnonzero(~np.isin(owners, owners[list(faults)]))]
    added, start = model.answer(rows, how), 0
    bodies: list[str | RefusedError] = []
    for question, own in zip(questions, mistakes, strict=True):
        if own.count:
            bodies.append(RefusedError(422, own.first))
            continue
        part = slice(start, start := start + len(question.table))
        table = question.table.with_columns({name: column[part] for name, column in added.items()})
        names = distinct_names(table.header)
        answered = [dict(zip(names, row, strict=True)) for row in zip(*table.columns, strict=True)]
        bodies.append(to_json({"rows": answered}))
    return bodies


def _at(line: int, reason: str) -> str:
    return f"rows[{line - 1}]: {reason}"


def _table(rows: list[Any], model: Model) -> Table:
    wanted = model.codec.wanted(labels=False)
    for line, row in enumerate(rows, 1):
        for column in wanted.inputs if isinstance(row, dict) else ():
            if column not in row and fold(column) not in map(fold, row):
                raise UserError(_at(line, f"add the field {quoted(column)}."))
        for key, cell in row.items() if isinstance(row, dict) else ():
            read = fold(key) in map(fold, wanted.inputs)
            if (read and isinstance(cell, dict)) or _depth(cell) > (1 if read else _DEEPEST):
                raise UserError(_at(line, f"{quoted(key)} holds nested values. Send plain ones."))
            if isinstance(cell, str) and len(cell) > limits.CELL_CHARACTERS:
                raise UserError(
                    _at(line, f"{quoted(key)} may hold {limits.CELL_CHARACTERS:,} characters.")
                )
    if len({key for row in rows if isinstance(row, dict) for key in row}) > _MOST_FIELDS:
        raise UserError(f"rows: they may have {_MOST_FIELDS} different fields. Send fewer.")
    table = table_of(rows, wanted)
    Mistakes(_at(*fault) for fault in table.faults).raise_any()
    return table


def _depth(cell: Any) -> int:
    depth, level = 0, [cell]
    while level := [item for item in level if isinstance(item, list | dict)]:
        level = [
            part for item in level for part in (item.values() if isinstance(item, dict) else item)
        ]
        depth += 1
    return depth


def _rendering(options: dict[str, Any], model: Model) -> Rendering:
    for name, value in options.items():
        if name not in OPTIONS:
            raise UserError(f"{quoted(name)} is no option. {suggest(name, OPTIONS)}")
        if value is not None and type(value) is not OPTIONS[name]:
            kind = "true or false" if OPTIONS[name] is bool else "a whole number"
            raise UserError(f"{name}: expected {kind}, but found {quoted(value)}.")
    how = Rendering(**{name: value for name, value in options.items() if value is not None})
    model.inputs_for(how)
    return how
