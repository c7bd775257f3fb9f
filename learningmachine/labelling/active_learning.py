"""Active learning, in a worker's process: fit, choose what to ask next, and score."""

import functools
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import chain, zip_longest
from typing import ClassVar, NamedTuple

import numpy as np

from learningmachine.config.config import Config
from learningmachine.console import log_held_back
from learningmachine.data.arrays import Array
from learningmachine.data.task import Answer, Example, Kind, f1_counts
from learningmachine.errors import UserError, first_line
from learningmachine.files import scratch_folder
from learningmachine.labelling.learner import Guesser, Guesses, Learner
from learningmachine.model.processor import Processor
from learningmachine.problems.metrics.metric import (
    Metric,
    MetricCollection,
    every_row,
    score_outcomes,
)
from learningmachine.problems.problem import Outcome
from learningmachine.reports.significance import margins
from learningmachine.worker import Worker

_NICENESS, _ENCODED_AT_ONCE = 10, 1000
_SHORTLIST, _QUEUED, _FOR_VARIETY = 600, 200, 1.0
_FIRST_ON_THE_CURVE = 25
_FIRST_EXAMPLES = 3  # that each label gets before doubt decides
# A label that no text is predicted to have gets one ask in three, until there are twenty answers
# for each label. It may have no text at all.
_LONG_SHOT_EVERY, _ANSWERS_TO_GIVE_UP = 3, 20


class Request(NamedTuple):
    """What the model is to learn from, to be scored on, and to choose among."""

    labels: list[str]
    from_table: list[Example]
    answered: list[Example]
    tests: list[Example]
    """The answers for the random sample, which the model never learns."""
    unlabelled: dict[str, str]
    """The texts by their keys."""
    test_groups: Sequence[int] = ()


@dataclass
class Reply:
    """The result of a fit: the keys of the texts to ask, the guess for each key, and the score."""

    queue: list[str] = field(default_factory=list)
    guesses: dict[str, tuple[Answer, list[str]]] = field(default_factory=dict)
    curve: list[tuple[int, float]] = field(default_factory=list)
    """The score on the tests, by the number of rows learnt. The last is the current model's."""
    interval: tuple[float, float] = 0.0, 1.0
    """The 95% interval of the last score."""
    tests: int = 0
    is_partial: bool = False
    """Whether the same request would now get further."""
    note: str = ""


def in_order_of_asking(guesses: Guesses) -> list[int]:
    """Return the indices of the most doubtful texts, varied by maximal marginal relevance."""
    shortlist = np.argsort(-guesses.doubts, kind="stable")[:_SHORTLIST]
    if guesses.features is None:
        return shortlist[:_QUEUED].tolist()
    likeness = (guesses.features[shortlist] @ guesses.features[shortlist].T).toarray()
    merits, nearest = -np.arange(len(shortlist)) / len(shortlist), np.zeros(len(shortlist))
    order = []
    for _ in shortlist[:_QUEUED]:
        best = (merits - _FOR_VARIETY * nearest).argmax()
        order.append(shortlist[best].item())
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


def _hits_and_total(outcome: Outcome) -> Array:
    """Return the numerator and the denominator of F1."""
    return np.sum([(0, 0), *map(f1_counts, outcome.gold, outcome.predicted)], axis=0)


_F1 = Metric(_hits_and_total, lambda sums: sums[0] / sums[1] if sums[1] else 1.0, cases=every_row)
"""F1 over all labels or spans. With one label a row, it equals the accuracy."""


