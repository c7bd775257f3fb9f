"""From the scores of windows to the tags of whole rows."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from learningmachine.data.arrays.examples import evaluation_order
from learningmachine.data.arrays.ragged import Array, Ragged
from learningmachine.data.rows import Windows
from learningmachine.problems.tagging import chain


@dataclass(frozen=True)
class Lattice:
    """The score of each tag at each token of some rows, and of each move from tag to tag."""

    scores: Ragged
    moves: Array

    def best_tags(self, recall_bias: float) -> Ragged:
        """The best allowed tags, where all but the first tag, which is O, have a head start."""
        scores = self.scores.values.copy()
        scores[:, 0] -= recall_bias
        best_paths = functools.partial(chain.best_paths, moves=self.moves)
        tags = np.empty(len(scores), dtype=np.int64)
        return _per_token(self.scores.with_values(scores), best_paths, tags)

    def marginals(self) -> Ragged:
        """The probability of each tag at each token."""
        moves = self.moves.astype(np.float64)

        def infer(scores: Array, mask: Array) -> Array:
            return chain.posterior(scores.astype(np.float64), mask, moves).tags

        return _per_token(self.scores, infer, np.empty_like(self.scores.values))


def stitched(scores: Ragged, lengths: Array, windows: Windows, name: str) -> Ragged:
    """Give each token the scores from the window in which it is furthest from an edge."""
    if len(windows) == len(lengths):
        return scores
    merged = Ragged.from_lengths(scores.values, lengths)
    owners, positions = scores.owners, scores.positions
    tokens = merged.offsets[windows.rows[owners]] + windows.starts[name][owners] + positions
    context = np.minimum(positions, scores.lengths[owners] - 1 - positions)
    order = np.lexsort((-context, tokens))
    _, best = np.unique(tokens[order], return_index=True)
    return merged.with_values(scores.values[order[best]])


def _per_token(scores: Ragged, infer: Callable[[Array, Array], Array], values: Array) -> Ragged:
    """Fill `values` with `infer(scores, mask)` of each token, in batches of like length."""
    lengths = scores.lengths
    for rows in evaluation_order(lengths):
        steps = np.arange(max(1, lengths[rows].max()))
        mask = steps < lengths[rows, None]
        places = (scores.offsets[rows, None] + steps)[mask]
        padded = np.zeros((*mask.shape, scores.values.shape[1]), scores.values.dtype)
        padded[mask] = scores.values[places]
        values[places] = infer(padded, mask)[mask]
    return scores.with_values(values)
