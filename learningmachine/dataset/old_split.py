"""The split of a checkpoint of format version 3 or earlier, which did not store its split.

Those versions knew only the first kind of group that applied, and no copies of a text.
"""

import hashlib
from collections.abc import Iterable

import numpy as np

from learningmachine.config.config import Config
from learningmachine.data.arrays import Array
from learningmachine.data.rows import Rows
from learningmachine.dataset.split import TEST, TRAIN, VALID
from learningmachine.model.processor import Processor
from learningmachine.problems.capabilities import Stratified


def old_roles(chunks: Iterable[Rows], processor: Processor, config: Config) -> Array:
    """Return whether each row of `data.train` was trained on, validated or tested."""
    strata, units = _strata_and_units(chunks, processor)
    roles, data, seed = np.full(len(units), TRAIN, np.uint8), config.data, config.training.seed
    if data.fold:
        order, _, unit_of_row = _shuffled_units(strata, units, seed)
        roles[(np.argsort(order) % data.fold[1])[unit_of_row] == data.fold[0] - 1] = TEST
    if data.hold_out and not data.valid:
        rest = np.flatnonzero(roles == TRAIN)
        order, ordered_strata, unit_of_row = _shuffled_units(strata[rest], units[rest], seed)
        spare = order[1:][ordered_strata[1:] == ordered_strata[:-1]]
        count = min(len(spare), max(1, round(len(order) / 10)))
        held = spare[((np.arange(count) + 0.5) * len(spare) / max(count, 1)).astype(int)]
        roles[rest[np.isin(unit_of_row, held)]] = VALID
    return roles


def _strata_and_units(chunks: Iterable[Rows], processor: Processor) -> tuple[Array, Array]:
    """Return each row's stratum, and the key of the group that stays on one side with it."""
    columns = [p.target.cfg.group_by for p in processor.problems.values() if p.target.cfg.group_by]
    problems = [p for p in processor.problems.values() if isinstance(p, Stratified)]
    strata, units, start = [], [], 0
    for rows in chunks:
        labels = [problem.strata(rows) for problem in problems]
        strata.append(_hash_first_available(labels, np.zeros(len(rows), np.int64)))
        names = [*map(rows.table.texts, columns), *(problem.units(rows) for problem in problems)]
        units.append(_hash_first_available(names, start + np.arange(len(rows))))
        start += len(rows)
    return np.concatenate(strata), np.concatenate(units)


def _hash_first_available(choices: Iterable[list[str] | None], otherwise: Array) -> Array:
    if not (names := next(filter(None, choices), None)):
        return otherwise
    encoded = (name.encode(errors="surrogatepass") for name in names)
    digests = (hashlib.blake2b(name, digest_size=8).digest() for name in encoded)
    return np.frombuffer(b"".join(digests), "<i8")


def _shuffled_units(strata: Array, units: Array, seed: int) -> tuple[Array, Array, Array]:
    _, first_rows, unit_of_row = np.unique(units, return_index=True, return_inverse=True)
    order = np.random.default_rng(seed).permutation(len(first_rows))
    order = order[np.argsort(strata[first_rows][order], kind="stable")]
    return order, strata[first_rows][order], unit_of_row
