"""Parse the requests to `/predict`, and answer them in batches."""

import asyncio
import logging
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from learningmachine import limits
from learningmachine.data.formats.json_rows import parse_json_value
from learningmachine.data.rows import Rows
from learningmachine.data.tables.reader import table_of
from learningmachine.data.tables.table import Fault, Table, distinct_names, fold
from learningmachine.errors import Mistakes, RefusedError, UserError, argument, quoted, suggest
from learningmachine.files import to_json
from learningmachine.model.drift import Tally
from learningmachine.model.model import Model
from learningmachine.problems.problem import PredictOptions

log = logging.getLogger(__name__)

OPTIONS = {
    option.name: bool if option.default is False else int for option in fields(PredictOptions)
}

Counting = Callable[[Tally], None]

_DEEPEST, _MOST_FIELDS = 16, 200
_LONG_BYTES = 20_000


@dataclass(frozen=True)
class Limits:
    """Bytes and rows of a request, requests that may wait, and rows that are predicted at once."""

    max_bytes: int
    max_rows: int
    max_queue: int
    batch_rows: int

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value < 1:
                raise UserError(f"{argument(name)} must be 1 or more, but is {value}.")


@dataclass(frozen=True)
class Request:
    """The rows of a request, which are well formed as far as their cells show, and its options."""

    table: Table
    options: PredictOptions
    size: int  # of the body, in bytes


def parse_request(body: bytes, model: Model, max_rows: int) -> Request:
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
        return Request(_parse_rows(rows, model), _parse_options(value, model), len(body))
    except UserError as error:
        raise RefusedError(422, str(error)) from None


def answer_all(
    model: Model, requests: list[Request], count: Counting
) -> list[Table | RefusedError]:
    """Predict for requests with the same options at once. Return a table or a refusal for each."""
    options = requests[0].options
    inputs = model.inputs_for(options)
    columns = model.processor.wanted(labels=False).inputs
    cells = [[cell for item in requests for cell in item.table.cells(column)] for column in columns]
    lines = [line for request in requests for line in request.table.lines]
    owners = np.repeat(np.arange(len(requests)), [len(request.table) for request in requests])
    rows, faults = Rows.parse(Table("rows", columns, cells, lines), inputs)
    mistakes = [Mistakes() for _ in requests]
    for row, reason in sorted(faults.items()):
        mistakes[owners[row]].add([_at_row(lines[row], reason)])
    if faults:
        rows = rows[np.flatnonzero(~np.isin(owners, owners[list(faults)]))]
    (added, tally), start = model.answer_and_count(rows, options), 0
    count(tally)
    results: list[Table | RefusedError] = []
    for request, row_mistakes in zip(requests, mistakes, strict=True):
        if row_mistakes.count:
            results.append(RefusedError(422, row_mistakes.first))
            continue
        part = slice(start, start + len(request.table))
        start = part.stop
        results.append(request.table.with_columns({n: column[part] for n, column in added.items()}))
    return results


def response_body(table: Table) -> str:
    """Return predicted rows as JSON."""
    names = distinct_names(table.header)
    rows = [dict(zip(names, row, strict=True)) for row in zip(*table.columns, strict=True)]
    return to_json({"rows": rows})


def _at_row(line: int, reason: str) -> str:
    return f"rows[{line - 1}]: {reason}"


def _parse_rows(rows: list[Any], model: Model) -> Table:
    wanted = model.processor.wanted(labels=False)
    for line, row in enumerate(rows, 1):
        if not isinstance(row, dict):
            continue  # `table_of` reports it
        for column in wanted.inputs:
            if column not in row and fold(column) not in map(fold, row):
                raise UserError(_at_row(line, f"add the field {quoted(column)}."))
        for key, cell in row.items():
            read = fold(key) in map(fold, wanted.inputs)
            if (read and isinstance(cell, dict)) or _depth(cell) > (1 if read else _DEEPEST):
                raise UserError(
                    _at_row(line, f"{quoted(key)} holds nested values. Send plain ones.")
                )
            if isinstance(cell, str) and len(cell) > limits.CELL_CHARACTERS:
                raise UserError(
                    _at_row(line, f"{quoted(key)} may hold {limits.CELL_CHARACTERS:,} characters.")
                )
    if len({key for row in rows if isinstance(row, dict) for key in row}) > _MOST_FIELDS:
        raise UserError(f"rows: they may have {_MOST_FIELDS} different fields. Send fewer.")
    table = table_of(rows, wanted)
    Mistakes(_at_row(fault.line, fault.reason) for fault in table.faults).raise_any()
    return table


