"""A linear SVM or ridge regression in the primal, by nonlinear conjugate gradients.

For each column of the targets it minimises `|w|² / 2 + Σ cost * error²`. The bias is the weight of
a feature that is always 1, as in LIBLINEAR.
"""

import pickle
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from learningmachine.data.arrays import Array
from learningmachine.data.text.ngrams import Matrix, sparse
from learningmachine.events import Iterated, Listener, ignore
from learningmachine.model.linear import Features

_CELLS_AT_ONCE = 2**22  # of the scores, or of the weights: more classes are solved in turns
_BYTES_IN_MEMORY = 2**28
_NEWTON_STEPS = 2
_TINY = 1e-30
_PRIOR_COUNT = 0.6  # in TF-IDF weights, of which a row's squares sum to 1


class Design:
    """The design matrix, as the product of blocks of rows and an `expansion` of their columns.

    The product is never formed. Blocks that memory is not to hold wait in a file in `scratch`.
    """

    def __init__(
        self,
        blocks: Iterable[Features],
        expansion: Matrix,
        scratch: Path,
        events: Listener = ignore,
    ) -> None:
        self.events = events
        """It is told of each iteration of the solver on this design."""
        self._expansion = expansion.copy()
        self._expansion.resize((expansion.shape[0], expansion.shape[1] + 1))  # for the bias
        self._file = tempfile.TemporaryFile(dir=scratch)  # noqa: SIM115
        self._held: list[Features] = []
        self._stored = self.rows = size = 0
        squares = np.zeros(expansion.shape[0])
        for block in blocks:
            self.rows += len(block)
            squares += np.concatenate(list(map(_squares, block.parts)))
            if (size := size + sum(map(_bytes, block.parts))) < _BYTES_IN_MEMORY:
                self._held.append(block)
            else:
                pickle.dump(block, self._file, pickle.HIGHEST_PROTOCOL)
                self._stored += 1
        self.squares = np.append(squares @ expansion.power(2), self.rows).astype(np.float32)
        """Of each feature over the rows, as if the words of a row shared no character n-gram."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def folded(self, weights: Array) -> Array:
        """The weights that give the same scores on the blocks themselves, less the bias."""
        return self._expansion @ weights

    def scores(self, weights: Array) -> Array:
        """`[rows, columns]`."""
        folded = self.folded(weights)
        parts = [block @ folded for block in self._blocks()]
        scores = np.concatenate(parts) if parts[1:] else parts[0]
        scores += weights[-1]
        return scores

    def sums(self, per_row: Array) -> Array:
        """`[features, columns]`: the transposed product."""
        total, start = np.empty(0), 0
        for block in self._blocks():
            part = block.sums(per_row[start : (start := start + len(block))])
            total = np.add(part, total, out=part) if start > len(block) else part
        sums = self._expansion.T @ total
        sums[-1] = per_row.sum(axis=0)
        return sums

    def _blocks(self) -> Iterator[Features]:
        yield from self._held
        self._file.seek(0)
        for _ in range(self._stored):
            yield pickle.load(self._file)


def _squares(part: Matrix) -> Array:
    if isinstance(part, np.ndarray):
        return _dot(part, part)
    return np.bincount(part.indices, part.data**2, part.shape[1])


def _bytes(part: Matrix) -> int:
    return int(part.nbytes if isinstance(part, np.ndarray) else 2 * part.data.nbytes)


class Solution(NamedTuple):
    """`[columns, features]` for the blocks' own features, and the most iterations of any column."""

    weights: Array
    bias: Array
    iterations: int


