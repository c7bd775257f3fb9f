"""How far luck moves a score, and whether two models differ on the same rows by more.

Rows of one group are not independent, so everything here counts groups. `groups` has, for each
outcome, the group of each of its rows.
"""

import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from learningmachine.data.arrays import Array
from learningmachine.problems.bounds import effective_groups, lower_bound
from learningmachine.problems.metrics.metric import MetricCollection
from learningmachine.problems.problem import Outcome

LEVEL = 0.05
_BLOCKS, _BLOCKS_OF_A_SLOW_METRIC = 100, 20
_FEWEST_GROUPS = 20  # for a score with no bounds, fewer would give an interval that claims too much
_NORMAL_REACH = 1.96

Board = Callable[[], MetricCollection]
"""Makes an empty collection of the metrics in question."""


class Test(NamedTuple):
    """The 95% interval of the second score less the first, and the two-sided p-value."""

    interval: list[float]
    p_value: float


def margins(outcomes: list[Outcome], groups: list[Array], board: Board) -> dict[str, list[float]]:
    """Return how far each metric's 95% interval reaches below and above its score.

    The variance comes from a jackknife, which leaves out one block of groups at a time.
    """
    blocks, sizes = _Blocks(outcomes, groups, board), _sizes(groups)
    whole = blocks.merged(range(len(blocks)))
    rests, cases, found = blocks.without_each(), whole.cases(), {}
    for name, score in whole.compute().items():
        values = rests[name][np.isfinite(rests[name])]
        metric = whole.metrics[name]
        if not math.isfinite(score) or metric.is_biased:
            continue
        if name in cases:
            count = min(effective_groups(sizes), cases[name])
            interval = _of_a_share(score, values, count, is_blocked=len(blocks) < len(sizes))
        elif len(sizes) >= _FEWEST_GROUPS and len(values) == len(blocks):
            interval = _of_a_number(score, values, metric.bounds)
        else:
            continue
        found[name] = [min(interval[0] - score, 0.0), max(interval[1] - score, 0.0)]
    return found


def share_interval(share: float, variance: float, groups: float) -> tuple[float, float]:
    """Return the 95% interval of a share, from the variance and the number of its groups."""
    if groups <= 0:
        return 0.0, 1.0
    low, of_the_rest = (lower_bound(s, variance, groups, LEVEL / 2) for s in (share, 1 - share))
    return low, 1 - of_the_rest


def _of_a_share(
    score: float, rests: Array, groups: float, *, is_blocked: bool
) -> tuple[float, float]:
    variance = _jackknife_variance(rests) * max(groups - 1, 0) if len(rests) > 1 else 0.0
    if is_blocked and len(rests) > 1:  # blocks tell the variance less exactly than groups would
        variance *= (_t_reach(len(rests)) / _NORMAL_REACH) ** 2
    return share_interval(min(max(score, 0.0), 1.0), variance, groups)


def _of_a_number(score: float, rests: Array, bounds: tuple[float, float]) -> tuple[float, float]:
    """Return a t interval, on a scale on which the score has no bounds."""
    low, high = bounds
    if not low < min(score, rests.min()) <= max(score, rests.max()) < high:
        low, high = -math.inf, math.inf
    scaled: Any = np.append(rests, score)
    if math.isfinite(low) or math.isfinite(high):
        above = np.log(scaled - low) if math.isfinite(low) else 0
        scaled = above - (np.log(high - scaled) if math.isfinite(high) else 0)
    # Errors are skewed, and their variance is less sure than that of normal values. A t with a
    # quarter of the degrees of freedom makes up for it in simulations.
    reach = _t_reach(1 + (len(rests) - 1) / 4) * math.sqrt(_jackknife_variance(scaled[:-1]))
    ends = scaled[-1] + np.array([-reach, reach])
    if math.isfinite(low) and math.isfinite(high):
        ends = low + (high - low) / (1 + np.exp(-ends))
    elif math.isfinite(low):
        ends = low + np.exp(ends)
    elif math.isfinite(high):
        ends = high - np.exp(-ends)
    return max(float(ends[0]), bounds[0]), min(float(ends[1]), bounds[1])


