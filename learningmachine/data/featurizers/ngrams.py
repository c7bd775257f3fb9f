"""Bags of n-grams weighted by TF-IDF, and the overlap of two texts' bags."""

import importlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from learningmachine.config.sections import InputSection
from learningmachine.data.arrays import Array, Arrays, Columns, Ragged
from learningmachine.data.featurizers.featurizer import Featurizer
from learningmachine.data.text.tokens import Tokens
from learningmachine.data.text.vocabulary import commonest, limits_of
from learningmachine.registry import FEATURIZER_OF, FEATURIZERS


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
            cfg = grams[fits] * len(tokens.words) + ids[starts + size - 1]
            distinct, grams = np.unique(cfg, return_inverse=True)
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


_COUNTED_PER_KEPT = 5  # past this the rarest are forgotten, so that memory has a bound
_COUNTERS = {"words": word_ngrams, "characters": character_ngrams}


@dataclass(eq=False)
class _TfIdf(Featurizer):
    """Learns in how many training texts each n-gram occurs, for groups of n-gram sizes."""

    padded = False

    groups: Sequence[tuple[str, Sequence[int]]]
    min_count: int = 1
    max_ngrams: int | None = None

    def __post_init__(self) -> None:
        self._seen: list[Counter[str]] = [Counter() for _ in self.groups]
        self._texts = 0
        self.restore(self.fit([]))

    def inherit(self, state: dict[str, Any]) -> None:
        self._texts = state["texts"]
        for seen, group in zip(self._seen, state["groups"], strict=False):
            seen.update(group)

    def observe(self, *fields: Tokens) -> None:
        for tokens in fields:
            self._texts += len(tokens)
            for seen, (unit, sizes) in zip(self._seen, self.groups, strict=True):
                seen.update(_COUNTERS[unit](tokens, sizes).documents())
                if self.max_ngrams and len(seen) > _COUNTED_PER_KEPT * self.max_ngrams:
                    for name, _ in seen.most_common()[2 * self.max_ngrams :]:
                        del seen[name]

    def fit(self, inputs: Sequence[InputSection]) -> dict[str, Any]:
        least, most = limits_of(inputs)
        groups = []
        for seen, (unit, _) in zip(self._seen, self.groups, strict=True):
            names = commonest(seen, self.min_count, self.max_ngrams)
            if unit == "words":
                names = [name for name in names if seen[name] >= least][:most]
            groups.append({name: seen[name] for name in names})
        return {"texts": self._texts, "groups": groups}

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        self._seen = [Counter() for _ in self.groups]

    def _idf(self, documents: Sequence[int]) -> Array:
        return inverse_frequency(np.array(documents), self.state["texts"])


@FEATURIZERS.register("ngrams")
@dataclass(eq=False)
class NGrams(_TfIdf):
    """A batch holds its distinct n-gram `ids`, and each example's `index` and `weights` from
    its item of `offsets` on. Of two texts it holds their difference, then their product.
    """

    texts: int = 1

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        self._columns = [{name: n for n, name in enumerate(group)} for group in state["groups"]]
        self._idfs = [self._idf(list(group.values())) for group in state["groups"]]

    @property
    def size(self) -> int:
        """The number of ids."""
        return max(1, self.texts * sum(map(len, self._columns)))

    @property
    def names(self) -> list[tuple[int, int, str]]:
        """What each id stands for."""
        groups = list(enumerate(self._columns))
        return [(part, n, name) for part in range(self.texts) for n, own in groups for name in own]

    def encode(self, *fields: Tokens) -> Columns:
        bags = [self._bags(tokens) for tokens in fields]
        bag = (
            sparse().hstack([abs(bags[0] - bags[1]), bags[0] * bags[1]], "csr")
            if bags[1:]
            else bags[0]
        )
        ids = Ragged(bag.indices.astype(np.int32), bag.indptr.astype(np.int64))
        return {"ids": ids, "weights": ids.with_values(bag.data.astype(np.float32))}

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

    def _bags(self, tokens: Tokens) -> Any:
        parts = []
        for (unit, sizes), known, idf in zip(self.groups, self._columns, self._idfs, strict=True):
            counts = _COUNTERS[unit](tokens, sizes)
            columns = np.array([known.get(name, -1) for name in counts.names], dtype=np.int64)
            parts.append(weighted(counts.in_columns(columns, len(known)), idf))
        return sparse().hstack(parts, "csr")


@FEATURIZERS.register("overlap")
@dataclass(eq=False)
class SharedNGrams(_TfIdf):
    """A batch holds `features`: how far two texts share n-grams, unseen ones included."""

    @property
    def size(self) -> int:
        """The number of features."""
        return 4 * len(self.groups) + 3

    def encode(self, *fields: Tokens) -> Columns:
        features = []
        for (unit, sizes), known in zip(self.groups, self.state["groups"], strict=True):
            both = [_COUNTERS[unit](tokens, sizes) for tokens in fields]
            columns = {n: c for c, n in enumerate(dict.fromkeys(both[0].names + both[1].names))}
            idf = self._idf([known.get(name, 0) for name in columns])
            first, second = (
                weighted(
                    counts.in_columns(np.array([columns[n] for n in counts.names], int), len(idf)),
                    idf,
                )
                for counts in both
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
    groups = [(unit, options[unit]) for unit in _COUNTERS]
    return NGrams(groups, options["min_count"], options["max_ngrams"], texts=inputs)


@FEATURIZER_OF.register("Overlap")
def _for_overlap(inputs: int, options: dict[str, Any]) -> SharedNGrams:
    groups = [(unit, [size]) for unit in _COUNTERS for size in options[unit]]
    return SharedNGrams(groups, max_ngrams=200_000)
