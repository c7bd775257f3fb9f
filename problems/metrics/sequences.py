"""Metrics of generated sequences, each a list of tokens."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from learningmachine.data.arrays.ragged import Array
from learningmachine.errors import import_extra
from learningmachine.problems.metrics.metric import kept, metric
from learningmachine.problems.problem import Outcome

_KINDS = ["seq2seq"]


def _matches(outcome: Outcome) -> Array:
    right = sum(
        gold == predicted for gold, predicted in zip(outcome.gold, outcome.predicted, strict=True)
    )
    return np.array([right, len(outcome.gold)])


def _edits(outcome: Outcome) -> Array:
    edits = sum(map(_edit_distance, outcome.gold, outcome.predicted))
    return np.array([edits, sum(map(len, outcome.gold))])


def _surprise(outcome: Outcome) -> Array:
    tokens = sum(len(gold) + 1 for gold in outcome.gold)  # the end is predicted too
    return np.array([-outcome.probabilities.sum(dtype=float), tokens])


def _edit_distance(first: Sequence[Any], second: Sequence[Any]) -> int:
    if first == second:
        return 0
    costs = list(range(len(second) + 1))
    for row, token in enumerate(first, 1):
        above, costs = costs, [row]
        for column, other in enumerate(second):
            costs.append(
                min(above[column] + (token != other), above[column + 1] + 1, costs[-1] + 1)
            )
    return costs[-1]


@metric("exact_match", _KINDS, _matches)
def exact_match(sums: Array) -> Any:
    """The share of rows in which every token is right."""
    return sums[0] / sums[1]


@metric("token_error_rate", _KINDS, _edits, higher_is_better=False, streams=False)
def token_error_rate(sums: Array) -> Any:
    """Insertions, deletions and substitutions, per gold token."""
    return sums[0] / sums[1]


@metric("perplexity", _KINDS, _surprise, higher_is_better=False)
def perplexity(sums: Array) -> Any:
    """The perplexity of each gold token, given those before it."""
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
