"""Find and count n-grams in NumPy. Each is known by a key, a 64-bit hash of its spelling.

The hash is a polynomial of the code points, so an n-gram's key follows from those of its parts.
Keys are never stored: a model has the spellings.
"""

import importlib
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from learningmachine.data.arrays import Array, Ragged
from learningmachine.data.text.tokens import Tokens

Matrix = Any
"""A sparse matrix of SciPy's, in rows."""

_BASE = np.array([0x9E3779B97F4A7C15], np.uint64)
_COUNTED_PER_KEPT = 5  # past this the rarest are forgotten, so that memory has a bound


def sparse() -> Any:
    """SciPy's sparse matrices. They are slow to import, and many models do without."""
    return importlib.import_module("scipy.sparse")


def keys_of(spellings: Sequence[str]) -> Array:
    """The key of each."""
    digits = _digits(spellings)
    powers = _powers(int(digits.lengths.max(initial=0)))
    sums = np.zeros(len(digits.values) + 1, np.uint64)
    np.cumsum(digits.values * powers[digits.positions], out=sums[1:])
    return np.diff(sums[digits.offsets])


def _digits(spellings: Sequence[str]) -> Ragged:
    codes = np.frombuffer("".join(spellings).encode("utf-32-le", "surrogatepass"), "<u4")
    return Ragged.from_lengths((codes + 1) * _BASE, _lengths(spellings))


def _lengths(spellings: Sequence[str]) -> Array:
    return np.fromiter(map(len, spellings), np.int64, len(spellings))


def _powers(highest: int) -> Array:
    return np.cumprod(np.append(np.uint64(1), _BASE.repeat(highest)))


class KeyIndex:
    """Finds many keys at once, several times as fast as a binary search."""

    def __init__(self, spellings: Sequence[str]) -> None:
        keys, bits = keys_of(spellings), len(spellings).bit_length() + 1
        order, self._shift = np.argsort(keys), np.uint64(64 - bits)
        self._keys, self._places = np.append(keys[order], ~np.uint64(0)), np.append(order, -1)
        buckets = np.bincount((keys >> self._shift).view(np.int64), minlength=2**bits)
        self._firsts = (np.cumsum(buckets) - buckets).astype(np.int32)

    def __len__(self) -> int:
        return len(self._keys) - 1

    def find(self, keys: Array) -> Array:
        """The place of each key among the spellings, or -1."""
        at = self._firsts[(keys >> self._shift).view(np.int64)].astype(np.int64)
        behind = np.flatnonzero(self._keys[at] < keys)
        while len(behind):
            at[behind] += 1
            behind = behind[self._keys[at[behind]] < keys[behind]]
        return np.where(self._keys[at] == keys, self._places[at], -1)


@dataclass(frozen=True)
class Occurrences:
    """The n-grams in some texts or words: the key of each, and which of those it stands in."""

    keys: Array
    owners: Array
    height: int
    spell: Callable[[Array], Array]
    """The spellings of some of the occurrences."""

    def counted(self, columns: Array, width: int) -> Matrix:
        """`[owners, width]` counts, by each occurrence's column. A negative one is left out."""
        known = columns >= 0
        return count_matrix(self.owners[known], columns[known], (self.height, width))


def word_ngrams(tokens: Tokens, sizes: Sequence[int]) -> Occurrences:
    """Runs of `n` tokens, for each `n` of `sizes`. They are spelt with spaces between."""
    ids, lengths = tokens.ids.values, _lengths(tokens.words)
    shifts, keys = _powers(int(lengths.max(initial=0)))[lengths], keys_of(tokens.words)
    spaced = (keys + shifts * keys_of([" "]))[ids]

    def spellings() -> Array:
        return np.array(tokens.words, dtype=object)[ids]

    return _runs(
        tokens.ids.with_values(keys[ids]), spaced, (shifts * _BASE)[ids], sizes, spellings, " "
    )


