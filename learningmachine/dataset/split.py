"""The `Split`: which rows of `data.train` are learnt, and which are held out to score the model.

Every hold-out and every fold is made of whole groups. Rows are in one group if they share their
text, a passage or a value of a `group_by` column, and also if other rows link them.
"""

import logging
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import safetensors.numpy

from learningmachine.data.arrays import Array
from learningmachine.data.row_keys import copy_keys, hashed, linked_groups
from learningmachine.data.rows import Rows
from learningmachine.errors import UserError, counted
from learningmachine.model.corpus import link_keys
from learningmachine.model.processor import Processor
from learningmachine.model.seen_rows import SeenRows
from learningmachine.problems.capabilities import Stratified

log = logging.getLogger(__name__)

SPLIT = "split.safetensors"
TRAIN, VALID, TEST, UNUSED = range(4)
"""The roles of a row. It is unused if `training.sample` passes it over."""
HELD_OUT_ONE_IN = 10


class SplitKeys(NamedTuple):
    """What a split needs to know of each row: its stratum, its `link_keys` and its `copy_keys`."""

    strata: Array
    links: Array
    copies: Array

    @staticmethod
    def of(chunks: Iterable[Rows], processor: Processor) -> "SplitKeys":
        """Read the rows once, and return their keys."""
        parts = []
        for rows in chunks:
            links = link_keys(rows, processor)
            copies = links[:, 0] if len(rows.inputs) == 1 else copy_keys(rows)
            parts.append((strata_of(rows, processor), links, copies))
        return SplitKeys(*map(np.concatenate, zip(*parts, strict=True)))


def strata_of(rows: Rows, processor: Processor) -> Array:
    """Return a key for each row's class, of which held-out rows should have their fair share."""
    for problem in processor.problems.values():
        if isinstance(problem, Stratified) and (strata := problem.strata(rows)):
            return hashed(strata)
    return np.zeros(len(rows), np.int64)


@dataclass(frozen=True, eq=False)
class Split:
    """Each row's role and group. Where a model is validated out of fold, also each row's fold."""

    roles: Array
    groups: Array
    folds: Array

    @staticmethod
    def of(keys: SplitKeys) -> "Split":
        """Return the split in which every row is learnt."""
        count = len(keys.strata)
        groups = linked_groups(keys.links).astype(np.int32)
        return Split(np.full(count, TRAIN, np.uint8), groups, np.zeros(count, np.int32))

    @staticmethod
    def load(folder: Path) -> "Split":
        """Read the split that a run or a checkpoint has stored."""
        return Split(**safetensors.numpy.load_file(folder / SPLIT))

    def as_bytes(self) -> bytes:
        """Return the contents of the split's file."""
        return safetensors.numpy.save(vars(self))

    def with_roles_of(self, other: "Split") -> "Split":
        """Return the split that holds out the same rows as another split of these rows."""
        if len(other.roles) != len(self.roles):
            raise UserError(
                f"{counted(len(self.roles), 'row')} can be used, but the run was split with"
                f" {len(other.roles):,}. Fix the bad rows, or give all members one `tokenizer`."
            )
        roles = np.where(other.roles == UNUSED, self.roles, other.roles)
        return Split(roles, self.groups, self.folds)

    def with_test_fold(self, strata: Array, seed: int, fold: tuple[int, int]) -> "Split":
        """Return the split with the N-th of K folds as its test rows."""
        number, count = fold
        if (groups := self.groups.max() + 1) < count:
            raise UserError(
                f"{counted(len(self.groups), 'row')} in {counted(groups, 'group')} are too few for"
                f" {count} folds, since rows with the same text or group stay together. Use fewer."
            )
        is_test = deal_folds(strata, self.groups, seed, count) == number - 1
        if is_test.mean() > 0.5 + 1 / (2 * count):
            log.warning(
                "This fold has %.0f%% of the rows, since repeated texts link most groups into one,"
                " so its model learns from few. Remove the repeats, or name a `data.test`.",
                100 * is_test.mean(),
            )
        return self._with_role(is_test, TEST)

    def with_stable_test(self, hashes: Array, one_in: int) -> "Split":
        """Return the split with about one group in `one_in` as test rows, for a changing table.

        A group is drawn by the least of its rows' unsigned `hashes`. So unlike a fold, it keeps
        its side when rows are reordered, or other groups come and go.
        """
        order = np.argsort(hashes)
        _, firsts = np.unique(self.groups[order], return_index=True)
        lots = hashes[order[firsts]] % np.uint64(one_in)
        drawn = lots.min() if len(lots) >= one_in else 0  # a few groups may all miss the 0
        return self._with_role(lots[self.groups] == drawn, TEST)

    def with_hold_out(self, keys: SplitKeys, seed: int, earlier: SeenRows) -> "Split":
        """Return the split with a tenth of the training rows held out for validation.

        What an `earlier` model has learnt cannot validate, and what it held out still does.
        """
        is_training = self.roles == TRAIN
        was_learnt = self._in_groups_of(earlier.has_learnt(keys.copies))
        held = self._in_groups_of(earlier.has_held_out(keys.copies)) & ~was_learnt & is_training
        if not (was_learnt & is_training).any():  # or those rows might be all that there are
            held[:] = False
        new = is_training & ~was_learnt & ~held
        if new.any():
            held[new] = hold_out(keys.strata[new], self.groups[new], seed)
        return self._with_role(held, VALID)

    def with_sample(self, share: float, seed: int) -> "Split":
        """Return the split with all but a `share` of the training rows unused."""
        is_training, unused = self.roles == TRAIN, np.zeros(len(self.roles), bool)
        unused[is_training] = sample_tickets(is_training.sum(), seed) >= share
        return self._with_role(unused, UNUSED)

    def with_folds(self, strata: Array, seed: int, count: int) -> "Split":
        """Deal the training rows into folds, to validate each by the weights from the others."""
        is_training, folds = self.roles == TRAIN, np.zeros_like(self.folds)
        folds[is_training] = deal_folds(strata[is_training], self.groups[is_training], seed, count)
        return Split(self.roles, self.groups, folds)

    def _with_role(self, chosen: Array, role: int) -> "Split":
        return Split(np.where(chosen, np.uint8(role), self.roles), self.groups, self.folds)

    def _in_groups_of(self, chosen: Array) -> Array:
        return np.isin(self.groups, self.groups[chosen])


