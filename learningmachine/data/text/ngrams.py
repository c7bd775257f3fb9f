"""Find and count n-grams in NumPy. Each is known by a key, a 64-bit hash of its spelling.

The hash is a polynomial of the code points, so an n-gram's key follows from those of its parts.
A model stores spellings, or for a rare word the top 24 bits of its key. So keys must not change.
"""

import importlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import compress, repeat
from typing import Any

import numpy as np

from learningmachine.data.arrays import Array, Ragged
from learningmachine.data.text.tokens import Tokens

Matrix = Any
"""A sparse matrix of SciPy's, in rows."""

_BASE = np.array([0x9E3779B97F4A7C15], np.uint64)
_HASH_PREFIX = "\t"  # no token starts with it
_HASH_SHIFT = np.uint64(64 - 24)  # so few bits stay that countless spellings fit each hash
_HASH_MASK = ~np.uint64(0) << _HASH_SHIFT
_COUNTED_PER_KEPT = 5  # past this the rarest are forgotten, so that memory has a bound


def sparse() -> Any:
    """Import `scipy.sparse` on demand. It is slow to import, and many models do without."""
    return importlib.import_module("scipy.sparse")


def keys_of(spellings: Sequence[str]) -> Array:
    """Return the 64-bit key of each spelling."""
    digits = _digits(spellings)
    powers = _powers(int(digits.lengths.max(initial=0)))
    sums = np.zeros(len(digits.values) + 1, np.uint64)
    np.cumsum(digits.values * powers[digits.positions], out=sums[1:])
    return np.diff(sums[digits.offsets])


def hashed(spellings: Sequence[str]) -> list[str]:
    """Return the short hash of each spelling, as a tab and six hex digits. A hash is kept."""
    top_bytes = keys_of(spellings).astype(">u8").view("u1").reshape(-1, 8)[:, :3]
    hashes = top_bytes.tobytes().hex(" ", 3).split()
    return [
        spelling if spelling[:1] == _HASH_PREFIX else _HASH_PREFIX + short
        for spelling, short in zip(spellings, hashes, strict=True)
    ]


def is_hashed(name: str) -> bool:
    """Return whether a name in a vocabulary is a hash, and no spelling."""
    return name[:1] == _HASH_PREFIX


def _digits(spellings: Sequence[str]) -> Ragged:
    """Return the polynomial's coefficients for each spelling, one for each code point."""
    codes = np.frombuffer("".join(spellings).encode("utf-32-le", "surrogatepass"), "<u4")
    return Ragged.from_lengths((codes + 1) * _BASE, _lengths(spellings))


def _lengths(spellings: Sequence[str]) -> Array:
    return np.fromiter(map(len, spellings), np.int64, len(spellings))


def _powers(highest: int) -> Array:
    return np.cumprod(np.append(np.uint64(1), _BASE.repeat(highest)))


class KeyIndex:
    """A hash table that finds many keys at once, several times as fast as a binary search."""

    def __init__(self, names: Sequence[str]) -> None:
        keys, bits = keys_of(names), len(names).bit_length() + 2
        is_hash = list(map(str.startswith, names, repeat(_HASH_PREFIX)))
        digits = bytes.fromhex("".join(compress(names, is_hash)).replace(_HASH_PREFIX, "00"))
        keys[np.array(is_hash, bool)] = np.frombuffer(digits, ">u4").astype("u8") << _HASH_SHIFT
        order, self._shift = np.argsort(keys), np.uint64(64 - bits)
        self._keys, self._places = np.append(keys[order], ~np.uint64(0)), np.append(order, -1)
        buckets = np.bincount((keys >> self._shift).view(np.int64), minlength=2**bits)
        self._firsts = (np.cumsum(buckets) - buckets).astype(np.int32)
        self._shares_hash = np.append(np.diff(self._keys >> _HASH_SHIFT) == 0, False)

    def __len__(self) -> int:
        return len(self._keys) - 1

    def find(self, keys: Array) -> Array:
        """Return the place of each key among the names: of its spelling, else its hash, else -1."""
        hashes = keys & _HASH_MASK
        at = self._first_at_least(hashes)
        found = self._keys[at]
        places = np.where((found == keys) | (found == hashes), self._places[at], -1)
        unsure = np.flatnonzero(self._shares_hash[at])
        at = self._first_at_least(keys[unsure])
        places[unsure] = np.where(self._keys[at] == keys[unsure], self._places[at], places[unsure])
        return places

    def _first_at_least(self, keys: Array) -> Array:
        """Return for each key the position of the first stored key that is no smaller."""
        at = self._firsts[(keys >> self._shift).view(np.int64)].astype(np.int64)
        behind = np.flatnonzero(self._keys[at] < keys)
        while len(behind):
            at[behind] += 1
            behind = behind[self._keys[at[behind]] < keys[behind]]
        return at


