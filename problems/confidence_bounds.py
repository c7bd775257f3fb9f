"""Lower confidence bounds for a share, such as an accuracy, measured on groups of rows.

A trial is a group of rows, and its result is the share of them that are right. The bound imagines
one more group in which every row is wrong, and takes the beta distribution that has the mean and
variance of the Bayesian bootstrap. Where each group is one row, or is wholly right or wrong, that
is exactly the binomial bound of Clopper and Pearson.
"""

from typing import Any

import numpy as np

from learningmachine.data.arrays import Array


def effective_groups(sizes: Array) -> float:
    """Return how many groups of one size would tell as much as groups of these sizes (Kish)."""
    return float(sizes.sum() ** 2 / (sizes.astype(float) ** 2).sum())


def lower_bound(share: float, variance: float, groups: float, risk: float) -> float:
    """Return a lower confidence bound on the true share, which fails with probability `risk`.

    `variance` is the variance of the share between groups.
    """
    from scipy.special import betaincinv  # slow to import

    return float(betaincinv(*_beta_parameters(share, variance, groups), risk)) if share > 0 else 0.0


def p_value_above(least: float, share: Any, variance: Any, groups: Any) -> Array:
    """Return the p-value for the claim that the true share exceeds `least`. Arrays work too."""
    from scipy.special import betainc  # slow to import

    return np.where(
        share > 0, betainc(*_beta_parameters(np.maximum(share, 1e-9), variance, groups), least), 1
    )


def _beta_parameters(share: Any, variance: Any, groups: Any) -> tuple[Any, Any]:
    mean = share * groups / (groups + 1)
    squares = variance * groups + share * mean
    variance_of_the_mean = squares / ((groups + 1) * (groups + 2))
    size = np.maximum(mean * (1 - mean) / variance_of_the_mean - 1, 1e-3)
    return mean * size, (1 - mean) * size
