"""Active learning, in a process of its own: fit, choose what to ask next, and score."""

import os
import pickle
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from learningmachine.config.config import Config
from learningmachine.console import log_held_back
from learningmachine.data.arrays import Array
from learningmachine.errors import UserError, first_line
from learningmachine.files import atomic, scratch_folder
from learningmachine.labelling.task import Answer, Kind
from learningmachine.model.processor import Processor
from learningmachine.problems.metrics.metric import (
    Metric,
    MetricCollection,
    every_row,
    score_outcomes,
)
from learningmachine.problems.problem import Outcome
from learningmachine.reports.significance import margins
from learningmachine.worker import end_with_the_parent, started

if TYPE_CHECKING:
    from learningmachine.labelling.learners import Examples, Guesser, Guesses

_SETTINGS, _REQUEST, _REPLY = "settings", "request", "reply"
_PAUSE_SECONDS, _NICENESS = 0.05, 10
_SHORTLIST, _QUEUED, _FOR_VARIETY = 600, 200, 1.0
_FIRST_ON_THE_CURVE = 25
_FIRST_EXAMPLES = 3  # that each label gets before doubt decides
# A label that no text is predicted to have gets one ask in three, until there are twenty answers
# for each label. It may have no text at all.
_LONG_SHOT_EVERY, _ANSWERS_TO_GIVE_UP = 3, 20


class Request(NamedTuple):
    """All that a fit needs. The `tests` are the random share's answers, which it never learns."""

    labels: list[str]
    given: "Examples"
    """Those of the table."""
    answered: "Examples"
    tests: "Examples"
    unlabelled: dict[str, str]
    test_groups: Sequence[int] = ()


@dataclass
class Reply:
    """By the keys of the unlabelled texts: the order to ask them in, and what to suggest."""

    queue: list[str] = field(default_factory=list)
    guesses: dict[str, tuple[Answer, list[str]]] = field(default_factory=dict)
    curve: list[tuple[int, float]] = field(default_factory=list)
    """The score on the tests, by the rows learnt. The last is that of today's model."""
    interval: tuple[float, float] = 0.0, 1.0
    """The 95% interval of the last score."""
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
        with scratch_folder() as scratch:
            _send(Path(scratch, _SETTINGS), (configs, kind))
            with started(__name__, scratch) as process:
                yield Worker(scratch, process)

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