@dataclass(frozen=True)
class Occurrences:
    """The n-grams in some texts or words, each with its key and the index of its owner."""

    keys: Array
    owners: Array
    height: int
    spell: Callable[[Array], Array]
    """Returns the spellings of the occurrences with these indices."""

    def counted(self, columns: Array, width: int) -> Matrix:
        """Return `[owners, width]` counts by each occurrence's column, unless that is negative."""
        known = np.flatnonzero(columns >= 0)  # quicker than two masks
        return count_matrix(self.owners[known], columns[known], (self.height, width))


def word_ngrams(tokens: Tokens, sizes: Sequence[int]) -> Occurrences:
    """Find the runs of `n` tokens, for each `n` of `sizes`. They are spelt with spaces between."""
    ids, lengths = tokens.ids.values.astype(np.intp), _lengths(tokens.words)
    shifts, keys = _powers(int(lengths.max(initial=0)))[lengths], keys_of(tokens.words)
    spaced = (keys + shifts * keys_of([" "]))[ids]

    def spellings() -> Array:
        return np.array(tokens.words, dtype=object)[ids]

    symbols = tokens.ids.with_values(keys[ids])
    return _find_runs(symbols, spaced, (shifts * _BASE)[ids], sizes, spellings, " ")


def character_ngrams(words: Sequence[str], sizes: Sequence[int]) -> Occurrences:
    """Find the runs of `n` characters within each word, which gets a space at each end."""
    spaced = [f" {word} " for word in words]
    digits = _digits(spaced)

    def spellings() -> Array:
        return np.array(list("".join(spaced)), dtype=object)

    shifts = np.broadcast_to(_BASE, digits.values.shape)
    return _find_runs(digits, digits.values, shifts, sizes, spellings, "")


def _find_runs(
    symbols: Ragged,
    leading: Array,
    shifts: Array,
    sizes: Sequence[int],
    spellings: Callable[[], Array],
    separator: str,
) -> Occurrences:
    """Find runs of symbols. A key is the first's `leading` plus `shifts` times the rest's key."""
    owners, runs = symbols.owners, symbols.values
    keys, starts, ends, wanted = [runs[:0]], [owners[:0]], [0], sorted(set(sizes))
    for size in range(1, max(sizes, default=0) + 1):
        if size > 1:
            runs = runs[1:] * shifts[: max(0, len(runs) - 1)] + leading[: max(0, len(runs) - 1)]
        if size in wanted:
            starts.append(np.flatnonzero(owners[size - 1 :] == owners[: len(runs)]))
            keys.append(runs[starts[-1]])
            ends.append(sum(map(len, starts)))
    firsts = np.concatenate(starts)

    def spell(places: Array) -> Array:
        parts = spellings()
        lengths = np.array(wanted, int)[np.searchsorted(ends, places, side="right") - 1]
        names = parts[firsts[places]]
        for further in range(1, max(sizes, default=0)):
            longer = np.flatnonzero(lengths > further)
            following = parts[firsts[places[longer]] + further]
            names[longer] += separator + following if separator else following
        return names

    return Occurrences(np.concatenate(keys), owners[firsts], len(symbols), spell)


