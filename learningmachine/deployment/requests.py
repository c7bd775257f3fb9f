"""From a request's body to its rows, through the batcher, to the body of its response."""

import asyncio
import logging
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from learningmachine import limits
from learningmachine.data.formats.json_rows import parse_json_value
from learningmachine.data.rows import Rows
from learningmachine.data.tables.reader import table_of
from learningmachine.data.tables.table import Fault, Table, distinct_names, fold
from learningmachine.errors import Mistakes, RefusedError, UserError, quoted, suggest
from learningmachine.files import to_json
from learningmachine.model.model import Model
from learningmachine.problems.problem import PredictOptions

OPTIONS = {
    option.name: bool if option.default is False else int for option in fields(PredictOptions)
}

_DEEPEST, _MOST_FIELDS = 16, 200
log = logging.getLogger(__name__)

_LONG_BYTES = 20_000


@dataclass(frozen=True)
class Question:
    """The rows of a request, which are well formed as far as their cells show, and its options."""

    table: Table
    options: PredictOptions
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
        return Question(_table(rows, model), _options(value, model), len(body))
    except UserError as error:
        raise RefusedError(422, str(error)) from None


def answer_all(model: Model, questions: list[Question]) -> list[str | RefusedError]:
    """The body for each of some questions that have the same options, from one prediction."""
    options = questions[0].options
    inputs = model.inputs_for(options)
    columns = model.processor.wanted(labels=False).inputs
    cells = [[cell for q in questions for cell in q.table.cells(column)] for column in columns]
    lines = [line for question in questions for line in question.table.lines]
    owners = np.repeat(np.arange(len(questions)), [len(question.table) for question in questions])
    rows, faults = Rows.parse(Table("rows", columns, cells, lines), inputs)
    mistakes = [Mistakes() for _ in questions]
    for row, reason in sorted(faults.items()):
        mistakes[owners[row]].add([_at(lines[row], reason)])
    if faults:
        rows = rows[np.flatnonzero(~np.isin(owners, owners[list(faults)]))]
    added, start = model.answer(rows, options), 0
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
    wanted = model.processor.wanted(labels=False)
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
    Mistakes(_at(fault.line, fault.reason) for fault in table.faults).raise_any()
    return table


def _depth(cell: Any) -> int:
    depth, level = 0, [cell]
    while level := [item for item in level if isinstance(item, list | dict)]:
        level = [
            part for item in level for part in (item.values() if isinstance(item, dict) else item)
        ]
        depth += 1
    return depth


def _options(given: dict[str, Any], model: Model) -> PredictOptions:
    for name, value in given.items():
        if name not in OPTIONS:
            raise UserError(f"{quoted(name)} is no option. {suggest(name, OPTIONS)}")
        if value is not None and type(value) is not OPTIONS[name]:
            kind = "true or false" if OPTIONS[name] is bool else "a whole number"
            raise UserError(f"{name}: expected {kind}, but found {quoted(value)}.")
    options = PredictOptions(**{name: value for name, value in given.items() if value is not None})
    model.inputs_for(options)
    return options


class Batcher:
    """Long requests have a queue and a thread of their own, so that short ones pass them.

    Both threads use the one model, which a prediction only reads.
    """

    def __init__(self, model: Model, batch_rows: int, batch_bytes: int, max_queue: int) -> None:
        self._short, self._long = (_Queue(model, batch_rows, batch_bytes) for _ in range(2))
        self._max_queue = max_queue

    def refuse_if_full(self) -> None:
        """Turn a request away, where too many wait."""
        if len(self._short) + len(self._long) >= self._max_queue:
            raise RefusedError(503, "Too many requests are waiting. Try again in a moment.")

    async def answer(self, question: Question) -> str:
        """The body of the response."""
        self.refuse_if_full()
        return await (self._long if question.size > _LONG_BYTES else self._short).answer(question)


class _Queue:
    """No request waits for company: a batch is whatever came in while the last one ran."""

    def __init__(self, model: Model, batch_rows: int, batch_bytes: int) -> None:
        self._model, self._batch_rows, self._batch_bytes = model, batch_rows, batch_bytes
        self._waiting: deque[tuple[Question, asyncio.Future[str | RefusedError]]] = deque()
        self._thread = ThreadPoolExecutor(1)
        self._working: asyncio.Task[None] | None = None

    def __len__(self) -> int:
        return len(self._waiting)

    async def answer(self, question: Question) -> str:
        self._waiting.append((question, future := asyncio.get_running_loop().create_future()))
        if not self._working or self._working.done():
            self._working = asyncio.create_task(self._work())
        if isinstance(body := await future, RefusedError):
            raise body
        return body

    async def _work(self) -> None:
        while self._waiting:
            batch = [self._waiting.popleft()]
            first = batch[0][0]
            rows, size = len(first.table), first.size
            while self._waiting and (following := self._waiting[0][0]).options == first.options:
                rows, size = rows + len(following.table), size + following.size
                if rows > self._batch_rows or size > self._batch_bytes:
                    break
                batch.append(self._waiting.popleft())
            questions = [question for question, _ in batch]
            bodies = await asyncio.wrap_future(self._thread.submit(self._answer, questions))
            for (_, future), body in zip(batch, bodies, strict=True):
                if not future.cancelled():
                    future.set_result(body)

    def _answer(self, questions: list[Question]) -> list[str | RefusedError]:
        try:
            return answer_all(self._model, questions)
        except Exception as error:
            if questions[1:]:  # so that only the request that is to blame fails
                return [body for question in questions for body in self._answer([question])]
            if isinstance(error, UserError):
                return [RefusedError(422, str(error))]
            log.warning(
                "A prediction failed with %s.", type(error).__name__
            )  # its text may quote a row
            return [RefusedError(500, f"The prediction failed with {type(error).__name__}.")]