def with_first_examples(
    order: list[int], scores: Array, counts: list[int], answered: int
) -> list[int]:
    """Return the order of asking, led by likely texts for the labels that have too few examples.

    Doubt alone never asks for a label that the model is sure of from its name, or overlooks.

    Args:
        order: The texts by doubt.
        scores: The model's `[texts, labels]` scores.
        counts: How many examples each label has.
        answered: How many answers have been learnt. It keeps the turns from one fit to the next.
    """
    predicted, best = scores.argmax(axis=1), scores.max(axis=1)
    likely, long_shots = [], []
    for label in np.argsort(counts, kind="stable").tolist():
        if counts[label] >= _FIRST_EXAMPLES:
            break
        if len(texts := np.flatnonzero(predicted == label)):
            texts = texts[np.argsort(-scores[texts, label], kind="stable")]
            # The surest text comes first. The next ones are less sure, and so less like it.
            for nth in range(counts[label], _FIRST_EXAMPLES):
                likely.append((nth, texts[nth * len(texts) // (2 * _FIRST_EXAMPLES)].item()))
        elif answered < _ANSWERS_TO_GIVE_UP * len(counts):
            long_shots.append((scores[:, label] - best).argmax().item())
    queue = [text for _, text in sorted(likely, key=lambda pair: pair[0])] + order
    turn, wait = -(-answered // _LONG_SHOT_EVERY), -answered % _LONG_SHOT_EVERY
    for number in range(len(long_shots)):
        text = long_shots[(turn + number) % len(long_shots)]
        queue.insert(wait + number * _LONG_SHOT_EVERY, text)
    return list(dict.fromkeys(queue))


def no_room(error: OSError) -> str:
    """Return the page's note for a fit whose scratch files could not be written."""
    return (
        f"The model cannot learn: {error.strerror}. Make room in {tempfile.gettempdir()}, and it"
        " goes on at the next answer."
    )


def _hits_and_total(outcome: Outcome) -> Array:
    pairs = list(zip(outcome.gold, outcome.predicted, strict=True))
    hits = sum(item in answer for answer, guessed in pairs for item in guessed)
    return np.array([2 * hits, sum(len(answer) + len(guessed) for answer, guessed in pairs)])


_F1 = Metric(_hits_and_total, lambda sums: sums[0] / sums[1] if sums[1] else 1.0, cases=every_row)
"""Over all labels or spans. With one label a row, that is the accuracy."""


def _outcome(guess: "Guesser", tests: "Examples") -> Outcome:
    guessed = guess([text for text, _ in tests]).answers
    return Outcome([answer for _, answer in tests[: len(guessed)]], guessed)


class Learning:
    """Answers one request after another. It keeps the models of fewer rows, for the curve."""

    def __init__(self, configs: list[Config], kind: Kind, scratch: Path) -> None:
        self._configs, self._kind, self._scratch = configs, kind, scratch
        (self._problem,) = Processor.for_reading(configs[0]).problems.values()
        self._learner: Any = None
        self._earlier: dict[int, tuple[Examples, Guesser | None]] = {}
        self._note = ""

    def reply_to(self, request: Request) -> Reply:
        """Fit on all that is encoded by now."""
        labels, given, answered, tests, unlabelled, test_groups = request
        texts = [*unlabelled.values(), *(text for text, _ in given)]
        learner = self._learner = self._learner or self._loaded(texts + [t for t, _ in answered])
        turns = np.argsort([*np.arange(len(unlabelled)), *np.arange(len(given))], kind="stable")
        ready = set(learner.ready([texts[number] for number in turns]))
        examples = [*(example for example in given if example[0] in ready), *answered]
        pool = {key: text for key, text in unlabelled.items() if text in ready}
        reply = Reply(tests=len(tests), is_partial=not ready >= set(texts), note=self._note)
        if not (guess := learner.fit(labels, examples, list(pool.values()))):
            return reply
        if keys := list(pool):
            guesses = guess(list(pool.values()))
            order = in_order_of_asking(guesses)
            if guesses.scores is not None:
                uses = Counter(name for _, answer in [*given, *answered] for name in answer)
                counts = [uses[name] for name in labels]
                order = with_first_examples(order, guesses.scores, counts, len(answered))
            reply.queue = [keys[number] for number in order]
            pairs = zip(guesses.answers, guesses.suggestions, strict=True)
            reply.guesses = dict(zip(keys, pairs, strict=False))
        if tests:
            earlier = [] if reply.is_partial else self._on_fewer(labels, examples, pool, reply)
            models = [*earlier, (len(examples), guess)]
            outcomes = {size: _outcome(model, tests) for size, model in models}
            reply.curve = [
                (n, score_outcomes([found], self._board())) for n, found in outcomes.items()
            ]
            last = outcomes[len(examples)]
            reply.tests, score = len(last.gold), reply.curve[-1][1]
            groups = np.array(test_groups[: reply.tests])
            below, above = margins([last], [groups], self._board)["f1"]
            reply.interval = score + below, score + above
        return reply

    def _board(self) -> MetricCollection:
        return MetricCollection(self._problem, {"f1": _F1})

    def _on_fewer(
        self, labels: list[str], examples: "Examples", pool: dict[str, str], reply: Reply
    ) -> list[tuple[int, "Guesser"]]:
        """Return models of the first 25 rows, 50, 100 and so on. At most one is fitted now."""
        models, size, may_fit = [], _FIRST_ON_THE_CURVE, True
        while size < len(examples):
            is_known = size in self._earlier and self._earlier[size][0] == examples[:size]
            if not is_known and may_fit:
                guess = self._learner.fit(labels, examples[:size], list(pool.values()))
                self._earlier[size], is_known, may_fit = (examples[:size], guess), True, False
            reply.is_partial |= not is_known
            models += [(size, model) for model in [is_known and self._earlier[size][1]] if model]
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
        except OSError as error:
            reply = Reply(note=no_room(error))
        _send_reply(scratch / _REPLY, reply)


def _send_reply(path: Path, reply: Reply) -> None:
    """Send a reply, or on a full disk a note that says so, once there is room for that."""
    while True:
        try:
            return _send(path, vars(reply))  # this process knows its classes under __main__
        except OSError as error:
            reply = Reply(note=no_room(error))
            time.sleep(_PAUSE_SECONDS)


if __name__ == "__main__":
    _work(Path(sys.argv[1]))
