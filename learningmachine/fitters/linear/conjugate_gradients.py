"""A linear SVM or ridge regression in the primal, by nonlinear conjugate gradients.

For each column of the targets it minimises `Σ (w / scale)² / 2 + Σ cost * error²`. The scales are 1
unless an option sets them. The bias is the weight of a feature that is always 1, as in LIBLINEAR.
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
# Dropout amounts to a power of 1. With less, the penalty fades as rows are added.
_FREQUENCY_POWER = 2 / 3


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
        """The listener for each iteration of the solver on this design."""
        self._expansion = expansion.copy()
        self._expansion.resize((expansion.shape[0], expansion.shape[1] + 1))  # for the bias
        self._file = tempfile.TemporaryFile(dir=scratch)  # noqa: SIM115
        self._held: list[Features] = []
        self._stored = self.rows = size = 0
        squares = np.zeros(expansion.shape[0])
        for block in blocks:
            self.rows += len(block)
            squares += np.concatenate(list(map(_column_squares, block.parts)))
            size += sum(map(_size_in_bytes, block.parts))
            if size < _BYTES_IN_MEMORY:
                self._held.append(block)
            else:
                pickle.dump(block, self._file, pickle.HIGHEST_PROTOCOL)
                self._stored += 1
        self.squares = np.append(squares @ expansion.power(2), self.rows).astype(np.float32)
        """Each feature's sum of squares, as if the words of a row shared no character n-gram."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def folded(self, weights: Array) -> Array:
        """Return the weights that give the same scores on the unexpanded blocks, less the bias."""
        return self._expansion @ weights

    def scores(self, weights: Array) -> Array:
        """Return the matrix times the weights, as `[rows, columns]`."""
        folded = self.folded(weights)
        parts = [block @ folded for block in self._blocks()]
        scores = np.concatenate(parts) if len(parts) > 1 else parts[0]
        scores += weights[-1]
        return scores

    def sums(self, per_row: Array) -> Array:
        """Return the transposed matrix times `per_row`, as `[features, columns]`."""
        total, start = np.empty(0), 0
        for block in self._blocks():
            part = block.sums(per_row[start : start + len(block)])
            total = np.add(part, total, out=part) if start else part
            start += len(block)
        sums = self._expansion.T @ total
        sums[-1] = per_row.sum(axis=0)
        return sums

    def square_sums(self, per_row: Array) -> Array:
        """Return `sums` for the squared matrix, with the simplification that `squares` makes."""
        total: Array | int = 0
        start = 0
        for block in self._blocks():
            squared = Features([part**2 for part in block.parts])
            total += squared.sums(per_row[start : start + len(block)])
            start += len(block)
        return self._expansion.power(2).T @ total

    def _blocks(self) -> Iterator[Features]:
        yield from self._held
        self._file.seek(0)
        for _ in range(self._stored):
            yield pickle.load(self._file)


def _column_squares(part: Matrix) -> Array:
    if isinstance(part, np.ndarray):
        return _column_dots(part, part)
    return np.bincount(part.indices, part.data**2, part.shape[1])


def _size_in_bytes(part: Matrix) -> int:
    return int(part.nbytes if isinstance(part, np.ndarray) else 2 * part.data.nbytes)


