"""Exact match and F1 of answers, as SQuAD defines them."""

import re
import string
from collections import Counter
from typing import Any

import numpy as np

from learningmachine.data.arrays.ragged import Array
from learningmachine.problems.metrics.metric import metric
from learningmachine.problems.problem import Outcome

_WITHOUT_PUNCTUATION = str.maketrans("", "", string.punctuation)
_ARTICLES = re.compile(r"\b(a|an|the)\b")


def answer_f1(gold: list[str], predicted: str) -> float:
    """The overlap of words with the nearest right answer. With no right answer, "" is right."""
    words, best = _words(predicted), 0.0
    for right in _right_answers(gold):
        shared = (Counter(right) & Counter(words)).total()
        best = max(best, 2 * shared / (len(right) + len(words)) if right or words else 1.0)
    return best


def _words(text: str) -> list[str]:
    return _ARTICLES.sub(" ", text.lower().translate(_WITHOUT_PUNCTUATION)).split()


def _right_answers(gold: list[str]) -> list[list[str]]:
    return [words for words in map(_words, gold) if words] or [[]]


def _sums(outcome: Outcome) -> Array:
    pairs = list(zip(outcome.gold, outcome.predicted, strict=True))
    exact = sum(_words(predicted) in _right_answers(gold) for gold, predicted in pairs)
    return np.array([len(pairs), exact, sum(answer_f1(*pair) for pair in pairs)], dtype=float)


@metric("em", ["mrc"], _sums)
def exact_match(sums: Array) -> Any:
    """The share of answers that are right but for case, punctuation and articles."""
    return sums[1] / sums[0]


@metric("f1", ["mrc"], _sums)
def f1(sums: Array) -> Any:
    """The mean of `answer_f1`."""
    return sums[2] / sums[0]
