"""Active learning, in a process of its own: fit, choose what to ask next, and score."""

import os
import pickle
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from learningmachine.config.config import Config
from learningmachine.console import log_held_back
from learningmachine.errors import UserError, first_line
from learningmachine.files import atomic
from learningmachine.labelling.pool import Answer, Kind
from learningmachine.training.processes import end_with_the_parent, started

if TYPE_CHECKING:
    from learningmachine.labelling.learners import Examples, Guesser, Guesses

_SETTINGS, _REQUEST, _REPLY = "settings", "request", "reply"
_PAUSE_SECONDS, _NICENESS = 0.05, 10
_SHORTLIST, _QUEUED, _FOR_VARIETY = 600, 200, 1.0
_FIRST_ON_THE_CURVE = 25


class Request(NamedTuple):
    """All that a fit needs. The `tests` are the random share's answers, which it never learns."""

    labels: list[str]
    given: "Examples"
    """Those of the table."""
    answered: "Examples"
    tests: "Examples"
    unlabelled: dict[str, str]


@dataclass
class Reply:
    """By the keys of the unlabelled texts: the order to ask them in, and what to suggest."""

    queue: list[str] = field(default_factory=list)
    guesses: dict[str, tuple[Answer, list[str]]] = field(default_factory=dict)
    curve: list[tuple[int, float]] = field(default_factory=list)
    """The score on the tests, by the rows learnt. The last is that of today's model."""
    tests: int = 0
    is_partial: bool = False
    """Whether the same request would now get further."""
    note: str = ""


class Worker:
    """The other process, as the server sees it. It has one request at a time."""

    def __init__(self, scratch: Path, process: Any) -> None:
        self._scratch, self._process, self.is_busy = scratch, process, False

    @staticmethod
    @contextmanager
    def started(configs: list[Config], kind: Kind) -> Iterator["Worker"]:
        """It takes the first of the configs that can be loaded."""
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
            _send(Path(scratch, _SETTINGS), (configs, kind))
            with started(__name__, scratch) as process:
                yield Worker(Path(scratch), process)

    def ask(self, request: Request) -> None:
        """Start a fit."""
        _send(self._scratch / _REQUEST, request)
        self.is_busy = True

    def reply(self) -> Reply | None:
        """That to the last request, once it is there."""
        if not self.is_busy:
            return None
        if (fields := _received(self._scratch / _REPLY)) is None:
            if self._process.poll() is None:
                return None
            fields = {
                "note": "The model has stopped. Answers are still saved. Restart to get it back."
            }
        self.is_busy = False
        return Reply(**fields)


def _send(path: Path, value: object) -> None:
    with atomic(path) as draft:
        draft.write_bytes(pickle.dumps(value))


def _received(path: Path) -> Any:
    if not path.exists():
        return None
    value = pickle.loads(path.read_bytes())
    path.unlink()
    return value


def in_order_of_asking(guesses: "Guesses") -> list[int]:
    """By maximal marginal relevance: each is the most doubtful, less its likeness to an earlier."""
    shortlist = np.argsort(-guesses.doubts, kind="stable")[:_SHORTLIST]
    if guesses.features is None:
        return shortlist[:_QUEUED].tolist()
    likeness = (guesses.features[shortlist] @ guesses.features[shortlist].T).toarray()
    merits, nearest = -np.arange(len(shortlist)) / len(shortlist), np.zeros(len(shortlist))
    order = []
    for _ in shortlist[:_QUEUED]:
        order.append(shortlist[best := (merits - _FOR_VARIETY * nearest).argmax()].item())
        merits[best], nearest = -np.inf, np.maximum(nearest, likeness[best])
    return order


def f1_of(guess: "Guesser", tests: "Examples") -> float:
    """Over all labels or spans. With one label a row, that is the accuracy."""
    hits = total = 0
    for guessed, (_, answer) in zip(
        guess([text for text, _ in tests]).answers, tests, strict=False
    ):
        hits += 2 * sum(own in answer for own in guessed)
        total += len(guessed) + len(answer)
    return hits / total if total else 1.0


