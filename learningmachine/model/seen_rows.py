"""The rows that a model has learnt from, known by short hashes of their inputs."""

import base64
import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np

from learningmachine.data.arrays import Array
from learningmachine.data.row_keys import NO_KEY, copy_keys
from learningmachine.data.rows import Rows
from learningmachine.errors import UserError

log = logging.getLogger(__name__)

_HASH_TYPE = np.dtype("<u4")  # of a million new rows, 2 pass for one of 10,000 training rows


def _no_hashes() -> Array:
    return np.empty(0, _HASH_TYPE)


@dataclass(frozen=True, eq=False)
class SeenRows:
    """Sorted hashes of the rows that the weights have learnt, and of those that were held out."""

    learnt: Array = field(default_factory=_no_hashes)
    held_out: Array = field(default_factory=_no_hashes)

    @staticmethod
    def of(learnt: Array, held_out: Array) -> "SeenRows":
        """Return the record of the rows that have these `copy_keys`."""
        return SeenRows(*(np.unique(k[k != NO_KEY].astype(_HASH_TYPE)) for k in (learnt, held_out)))

    @staticmethod
    def from_json(stored: dict[str, str]) -> "SeenRows":
        """Read what `as_json` returned."""
        decoded = {name: base64.b64decode(text) for name, text in stored.items()}
        return SeenRows(**{name: np.frombuffer(raw, _HASH_TYPE) for name, raw in decoded.items()})

    def as_json(self) -> dict[str, str]:
        """Return the hashes as base64."""
        arrays = vars(self).items()
        return {name: base64.b64encode(a.tobytes()).decode() for name, a in arrays if len(a)}

    def __or__(self, other: "SeenRows") -> "SeenRows":
        if not (len(self.learnt) or len(self.held_out)):
            return other
        learnt = np.union1d(self.learnt, other.learnt)
        # A row stays held out only if neither side has learnt it, but in a refit.
        first_learnt = np.union1d(self.before_refit().learnt, other.before_refit().learnt)
        held_out = np.setdiff1d(np.union1d(self.held_out, other.held_out), first_learnt)
        return SeenRows(learnt, held_out)

    def after_refit(self) -> "SeenRows":
        """Return the rows of weights that have learnt the held-out rows too."""
        return SeenRows(np.union1d(self.learnt, self.held_out), self.held_out)

    def before_refit(self) -> "SeenRows":
        """Return the rows of the weights that were validated."""
        return SeenRows(np.setdiff1d(self.learnt, self.held_out), self.held_out)

    def has_learnt(self, keys: Array) -> Array:
        """Return whether each of some `copy_keys` is that of a training row."""
        return _is_among(keys, self.learnt)

    def has_held_out(self, keys: Array) -> Array:
        """Return whether each of some `copy_keys` is that of a held-out row."""
        return _is_among(keys, self.held_out)


def _is_among(keys: Array, hashes: Array) -> Array:
    if not len(hashes):
        return np.zeros(len(keys), bool)
    short = keys.astype(_HASH_TYPE)
    places = np.searchsorted(hashes, short).clip(max=len(hashes) - 1)
    return (hashes[places] == short) & (keys != NO_KEY)


def unseen_rows(
    chunks: Iterable[Rows], seen: SeenRows, source: str, *, may_be_none: bool = False
) -> Iterator[Rows]:
    """Yield the rows that are no copies of training rows, and at the end count the others."""
    copies = total = validated = 0
    for rows in chunks:
        total += len(rows)
        if len(seen.learnt):
            keys = copy_keys(rows)
            validated += int((seen.has_held_out(keys) & ~seen.has_learnt(keys)).sum())
            places = np.flatnonzero(seen.has_learnt(keys)).tolist()
            rows, copies = rows.without(places), copies + len(places)
        if len(rows):
            yield rows
    report_copies(source, copies, total)
    if validated > (total - copies) / 2:
        log.warning(
            "%s: %s of the scored rows are those that validated the model and chose its"
            " thresholds, so this is no independent test. Name other rows.",
            *(source, f"{validated:,}"),
        )
    if not may_be_none:
        refuse_if_all_are_copies(source, copies, total)


def report_copies(source: str, copies: int, total: int) -> None:
    """Log how many copies of training rows are left out, unless that is none or all."""
    if 0 < copies < total:
        log.log(
            logging.WARNING if copies > total / 2 else logging.INFO,
            "%s: the scores leave out %s of its %s rows, which the training data has too.",
            *(source, f"{copies:,}", f"{total:,}"),
        )


def refuse_if_all_are_copies(source: str, copies: int, total: int) -> None:
    """Raise an error if no row is left to score."""
    if 0 < total <= copies:
        raise UserError(
            f"{source}: the training data has all of these {total:,} rows too, so their score would"
            " say nothing of new data. Name other rows, or set `data.keep_seen: true`."
        )
