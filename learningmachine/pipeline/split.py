"""Which rows are held out."""

import hashlib
from collections.abc import Iterable, Iterator
from itertools import chain

import numpy as np

from learningmachine.data.arrays import Array
from learningmachine.data.rows import Rows
from learningmachine.data.tables.table import plain
from learningmachine.errors import UserError
from learningmachine.pipeline.processor import Chunk, Processor
from learningmachine.problems.capabilities import Stratified

HELD_OUT_ONE_IN = 10


def held_out(
    chunks: Iterable[Rows], processor: Processor, seed: int, fold: tuple[int, int] | None = None
) -> list[Array]:
    """A stratified split: pick a fold of the rows, or else a tenth. Say which in each chunk."""
    strata, units, sizes = _strata_and_units(chunks, processor)
    held = (
        folds(strata, units, seed, fold[1]) == fold[0] - 1
        if fold
        else hold_out(strata, units, seed)
    )
    if fold and len(np.unique(units)) < fold[1]:
        raise UserError(f"The rows, or their groups, are too few for {fold[1]} folds. Use fewer.")
    return np.split(held, np.cumsum(sizes)[:-1])


def folds_of(chunks: Iterable[Chunk], processor: Processor, seed: int, count: int) -> Array:
    """The fold of each example, from 0. Rows with the same inputs share one."""
    windows: list[Array] = []

    def rows() -> Iterator[Rows]:
        for chunk in chunks:
            windows.append(np.bincount(chunk.windows.rows))
            yield chunk.rows

    strata, units, _ = _strata_and_units(rows(), processor, joining_twins=True)
    return np.repeat(folds(strata, units, seed, count), np.concatenate(windows))


def _strata_and_units(
    chunks: Iterable[Rows], processor: Processor, *, joining_twins: bool = False
) -> tuple[Array, Array, list[int]]:
    """Those of each row, and the rows of each chunk. The rows of a unit stay together."""
    groups = [name for own in processor.problems.values() if (name := own.target.cfg.group_by)]
    problems = [own for own in processor.problems.values() if isinstance(own, Stratified)]
    sizes: list[int] = []
    strata: list[Array] = []
    units: list[Array] = []
    for rows in chunks:
        strata.append(_numbered((p.strata(rows) for p in problems), np.zeros(len(rows), int)))
        keys = chain(map(rows.table.texts, groups), (p.units(rows) for p in problems))
        if joining_twins:
            keys = chain(keys, [_joined_inputs(rows)])
        units.append(_numbered(keys, np.arange(len(rows)) + sum(sizes)))
        sizes.append(len(rows))
    return np.concatenate(strata), np.concatenate(units), sizes


def input_keys(rows: Rows) -> Array:
    """A hash of each row's inputs."""
    return _numbered([_joined_inputs(rows)], np.empty(0, np.int64))


def duplicate_keys(rows: Rows) -> Array:
    """The same without case and spacing, so that duplicates agree in it."""
    cells = zip(*(map(plain, rows.texts(name)) for name in rows.inputs), strict=True)
    return _numbered([list(map("\t".join, cells))], np.empty(0, np.int64))


def _joined_inputs(rows: Rows) -> list[str]:
    return list(map("\t".join, zip(*map(rows.texts, rows.inputs), strict=True)))


def _numbered(candidates: Iterable[list[str] | None], otherwise: Array) -> Array:
    """Hash the first keys that there are, so that no text need stay in memory."""
    keys = next(filter(None, candidates), None)
    if not keys:
        return otherwise
    hashes = {
        key: hashlib.blake2b(key.encode(errors="surrogatepass"), digest_size=8).digest()
        for key in set(keys)
    }
    return np.frombuffer(b"".join(map(hashes.__getitem__, keys)), "<i8")


def hold_out(strata: Array, units: Array, seed: int) -> Array:
    """Pick a seeded tenth of each stratum. Every stratum keeps a unit to train on."""
    order, ordered_strata, unit_of_row = _shuffled(strata, units, seed)
    spare = order[1:][ordered_strata[1:] == ordered_strata[:-1]]  # all but each stratum's first
    count = min(len(spare), max(1, round(len(order) / HELD_OUT_ONE_IN)))
    held = spare[((np.arange(count) + 0.5) * len(spare) / max(count, 1)).astype(int)]
    return np.isin(unit_of_row, held)


def folds(strata: Array, units: Array, seed: int, count: int) -> Array:
    """Deal the rows into so many seeded parts. Each part gets its share of each stratum."""
    order, _, unit_of_row = _shuffled(strata, units, seed)
    return (np.argsort(order) % count)[unit_of_row]


def _shuffled(strata: Array, units: Array, seed: int) -> tuple[Array, Array, Array]:
    """The units, shuffled within each stratum; the stratum of each of those; each row's unit."""
    _, first_rows, unit_of_row = np.unique(units, return_index=True, return_inverse=True)
    order = np.random.default_rng(seed).permutation(len(first_rows))
    order = order[np.argsort(strata[first_rows][order], kind="stable")]
    return order, strata[first_rows][order], unit_of_row