class ActiveLearner:
    """Replies to one request after another, with the first of its configs that can be fitted."""

    in_this_process: ClassVar["ActiveLearner"]

    def __init__(self, configs: list[Config], kind: Kind) -> None:
        self._learner, *self._fallbacks = (Learner(config, kind) for config in configs)
        (self._problem,) = Processor.for_reading(configs[0]).problems.values()
        self._encoded: set[str] = set()
        self._curve_models: dict[int, tuple[list[Example], Guesser | None]] = {}
        self._note = ""

    def reply_to(self, request: Request) -> Reply:
        """Fit a model, and return its order of asking, its guesses and its score."""
        labels, from_table, answered, tests, unlabelled, _ = request
        deferred = self._deferred_texts(request)
        examples = [example for example in from_table if example[0] not in deferred] + answered
        pool = {key: text for key, text in unlabelled.items() if text not in deferred}
        texts = list(pool.values())
        guess = self._fit(labels, examples, texts)
        reply = Reply(tests=len(tests), is_partial=bool(guess and deferred), note=self._note)
        if not guess:
            return reply
        self._encoded.update(texts, (text for text, _ in examples))
        if keys := list(pool):
            guesses = guess(texts)
            order = in_order_of_asking(guesses)
            if guesses.scores is not None:
                uses = Counter(name for _, answer in from_table + answered for name in answer)
                counts = [uses[name] for name in labels]
                order = with_first_examples(order, guesses.scores, counts, len(answered))
            reply.queue = [keys[index] for index in order]
            pairs = zip(guesses.answers, guesses.suggestions, strict=True)
            reply.guesses = dict(zip(keys, pairs, strict=False))
        if tests:
            models: dict[int, Guesser] = {}
            if not reply.is_partial:
                models, reply.is_partial = self._smaller_models(labels, examples, texts)
            self._add_scores(reply, request, models | {len(examples): guess})
        return reply

    def _deferred_texts(self, request: Request) -> set[str]:
        """Return the texts to leave for later fits, so that an encoder's first reply comes soon."""
        if not self._learner.has_encoder:
            return set()
        pairs = zip_longest(request.unlabelled.values(), (text for text, _ in request.from_table))
        new = [text for text in chain.from_iterable(pairs) if text and text not in self._encoded]
        return set(new[_ENCODED_AT_ONCE:])

    def _fit(self, labels: list[str], examples: list[Example], pool: list[str]) -> Guesser | None:
        """Fit a model. If its very first fit fails, as with no download, use the next config."""
        try:
            return self._learner.fit(labels, examples, pool)
        except UserError as error:
            if self._encoded or not self._fallbacks:
                raise
            self._learner = self._fallbacks.pop(0)
            self._note = f"It suggests by words alone: {first_line(error)}"
            return self._fit(labels, examples, pool)

    def _smaller_models(
        self, labels: list[str], examples: list[Example], pool: list[str]
    ) -> tuple[dict[int, Guesser], bool]:
        """Return models of the first 25 rows, 50, 100 and so on, and whether any is still missing.

        They are kept between requests, and each request fits at most one.
        """
        models, size, outdated = {}, _FIRST_ON_THE_CURVE, 0
        while size < len(examples):
            learnt, guess = self._curve_models.get(size, ([], None))
            if learnt != examples[:size]:
                guess, outdated = None, outdated + 1
                if outdated == 1:
                    guess = self._fit(labels, examples[:size], pool)
                    self._curve_models[size] = examples[:size], guess
            if guess:
                models[size] = guess
            size *= 2
        return models, outdated > 1

    def _add_scores(self, reply: Reply, request: Request, models: dict[int, Guesser]) -> None:
        """Give the reply each model's score on the tests, and the interval of the last."""
        new_metrics = functools.partial(MetricCollection, self._problem, {"f1": _F1})
        for size, guess in models.items():
            guessed = guess([text for text, _ in request.tests]).answers  # for spans, not all
            outcome = Outcome([answer for _, answer in request.tests[: len(guessed)]], guessed)
            reply.curve.append((size, score_outcomes([outcome], new_metrics())))
        reply.tests, score = len(outcome.gold), reply.curve[-1][1]
        groups = np.array(request.test_groups[: reply.tests])
        below, above = margins([outcome], [groups], new_metrics)["f1"]
        reply.interval = score + below, score + above


@contextmanager
def learning_worker(configs: list[Config], kind: Kind) -> Iterator[Worker]:
    """Start a worker that can run `reply_in_worker`."""
    initializer = functools.partial(_set_up_worker, configs, kind)
    # The worker ends by being killed, so this process must remove its temporary files.
    with scratch_folder() as temp, Worker(initializer, variables={"TMPDIR": str(temp)}) as worker:
        yield worker


def _set_up_worker(configs: list[Config], kind: Kind) -> None:
    if hasattr(os, "nice"):
        os.nice(_NICENESS)
    ActiveLearner.in_this_process = ActiveLearner(configs, kind)


def reply_in_worker(request: Request) -> Reply:
    """Reply to a request in the process of a `learning_worker`."""
    try:
        with log_held_back():
            return ActiveLearner.in_this_process.reply_to(request)
    except (UserError, RuntimeError, MemoryError) as error:
        return Reply(note=f"The model could not be fitted: {first_line(error)}")
