"""Metrics for retrieval. Each question counts once, however many right answers it has."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from learningmachine.data.arrays import Array
from learningmachine.data.text.ngrams import keys_of
from learningmachine.problems.metrics.metric import every_row, metric
from learningmachine.problems.problem import Outcome

_DEPTH = 10
_GAINS = np.append(1 / np.log2(np.arange(_DEPTH) + 2), 0)


class ByQuestion(NamedTuple):
    """Each question's best rank, its nDCG, and how often the data repeats its pairs."""

    best_ranks: Array
    gains: Array
    repeats: Array


class Ranks:
    """Each row's question and rank. A question's rows may come in several batches."""

    def __init__(self, parts: list[tuple[Array, Array]]) -> None:
        self._parts = parts

    def __add__(self, other: "Ranks") -> "Ranks":
        return Ranks(self._parts + other._parts)

    @cached_property
    def by_question(self) -> ByQuestion:
        """The ranks summarised by question. An answer that is no candidate has infinite rank."""
        keys, ranks = map(np.concatenate, zip(*self._parts, strict=True))
        order = np.lexsort((ranks, keys))
        keys, ranks = keys[order], ranks[order]
        opens = np.append(True, keys[1:] != keys[:-1])
        distinct, questions = opens | np.append(True, ranks[1:] != ranks[:-1]), opens.cumsum() - 1
        answers = np.bincount(questions, distinct).astype(int)
        gains = np.bincount(questions, distinct * _GAINS[(ranks - 1).clip(max=_DEPTH).astype(int)])
        ideal = _GAINS.cumsum()[np.minimum(answers, _DEPTH) - 1]
        return ByQuestion(ranks[opens], gains / ideal, np.bincount(questions) / answers)


def _ranks(outcome: Outcome) -> Ranks:
    return Ranks([(keys_of(outcome.groups.tolist()), outcome.ranks)])


def _register_mean(name: str, of_questions: Callable[[ByQuestion], Array]) -> None:
    @metric(name, ["retrieval"], _ranks, streams=False, cases=every_row)
    def mean(ranks: Ranks) -> float:
        return float(np.average(of_questions(ranks.by_question), weights=ranks.by_question.repeats))


_register_mean("mrr", lambda questions: 1 / questions.best_ranks)
_register_mean("recall_at_1", lambda questions: questions.best_ranks <= 1)
_register_mean("recall_at_10", lambda questions: questions.best_ranks <= _DEPTH)
_register_mean("ndcg", lambda questions: questions.gains)
