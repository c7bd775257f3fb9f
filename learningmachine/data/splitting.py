"""Hold rows out of the training data. Rows of one unit stay together."""

import numpy as np

from learningmachine.data.arrays.ragged import Array

_ONE_IN = 10


def hold_out(strata: Array, units: Array, seed: int) -> Array:
    """Pick a seeded tenth of each stratum. Every stratum keeps a unit to train on."""
    order, ordered_strata, unit_of_row = _shuffled(strata, units, seed)
    spare = order[1:][ordered_strata[1:] == ordered_strata[:-1]]  # all but each stratum's first
    count = min(len(spare), max(1, round(len(order) / _ONE_IN)))
    held = spare[((np.arange(count) + 0.5) * len(spare) / max(count, 1)).astype(int)]
    return np.isin(unit_of_row, held)


def in_fold(strata: Array, units: Array, seed: int, fold: tuple[int, int]) -> Array:
    """Pick the n-th, from 1, of so many seeded parts. Each part gets its share of each stratum."""
    order, _, unit_of_row = _shuffled(strata, units, seed)
    return np.isin(unit_of_row, order[fold[0] - 1 :: fold[1]])


def _shuffled(strata: Array, units: Array, seed: int) -> tuple[Array, Array, Array]:
    """The units, shuffled within each stratum; the stratum of each of those; each row's unit."""
    _, first_rows, unit_of_row = np.unique(units, return_index=True, return_inverse=True)
    order = np.random.default_rng(seed).permutation(len(first_rows))
    order = order[np.argsort(strata[first_rows][order], kind="stable")]
    return order, strata[first_rows][order], unit_of_row
