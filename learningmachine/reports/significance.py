"""Confidence intervals of scores, and significance tests between two models on the same rows.

Rows of one group are not independent, so everything here counts groups. `groups` has, for each
outcome, the group of each of its rows.
"""

import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from learningmachine.data.arrays import Array
from learningmachine.problems.confidence_bounds import effective_groups, lower_bound
from learningmachine.problems.metrics.metric import MetricCollection
from learningmachine.problems.problem import Outcome

LEVEL = 0.05
_BLOCKS, _BLOCKS_OF_A_SLOW_METRIC = 100, 20
_FEWEST_GROUPS = 20  # for a score with no bounds, fewer would give an interval that claims too much
_Z_CRITICAL = 1.96

NewMetrics = Callable[[], MetricCollection]
"""A function that makes an empty collection of the metrics in question."""


class Test(NamedTuple):
    """A test's result: the 95% interval of the second score less the first, and its p-value."""

    interval: list[float]
    p_value: float


def margins(
    outcomes: list[Outcome], groups: list[Array], new_metrics: NewMetrics
) -> dict[str, list[float]]:
    """Return how far each metric's 95% interval reaches below and above its score.

    The variance comes from a jackknife, which leaves out one block of groups at a time.
    """
    blocks, sizes = _Blocks(outcomes, groups, new_metrics), _group_sizes(groups)
    whole = blocks.merged(range(len(blocks)))
    estimates, cases, by_metric = blocks.leave_one_out(), whole.cases(), {}
    for name, score in whole.compute().items():
        values = estimates[name][np.isfinite(estimates[name])]
        metric = whole.metrics[name]
        if not math.isfinite(score) or metric.is_biased:
            continue
        if name in cases:
            count = min(effective_groups(sizes), cases[name])
            interval = _share_limits(score, values, count, is_blocked=len(blocks) < len(sizes))
        elif len(sizes) >= _FEWEST_GROUPS and len(values) == len(blocks):
            interval = _t_limits(score, values, metric.bounds)
        else:
            continue
        by_metric[name] = [min(interval[0] - score, 0.0), max(interval[1] - score, 0.0)]
    return by_metric


def share_interval(share: float, variance: float, groups: float) -> tuple[float, float]:
    """Return the 95% interval of a share, from the variance and the number of its groups."""
    if groups <= 0:
        return 0.0, 1.0
    low, complement_low = (lower_bound(s, variance, groups, LEVEL / 2) for s in (share, 1 - share))
    return low, 1 - complement_low


def _share_limits(
    score: float, estimates: Array, groups: float, *, is_blocked: bool
) -> tuple[float, float]:
    """Return the 95% interval of a share, from its leave-one-out `estimates`."""
    variance = _jackknife_variance(estimates) * max(groups - 1, 0) if len(estimates) > 1 else 0.0
    if is_blocked and len(estimates) > 1:  # blocks tell the variance less exactly than groups would
        variance *= (_t_critical(len(estimates)) / _Z_CRITICAL) ** 2
    return share_interval(min(max(score, 0.0), 1.0), variance, groups)


def _t_limits(score: float, estimates: Array, bounds: tuple[float, float]) -> tuple[float, float]:
    """Return a score's 95% t interval, computed on a log or logit scale if it has bounds."""
    low, high = bounds
    if not low < min(score, estimates.min()) <= max(score, estimates.max()) < high:
        low, high = -math.inf, math.inf
    scaled: Any = np.append(estimates, score)
    if math.isfinite(low) or math.isfinite(high):
        above = np.log(scaled - low) if math.isfinite(low) else 0
        scaled = above - (np.log(high - scaled) if math.isfinite(high) else 0)
    # Errors are skewed, and their variance is less sure than that of normal values. A t with a
    # quarter of the degrees of freedom makes up for it in simulations.
    margin = _t_critical(1 + (len(estimates) - 1) / 4) * math.sqrt(_jackknife_variance(scaled[:-1]))
    ends = scaled[-1] + np.array([-margin, margin])
    if math.isfinite(low) and math.isfinite(high):
        ends = low + (high - low) / (1 + np.exp(-ends))
    elif math.isfinite(low):
        ends = low + np.exp(ends)
    elif math.isfinite(high):
        ends = high - np.exp(-ends)
    return max(float(ends[0]), bounds[0]), min(float(ends[1]), bounds[1])


