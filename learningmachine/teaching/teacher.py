"""The `LLMTeacher`: it asks an LLM in rounds, and hands the answers to a run as its `LLMLabels`."""

import json
import logging
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

from learningmachine.config.config import Config, LLMLabels
from learningmachine.console import log_held_back, progress_bar
from learningmachine.data.tables.cells import for_json
from learningmachine.data.tables.reader import MODEL_LABELLED, name_of
from learningmachine.errors import UserError, counted, located
from learningmachine.events import Asked, Listener, ignore
from learningmachine.labelling.learner import MEGABYTES, Learner, learner_config
from learningmachine.llm.answer_log import AnswerLog, LLMReply, log_path
from learningmachine.llm.asking import Asker
from learningmachine.llm.client import Budget, CallError, ChatClient, Message
from learningmachine.llm.question import Question
from learningmachine.storage.manifest import Manifest
from learningmachine.teaching.selection import CANDIDATES, most_useful
from learningmachine.teaching.texts import Text, Texts, groups_of, processor_with_labels

log = logging.getLogger(__name__)

TABLE = f"train{MODEL_LABELLED}"
_FEWEST_ANSWERS = 5
_ROUNDS, _LARGEST_ROUND, _LARGEST_ROUND_OF_SPANS = 4, 1000, 250
_BYTES_A_TOKEN, _TOKENS_A_MESSAGE, _TEXTS_TO_MEASURE = 4, 4, 500


class Preview(NamedTuple):
    """The chat for one text, and what `train` would still spend."""

    url: str
    messages: list[Message]
    calls: int
    tokens: int
    """Roughly, in all the prompts."""
    stored: int
    """The replies that the log has already."""


