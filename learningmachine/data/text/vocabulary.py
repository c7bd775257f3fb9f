"""The words that a model knows."""

from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from learningmachine.config.sections import InputSection
from learningmachine.data.arrays import Array
from learningmachine.data.text.ngrams import hashed, is_hashed

PADDING, UNKNOWN = 0, 1
RESERVED = 2


def commonest(counts: Counter[str], min_count: int = 1, limit: int | None = None) -> list[str]:
    """Return words by falling count. Ties go by spelling, so the order of rows does not matter."""
    frequent = sorted(word for word, count in counts.items() if count >= min_count)
    return sorted(frequent, key=counts.__getitem__, reverse=True)[:limit]


def vocabulary_limits(inputs: Sequence[InputSection]) -> tuple[int, int | None]:
    """Return the most generous `min_count` and `max_vocab` of inputs that share a vocabulary."""
    sizes = [cfg.max_vocab or 0 for cfg in inputs]
    min_count = min((cfg.min_count for cfg in inputs), default=1)
    return min_count, max(sizes, default=None) if all(sizes) else None


class Vocabulary:
    """Ids for words, each known by its spelling or by its hash.

    The first two ids stand for padding and for any unknown word.
    """

    def __init__(self, words: Iterable[str] = ()) -> None:
        self.words = list(words)
        self._ids = {word: number for number, word in enumerate(self.words, RESERVED)}
        self._has_hashes = any(map(is_hashed, self.words))

    def __len__(self) -> int:
        return RESERVED + len(self.words)

    @property
    def names(self) -> list[int | str]:
        """What each id stands for. The reserved ones stand for themselves."""
        return [*range(RESERVED), *self.words]

    def ids(self, words: Sequence[str]) -> Array:
        """Return the id of each word: that of its spelling, else of its hash, else `UNKNOWN`."""
        find = self._ids.get
        ids = np.array([find(word, UNKNOWN) for word in words], dtype=np.int32)
        if self._has_hashes:
            missing = np.flatnonzero(ids == UNKNOWN).tolist()
            ids[missing] = [find(name, UNKNOWN) for name in hashed([words[n] for n in missing])]
        return ids