def solve(
    design: Design,
    targets: Matrix,
    costs: Array,
    factors: Array,
    *,
    hinge: bool,
    naive_bayes: float = 0,
    tolerance: float,
    max_iterations: int,
) -> Solution:
    """With `hinge`, a target is 1 or 0, and a score that is past 1 or -1 in turn has no error.

    Args:
        design: The rows' features.
        targets: `[rows, columns]`.
        costs: One for each row.
        factors: For each column, one on the costs of the rows that have a 1.
        hinge: The squared hinge loss, and not the squared error.
        naive_bayes: With `hinge`, the share of each weight's variance that its feature's log-count
            ratio sets.
        tolerance: It stops when an iteration lowers the objective by less than this share.
        max_iterations: Or after so many.
    """
    targets, count = sparse().csc_array(targets), targets.shape[1]
    turns = -(-count * max(design.rows, len(design.squares)) // _CELLS_AT_ONCE)
    curvatures = 2 * costs.mean(dtype=np.float32) * design.squares[:, None]
    weights, biases, iterations = [], [], 0
    for columns in np.array_split(np.arange(count), min(turns, count)):
        gold, roots = targets[:, columns].toarray(), np.sqrt(costs, dtype=np.float32)[:, None]
        if hinge:
            signs = roots * np.where(gold, np.sqrt(factors[columns], dtype=np.float32), -1)
            slacks = abs(signs)
        else:
            signs, slacks = roots, roots * gold
        floor = 0 if hinge else -np.inf
        space: Design | _Scaled = design
        scales = np.ones((1, 1), np.float32)
        if hinge and naive_bayes:
            space = _Scaled(design, scales := _log_count_scales(design, signs, naive_bayes))
        # The root of the Hessian's diagonal: the whole of it misleads once few rows have an error.
        scaling = (1 + curvatures * scales**2) ** -0.5
        found, taken = _descend(
            space, signs, slacks, floor, scaling, tolerance, max_iterations, design.events
        )
        found *= scales
        weights.append(design.folded(found).T)
        biases.append(found[-1])
        iterations = max(iterations, taken)
    return Solution(np.concatenate(weights), np.concatenate(biases), iterations)


class _Scaled(NamedTuple):
    """A design whose features have a factor for each column."""

    design: Design
    scales: Array

    def scores(self, weights: Array) -> Array:
        return self.design.scores(weights * self.scales)

    def sums(self, per_row: Array) -> Array:
        return self.design.sums(per_row) * self.scales


def _log_count_scales(design: Design, signs: Array, share: float) -> Array:
    """Their squares average 1, so that `c` keeps its meaning. A row of no cost is not counted."""
    sides = [side.astype(np.float32) for side in (signs > 0, signs < 0)]
    rows = [side.sum(axis=0) + 0.5 for side in sides]
    ours, theirs = (
        abs(design.sums(side)) * (sum(rows) / own) + _PRIOR_COUNT
        for side, own in zip(sides, rows, strict=True)
    )
    variances, usage = np.log(ours / theirs) ** 2, design.squares[:-1]
    variances /= usage @ variances[:-1] / (usage.sum() + _TINY) + 1e-9
    variances[-1] = 1
    return np.sqrt(1 - share + share * variances)


def _descend(
    design: Design | _Scaled,
    signs: Array,
    slacks: Array,
    floor: float,
    scaling: Array,
    tolerance: float,
    max_iterations: int,
    events: Listener,
) -> tuple[Array, int]:
    """Each error is its slack, or else the `floor`. A slack falls by `signs` times its score."""
    weights = np.zeros((len(scaling), slacks.shape[1]), np.float32)
    direction, gradient = np.zeros_like(weights), np.zeros_like(weights)
    errors, size, norms = np.maximum(slacks, floor), np.full_like(weights[0], np.inf), 0.0
    objective, iteration, pulls = _dot(errors, errors).sum(), 0, -2 * signs
    while (iteration := iteration + 1) <= max_iterations:
        events(Iterated(iteration, max_iterations))
        earlier, gradient = gradient, design.sums(errors * pulls)
        gradient += weights
        scaled = gradient * scaling
        earlier_size, size = size, _dot(scaled, gradient)
        # Polak and Ribière's share of the last direction.
        direction *= np.maximum(0, size - _dot(scaled, earlier)) / (earlier_size + _TINY)
        direction -= scaled

        slopes = design.scores(direction)
        slopes *= signs
        along, length = _dot(weights, direction), _dot(direction, direction)
        step = np.zeros_like(along)
        for _ in range(_NEWTON_STEPS):
            curvature = length + 2 * _dot(slopes * (errors > floor), slopes) + _TINY
            change = (2 * _dot(errors, slopes) - along - step * length) / curvature
            step += change
            slacks -= change * slopes
            errors = np.maximum(slacks, floor)
        weights += np.multiply(direction, step, out=scaled)

        norms += (step * (2 * along + step * length)).sum()
        before, objective = objective, norms / 2 + _dot(errors, errors).sum()
        if abs(before - objective) <= tolerance * objective:
            break
    return weights, min(iteration, max_iterations)


def _dot(one: Array, other: Array) -> Array:
    """Of each column with its like."""
    return np.einsum("ij,ij->j", one, other)