class Learning:
    """Answers one request after another. It keeps the models of fewer rows, for the curve."""

    def __init__(self, configs: list[Config], kind: Kind, scratch: Path) -> None:
        self._configs, self._kind, self._scratch = configs, kind, scratch
        self._learner: Any = None
        self._earlier: dict[int, tuple[Examples, Guesser | None]] = {}
        self._note = ""

    def reply_to(self, request: Request) -> Reply:
        """Fit on all that is encoded by now."""
        labels, given, answered, tests, unlabelled = request
        texts = [*unlabelled.values(), *(text for text, _ in given)]
        learner = self._learner = self._learner or self._loaded(texts + [t for t, _ in answered])
        turns = np.argsort([*np.arange(len(unlabelled)), *np.arange(len(given))], kind="stable")
        ready = set(learner.ready([texts[number] for number in turns]))
        examples = [*(own for own in given if own[0] in ready), *answered]
        pool = {key: text for key, text in unlabelled.items() if text in ready}
        reply = Reply(tests=len(tests), is_partial=not ready >= set(texts), note=self._note)
        if not (guess := learner.fit(labels, examples, list(pool.values()))):
            return reply
        if keys := list(pool):
            guesses = guess(list(pool.values()))
            reply.queue = [keys[number] for number in in_order_of_asking(guesses)]
            pairs = zip(guesses.answers, guesses.suggestions, strict=True)
            reply.guesses = dict(zip(keys, pairs, strict=False))
        if tests:
            earlier = [] if reply.is_partial else self._on_fewer(labels, examples, pool, reply)
            reply.curve = [(n, f1_of(own, tests)) for n, own in [*earlier, (len(examples), guess)]]
        return reply

    def _on_fewer(
        self, labels: list[str], examples: "Examples", pool: dict[str, str], reply: Reply
    ) -> list[tuple[int, "Guesser"]]:
        """Those of the first 25 rows, 50, 100 and so on. At most one is fitted now."""
        models, size, may_fit = [], _FIRST_ON_THE_CURVE, True
        while size < len(examples):
            is_known = size in self._earlier and self._earlier[size][0] == examples[:size]
            if not is_known and may_fit:
                guess = self._learner.fit(labels, examples[:size], list(pool.values()))
                self._earlier[size], is_known, may_fit = (examples[:size], guess), True, False
            reply.is_partial |= not is_known
            models += [(size, own) for own in [is_known and self._earlier[size][1]] if own]
            size *= 2
        return models

    def _loaded(self, texts: list[str]) -> Any:
        from learningmachine.labelling.learners import LabelLearner, SpanLearner

        if self._kind == "spans":
            return SpanLearner(self._configs[0], self._scratch)
        *preferred, plain = self._configs
        multi_label = self._kind == "labels"
        for config in preferred:
            try:
                return LabelLearner(config, texts, self._scratch, multi_label=multi_label)
            except UserError as error:
                self._note = f"It suggests by words alone: {first_line(error)}"
        return LabelLearner(plain, texts, self._scratch, multi_label=multi_label)


def _work(scratch: Path) -> None:
    end_with_the_parent()
    if hasattr(os, "nice"):
        os.nice(_NICENESS)
    configs, kind = _received(scratch / _SETTINGS)
    learning = Learning(configs, kind, scratch)
    while True:
        if (request := _received(scratch / _REQUEST)) is None:
            time.sleep(_PAUSE_SECONDS)
            continue
        try:
            with log_held_back():
                reply = learning.reply_to(request)
        except (UserError, RuntimeError, MemoryError) as error:
            reply = Reply(note=f"The model could not be fitted: {first_line(error)}")
        _send(scratch / _REPLY, vars(reply))  # this process knows its classes under __main__


if __name__ == "__main__":
    _work(Path(sys.argv[1]))
