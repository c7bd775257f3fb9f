"""Choose the texts whose labels would teach a student most."""

import numpy as np

from learningmachine.data.arrays import Array
from learningmachine.labelling.learner import Guesser

CANDIDATES = 4000
"""How many texts a round chooses among, since every two of them are compared."""


def most_useful(guess: Guesser, candidates: list[str], known: list[str], count: int) -> list[int]:
    """Return the indices of the candidates that best stand for those which a student doubts.

    The most doubtful texts themselves are mostly odd ones, on which an LLM errs too. So this is a
    greedy facility location: each text in turn is the one that brings the doubtful texts nearest
    to some labelled text.
    """
    guesses = guess([*candidates, *known[-CANDIDATES:]])
    doubts = guesses.doubts[: len(candidates)]
    if guesses.vectors is not None:
        likeness = guesses.vectors @ guesses.vectors[: len(candidates)].T
    elif guesses.features is not None:
        likeness = (guesses.features @ guesses.features[: len(candidates)].T).toarray()
    else:
        return np.argsort(-doubts, kind="stable")[:count].tolist()
    ranks = np.argsort(np.argsort(doubts, kind="stable"))
    weights = ((1 + ranks) / len(ranks)).astype(np.float32) ** 2
    nearest = likeness[len(candidates) :].max(axis=0, initial=0)
    return _greedy_cover(likeness[: len(candidates)], nearest, weights, count)


def _greedy_cover(likeness: Array, nearest: Array, weights: Array, count: int) -> list[int]:
    """Return the rows that in turn add most to the weighted sum of each text's best likeness."""
    gains, chosen = weights @ np.maximum(likeness - nearest[:, None], 0), list[int]()
    for _ in range(min(count, len(gains))):
        chosen.append(best := int(gains.argmax()))
        nearer = np.flatnonzero(likeness[best] > nearest)
        before, after = nearest[nearer, None], likeness[best, nearer, None]
        gains -= weights[nearer] @ (np.clip(likeness[nearer], before, after) - before)
        nearest[nearer], gains[best] = after[:, 0], -np.inf
    return chosen
