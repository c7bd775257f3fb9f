"""Put a question to an LLM about many texts, several at a time, and stop when that is no use."""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import TypeVar

from learningmachine.errors import counted
from learningmachine.llm.answer_log import LLMReply
from learningmachine.llm.client import (
    CUT_OFF,
    REJECTED,
    BudgetSpentError,
    CallError,
    ChatClient,
    RejectedError,
)
from learningmachine.llm.question import BadAnswerError, Question

log = logging.getLogger(__name__)

_FAILURES_TO_STOP, _FAULTS_TO_STOP = 3, 20  # one after the other
_POLL_SECONDS = 0.05

Result = TypeVar("Result")


def ask(client: ChatClient, question: Question, text: str) -> LLMReply:
    """Return the LLM's reply about one text. Raise `CallError` if it gives none."""
    content, fault, tokens = client.complete(question.messages(text), question.schema)
    if fault:
        return LLMReply(text, None, fault, tokens)
    try:
        return LLMReply(text, question.answer_in(content, text), None, tokens)
    except BadAnswerError as error:
        return LLMReply(text, None, str(error), tokens)


def result_of(call: Future[Result]) -> Result:
    """Wait for a call in short spells. One long wait can miss a Ctrl-C that comes as it begins."""
    while not call.done():
        with suppress(TimeoutError):
            call.exception(_POLL_SECONDS)
    return call.result()


class Asker:
    """Asks about one batch of texts after another. `failures` has why each text got no reply.

    `has_replied` says that the LLM has answered this question in an earlier command.
    """

    def __init__(self, client: ChatClient, concurrency: int, *, has_replied: bool) -> None:
        self._client, self._concurrency, self._lock = client, concurrency, threading.Lock()
        self.failures: dict[str, str] = {}
        self._has_replied, self._is_tested = has_replied, False
        self._failures_in_a_row = self._faults_in_a_row = 0

    def ask_all(
        self, question: Question, texts: Sequence[str], keep: Callable[[LLMReply], None]
    ) -> None:
        """Pass each reply to `keep` as it comes, until the texts or the calls run out.

        Raise `CallError` if further calls would be wasted.
        """
        waiting = list(texts)
        # A wrong key or a refused parameter should cost one call, and not one for each thread.
        while waiting and not self._is_tested:
            self._ask_one(question, waiting.pop(0), keep)
        with ThreadPoolExecutor(self._concurrency) as threads:
            calls: list[Future[None]] = []
            try:
                calls += (threads.submit(self._ask_one, question, text, keep) for text in waiting)
                for call in calls:
                    result_of(call)
            except BaseException as error:
                self._wind_down(calls, is_interrupted=isinstance(error, KeyboardInterrupt))
                raise

    def _wind_down(self, calls: list[Future[None]], *, is_interrupted: bool) -> None:
        """Let the calls that are under way end, since they are paid for. Ctrl-C drops them."""
        try:
            self._client.stop.set()
            under_way = [call for call in calls if not (call.cancel() or call.done())]
            if under_way and is_interrupted:
                count = counted(len(under_way), "call")
                log.info("Waiting for the replies to %s. Press Ctrl-C again to drop them.", count)
            # Ctrl-C within `concurrent.futures.wait` can leave a future locked for ever.
            while under_way:
                time.sleep(_POLL_SECONDS)
                under_way = [call for call in under_way if not call.done()]
        finally:
            self._client.close()

    def _ask_one(self, question: Question, text: str, keep: Callable[[LLMReply], None]) -> None:
        try:
            try:
                reply = ask(self._client, question, text)
            except CallError as error:
                # Until some call has worked, the fault may be the prompt's and not this text's.
                if isinstance(error, RejectedError) and self._has_replied:
                    keep(LLMReply(text, None, REJECTED))
                self._note_failure(text, error)
            else:
                keep(reply)
                self._note_reply(reply)
        except BudgetSpentError:
            pass
        except Exception:
            if not self._client.stop.is_set():  # or another thread has the cause to report
                self._client.stop.set()
                raise

    def _note_failure(self, text: str, error: CallError) -> None:
        with self._lock:
            self.failures[text] = str(error)
            self._failures_in_a_row += 1
            # Calls that run side by side may fail together, by one passing fault.
            limit = _FAILURES_TO_STOP + (self._concurrency if self._has_replied else 0)
            if error.is_final or self._failures_in_a_row >= limit:
                raise error

    def _note_reply(self, reply: LLMReply) -> None:
        with self._lock:
            self._has_replied, self._is_tested, self._failures_in_a_row = True, True, 0
            self._faults_in_a_row = self._faults_in_a_row + 1 if reply.fault else 0
            if self._faults_in_a_row >= _FAULTS_TO_STOP:
                fix = "Raise `llm.max_tokens`" if reply.fault == CUT_OFF else "Try another model"
                raise CallError(
                    f"{_FAULTS_TO_STOP} replies in a row were bad, the last as {reply.fault}. {fix}"
                )