def count_matrix(rows: Array, columns: Array, shape: tuple[int, int]) -> Matrix:
    """Count each (row, column) pair into a sparse matrix, with each row's columns in order."""
    bits = shape[1].bit_length()
    kind: Any = (
        np.int32 if shape[0] << bits < 2**31 else np.int64
    )  # half the bits sort twice as fast
    cells = rows.astype(kind) << bits | columns.astype(kind)
    cells.sort()
    is_first = np.ones(len(cells) + 1, bool)
    np.not_equal(cells[1:], cells[:-1], out=is_first[1:-1])
    edges = np.flatnonzero(is_first)
    cells, counts = cells[edges[:-1]], np.diff(edges).astype(np.float32)
    offsets = np.searchsorted(cells, np.arange(shape[0] + 1, dtype=kind) << bits).astype(np.int32)
    indices = (cells & (2**bits - 1)).astype(np.int32, copy=False)
    return sparse().csr_array((counts, indices, offsets), shape=shape)


def word_counts(tokens: Tokens) -> Matrix:
    """Return a sparse `[texts, words]` matrix of how often each text has each word."""
    return count_matrix(tokens.ids.owners, tokens.ids.values, (len(tokens), len(tokens.words)))


def union_of_marks(marks: Array, groups: Array, count: int) -> Array:
    """Return for each of `count` groups the bitwise union of the marks that belong to it."""
    unions = np.zeros(count, np.uint64)
    np.bitwise_or.at(unions, groups, marks)
    return unions


class Tally:
    """Counts the texts that have each n-gram. Far beyond `limit` n-grams, it forgets the rarest.

    Its `spellings`, `counts` and `marks` have an item for each n-gram. `rare_words` explains marks.
    """

    def __init__(self, limit: int | None) -> None:
        self._limit = limit
        self._keys, self.spellings = np.empty(0, np.uint64), np.empty(0, object)
        self.counts, self.marks = np.empty(0, np.int64), np.empty(0, np.uint64)

    def add(self, ngrams: Occurrences, count: Callable[[Matrix], Array], marks: Array) -> None:
        """Count the occurrences of n-grams in a chunk.

        `count` gives the texts of each n-gram from the counts of each owner, and `marks` has an
        item for each owner.
        """
        keys, columns = np.unique(ngrams.keys, return_inverse=True)
        examples = np.empty(len(keys), np.int64)
        examples[columns] = np.arange(len(columns))
        counts = count(ngrams.counted(columns, len(keys)))
        marks = union_of_marks(marks[ngrams.owners], columns, len(keys))
        met = np.flatnonzero(counts)
        self._merge(
            keys[met], counts[met], marks[met], lambda new: ngrams.spell(examples[met[new]])
        )

    def update(self, counts: Mapping[str, int]) -> None:
        """Add counts by spelling, from texts that are not known."""
        spellings = np.array(list(counts), dtype=object)
        keys, order = np.unique(keys_of(list(counts)), return_index=True)
        ordered = np.array(list(counts.values()), np.int64)[order]
        self._merge(keys, ordered, np.zeros_like(keys), spellings[order].take)

    def _merge(
        self, keys: Array, counts: Array, marks: Array, spell: Callable[[Array], Array]
    ) -> None:
        """Add n-grams whose keys are in order, as those of the tally are."""
        places = np.searchsorted(self._keys, keys)
        is_old = np.append(self._keys, np.uint64(0))[places] == keys
        is_old &= places < len(self._keys)
        self.counts[places[is_old]] += counts[is_old]
        self.marks[places[is_old]] |= marks[is_old]
        new = np.flatnonzero(~is_old)
        current = (self._keys, self.counts, self.marks, self.spellings)
        added = (keys[new], counts[new], marks[new], spell(new))
        parts = [np.insert(old, places[new], add) for old, add in zip(current, added, strict=True)]
        if self._limit and len(parts[0]) > _COUNTED_PER_KEPT * self._limit:
            kept = np.sort(np.argsort(-parts[1], kind="stable")[: 2 * self._limit])
            parts = [part[kept] for part in parts]
        self._keys, self.counts, self.marks, self.spellings = parts


def document_frequencies(counts: Matrix) -> Array:
    """Return the document frequency of each column: the number of rows that have it."""
    return np.bincount(counts.indices, minlength=counts.shape[1])
