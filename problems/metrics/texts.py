"""Metrics of answers, as SQuAD defines them, and of generated sequences."""

import re
import string
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from learningmachine.data.arrays import Array
from learningmachine.errors import import_extra
from learningmachine.problems.metrics.metric import every_row, kept, metric
from learningmachine.problems.problem import Outcome

_WITHOUT_PUNCTUATION = str.maketrans("", "", string.punctuation)
_ARTICLES = re.compile(r"\b(a|an|the)\b")
_KINDS = ["seq2seq"]


def answer_f1(gold: list[str], predicted: str) -> float:
    """Return the best word-overlap F1 with any right answer. If there is none, "" is right."""
    words, best = _normalized_words(predicted), 0.0
    for right in _right_answers(gold):
        shared = (Counter(right) & Counter(words)).total()
        best = max(best, 2 * shared / (len(right) + len(words)) if right or words else 1.0)
    return best


def _normalized_words(text: str) -> list[str]:
    return _ARTICLES.sub(" ", text.lower().translate(_WITHOUT_PUNCTUATION)).split()


def _right_answers(gold: list[str]) -> list[list[str]]:
    return [words for words in map(_normalized_words, gold) if words] or [[]]


def _answer_sums(outcome: Outcome) -> Array:
    """Return the number of rows, of exact matches, and the sum of their F1 scores."""
    pairs = list(zip(outcome.gold, outcome.predicted, strict=True))
    exact = sum(_normalized_words(predicted) in _right_answers(gold) for gold, predicted in pairs)
    return np.array([len(pairs), exact, sum(answer_f1(*pair) for pair in pairs)], dtype=float)


@metric("em", ["mrc"], _answer_sums, cases=every_row)
def exact_match(sums: Array) -> Any:
    """Return the share of answers that are right but for case, punctuation and articles."""
    return sums[1] / sums[0]


@metric("f1", ["mrc"], _answer_sums, cases=every_row)
def f1(sums: Array) -> Any:
    """Return the mean of `answer_f1`."""
    return sums[2] / sums[0]


def _count_matches(outcome: Outcome) -> Array:
    pairs = zip(outcome.gold, outcome.predicted, strict=True)
    right = sum(gold == predicted for gold, predicted in pairs)
    return np.array([right, len(outcome.gold)])


def _edits(outcome: Outcome) -> Array:
    edits = sum(map(_edit_distance, outcome.gold, outcome.predicted))
    return np.array([edits, sum(map(len, outcome.gold))])


def _log_loss_and_tokens(outcome: Outcome) -> Array:
    tokens = sum(len(gold) + 1 for gold in outcome.gold)  # the end is predicted too
    return np.array([-outcome.probabilities.sum(dtype=float), tokens])


def _edit_distance(first: Sequence[Any], second: Sequence[Any]) -> int:
    if first == second:
        return 0
    costs = list(range(len(second) + 1))
    for row, token in enumerate(first, 1):
        above, costs = costs, [row]
        for column, other in enumerate(second):
            substituted = above[column] + (token != other)
            costs.append(min(substituted, above[column + 1] + 1, costs[-1] + 1))
    return costs[-1]


@metric("exact_match", _KINDS, _count_matches, cases=every_row)
def whole_sequence_match(sums: Array) -> Any:
    """Return the share of rows in which every token is right."""
    return sums[0] / sums[1]


@metric(
    "token_error_rate", _KINDS, _edits, higher_is_better=False, streams=False, bounds=(0, np.inf)
)
def token_error_rate(sums: Array) -> Any:
    """Return the insertions, deletions and substitutions per gold token."""
    return sums[0] / sums[1]


@metric("perplexity", _KINDS, _log_loss_and_tokens, higher_is_better=False, bounds=(1, np.inf))
def perplexity(sums: Array) -> Any:
    """Return the perplexity of the gold tokens, each given those before it."""
    return np.exp(sums[0] / sums[1])


def _register_from_sacrebleu(name: str, **options: Any) -> None:
    @metric(name, _KINDS, kept, streams=False, needs=("sacrebleu", "bleu"))
    def score(outcomes: list[Outcome]) -> float:
        # Spaces go between characters too, or a word would have no n-grams for BLEU to count.
        scorer = getattr(import_extra("sacrebleu", "bleu", name), name.upper())(**options)
        gold = [" ".join(tokens) for outcome in outcomes for tokens in outcome.gold]
        predicted = [" ".join(tokens) for outcome in outcomes for tokens in outcome.predicted]
        return min(scorer.corpus_score(predicted, [gold]).score / 100, 1.0)


_register_from_sacrebleu("bleu", force=True, effective_order=True)  # texts may all be short
_register_from_sacrebleu("chrf")