def mcnemar(fixed: int, broken: int, rows: int) -> Test:
    """Test a change in accuracy on independent rows by McNemar's mid-p test.

    The interval is Agresti and Min's.
    """
    from scipy.stats import binom  # slow to import

    fewer, changed = min(fixed, broken), fixed + broken
    p_value = 2 * binom.cdf(fewer, changed, 0.5) - binom.pmf(fewer, changed, 0.5)
    centre = (fixed - broken) / (rows + 2)
    margin = _Z_CRITICAL * math.sqrt(((changed + 1) / (rows + 2) - centre**2) / (rows + 2))
    low, high = max(centre - margin, -1.0), min(centre + margin, 1.0)
    if p_value >= LEVEL:  # on a few rows the interval is too narrow, and would contradict the test
        low, high = min(low, 0.0), max(high, 0.0)
    return Test([low, high], 1.0 if fixed == broken else float(p_value))


def jackknife(
    sides: list[tuple[list[Outcome], NewMetrics]], groups: list[Array], difference: float
) -> Test:
    """Test a difference in any metric, by a t-test with a jackknife's standard error.

    Each side has its outcomes on the same rows, and a way to score them by one metric.
    """
    from scipy.special import stdtr  # slow to import

    (first,), (second,) = (
        _Blocks(outcomes, groups, new_metrics).leave_one_out().values()
        for outcomes, new_metrics in sides
    )
    differences = second - first
    count = min(len(differences), effective_groups(_group_sizes(groups)))
    if count < 2 or not np.isfinite(differences).all():
        return Test([math.nan, math.nan], math.nan)
    (metric,) = sides[0][1]().metrics.values()
    widest = metric.bounds[1] - metric.bounds[0]
    if abs(difference) < 1e-12 and np.ptp(differences) < 1e-12:
        # By the rule of three, the models may still differ on so large a share of new groups.
        share = min(1.0, 3 / effective_groups(_group_sizes(groups)))
        margin = share * widest if math.isfinite(widest) else 0.0
        return Test([-margin, margin], 1.0)
    error = max(math.sqrt(_jackknife_variance(differences)), 1e-12)
    margin = _t_critical(count) * error
    low, high = max(difference - margin, -widest), min(difference + margin, widest)
    # However alike they are, so few groups all point one way by luck this often.
    p_value = max(2 * stdtr(count - 1, -abs(difference) / error), 2.0 ** (1 - count))
    if p_value >= LEVEL:
        low, high = min(low, 0.0), max(high, 0.0)
    return Test([low, high], float(p_value))


class _Blocks:
    """The metric totals of each block of groups. Groups are dealt into blocks at random."""

    def __init__(
        self, outcomes: list[Outcome], groups: list[Array], new_metrics: NewMetrics
    ) -> None:
        group_ids = np.unique(np.concatenate(groups))
        is_quick = all(metric.bounded for metric in new_metrics().metrics.values())
        count = min(len(group_ids), _BLOCKS if is_quick else _BLOCKS_OF_A_SLOW_METRIC)
        block_of_group = np.random.default_rng(0).permutation(len(group_ids)) % count
        by_block = [new_metrics() for _ in range(count)]
        for outcome, numbers in zip(outcomes, groups, strict=True):
            blocks = block_of_group[np.searchsorted(group_ids, numbers)]
            for block in np.unique(blocks):
                rows = np.flatnonzero(blocks == block)
                parts = (_select_rows(part, rows) for part in vars(outcome).values())
                by_block[block].update(Outcome(*parts))
        self._new_metrics, self._totals = new_metrics, [filled.totals for filled in by_block]

    def __len__(self) -> int:
        return len(self._totals)

    def merged(self, blocks: Iterable[int]) -> MetricCollection:
        metrics = self._new_metrics()
        for block in blocks:
            metrics.merge(self._totals[block])
        return metrics

    def leave_one_out(self) -> dict[str, Array]:
        """Return each metric's scores with each block left out in turn."""
        blocks = range(len(self))
        scores = [self.merged(n for n in blocks if n != left_out).compute() for left_out in blocks]
        return {name: np.array([s[name] for s in scores]) for name in self._new_metrics().metrics}


def _group_sizes(groups: list[Array]) -> Array:
    return np.unique(np.concatenate(groups), return_counts=True)[1]


def _jackknife_variance(estimates: Array) -> float:
    return float((len(estimates) - 1) * estimates.var())


def _t_critical(count: float) -> float:
    """Return the two-sided 95% critical value of Student's t for `count` observations."""
    from scipy.special import stdtrit  # slow to import

    return float(stdtrit(count - 1, 1 - LEVEL / 2))


def _select_rows(part: Any, rows: Array) -> Any:
    if isinstance(part, list):
        return [part[row] for row in rows]
    return None if part is None else part[rows]
