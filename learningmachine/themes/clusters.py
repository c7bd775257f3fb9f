"""Cluster the vectors of a sample of texts, and assign any other text to one of the clusters."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from learningmachine.data.arrays import Array, unit_rows

_NEIGHBOURS, _SMOOTHINGS, _POWER_ITERATIONS, _REFINEMENTS = 10, 2, 30, 10
_FEWEST_BY_DEFAULT, _MOST_BY_DEFAULT, _ROWS_TO_JUDGE_BY = 5, 30, 2000
_CELLS_AT_ONCE = 2**23
_TOO_FEW_TO_GROUP = 6  # so few texts have no neighbours to speak of, and each is its own theme


class Assignment(NamedTuple):
    """Each text's cluster and the nearest other one, with the text's cosines to their centres."""

    cluster: Array
    closeness: Array
    rival: Array
    rival_closeness: Array


@dataclass(frozen=True)
class Clusters:
    """The clusters of a sample, whose vectors are kept with their `mean` taken off."""

    mean: Array
    sample: Array
    labels: Array
    centres: Array

    @staticmethod
    def of(vectors: Array, count: int | None) -> "Clusters":
        """Cluster some vectors, into `count` clusters or as many as a person can read."""
        mean = vectors.mean(axis=0)
        sample = unit_rows(vectors - mean)
        labels = _cluster(sample, count)
        return Clusters(mean, sample, labels, unit_rows(_means(sample, labels)))

    def of_the_sample(self) -> Assignment:
        """Return the assignment of the texts that were clustered."""
        return self._assignment(self.sample, self.labels)

    def assign(self, vectors: Array) -> Assignment:
        """Give each further text the cluster of most of its neighbours in the sample."""
        centred = unit_rows(vectors - self.mean)
        votes = self.labels[_nearest(centred, self.sample, _neighbours_for(len(self.sample)))]
        tallies = centred @ self.centres.T / 4  # under half a vote, to break ties
        np.add.at(tallies, (np.arange(len(votes))[:, None], votes), 1)
        return self._assignment(centred, tallies.argmax(axis=1))

    def _assignment(self, centred: Array, labels: Array) -> Assignment:
        cosines, rows = centred @ self.centres.T, np.arange(len(labels))
        others = np.where(np.arange(len(self.centres)) == labels[:, None], -1, cosines)
        return Assignment(labels, cosines[rows, labels], others.argmax(axis=1), others.max(axis=1))


def _cluster(vectors: Array, count: int | None) -> Array:
    """Cluster unit vectors by where they lie among their neighbours. Labels count from 0."""
    if count is None and len(vectors) <= _TOO_FEW_TO_GROUP:
        return np.arange(len(vectors))
    size = _neighbours_for(len(vectors), count)
    neighbours, smooth = _nearest(vectors, vectors, size), vectors
    for _ in range(_SMOOTHINGS):
        smooth = unit_rows(vectors / size + sum(smooth[column] for column in neighbours.T))
    if count is None:
        cuts = _ward(smooth, _readable_counts(len(vectors)))
        count = int(max(cuts, key=lambda cut: _separation(vectors, cut)).max()) + 1
    if size > 1:
        smooth = unit_rows(np.hstack([smooth, _spectral_embedding(neighbours, count)]))
    (labels,) = _ward(smooth, [count])
    for _ in range(_REFINEMENTS):  # steps of k-means, since Ward's method never undoes a merge
        moved = (smooth @ unit_rows(_means(smooth, labels)).T).argmax(axis=1)
        if len(np.unique(moved)) > labels.max():
            labels = moved
    return labels


def _ward(vectors: Array, counts: Sequence[int]) -> list[Array]:
    """Return the labels that Ward's method gives, for each number of clusters."""
    from scipy.cluster.hierarchy import fcluster, linkage  # slow to import

    tree = linkage(_distances(vectors), "ward")
    return [fcluster(tree, count, "maxclust") - 1 for count in counts]


def _spectral_embedding(neighbours: Array, features: int) -> Array:
    """Return unit vectors that are alike where many short paths of neighbours join two texts."""
    from scipy import sparse
    from sklearn.utils.extmath import randomized_svd

    rows, size = neighbours.shape
    starts = np.arange(rows + 1) * size
    links = sparse.csr_array((np.ones(neighbours.size), neighbours.ravel(), starts), (rows, rows))
    scales = sparse.diags_array((links + links.T).sum(axis=1) ** -0.5)
    graph = (scales @ (links + links.T) @ scales).astype(np.float32)
    # Unlike Lanczos' method, this finds an eigenvalue as often as the graph has separate parts.
    return unit_rows(randomized_svd(graph, features, n_iter=_POWER_ITERATIONS, random_state=0)[0])


def _neighbours_for(rows: int, count: int | None = None) -> int:
    """Return how many neighbours to go by. They must be far fewer than a cluster has."""
    return max(1, min(_NEIGHBOURS, rows // (3 * (count or _FEWEST_BY_DEFAULT))))


def _readable_counts(rows: int) -> range:
    most = int(np.clip(math.sqrt(rows / 2), 2, _MOST_BY_DEFAULT))
    return range(min(_FEWEST_BY_DEFAULT, max(2, most // 2)), most + 1)


def _separation(vectors: Array, labels: Array) -> float:
    """Return the mean silhouette by cosine: how much nearer texts are to their own cluster."""
    sizes, rows = np.bincount(labels), np.arange(len(labels))[:_ROWS_TO_JUDGE_BY]
    distances, mine = 1 - vectors[rows] @ _means(vectors, labels).T, labels[rows]
    within = distances[rows, mine] * sizes[mine] / np.maximum(sizes[mine] - 1, 1)
    distances[rows, mine] = np.inf
    nearest = distances.min(axis=1).clip(max=2)
    silhouettes = (nearest - within) / np.maximum(np.maximum(within, nearest), 1e-9)
    return float(np.where(sizes[mine] > 1, silhouettes, 0).mean())


def _means(vectors: Array, labels: Array) -> Array:
    members = (np.arange(labels.max() + 1)[:, None] == labels).astype(np.float32)
    return members @ vectors / members.sum(axis=1, keepdims=True).clip(min=1)


def _nearest(rows: Array, pool: Array, count: int) -> Array:
    """Return `[rows, count]`: the places in the pool of each row's nearest vectors."""
    blocks = np.array_split(rows, math.ceil(len(rows) * len(pool) / _CELLS_AT_ONCE))
    return np.concatenate([np.argpartition(b @ pool.T, -count)[:, -count:].copy() for b in blocks])


def _distances(vectors: Array) -> Array:
    """Return the condensed distances of unit vectors, far more quickly than SciPy does."""
    cosines = vectors @ vectors.T
    upper = np.concatenate([cosines[row, row + 1 :] for row in range(len(vectors))])
    return np.sqrt((2 - 2 * upper).clip(min=0), dtype=float)
