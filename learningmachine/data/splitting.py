"""Hold validation rows out of the training data."""

import numpy as np

from learningmachine.data.ragged import Array

_ONE_IN = 10


def hold_out(strata: Array, units: Array, seed: int) -> Array:
    """Pick a seeded tenth of each stratum. Rows of one unit stay together, and every stratum
    keeps a unit to train on.
    """
    _, first_rows, unit_of_row = np.unique(units, return_index=True, return_inverse=True)
    order = np.random.default_rng(seed).permutation(len(first_rows))
    order = order[np.argsort(strata[first_rows][order], kind="stable")]
    ordered_strata = strata[first_rows][order]
    spare = order[1:][ordered_strata[1:] == ordered_strata[:-1]]  # all but each stratum's first
    count = min(len(spare), max(1, round(len(order) / _ONE_IN)))
    held = spare[((np.arange(count) + 0.5) * len(spare) / max(count, 1)).astype(int)]
    return np.isin(unit_of_row, held)
