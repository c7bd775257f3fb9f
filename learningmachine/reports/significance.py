"""Whether two models differ on the same rows, by a paired test."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from learningmachine.data.arrays import Array
from learningmachine.problems.metrics.metric import MetricCollection
from learningmachine.problems.problem import Outcome
from learningmachine.reports.verdict import dealt, part_of

LEVEL = 0.05
_BLOCKS, _BLOCKS_OF_A_SLOW_METRIC = 100, 20


class Test(NamedTuple):
    """The 95% interval of the second score less the first, and the two-sided p-value."""

    interval: list[float]
    p_value: float


def mcnemar(fixed: int, broken: int, rows: int) -> Test:
    """For accuracy: McNemar's mid-p test, and the interval of Agresti and Min."""
    from scipy.stats import binom  # slow to import

    fewer, changed = min(fixed, broken), fixed + broken
    p_value = 2 * binom.cdf(fewer, changed, 0.5) - binom.pmf(fewer, changed, 0.5)
    centre = (fixed - broken) / (rows + 2)
    reach = 1.96 * math.sqrt((changed + 1) / (rows + 2) - centre**2) / math.sqrt(rows + 2)
    return Test([centre - reach, centre + reach], 1.0 if fixed == broken else float(p_value))


def jackknife(
    sides: list[tuple[list[Outcome], Callable[[], MetricCollection]]], difference: float
) -> Test:
    """For any metric: a t-test whose standard error comes from leaving out each block of rows.

    Each side has its outcomes on the same rows, and a way to score them by one metric.
    """
    from scipy.stats import t  # slow to import

    is_quick = all(own.bounded for own in sides[0][1]().metrics.values())
    count, random = _BLOCKS if is_quick else _BLOCKS_OF_A_SLOW_METRIC, np.random.default_rng(0)
    blocks = [dealt(outcome, count, random) for outcome in sides[0][0]]
    first, second = (_without_each(outcomes, board, blocks) for outcomes, board in sides)
    differences = second - first
    if (count := len(differences)) < 2 or not np.isfinite(differences).all():
        return Test([math.nan, math.nan], math.nan)
    error = float(np.sqrt((count - 1) * differences.var()))
    if error < 1e-12:
        return Test([difference, difference], float(abs(difference) < 1e-12))
    reach = float(t.ppf(1 - LEVEL / 2, count - 1)) * error
    p_value = float(2 * t.sf(abs(difference) / error, count - 1))
    return Test([difference - reach, difference + reach], p_value)


def _without_each(
    outcomes: list[Outcome], board: Callable[[], MetricCollection], blocks: list[list[Array]]
) -> Array:
    boards = [board() for _ in blocks[0]]
    for outcome, rows_by_block in zip(outcomes, blocks, strict=True):
        for own, rows in zip(boards, rows_by_block, strict=True):
            own.update(part_of(outcome, rows))
    totals = [own.totals for own in boards if own.totals]
    scores: list[float] = []
    for left_out in totals:
        rest = board()
        for kept in totals:
            if kept is not left_out:
                rest.merge(kept)
        scores += rest.compute().values()
    return np.array(scores)
