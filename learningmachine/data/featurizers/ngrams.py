"""Bags of n-grams weighted by TF-IDF, and the overlap of two texts' bags."""

import functools
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np

from learningmachine.config.sections import InputSection
from learningmachine.data.arrays import Array, Arrays, Columns, Ragged
from learningmachine.data.featurizers.featurizer import Prunable
from learningmachine.data.text import rare_words
from learningmachine.data.text.ngrams import (
    KeyIndex,
    Matrix,
    Occurrences,
    Tally,
    character_ngrams,
    document_frequencies,
    sparse,
    word_counts,
    word_ngrams,
)
from learningmachine.data.text.tokens import Tokens
from learningmachine.data.text.vocabulary import commonest, vocabulary_limits
from learningmachine.registry import FEATURIZER_OF, FEATURIZERS

UNITS = ("words", "characters")


def inverse_frequency(documents: Array, total: int) -> Array:
    """Return the smoothed IDF, from the number of texts that hold each n-gram."""
    return (1 + np.log((1 + total) / (1 + documents))).astype(np.float32)


def tfidf_weights(counts: Matrix, idf: Array) -> Matrix:
    """Return the sublinear TF-IDF of counts, with each row scaled to length 1."""
    return with_unit_rows(with_data(counts, (1 + np.log(counts.data)) * idf[counts.indices]))


def with_data(matrix: Matrix, data: Array) -> Matrix:
    """Return a sparse matrix that has other values in the same cells."""
    return sparse().csr_array((data, matrix.indices, matrix.indptr), shape=matrix.shape)


def squared_lengths(matrix: Matrix) -> Array:
    """Return the squared Euclidean length of each row."""
    return with_data(matrix, matrix.data**2).sum(axis=1)


def with_unit_rows(matrix: Matrix, squares: Array | None = None) -> Matrix:
    """Divide each row by its length, or by the root of its item of `squares`."""
    lengths = np.sqrt(squared_lengths(matrix) if squares is None else squares)
    return with_data(matrix, matrix.data / np.repeat(lengths, np.diff(matrix.indptr)))


def as_columns(matrix: Matrix) -> Columns:
    """Return a sparse matrix as the `ids` and `weights` of each row."""
    ids = Ragged(matrix.indices.astype(np.int32, copy=False), matrix.indptr.astype(np.int64))
    return {"ids": ids, "weights": ids.with_values(matrix.data.astype(np.float32, copy=False))}


def _find_ngrams(tokens: Tokens, unit: str, sizes: Sequence[int]) -> Occurrences:
    return word_ngrams(tokens, sizes) if unit == "words" else character_ngrams(tokens.words, sizes)


def _by_text(counts: Matrix, tokens: Tokens, unit: str) -> Matrix:
    """Return n-gram counts per text. Characters are counted per distinct word, and summed here."""
    if unit == "words":
        return counts
    # By columns, and then by rows: that orders each row's ids in less time than a sort.
    return (counts.tocsc().T @ word_counts(tokens).tocsc().T).T.tocsr()


@dataclass(eq=False)
class CountedNGrams(Prunable):
    """Learns in how many training texts each n-gram occurs, for groups of n-gram sizes.

    Rare ones are hashed or left out, by the rules of `rare_words`.
    """

    padded = False

    groups: Sequence[tuple[str, Sequence[int]]]
    min_count: int = 1
    max_ngrams: int | None = None

    def __post_init__(self) -> None:
        self._text_count = 0
        self.restore({"texts": 0, "groups": [{} for _ in self.groups]})

    def inherit(self, state: dict[str, Any]) -> None:
        self._text_count = state["texts"]
        for number, group in enumerate(state["groups"][: len(self.groups)]):
            self._seen[number].update(group)
            self._namings[number] = rare_words.Naming(group, rare_words.is_protected(state))

    def observe(self, *fields: Tokens) -> None:
        for tokens in fields:
            self._text_count += len(tokens)
            row_marks = rare_words.text_marks(tokens)
            marks = {"words": row_marks, "characters": rare_words.word_marks(tokens, row_marks)}
            for seen, (unit, sizes) in zip(self._seen, self.groups, strict=True):
                count = functools.partial(self._count_texts, tokens=tokens, unit=unit)
                seen.add(_find_ngrams(tokens, unit, sizes), count, marks[unit])

    def fit(self, inputs: Sequence[InputSection]) -> dict[str, Any]:
        min_count, max_vocab = vocabulary_limits(inputs)
        groups = []
        for tally, naming, (unit, _) in zip(self._seen, self._namings, self.groups, strict=True):
            is_word = np.zeros(len(tally.counts), bool)
            if unit == "words":
                is_word[:] = [" " not in spelling for spelling in tally.spellings]
            kept = is_word | naming.keeps_runs(tally.spellings, tally.marks, unit)
            kept &= tally.counts >= self._fewest_texts(unit, is_word, min_count)
            names = naming.names(tally.spellings[kept].tolist(), tally.marks[kept])
            counts = rare_words.sum_by_name(names, tally.counts[kept].tolist())
            names = commonest(counts, limit=self.max_ngrams)
            if unit == "words":
                names = names[:max_vocab]
            groups.append({name: counts[name] for name in names})
        return {"texts": self._text_count, "groups": groups} | rare_words.PROTECTED

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        self._seen = [Tally(self.max_ngrams) for _ in self.groups]
        self._namings = [rare_words.Naming() for _ in self.groups]
        self._indexes = [KeyIndex(list(group)) for group in state["groups"]]
        self._idfs = [self._idf(np.fromiter(group.values(), int)) for group in state["groups"]]

    @property
    def entries(self) -> list[tuple[str, int]]:
        return [entry for group in self.state["groups"] for entry in group.items()]

    @property
    def items_of_ids(self) -> Array:
        return np.empty(0, int)

    def state_with(self, kept: Array) -> dict[str, Any]:
        flags = np.split(kept, np.cumsum(list(map(len, self._indexes))))
        pairs = zip(self.state["groups"], flags, strict=False)
        return self.state | {"groups": [dict(compress(old.items(), keep)) for old, keep in pairs]}

    def _fewest_texts(self, unit: str, is_word: Array, input_min: int) -> Array | int:
        """Return how many texts must have each n-gram. `input_min` is the inputs' `min_count`."""
        return max(self.min_count, input_min if unit == "words" else 1)

    def _count_texts(self, counts: Matrix, tokens: Tokens, unit: str) -> Array:
        return document_frequencies(counts if unit == "words" else word_counts(tokens) @ counts)

    def _idf(self, texts: Array) -> Array:
        return inverse_frequency(texts, self.state["texts"])


