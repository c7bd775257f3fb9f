"""The `Cascade`: a model answers what it is sure of, and an LLM gets the other rows."""

import logging
import math
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from learningmachine.config.sections import LLMSection
from learningmachine.data.tables.table import Table, fold
from learningmachine.data.task import Answer
from learningmachine.errors import argument, counted, located
from learningmachine.llm.asking import ask, result_of
from learningmachine.llm.client import Budget, BudgetSpentError, CallError, ChatClient
from learningmachine.llm.question import Question
from learningmachine.llm.settings import AskLLM
from learningmachine.model.model import Model, abstains
from learningmachine.problems.classification import Classification
from learningmachine.problems.multi_label import MultiLabel

log = logging.getLogger(__name__)

ANSWERED_BY, ERROR = "answered_by", "llm_error"
_UNSURE_BELOW = 0.75  # of two classes, the likelier never has under 0.5
_ATTEMPTS, _FAILURES_TO_REST, _SECONDS_OF_REST = 2, 5, 30

Outcome = Answer | str
"""An LLM's answer, or why there is none."""


class Cascade:
    """Sends on the rows that a model is unsure of. A row that gets no answer keeps the model's."""

    def __init__(self, model: Model, settings: AskLLM, most_waiting: float = math.inf) -> None:
        (self._problem, *_), taught_by = model.problems.values(), model.config.llm
        self._below = settings.below
        if self._below is None and not abstains(self._problem):
            self._below = _UNSURE_BELOW
        llm = taught_by or LLMSection(url="", model="", max_calls=0)
        budget = Budget(math.inf if settings.max_calls is None else settings.max_calls)
        limits: dict[str, Any] = {"timeout": llm.timeout, "max_tokens": llm.max_tokens}
        with located(argument("ask_llm")):
            self._question = Question.about(model.config, self._problem)
            name = settings.model or llm.model
            self._client = ChatClient(settings.url, name, budget, attempts=_ATTEMPTS, **limits)
        self._threads, self._most_waiting = ThreadPoolExecutor(llm.concurrency), most_waiting
        self._waiting: set[Future[Outcome]] = set()
        self._failures_in_a_row, self._rests_until, self._last_error = 0, 0.0, ""

    def log_destination(self) -> None:
        """Say which texts go where."""
        rows = "that the model does not accept"
        if self._below is not None:
            rows = f"with a confidence under {self._below:g}"
        log.info("The texts of the rows %s go to %s.", rows, self._client.url)

    def close(self) -> None:
        """Make no further call, and drop those that are under way."""
        self._client.close()
        self._threads.shutdown(wait=False, cancel_futures=True)

    def over(self, tables: Iterable[Table]) -> Iterator[Table]:
        """Yield the model's predictions with the LLM's answers, and at the end count those."""
        total, errors = Counter[str](), Counter[str]()
        self.log_destination()
        try:
            for table in tables:
                table = self.merge(table, self.send(table))
                total.update(table.cells(ANSWERED_BY))
                errors.update(filter(None, table.cells(ERROR)))
                yield table
        finally:
            self.close()
        log.info(
            "The LLM has answered %s of %s.", f"{total['llm']:,}", counted(total.total(), "row")
        )
        if errors:
            log.warning(
                "The LLM gave no answer for %s, and the model's stands. Column `%s` says why,"
                " most often that %s.",
                *(counted(errors.total(), "row"), ERROR, errors.most_common(1)[0][0]),
            )

    def send(self, table: Table) -> dict[int, Future[Outcome]]:
        """Start the calls for a table of predictions, and return them by row. Copies share one."""
        if self._below is None:
            is_unsure = [not accepted for accepted in table.cells("accepted")]
        else:
            is_unsure = [confidence < self._below for confidence in table.cells("confidence")]
        texts = self._texts_in(table)
        rows = [row for row, text in enumerate(texts) if is_unsure[row] and text.strip()]
        self._waiting = {call for call in self._waiting if not call.done()}
        calls = {text: self._start(text) for text in dict.fromkeys(texts[row] for row in rows)}
        return {row: calls[texts[row]] for row in rows}

    def merge(self, table: Table, calls: dict[int, Future[Outcome]]) -> Table:
        """Wait for the calls, and return the table with their answers."""
        predictions, confidences = list(table.cells("prediction")), list(table.cells("confidence"))
        answered_by, errors = ["model"] * len(table), [""] * len(table)
        texts = self._texts_in(table)
        for row, call in calls.items():
            if isinstance(outcome := result_of(call), str):
                errors[row] = outcome
            else:
                predictions[row] = self._as_prediction(outcome, texts[row])
                confidences[row], answered_by[row] = None, "llm"
        table = table.with_cells("prediction", predictions).with_cells("confidence", confidences)
        return table.with_columns({ANSWERED_BY: answered_by, ERROR: errors})

    def _texts_in(self, table: Table) -> list[str]:
        """Return the rows' texts. An input that is named like a predicted column was renamed."""
        names = list(map(fold, table.header))
        given, inputs = names[: names.index("prediction")], list(self._question.inputs)
        columns = []
        for name in map(fold, inputs):
            if name not in given:
                while f"previous_{name}" in given:
                    name = f"previous_{name}"
            columns.append(table.cells(name))
        return self._question.texts_in(Table(table.source, inputs, columns, table.lines))

    def _start(self, text: str) -> Future[Outcome]:
        if len(self._waiting) >= self._most_waiting:
            declined = Future[Outcome]()
            declined.set_result("too many rows are waiting for it")
            return declined
        self._waiting.add(call := self._threads.submit(self._ask, text))
        return call

    def _ask(self, text: str) -> Outcome:
        """Ask about a text. An LLM that keeps failing gets a rest, so that no row waits in vain."""
        if time.monotonic() < self._rests_until:
            return self._last_error
        try:
            reply = ask(self._client, self._question, text)
        except BudgetSpentError:
            return "the calls are used up"
        except CallError as error:
            self._failures_in_a_row += 1
            if error.is_final or self._failures_in_a_row >= _FAILURES_TO_REST:
                if time.monotonic() >= self._rests_until and not self._client.stop.is_set():
                    # An error that is about one row may quote it.
                    reason = error if error.is_final else error.summary
                    log.warning(
                        "The LLM gets no call for %d s, since %s.", _SECONDS_OF_REST, reason
                    )
                self._last_error = error.summary
                self._rests_until = time.monotonic() + _SECONDS_OF_REST
            return error.summary
        self._failures_in_a_row = 0
        return f"its reply was {reply.fault}" if reply.answer is None else reply.answer

    def _as_prediction(self, answer: Answer, text: str) -> Any:
        """Return an answer in the form of the model's predictions."""
        problem = self._problem
        if isinstance(problem, Classification):
            return problem.label_values[problem.labels.known_id(answer[0])]
        if isinstance(problem, MultiLabel):
            return problem.as_prediction(answer)
        spans = sorted(answer, key=lambda span: (span[0], -span[1], span[2]))
        return [
            {
                "start": start,
                "end": end,
                "label": label,
                "text": text[start:end],
                "confidence": None,
            }
            for start, end, label in spans
        ]
