"""The sparse features of a linear model."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

from learningmachine.data.arrays import Array, Arrays, Columns
from learningmachine.data.featurizers.ngrams import (
    UNITS,
    NGramIds,
    squared_lengths,
    weighted,
    with_data,
    with_unit_rows,
)
from learningmachine.data.text.ngrams import (
    Matrix,
    Tally,
    character_ngrams,
    count_matrix,
    keys_of,
    sparse,
    texts_with,
    word_counts,
    word_ngrams,
)
from learningmachine.data.text.tokens import Tokens
from learningmachine.registry import FEATURIZER_OF, FEATURIZERS


@FEATURIZERS.register("tfidf")
@dataclass(eq=False)
class WordTfIdf(NGramIds):
    """A batch holds each example's `ids` and `weights`, between two of the `offsets`.

    A word that has an id stands for its character n-grams too, by `expansion`. Only a word that
    has none is spelt out in them, so an example has about two ids a token.
    """

    def collate(self, columns: Columns) -> Arrays:
        ids, weights = columns["ids"], columns["weights"]
        return {
            "ids": ids.values.astype(np.int64),
            "weights": weights.values,
            "offsets": ids.offsets,
        }

    def expansion(self) -> Matrix:
        """`[ids, ids]`: each id's own feature, and for a word those of its characters."""
        if not any(self.state["groups"]):
            return sparse().eye_array(self.size, dtype=np.float32, format="csr")
        names = list(self.state["groups"][0])
        words = np.flatnonzero([" " not in name for name in names])
        one = self._spelt(
            [names[word] for word in words.tolist()], words, sum(map(len, self._known))
        )
        return sparse().block_diag([one] * self.texts, "csr") + sparse().eye_array(
            self.size, dtype=np.float32
        )

    def _candidates(self, tally: Tally, unit: str, least: int) -> Counter[str]:
        """`min_count` is for runs of words, most of which occur once and tell nothing."""
        if unit == "characters":
            return tally.commonest(1)
        return tally.commonest(max(least, self.min_count), least_of_one_word=least)

    def _texts_with(self, counts: Matrix, tokens: Tokens, unit: str) -> Array:
        """A text counts once for each of its words that has the characters."""
        if unit == "words":
            return texts_with(counts)
        return texts_with(word_counts(tokens)) @ counts.sign().astype(np.int64)

    def _idf(self, texts: Array) -> Array:
        return super()._idf(np.minimum(texts, self.state["texts"]))

    def _bag(self, tokens: Tokens) -> Matrix:
        known, width = self._known[0], sum(map(len, self._known))
        found = word_ngrams(tokens, self.groups[0][1])
        counts = found.counted(known.find(found.keys), width)
        bag = with_data(counts, (1 + np.log(counts.data)) * self._idfs[0][counts.indices])

        unknown = np.flatnonzero(known.find(keys_of(tokens.words)) < 0)
        numbers = np.full(len(tokens.words), -1)
        numbers[unknown] = np.arange(len(unknown))
        places = np.flatnonzero((numbers := numbers[tokens.ids.values]) >= 0)
        counts = count_matrix(
            tokens.ids.owners[places], numbers[places], (len(tokens), len(unknown))
        )
        rest = with_data(counts, (1 + np.log(counts.data)) * self._idf(np.ones(1)))
        words = [tokens.words[word] for word in unknown.tolist()]
        spelt = rest @ self._spelt(words, np.arange(len(words)), len(words))
        spelt.sort_indices()
        return with_unit_rows(bag + spelt, squared_lengths(bag) + squared_lengths(rest))

    def _spelt(self, words: list[str], rows: Array, height: int) -> Matrix:
        """`[height, ids]`, with the character n-grams of each word in its item of `rows`."""
        known, first = self._known[1], len(self._known[0])
        found = character_ngrams(words, self.groups[1][1])
        places = known.find(found.keys)
        met = np.flatnonzero(places >= 0)
        counts = count_matrix(rows[found.owners[met]], places[met], (height, len(known)))
        spelt = weighted(counts, self._idfs[1])
        parts = (spelt.data, spelt.indices + first, spelt.indptr)
        return sparse().csr_array(parts, shape=(height, first + len(known)))


@FEATURIZER_OF.register("TfIdf")
def _for_tfidf(inputs: int, options: dict[str, Any]) -> WordTfIdf:
    groups = [(unit, options[unit]) for unit in UNITS]
    return WordTfIdf(groups, options["min_count"], options["max_ngrams"], texts=inputs)