@dataclass(eq=False)
class NGramIds(CountedNGrams):
    """Gives each n-gram an id, or for a pair two: for the texts' difference and their product."""

    texts: int = 1

    @property
    def size(self) -> int:
        """The number of ids."""
        return max(1, self.texts * sum(map(len, self._indexes)))

    @property
    def names(self) -> list[tuple[int, int, str]]:
        """What each id stands for."""
        ngrams = [(n, name) for n, group in enumerate(self.state["groups"]) for name in group]
        return [(part, n, name) for part in range(self.texts) for n, name in ngrams]

    @property
    def items_of_ids(self) -> Array:
        return np.tile(np.arange(sum(map(len, self._indexes))), self.texts)

    def encode(self, *fields: Tokens) -> Columns:
        first, *others = map(self._bag, fields)
        for second in others:
            first = sparse().hstack([abs(first - second), first * second], "csr")
        return as_columns(first)

    @abstractmethod
    def _bag(self, tokens: Tokens) -> Matrix:
        """Return the TF-IDF weights of the texts, as a sparse `[texts, n-grams]` matrix."""


@FEATURIZERS.register("ngrams")
@dataclass(eq=False)
class NGrams(NGramIds):
    """Encodes a text as a weighted bag of n-grams, for an embedding bag.

    A batch holds its distinct `ids`, and from each of `offsets` an example's `index` and `weights`.
    """

    def collate(self, columns: Columns) -> Arrays:
        used = np.zeros(self.size, dtype=bool)  # quicker than the sort of `np.unique`
        used[columns["ids"].values] = True
        ids = np.flatnonzero(used)
        places = np.empty(self.size, dtype=np.int64)
        places[ids] = np.arange(len(ids))
        return {
            "ids": ids,
            "index": places[columns["ids"].values],
            "weights": columns["weights"].values,
            "offsets": columns["ids"].offsets[:-1],
        }

    def _bag(self, tokens: Tokens) -> Matrix:
        parts = []
        for (unit, sizes), known, idf in zip(self.groups, self._indexes, self._idfs, strict=True):
            ngrams = _find_ngrams(tokens, unit, sizes)
            counts = ngrams.counted(known.find(ngrams.keys), len(known))
            parts.append(tfidf_weights(_by_text(counts, tokens, unit), idf))
        return sparse().hstack(parts, "csr")


@FEATURIZERS.register("overlap")
@dataclass(eq=False)
class SharedNGrams(CountedNGrams):
    """Encodes as `features` how far two texts share n-grams, unseen ones included."""

    products: bool = False

    @property
    def size(self) -> int:
        """The number of features."""
        count = 4 * len(self.groups) + 3
        return count + count * (count + 1) // 2 if self.products else count

    def collate(self, columns: Columns) -> Arrays:
        if not self.products:
            return columns
        features = columns["features"]
        left, right = np.triu_indices(features.shape[1])
        return {"features": np.hstack([features, features[:, left] * features[:, right] / 4])}

    def encode(self, *fields: Tokens) -> Columns:
        features = []
        for (unit, sizes), known, idf in zip(self.groups, self._indexes, self._idfs, strict=True):
            both = [_find_ngrams(tokens, unit, sizes) for tokens in fields]
            keys, columns = np.unique(np.append(both[0].keys, both[1].keys), return_inverse=True)
            idf = np.append(idf, self._idf(np.zeros(1)))[known.find(keys)]
            parts = zip(both, np.split(columns, [len(both[0].keys)]), fields, strict=True)
            first, second = (
                tfidf_weights(_by_text(ngrams.counted(ids, len(keys)), tokens, unit), idf)
                for ngrams, ids, tokens in parts
            )
            shared = (first * second).sign()
            either = first.sign() + second.sign() - shared
            features += [
                (first * second).sum(axis=1),
                (first * first * shared).sum(axis=1),  # the share of the first that the second has
                (second * second * shared).sum(axis=1),
                shared.sum(axis=1) / np.maximum(either.sum(axis=1), 1),
            ]
        lengths = [np.log1p(tokens.ids.lengths) for tokens in fields]
        features += [lengths[0] / 4, lengths[1] / 4, abs(lengths[0] - lengths[1])]
        return {"features": 4 * np.stack(features, axis=1).astype(np.float32) - 2}


@FEATURIZER_OF.register("NGramBag")
def _for_bag(inputs: int, options: dict[str, Any]) -> NGrams:
    groups = [(unit, options[unit]) for unit in UNITS]
    return NGrams(groups, options["min_count"], options["max_ngrams"], texts=inputs)


@FEATURIZER_OF.register("Overlap")
def _for_overlap(inputs: int, options: dict[str, Any]) -> SharedNGrams:
    groups = [(unit, [size]) for unit in UNITS for size in options[unit]]
    return SharedNGrams(groups, max_ngrams=200_000, products=options["products"])
