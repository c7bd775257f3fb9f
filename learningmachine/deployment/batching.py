"""Answer the requests that wait together, on threads beside the event loop."""

import asyncio
import logging
from collections import deque
from concurrent.futures import ThreadPoolExecutor

from learningmachine.deployment.requests import Question, RefusedError, answer_all
from learningmachine.errors import UserError
from learningmachine.pipeline.model import Model

log = logging.getLogger(__name__)

_LONG_BYTES = 20_000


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
            while self._waiting and (following := self._waiting[0][0]).how == first.how:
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