def character_ngrams(words: Sequence[str], sizes: Sequence[int]) -> Occurrences:
    """Runs of `n` characters within a word, which has a space at each end."""
    spaced = [f" {word} " for word in words]
    digits = _digits(spaced)

    def spellings() -> Array:
        return np.array(list("".join(spaced)), dtype=object)

    shifts = np.broadcast_to(_BASE, digits.values.shape)
    return _runs(digits, digits.values, shifts, sizes, spellings, "")


def _runs(
    symbols: Ragged,
    leading: Array,
    shifts: Array,
    sizes: Sequence[int],
    spellings: Callable[[], Array],
    separator: str,
) -> Occurrences:
    """A run's key is its first symbol's `leading` key, plus `shifts` times the key of the rest."""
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
    """How often each pair of a row and a column occurs. Each row's columns are in order."""
    cells = np.sort(rows << 32 | columns)
    edges = np.flatnonzero(np.diff(cells, prepend=-1, append=2**63 - 1))
    cells, counts = cells[edges[:-1]], np.diff(edges).astype(np.float32)
    offsets = np.searchsorted(cells, np.arange(shape[0] + 1) << 32).astype(np.int32)
    return sparse().csr_array((counts, cells.astype(np.int32), offsets), shape=shape)


def word_counts(tokens: Tokens) -> Matrix:
    """`[texts, words]`."""
    return count_matrix(tokens.ids.owners, tokens.ids.values, (len(tokens), len(tokens.words)))


class Tally:
    """In how many texts each n-gram occurs. Of many more than `most`, it forgets the rarest."""

    def __init__(self, most: int | None) -> None:
        self._most = most
        self._keys, self._counts = np.empty(0, np.uint64), np.empty(0, np.int64)
        self._names = np.empty(0, object)

    def add(self, found: Occurrences, count: Callable[[Matrix], Array]) -> None:
        """`count` gives the texts of each n-gram, from the counts of each owner."""
        keys, columns = np.unique(found.keys, return_inverse=True)
        examples = np.empty(len(keys), np.int64)
        examples[columns] = np.arange(len(columns))
        counts = count(found.counted(columns, len(keys)))
        met = np.flatnonzero(counts)
        self._merge(keys[met], counts[met], lambda new: found.spell(examples[met[new]]))

    def update(self, counts: dict[str, int]) -> None:
        """Add counts by spelling."""
        names = np.array(list(counts), dtype=object)
        keys, order = np.unique(keys_of(list(counts)), return_index=True)
        self._merge(keys, np.array(list(counts.values()), np.int64)[order], names[order].take)

    def commonest(self, least: int, least_of_one_word: int | None = None) -> Counter[str]:
        """Those in so many texts, less any that cannot be among the `most` commonest."""
        kept = self._counts >= least
        if least_of_one_word:
            rarer = np.flatnonzero(~kept & (self._counts >= least_of_one_word))
            kept[rarer] = [" " not in name for name in self._names[rarer]]
        if self._most and kept.sum() > self._most:
            kept &= self._counts >= np.partition(self._counts[kept], -self._most)[-self._most]
        return Counter(dict(zip(self._names[kept], self._counts[kept].tolist(), strict=True)))

    def _merge(self, keys: Array, counts: Array, spell: Callable[[Array], Array]) -> None:
        """Both lists of keys are in order."""
        places = np.searchsorted(self._keys, keys)
        is_old = np.append(self._keys, np.uint64(0))[places] == keys
        is_old &= places < len(self._keys)
        self._counts[places[is_old]] += counts[is_old]
        new = np.flatnonzero(~is_old)
        parts: Iterable[Array] = (
            np.insert(old, places[new], added)
            for old, added in zip(
                (self._keys, self._counts, self._names),
                (keys[new], counts[new], spell(new)),
                strict=True,
            )
        )
        self._keys, self._counts, self._names = parts
        if self._most and len(self._keys) > _COUNTED_PER_KEPT * self._most:
            kept = np.sort(np.argsort(-self._counts, kind="stable")[: 2 * self._most])
            self._keys, self._counts = self._keys[kept], self._counts[kept]
            self._names = self._names[kept]


def texts_with(counts: Matrix) -> Array:
    """In how many rows each column occurs."""
    return np.bincount(counts.indices, minlength=counts.shape[1])