def hold_out(strata: Array, groups: Array, seed: int) -> Array:
    """Return which rows are in a seeded tenth of the groups, drawn evenly from the strata.

    Every stratum keeps a group to train on.
    """
    order, group_strata, group_of_row = _shuffled_groups(strata, groups, seed)
    spare = order[1:][group_strata[1:] == group_strata[:-1]]  # all but each stratum's first
    sizes = np.bincount(group_of_row)
    # A group of more than a tenth would cost training too much, and be most of the score.
    is_small = sizes <= max(len(groups) / HELD_OUT_ONE_IN, 2 * np.median(sizes))
    spare = spare[is_small[spare]]
    # The small groups make up for the rows of the large ones, with up to a third of their number.
    one_in = max(3, HELD_OUT_ONE_IN * sizes[is_small].sum() / len(groups))
    count = min(len(spare), max(1, round(is_small.sum() / one_in)))
    chosen = spare[((np.arange(count) + 0.5) * len(spare) / max(count, 1)).astype(int)]
    held = np.isin(group_of_row, chosen)
    # Groups mix strata, so a stratum may have lost all its rows to the groups of rarer ones.
    for stratum in np.setdiff1d(strata[held], strata[~held]):
        held &= group_of_row != group_of_row[np.argmax(strata == stratum)]
    return held


def deal_folds(strata: Array, groups: Array, seed: int, count: int) -> Array:
    """Return each row's fold, from 0. Each fold gets its share of the groups of each stratum."""
    order, _, group_of_row = _shuffled_groups(strata, groups, seed)
    return (np.argsort(order) % count)[group_of_row]


def _shuffled_groups(strata: Array, groups: Array, seed: int) -> tuple[Array, Array, Array]:
    """Return the groups shuffled within their strata, the stratum of each, and each row's group.

    A group's stratum is the rarest among its rows.
    """
    _, stratum_of_row, counts = np.unique(strata, return_inverse=True, return_counts=True)
    rarest_first = np.argsort(counts[stratum_of_row], kind="stable")
    names, places = np.unique(groups[rarest_first], return_index=True)
    group_strata = stratum_of_row[rarest_first[places]]
    order = np.random.default_rng(seed).permutation(len(names))
    order = order[np.argsort(group_strata[order], kind="stable")]
    return order, group_strata[order], np.searchsorted(names, groups)


def sample_tickets(count: int, seed: int) -> Array:
    """Return a number from 0 to 1 for each training row. A sample takes those below its share."""
    return np.random.default_rng(seed).random(count)