def _depth(cell: Any) -> int:
    """Return how deeply lists and dicts are nested in a cell."""
    depth, level = 0, [cell]
    while level := [item for item in level if isinstance(item, list | dict)]:
        level = [
            part for item in level for part in (item.values() if isinstance(item, dict) else item)
        ]
        depth += 1
    return depth


def _parse_options(values: dict[str, Any], model: Model) -> PredictOptions:
    for name, value in values.items():
        if name not in OPTIONS:
            raise UserError(f"{quoted(name)} is no option. {suggest(name, OPTIONS)}")
        if value is not None and type(value) is not OPTIONS[name]:
            kind = "true or false" if OPTIONS[name] is bool else "a whole number"
            raise UserError(f"{name}: expected {kind}, but found {quoted(value)}.")
    options = PredictOptions(**{name: value for name, value in values.items() if value is not None})
    model.inputs_for(options)
    return options


class Batcher:
    """Answers requests in batches. Long ones have a separate queue, so that short ones pass them.

    The threads of both queues share the model, which a prediction only reads.
    """

    def __init__(
        self, model: Model, batch_rows: int, batch_bytes: int, max_queue: int, count: Counting
    ) -> None:
        self._short, self._long = (_Queue(model, batch_rows, batch_bytes, count) for _ in range(2))
        self._max_queue = max_queue

    def refuse_if_full(self) -> None:
        """Refuse a request if too many are waiting."""
        if len(self._short) + len(self._long) >= self._max_queue:
            raise RefusedError(503, "Too many requests are waiting. Try again in a moment.")

    async def answer(self, request: Request) -> Table:
        """Return the rows of a request with their predictions."""
        self.refuse_if_full()
        return await (self._long if request.size > _LONG_BYTES else self._short).answer(request)


class _Queue:
    """Waiting requests and their thread. A batch is whatever came in while the last one ran."""

    def __init__(self, model: Model, batch_rows: int, batch_bytes: int, count: Counting) -> None:
        self._count = count
        self._model, self._batch_rows, self._batch_bytes = model, batch_rows, batch_bytes
        self._waiting: deque[tuple[Request, asyncio.Future[Table | RefusedError]]] = deque()
        self._thread = ThreadPoolExecutor(1)
        self._working: asyncio.Task[None] | None = None

    def __len__(self) -> int:
        return len(self._waiting)

    async def answer(self, request: Request) -> Table:
        future = asyncio.get_running_loop().create_future()
        self._waiting.append((request, future))
        if not self._working or self._working.done():
            self._working = asyncio.create_task(self._work())
        result: Table | RefusedError = await future
        if isinstance(result, RefusedError):
            raise result
        return result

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
            requests = [request for request, _ in batch]
            results = await asyncio.wrap_future(self._thread.submit(self._answer, requests))
            for (_, future), result in zip(batch, results, strict=True):
                if not future.cancelled():
                    future.set_result(result)

    def _answer(self, requests: list[Request]) -> list[Table | RefusedError]:
        try:
            return answer_all(self._model, requests, self._count)
        except Exception as error:
            if len(requests) > 1:  # so that only the request that is to blame fails
                return [one for request in requests for one in self._answer([request])]
            if isinstance(error, UserError):
                return [RefusedError(422, str(error))]
            kind = type(error).__name__  # its text may quote a row
            log.warning("A prediction failed with %s.", kind)
            return [RefusedError(500, f"The prediction failed with {kind}.")]