class Solution(NamedTuple):
    """Weights as `[columns, unexpanded features]`, biases, and the most iterations of a column."""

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
    frequency_penalty: float = 0,
    tolerance: float,
    max_iterations: int,
) -> Solution:
    """Fit a linear SVM or a ridge regression for each column of the targets.

    Args:
        design: The rows' features.
        targets: `[rows, columns]`.
        costs: The cost of each row's error.
        factors: For each column, a factor on the costs of the rows that have a 1.
        hinge: Use the squared hinge loss, and not the squared error. A target is then 1, 0 or
            the share of the votes for 1.
        naive_bayes: With `hinge`, the share of each weight's variance that its feature's log-count
            ratio sets.
        frequency_penalty: How far a weight's penalty grows with its feature's sum of squares.
        tolerance: Stop when an iteration lowers the objective by less than this share.
        max_iterations: Stop after this many iterations at the latest.
    """
    targets, count = sparse().csc_array(targets), targets.shape[1]
    turns = -(-count * max(design.rows, len(design.squares)) // _CELLS_AT_ONCE)
    curvatures = 2 * costs.mean(dtype=np.float32) * design.squares[:, None]
    weights, biases, iterations = [], [], 0
    for columns in np.array_split(np.arange(count), min(turns, count)):
        gold, roots = targets[:, columns].toarray(), np.sqrt(costs, dtype=np.float32)[:, None]
        floor: Array | float = -np.inf
        if hinge:
            signs = roots * np.where(gold > 0.5, np.sqrt(factors[columns], dtype=np.float32), -1)
            slacks, floor = abs(signs), 0
            # Between the margins, the mean hinge loss of some votes is a squared error.
            if (is_split := abs(gold - 0.5) < 0.5 - 1e-4).any():
                slacks *= abs(2 * gold - 1)
                floor = np.where(is_split, np.float32(-np.inf), np.float32(0))
        else:
            signs, slacks = roots, roots * gold
        scales: Array = np.ones((1, 1), np.float32)
        if hinge and naive_bayes:
            scales = _log_count_scales(design, gold, roots > 0, naive_bayes)
        if frequency_penalty:
            usage = design.square_sums(_balanced(signs)) ** _FREQUENCY_POWER
            scales = scales / np.sqrt(1 + frequency_penalty * usage)
        space = _Scaled(design, scales) if len(scales) > 1 else design
        # The root of the Hessian's diagonal: the whole of it misleads once few rows have an error.
        scaling = (1 + curvatures * scales**2) ** -0.5
        solved, iterations_taken = _descend(
            space, signs, slacks, floor, scaling, tolerance, max_iterations, design.events
        )
        solved *= scales
        weights.append(design.folded(solved).T)
        biases.append(solved[-1])
        iterations = max(iterations, iterations_taken)
    return Solution(np.concatenate(weights), np.concatenate(biases), iterations)


class _Scaled(NamedTuple):
    """A design whose features have a factor for each column."""

    design: Design
    scales: Array

    def scores(self, weights: Array) -> Array:
        return self.design.scores(weights * self.scales)

    def sums(self, per_row: Array) -> Array:
        return self.design.sums(per_row) * self.scales


def _log_count_scales(design: Design, gold: Array, has_cost: Array, share: float) -> Array:
    """Return NB-SVM's scale for each feature, from its log-count ratio.

    The squares average 1, so that `c` keeps its meaning. A row of no cost is not counted.
    """
    sides = [(side * has_cost).astype(np.float32) for side in (gold, 1 - gold)]
    rows = [side.sum(axis=0) + 0.5 for side in sides]
    positive, negative = (
        abs(design.sums(side)) * (sum(rows) / side_rows) + _PRIOR_COUNT
        for side, side_rows in zip(sides, rows, strict=True)
    )
    variances, usage = np.log(positive / negative) ** 2, design.squares[:-1]
    variances /= usage @ variances[:-1] / (usage.sum() + _TINY) + 1e-9
    variances[-1] = 1
    return np.sqrt(1 - share + share * variances)


def _balanced(signs: Array) -> Array:
    """Return row weights under which a column's larger side counts no more than its smaller.

    That is roughly how the errors are spread. A row of no cost gets none.
    """
    positive, negative = signs > 0, signs < 0
    ratio = (positive.sum(axis=0) + 0.5) / (negative.sum(axis=0) + 0.5)
    if not negative.any():  # regression
        return positive.astype(np.float32)
    return (positive * np.minimum(1, 1 / ratio) + negative * np.minimum(1, ratio)).astype("f")


def _descend(
    design: Design | _Scaled,
    signs: Array,
    slacks: Array,
    floor: Array | float,
    scaling: Array,
    tolerance: float,
    max_iterations: int,
    events: Listener,
) -> tuple[Array, int]:
    """Minimise the objective, and return the weights and the number of iterations.

    A row's error is its slack, but at least `floor`. A slack falls by `signs` times the score.
    """
    weights = np.zeros((len(scaling), slacks.shape[1]), np.float32)
    direction, gradient = np.zeros_like(weights), np.zeros_like(weights)
    errors, size, norms = np.maximum(slacks, floor), np.full_like(weights[0], np.inf), 0.0
    objective, iteration, pulls = _column_dots(errors, errors).sum(), 0, -2 * signs
    for iteration in range(1, max_iterations + 1):
        events(Iterated(iteration, max_iterations))
        earlier, gradient = gradient, design.sums(errors * pulls)
        gradient += weights
        scaled = gradient * scaling
        earlier_size, size = size, _column_dots(scaled, gradient)
        # Polak and Ribière's share of the last direction.
        direction *= np.maximum(0, size - _column_dots(scaled, earlier)) / (earlier_size + _TINY)
        direction -= scaled

        slopes = design.scores(direction)
        slopes *= signs
        along, length = _column_dots(weights, direction), _column_dots(direction, direction)
        step = np.zeros_like(along)
        for _ in range(_NEWTON_STEPS):
            curvature = length + 2 * _column_dots(slopes * (errors > floor), slopes) + _TINY
            change = (2 * _column_dots(errors, slopes) - along - step * length) / curvature
            step += change
            slacks -= change * slopes
            errors = np.maximum(slacks, floor)
        weights += np.multiply(direction, step, out=scaled)

        norms += (step * (2 * along + step * length)).sum()
        before, objective = objective, norms / 2 + _column_dots(errors, errors).sum()
        if abs(before - objective) <= tolerance * objective:
            break
    return weights, iteration


def _column_dots(left: Array, right: Array) -> Array:
    """Return the dot product of each pair of matching columns."""
    return np.einsum("ij,ij->j", left, right)
