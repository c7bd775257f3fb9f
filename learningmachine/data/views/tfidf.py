"""Count the n-grams of texts, and weigh them by TF-IDF."""

import importlib
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from learningmachine.data.arrays.ragged import Array, Ragged
from learningmachine.data.text.tokens import Tokens


def sparse() -> Any:
    """SciPy's sparse matrices. They are slow to import, and many models do without."""
    return importlib.import_module("scipy.sparse")


class Counts(NamedTuple):
    """How often each text holds each n-gram: `matrix[text, n]` is about `names[n]`."""

    names: list[str]
    matrix: Any

    def documents(self) -> Counter[str]:
        """In how many of the texts each n-gram occurs."""
        counts = np.bincount(self.matrix.indices, minlength=len(self.names)).tolist()
        return Counter({name: n for name, n in zip(self.names, counts, strict=True) if n})

    def in_columns(self, columns: Array, width: int) -> Any:
        """Move each n-gram to its item of `columns`, and drop those whose column is negative."""
        kept = np.flatnonzero(columns >= 0)
        return self.matrix @ _ones(kept, columns[kept], (len(self.names), width))


def word_ngrams(tokens: Tokens, sizes: Sequence[int]) -> Counts:
    """Runs of `n` tokens, for each `n` of `sizes`."""
    ids, owners = tokens.ids.values.astype(np.int64), tokens.ids.owners
    names: list[str] = []
    rows, columns = [owners[:0]], [ids[:0]]
    starts, grams, spellings = np.arange(len(ids)), ids, tokens.words
    remaining = tokens.ids.lengths[owners] - tokens.ids.positions
    for size in range(1, max(sizes, default=0) + 1):
        if size > 1:  # each n-gram is a shorter one and the word after it
            fits = remaining[starts] >= size
            starts = starts[fits]
            keys = grams[fits] * len(tokens.words) + ids[starts + size - 1]
            distinct, grams = np.unique(keys, return_inverse=True)
            parts = (divmod(key, len(tokens.words)) for key in distinct.tolist())
            spellings = [f"{spellings[head]} {tokens.words[last]}" for head, last in parts]
        if size in sizes:
            rows.append(owners[starts])
            columns.append(grams + len(names))
            names += spellings
    shape = (len(tokens), len(names))
    return Counts(names, _ones(np.concatenate(rows), np.concatenate(columns), shape))


def character_ngrams(tokens: Tokens, sizes: Sequence[int]) -> Counts:
    """Runs of `n` characters within a token, which has a space at each end."""
    names: dict[str, int] = {}
    by_word = Ragged.from_lists(
        [
            [
                names.setdefault(spaced[start : start + size], len(names))
                for size in sizes
                for start in range(len(spaced) - size + 1)
            ]
            for spaced in (f" {word} " for word in tokens.words)
        ]
    )
    words_in_texts = _ones(tokens.ids.owners, tokens.ids.values, (len(tokens), len(by_word)))
    grams_in_words = _ones(by_word.owners, by_word.values, (len(by_word), len(names)))
    return Counts(list(names), words_in_texts @ grams_in_words)


def inverse_frequency(documents: Array, total: int) -> Array:
    """Smoothed IDF, from the number of texts that hold each n-gram."""
    return (1 + np.log((1 + total) / (1 + documents))).astype(np.float32)


def weighted(counts: Any, idf: Array) -> Any:
    """Sublinear TF-IDF, with each row scaled to length 1."""
    counts.sort_indices()
    values = (1 + np.log(counts.data)) * idf[counts.indices]
    owners = Ragged(values, counts.indptr).owners
    norms = np.sqrt(np.bincount(owners, values**2, minlength=counts.shape[0]))
    values = (values / norms[owners]).astype(np.float32)
    return sparse().csr_array((values, counts.indices, counts.indptr), shape=counts.shape)


def _ones(rows: Array, columns: Array, shape: tuple[int, int]) -> Any:
    return sparse().csr_array((np.ones(len(rows), dtype=np.float32), (rows, columns)), shape=shape)