def mcnemar(fixed: int, broken: int, rows: int) -> Test:
    """For accuracy on independent rows: McNemar's mid-p test, and Agresti and Min's interval."""
    from scipy.stats import binom  # slow to import

    fewer, changed = min(fixed, broken), fixed + broken
    p_value = 2 * binom.cdf(fewer, changed, 0.5) - binom.pmf(fewer, changed, 0.5)
    centre = (fixed - broken) / (rows + 2)
    reach = _NORMAL_REACH * math.sqrt(((changed + 1) / (rows + 2) - centre**2) / (rows + 2))
    low, high = max(centre - reach, -1.0), min(centre + reach, 1.0)
    if p_value >= LEVEL:  # on a few rows the interval is too narrow, and would gainsay the test
        low, high = min(low, 0.0), max(high, 0.0)
    return Test([low, high], 1.0 if fixed == broken else float(p_value))


def jackknife(
    sides: list[tuple[list[Outcome], Board]], groups: list[Array], difference: float
) -> Test:
    """For any metric: a t-test whose standard error comes from leaving out each block of groups.

    Each side has its outcomes on the same rows, and a way to score them by one metric.
    """
    from scipy.special import stdtr  # slow to import

    (first,), (second,) = (
        _Blocks(outcomes, groups, board).without_each().values() for outcomes, board in sides
    )
    differences = second - first
    count = min(len(differences), effective_groups(_sizes(groups)))
    if count < 2 or not np.isfinite(differences).all():
        return Test([math.nan, math.nan], math.nan)
    if abs(difference) < 1e-12 and np.ptp(differences) < 1e-12:
        return Test([0.0, 0.0], 1.0)
    error = max(math.sqrt(_jackknife_variance(differences)), 1e-12)
    reach = _t_reach(count) * error
    low, high = difference - reach, difference + reach
    # However alike they are, so few groups all point one way by luck this often.
    p_value = max(2 * stdtr(count - 1, -abs(difference) / error), 2.0 ** (1 - count))
    if p_value >= LEVEL:
        low, high = min(low, 0.0), max(high, 0.0)
    return Test([low, high], float(p_value))


class _Blocks:
    """The totals of each of some blocks, into which the groups are dealt at random."""

    def __init__(self, outcomes: list[Outcome], groups: list[Array], board: Board) -> None:
        names = np.unique(np.concatenate(groups))
        is_quick = all(metric.bounded for metric in board().metrics.values())
        count = min(len(names), _BLOCKS if is_quick else _BLOCKS_OF_A_SLOW_METRIC)
        block_of_group = np.random.default_rng(0).permutation(len(names)) % count
        boards = [board() for _ in range(count)]
        for outcome, numbers in zip(outcomes, groups, strict=True):
            blocks = block_of_group[np.searchsorted(names, numbers)]
            for block in np.unique(blocks):
                rows = np.flatnonzero(blocks == block)
                boards[block].update(Outcome(*(_take(p, rows) for p in vars(outcome).values())))
        self._board, self._totals = board, [filled.totals for filled in boards]

    def __len__(self) -> int:
        return len(self._totals)

    def merged(self, blocks: Iterable[int]) -> MetricCollection:
        board = self._board()
        for block in blocks:
            board.merge(self._totals[block])
        return board

    def without_each(self) -> dict[str, Array]:
        every = range(len(self))
        rests = [self.merged(n for n in every if n != left_out).compute() for left_out in every]
        return {name: np.array([rest[name] for rest in rests]) for name in self._board().metrics}


def _sizes(groups: list[Array]) -> Array:
    return np.unique(np.concatenate(groups), return_counts=True)[1]


def _jackknife_variance(rests: Array) -> float:
    return float((len(rests) - 1) * rests.var())


def _t_reach(count: float) -> float:
    from scipy.special import stdtrit  # slow to import

    return float(stdtrit(count - 1, 1 - LEVEL / 2))


def _take(part: Any, rows: Array) -> Any:
    if isinstance(part, list):
        return [part[row] for row in rows]
    return None if part is None else part[rows]
