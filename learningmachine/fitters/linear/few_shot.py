"""What a linear classifier can learn from an encoder's vectors, beyond its few labelled rows.

Each label gets a prototype, whose scores are added to the solver's. Label propagation gives
pseudo-labels to the unlabelled rows, which both then learn from.
"""

from typing import NamedTuple

import numpy as np

from learningmachine.data.arrays import Array
from learningmachine.data.text.ngrams import Matrix, sparse
from learningmachine.problems.labels import softmax

_SHRINKAGE = 3  # of the covariance within classes, in units of its mean variance
_NOISE_OF_A_ROW = 1.5  # its variance, over the squared length of its label's true mean
_PROTOTYPE_FACTOR, _ROWS_TO_FADE = 5.0, 15  # the factor is halved at 15 rows a label

_NEIGHBOURS, _ONE_SIDED, _CELLS_AT_ONCE = 10, 0.2, 2**22
_ROUNDS, _PASSED_ON = 12, 0.8
_SHARPNESS, _GUESS_WEIGHT = 40, 0.05  # of the prototypes' first guess, beside a labelled row
# However many rows a label draws, they weigh as much as a few labelled ones, and the nearest
# weigh most. Or else a rare label would be taken over by a common one's rows.
_WORTH_IN_ROWS, _RANKS_TO_FADE, _MOST_RANKS = 5, 60, 180


class Lesson(NamedTuple):
    """Each row's labels and weight, and a `[labels, features]` map to add to the solver's."""

    targets: Matrix
    weights: Array
    prototypes: Array


class FewShot:
    """Gives prototypes and pseudo-labels from the rows' vectors. The last rows are `unlabelled`."""

    def __init__(self, vectors: Array, unlabelled: int) -> None:
        self._vectors, self._first = vectors, len(vectors) - unlabelled
        if unlabelled:
            labelled, pool = np.split(vectors, [self._first])
            self._graph = _knn_graph(pool)
            self._seeds = _nearest_neighbours(labelled, pool).T / _NEIGHBOURS

    def lesson(self, targets: Matrix, weights: Array) -> Lesson:
        """Return what the solver should learn, from only the labelled rows that have a weight."""
        prototypes = _prototypes(self._vectors, targets, weights)
        rows_a_label = np.count_nonzero(weights) / targets.shape[1]
        if self._first < len(weights):
            targets, weights = self._with_pseudo_labels(targets, weights, prototypes)
            prototypes = _prototypes(self._vectors, targets, weights)
        prototypes *= _PROTOTYPE_FACTOR / (1 + rows_a_label / _ROWS_TO_FADE)
        return Lesson(targets, weights, prototypes)

    def _with_pseudo_labels(
        self, targets: Matrix, weights: Array, prototypes: Array
    ) -> tuple[Matrix, Array]:
        """Return the targets and weights, with the unlabelled rows' filled in by propagation."""
        first = self._first
        known, scores = targets[:first], self._vectors[first:] @ prototypes.T
        seeds = (self._seeds @ (known * (weights[:first, None] > 0))).toarray()
        spread = seeds = seeds + _GUESS_WEIGHT * softmax(_SHARPNESS * scores)
        for _ in range(_ROUNDS):
            spread = _PASSED_ON * (self._graph @ spread) + seeds
        rows, labels = np.arange(len(spread)), spread.argmax(axis=1)
        sureness = 1 / ((spread / spread[rows, labels, None]) ** 3).sum(axis=1)
        order, ranks = np.lexsort((-scores[rows, labels], labels)), np.empty(len(rows))
        ranks[order] = rows - np.searchsorted(labels[order], labels[order])
        shares = np.exp(-ranks / _RANKS_TO_FADE) / _RANKS_TO_FADE * (ranks < _MOST_RANKS)
        guessed = sparse().csr_array((np.ones(len(rows), "f"), (rows, labels)), shape=spread.shape)
        return (
            sparse().vstack([known, guessed], "csr"),
            np.append(weights[:first], _WORTH_IN_ROWS * shares * sureness).astype(np.float32),
        )


def _prototypes(vectors: Array, targets: Matrix, weights: Array) -> Array:
    """Return each label's direction by shrinkage LDA: its mean, whitened within classes."""
    members = targets * weights[:, None]
    counts, by_row = members.sum(axis=0), members.sum(axis=1)
    means = (members.T @ vectors) / np.maximum(counts, 1e-9)[:, None]
    within = ((vectors.T * by_row) @ vectors - (means.T * counts) @ means).astype(float)
    ridge = _SHRINKAGE * max(np.trace(within), 0) / len(within) + 1e-5 * (1 + counts.sum())
    directions = np.linalg.solve(within + ridge * np.eye(len(within)), means.T).T
    directions /= np.sqrt((directions * means).sum(axis=1, keepdims=True)) + 1e-12
    # The mean of few rows is noisy, and so lies farther from its label's other rows.
    directions *= np.sqrt(1 + _NOISE_OF_A_ROW / np.maximum(counts, 1))[:, None]
    return (directions / (np.linalg.norm(directions, axis=1).mean() + 1e-12)).astype(np.float32)


def _nearest_neighbours(rows: Array, pool: Array) -> Matrix:
    """Return a sparse `[rows, pool]` matrix, with a 1 for each row's nearest neighbours."""
    count, size = min(_NEIGHBOURS + (rows is pool), len(pool)), max(1, _CELLS_AT_ONCE // len(pool))
    nearest = np.empty((len(rows), count), np.int32)
    for start in range(0, len(rows), size):
        cosines = rows[start : start + size] @ pool.T
        nearest[start : start + size] = np.argpartition(cosines, -count)[:, -count:]
    parts = np.ones(nearest.size, np.float32), nearest.ravel(), count * np.arange(len(rows) + 1)
    return sparse().csr_array(parts, shape=(len(rows), len(pool)))


def _knn_graph(pool: Array) -> Matrix:
    """Return the symmetrically normalised kNN graph. Mutual neighbours count most."""
    links = _nearest_neighbours(pool, pool)
    mutual = links * links.T
    graph = mutual + _ONE_SIDED * (links + links.T - 2 * mutual)
    graph = graph - sparse().diags_array(graph.diagonal())
    scales = sparse().diags_array((graph.sum(axis=1) + 1e-3) ** -0.5)
    return scales @ graph @ scales
