"""Estimating whether any of retrieval's candidates fits a question.

A ranking always has a first place, so this goes by how good the best match is in itself. The
constants are logistic regressions that tell questions with a right first answer from questions on
other subjects. They were fitted on SQuAD and Banking77, with 3 to 2,430 candidates, for BM25 alone
and beside e5-small-v2 and MiniLM. `benchmarks/retrieval.py` checks them on other sets.
"""

import random
import string

import numpy as np

from learningmachine.data.arrays import Array
from learningmachine.problems.labels import logarithm, sigmoid

# Log-odds: the factors of the match by words and of that by meaning, and the intercept.
_BY_WORDS_ALONE, _BY_BOTH = (59.0, 0.0, -7.6), (31.0, 32.0, -7.2)
# Nonsense stays below both of these, and a question with a right answer nearly never does.
_LEAST_BY_WORDS, _LEAST_BY_MEANING = 0.04, 0.1
_DEVIATIONS, _LEAST_ROOM = 2, 0.02
_SHIFTS, _MEAN_CHANCE_OF_PAIRS = np.linspace(0, 6, 61), 0.95


def _random_questions(count: int) -> list[str]:
    draw = random.Random(1)

    def word() -> str:
        return "".join(draw.choices(string.ascii_lowercase, k=draw.randint(2, 7)))

    return [" ".join(word() for _ in range(1 + number % 4)) for number in range(count)]


NONSENSE = _random_questions(32)
"""Questions of random letters. They show what an encoder's cosine is when it means nothing."""


def nonsense_level(nonsense: Array, candidates: Array) -> float:
    """Return the cosine to the nearest candidate that a nonsense question rarely exceeds.

    Encoders differ widely in it, and it rises with the number of candidates.
    """
    nearest = (nonsense @ candidates.T).max(axis=1)
    return float(nearest.mean() + _DEVIATIONS * nearest.std())


def closeness(cosines: Array, level: float) -> Array:
    """Return cosines on a scale from 0, at the level of nonsense or below it, to 1."""
    return np.maximum(cosines - level, 0) / max(1 - level, _LEAST_ROOM)


def chance_of_a_match(by_words: Array, by_meaning: Array | None, shift: float = 0) -> Array:
    """Return the probability that any candidate fits each question. It is 0 if nothing matches.

    `by_words` is the best match of BM25, and `by_meaning` an encoder's best `closeness`. The
    `shift` is added to the log-odds.
    """
    word_weight, meaning_weight, intercept = _BY_WORDS_ALONE if by_meaning is None else _BY_BOTH
    if by_meaning is None:
        by_meaning = np.zeros_like(by_words)
    chances = sigmoid(word_weight * by_words + meaning_weight * by_meaning + intercept + shift)
    return np.where((by_words >= _LEAST_BY_WORDS) | (by_meaning >= _LEAST_BY_MEANING), chances, 0)


def shift_for_pairs(chances: Array) -> float:
    """Return the least shift at which questions that have an answer count as matched, on average.

    Some users' questions share far less with their answers than those behind the constants do.
    """
    chances = chances[chances > 0]
    if not len(chances):
        return 0.0
    odds = logarithm(chances) - logarithm(1 - chances)
    enough = (s for s in _SHIFTS if sigmoid(odds + s).mean() >= _MEAN_CHANCE_OF_PAIRS)
    return float(next(enough, _SHIFTS[-1]))