class LLMTeacher:
    """Labels a config's unlabelled rows. Making one reads the data and the log, and sends nothing.

    A random sample comes first. It is of people's rows, to score the LLM on, and if no such rows
    validate, of unlabelled ones to measure agreement on. The other calls go to the rows that teach.
    """

    def __init__(self, config: Config) -> None:
        assert config.llm
        self.config, self._llm = config, config.llm
        with log_held_back():  # training reads the rows again, and says the same
            self._processor = processor_with_labels(config)
            (problem,) = self._processor.problems.values()
            question = Question.about(config, problem)
            self._log = AnswerLog(log_path(config))
            self._record = self._log.record_of(config, question)
            size = self._llm.max_calls + _ROUNDS * CANDIDATES
            self.texts = Texts.read(config, self._processor, question, size, self._record.replies)
        self._question = replace(question, examples=self.texts.examples(self._llm.examples))
        self._is_agreement = not (config.data.valid or self.texts.held_out)
        budget = Budget(self._llm.max_calls - self._record.calls, self._log.count_call)
        limits: dict[str, Any] = {"timeout": self._llm.timeout, "max_tokens": self._llm.max_tokens}
        with located(config.where("llm", "url")):
            self._client = ChatClient(self._llm.url, self._llm.model, budget, **limits)
        self._asker = Asker(
            self._client, self._llm.concurrency, has_replied=bool(self._record.replies)
        )

    def preview(self) -> Preview:
        """Return the prompt and the cost of the calls that are still to make."""
        texts = [text.text for text in self.texts.pool[:_TEXTS_TO_MEASURE]]
        chats = list(map(self._question.messages, texts))
        sizes = [len(message["content"].encode()) for chat in chats for message in chat]
        tokens = (sum(sizes) / _BYTES_A_TOKEN + _TOKENS_A_MESSAGE * len(sizes)) / len(chats)
        calls, stored = self._calls_to_make, len(self._record.replies)
        return Preview(self._client.url, chats[0], calls, round(tokens * calls), stored)

    def ask(self, template: str | None, events: Listener = ignore) -> None:
        """Spend the calls that are left. A student with this `template` chooses the texts."""
        pool, scored = self.texts.pool, self.texts.scored
        if self._record.replies:
            stored = counted(len(self._record.replies), "text")
            log.info("%s has the LLM's replies for %s.", self._log.path, stored)
        elif any(record.replies for record in self._log.records.values()):
            log.info(
                "The replies in %s are for another LLM, labels or instructions.", self._log.path
            )
        self._log.begin(self.config, self._question)
        if not self._calls_to_make:
            return
        self._log_destination()
        # `--ask-llm` has no examples to show, so the LLM is scored without them.
        bare, sample = replace(self._question, examples=()), _sample_size(self._llm.max_calls)
        with self._progress(events):
            if self._is_agreement:
                self._ask_about(pool[: self._held_out_size], self._question, is_random=True)
            self._ask_about(scored[:sample], bare, is_random=True)
            for texts in self._rounds(template):
                self._ask_about(texts, self._question)
            self._ask_about(scored, bare, is_random=True)
        if failures := self._asker.failures:
            first = next(iter(failures.values()))
            log.warning(
                "%s got no reply, the first since %s.", counted(len(failures), "text"), first
            )

    def labels(self) -> LLMLabels:
        """Write the table of the LLM's labels, and return what a run needs to know of it."""
        answers, texts = self._record.answers, self.texts
        taught = [text for text in texts.pool if text.key in answers]
        self._require_enough(taught)
        held_out = self._agreement_rows(taught) if self._is_agreement else texts.held_out
        copies = {text.copy_key for text in held_out}
        lines = (json.dumps(self._row_of(text), default=for_json) + "\n" for text in taught)
        Manifest(self.config.output).write_text(TABLE, "".join(lines))
        # Beyond those that were drawn at random, a scored row may have been asked for being hard.
        replies = self._record.replies
        sample = [text for text in texts.scored or held_out if text.key in replies]
        while texts.scored and sample and not replies[sample[-1].key].is_random:
            sample.pop()
        usage = {
            "model": self._llm.model,
            "calls": self._record.calls,
            "tokens": sum(reply.tokens for reply in replies.values()),
            "labelled": len(taught),
            "bad_replies": dict(sorted(self._record.faults.items())),
        }
        return LLMLabels(
            self.config.output / TABLE,
            sorted({text.copy_key for text in (*texts.learnt, *taught)} - copies),
            sorted(copies),
            self._is_agreement,
            {text.key: answers.get(text.key) for text in sample},
            usage,
        )

    @property
    def _calls_to_make(self) -> int:
        unasked = self._unasked([*self.texts.pool, *self.texts.scored])
        return max(0, min(int(self._client.budget.left), len(unasked)))

    @property
    def _held_out_size(self) -> int:
        return _sample_size(min(self._llm.max_calls, len(self.texts.pool)))

    def _unasked(self, texts: Sequence[Text]) -> list[Text]:
        replies, failures = self._record.replies, self._asker.failures
        return [text for text in texts if text.key not in replies and text.text not in failures]

    def _log_destination(self) -> None:
        data = self.config.data
        calls = counted(int(self._client.budget.left), "call")
        text = (
            f"Texts of {name_of(data.unlabelled or [])} go to {self._client.url}, in up to {calls}."
        )
        if self._question.examples:
            text += f" Each shows {counted(len(self._question.examples), 'row')} of `data.train`."
        if self.texts.scored:
            text += " To score the LLM, some labelled rows go there too, without their labels."
        log.info("%s The answers are kept in %s.", text, self._log.path)

    @contextmanager
    def _progress(self, events: Listener) -> Iterator[None]:
        """Show the replies as they come. If the asking must stop, say what is kept."""
        total, before = self._calls_to_make, len(self._record.replies)
        with progress_bar(desc="LLM", total=total, unit="row") as bar:

            def count_reply() -> None:
                bar.update()
                events(Asked(len(self._record.replies) - before, total))

            self._count_reply = count_reply
            try:
                yield
            except CallError as error:
                raise UserError(self._message_on(error)) from None
            except KeyboardInterrupt:
                log.info("The answers are kept, and the same command goes on from here.")
                raise

    def _message_on(self, error: CallError) -> str:
        text = f"{self.config.where('llm')}: asking {self._client.url} has stopped: {error}."
        if "no answer within" in str(error):
            text += " Raise `llm.timeout`."
        text += " The same command goes on from here."
        if count := len(self._record.answers):
            text += (
                f" {self._log.path} keeps {counted(count, 'answer')}. To train on those alone, set"
                f" `llm.max_calls: {self._record.calls}`."
            )
        return text

    def _ask_about(
        self, texts: Sequence[Text], question: Question, is_random: bool = False
    ) -> None:
        def keep(reply: LLMReply) -> None:
            self._log.add(question.task.key_of(reply.text), reply._replace(is_random=is_random))
            self._count_reply()

        # Cut to the calls that are left, so that no race among threads decides which are asked.
        unasked = self._unasked(texts)[: max(0, int(self._client.budget.left))]
        self._asker.ask_all(question, [text.text for text in unasked], keep)

    def _rounds(self, template: str | None) -> Iterator[list[Text]]:
        """Yield the texts of each round, as chosen by a student of all the answers so far."""
        question, budget = self._question, self._client.budget
        config = learner_config(question.kind, template if template in MEGABYTES else None)
        learner = Learner(config, question.kind, question.labels)
        largest = _LARGEST_ROUND_OF_SPANS if question.kind == "spans" else _LARGEST_ROUND
        size, start = min(largest, math.ceil(budget.left / _ROUNDS)), 0
        while budget.left > 0 and (unasked := self._unasked(self.texts.pool)):
            if len(unasked) <= budget.left:
                yield unasked
                continue
            start %= len(unasked)
            candidates = [*unasked[start:], *unasked[:start]][:CANDIDATES]
            start += len(candidates)
            answers, count = self._record.answers, min(size, int(budget.left))
            examples = [(t.text, answers[t.key]) for t in self.texts.pool if t.key in answers]
            examples += [(t.text, t.answer) for t in self.texts.learnt if t.answer is not None]
            texts = [text.text for text in candidates]
            with log_held_back():
                guess = learner.fit(list(question.labels), examples, texts)
                known = [text for text, _ in examples]
                chosen = most_useful(guess, texts, known, count) if guess else range(count)
            yield [candidates[index] for index in chosen]

    def _agreement_rows(self, taught: list[Text]) -> list[Text]:
        """Return the rows to measure agreement on: whole groups, the randomly drawn ones first."""
        replies, people = self._record.replies, self.texts.learnt
        groups = groups_of([*taught, *people]).tolist()
        members: dict[int, list[Text]] = {}
        pairs = zip(taught, groups, strict=False)
        for text, group in sorted(pairs, key=lambda pair: not replies[pair[0].key].is_random):
            members.setdefault(group, []).append(text)
        for group in groups[len(taught) :]:
            members.pop(group, None)
        sample: list[Text] = []
        wanted = min(self._held_out_size, _sample_size(self._record.calls), len(taught) // 3)
        for texts in members.values():
            if len(sample) < wanted and len(sample) + len(texts) <= len(taught) / 2:
                sample += texts
        is_whole_pool = len(self._unasked(self.texts.pool)) < len(taught) / 10
        if not is_whole_pool and sum(replies[t.key].is_random for t in sample) < len(sample) / 2:
            log.info(
                "Few rows of the random sample are left, so rows that were chosen for being hard"
                " validate. That understates the agreement, and makes the model less confident."
            )
        return sample

    def _require_enough(self, taught: list[Text]) -> None:
        if len(taught) >= _FEWEST_ANSWERS:
            return
        faults = self._record.faults.most_common(1)
        why = f" Most bad replies were {faults[0][0]}." if faults else ""
        fix = "Raise it." if self._client.budget.left < 1 else "Add texts, or try another LLM."
        raise UserError(
            f"{self.config.where('llm', 'max_calls')}: after {counted(self._record.calls, 'call')}"
            f" the LLM has labelled {counted(len(taught), 'text')}, and training needs"
            f" {_FEWEST_ANSWERS}.{why} {fix}"
        )

    def _row_of(self, text: Text) -> dict[str, Any]:
        """Return a row of the table, with every column that training reads."""
        (problem,), reply = self._processor.problems.values(), self._record.replies[text.key]
        assert reply.answer is not None and text.cells
        cfg, label = (
            problem.target.cfg,
            reply.answer[0] if self._question.kind == "classes" else reply.answer,
        )
        blank = [cfg.row_weights, *problem.training_columns, *self._processor.group_columns]
        return dict.fromkeys(filter(None, blank)) | text.cells | {problem.column: label}


def _sample_size(calls: int) -> int:
    """Return how many of some calls go to a random sample: a tenth, or of few calls a fifth."""
    return min(500, max(calls // 10, min(50, calls // 5)))
