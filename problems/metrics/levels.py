"""Metrics for labels that are paths through a hierarchy."""

import functools
from typing import Any

import numpy as np

from learningmachine import limits
from learningmachine.data.arrays import Array
from learningmachine.errors import UserError
from learningmachine.problems.metrics.classes import accepted_precision, coverage
from learningmachine.problems.metrics.metric import every_row, metric
from learningmachine.problems.problem import Outcome, Problem


def _require_levels(problem: Problem) -> None:
    if not problem.target.cfg.options.get("levels"):
        raise UserError(
            'this metric is about paths. Give the target `levels`, as in `levels: "/"`.'
        )


def _count_right_levels(outcome: Outcome) -> Array:
    return np.bincount(outcome.right_levels, minlength=limits.LEVELS + 1)


def _share_right_to(level: int, counts: Array) -> Any:
    return counts[level:].sum() / counts.sum()


def _count_accepted_paths(outcome: Outcome) -> Array:
    """Count all rows, those with an accepted label, and the right ones. A baseline gives 0s."""
    if outcome.accepted_levels is None:
        return np.zeros(3, int)
    answered = outcome.accepted_levels > 0
    right = answered & (outcome.right_levels >= outcome.accepted_levels)
    return np.array([len(answered), answered.sum(), right.sum()])


_register = functools.partial(metric, kinds=["classification"], check=_require_levels)
for _level in range(1, limits.LEVELS + 1):
    _register(f"accuracy_level_{_level}", statistic=_count_right_levels, cases=every_row)(
        functools.partial(_share_right_to, _level)
    )
_register = functools.partial(_register, statistic=_count_accepted_paths, streams=False)
_register("path_coverage", cases=every_row)(coverage)
_register("path_precision", cases=lambda counts: counts[1])(accepted_precision)
