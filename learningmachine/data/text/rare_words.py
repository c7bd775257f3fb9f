"""Keep the words that few training texts have, such as card numbers, out of what is stored.

A rare word is stored as a short hash. A rare run of characters is not stored at all: there are so
few possible runs that a hash would not hide one, and overlapping runs spell a word.

Copies of a text must count once, without a list of all the texts in memory. So each text has a
mark, which is one of 64 bits, chosen by a hash of its words. A word's marks are the union of those
of its texts. Two texts may share a bit, so the count can be too low, but never too high.
"""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from learningmachine.data.arrays import Array
from learningmachine.data.text.ngrams import hashed, is_hashed, keys_of, union_of_marks
from learningmachine.data.text.tokens import Tokens

FEWEST_TEXTS = 5
"""A word is stored in its spelling only if at least this many different texts have it."""
FEWEST_TEXTS_OF_A_RUN = 2
"""A rare run of words is stored, as a hash, only if this many texts have it and it has no digit.

Each such hash is one more check on a guess, and all the numbers of some length can be tried.
"""

PROTECTED = {"hides_rare_words": True}
"""Part of each state that was fitted by these rules. Format versions before 4 lack it."""

_DIGIT = re.compile(r"\d")


def is_protected(state: Mapping[str, Any]) -> bool:
    """Return whether a stored state spells out only common words."""
    return PROTECTED.items() <= state.items()


def text_marks(*fields: Tokens) -> Array:
    """Return the mark of each row. Rows that differ only in case or spacing have the same one."""
    totals = np.zeros(len(fields[0]), np.uint64)
    for tokens in fields:
        keys = keys_of([word.lower() for word in tokens.words])
        sums = np.zeros(len(tokens.ids.values) + 1, np.uint64)
        np.cumsum((keys * keys)[tokens.ids.values], out=sums[1:])
        totals += np.diff(sums[tokens.ids.offsets])
    return np.uint64(1) << (totals >> np.uint64(64 - 6))


def word_marks(tokens: Tokens, marks: Array) -> Array:
    """Return the marks of each of `tokens.words`, given the mark of each text."""
    return union_of_marks(marks[tokens.ids.owners], tokens.ids.values, len(tokens.words))


def is_common(marks: Array) -> Array:
    """Return for each word whether enough texts have it for its spelling to be stored."""
    return _has_bits(marks, FEWEST_TEXTS)


def _has_bits(marks: Array, count: int) -> Array:
    """Return for each item of `marks` whether at least `count` of its bits are set."""
    for _ in range(count - 1):
        marks = marks & (marks - np.uint64(1))  # clears the lowest bit
    return marks != 0


class Naming:
    """Decides under which name a word is stored: its spelling, or its hash.

    Args:
        earlier: The names and counts of the model that training starts from.
        protected: Whether that model hid its rare words. If so, its names stay as they are.
    """

    def __init__(self, earlier: Mapping[str, int] | None = None, protected: bool = False) -> None:
        self._earlier = earlier or {}
        self._settled = set(self._earlier) if protected else set()

    def names(self, spellings: Sequence[str], marks: Array) -> list[str]:
        """Return the name to store for each spelling."""
        settled = self._settled
        candidates = zip(spellings, hashed(spellings), is_common(marks).tolist(), strict=True)
        return [
            spelling if spelling in settled or (common and digest not in settled) else digest
            for spelling, digest, common in candidates
        ]

    def keeps_runs(self, spellings: Array, marks: Array, unit: str) -> Array:
        """Return whether each run of a `unit`, words or characters, may be stored at all."""
        fewest = FEWEST_TEXTS_OF_A_RUN if unit == "words" else FEWEST_TEXTS
        kept, has_enough = is_common(marks), _has_bits(marks, fewest)
        if self._earlier:
            has_enough |= np.array([self._earlier.get(run, 0) >= fewest for run in spellings], bool)
        rare = np.flatnonzero(has_enough & ~kept)
        kept[rare] = [not _DIGIT.search(run) for run in spellings[rare]]
        if self._settled:
            kept |= np.array([run in self._settled for run in spellings], bool)
        return kept


class WordCounter:
    """Counts words, and notes which different texts have each."""

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self._marks: dict[str, int] = {}
        self._naming = Naming()

    def inherit(self, counts: Mapping[str, int], *, protected: bool) -> None:
        """Start from the names and counts of an earlier model."""
        self.counts.update(counts)
        self._naming = Naming(counts, protected)

    def add(self, words: Iterable[str], counts: Array, marks: Array) -> None:
        """Add a count and marks for each of `words`, among which a word may recur."""
        for word, count, bits in zip(words, counts.tolist(), marks.tolist(), strict=True):
            if count:
                self.counts[word] += count
                self._marks[word] = self._marks.get(word, 0) | bits

    def add_tokens(self, tokens: Tokens, marks: Array, forms: Sequence[str] | None = None) -> None:
        """Count each token, or its item of `forms`. `marks` has an item for each text."""
        counts = np.bincount(tokens.ids.values, minlength=len(tokens.words))
        self.add(forms or tokens.words, counts, word_marks(tokens, marks))

    def names(self) -> dict[str, str]:
        """Return the name to store for each word that was counted."""
        words = list(self.counts)
        marks = np.array([self._marks.get(word, 0) for word in words], np.uint64)
        return dict(zip(words, self._naming.names(words, marks), strict=True))

    def common_words(self) -> set[str]:
        """Return the words whose spelling may be stored."""
        return {name for name in self.names().values() if not is_hashed(name)}

    def stored_counts(self, names: Mapping[str, str] | None = None) -> Counter[str]:
        """Return the counts by stored name. The few words that share a hash become one."""
        names = names or self.names()
        return sum_by_name(map(names.__getitem__, self.counts), self.counts.values())


def sum_by_name(names: Iterable[str], counts: Iterable[int]) -> Counter[str]:
    """Return the total count of each name."""
    totals: dict[str, int] = {}
    for name, count in zip(names, counts, strict=True):
        totals[name] = totals.get(name, 0) + count
    return Counter(totals)
