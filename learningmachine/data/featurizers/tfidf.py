"""The sparse features of a linear model."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from learningmachine.config.sections import InputSection
from learningmachine.data.arrays import Array, Arrays, Columns
from learningmachine.data.featurizers.ngrams import (
    UNITS,
    NGramIds,
    squared_lengths,
    tfidf_weights,
    with_data,
    with_unit_rows,
)
from learningmachine.data.text.ngrams import (
    KeyIndex,
    Matrix,
    character_ngrams,
    count_matrix,
    document_frequencies,
    is_hashed,
    keys_of,
    sparse,
    word_counts,
    word_ngrams,
)
from learningmachine.data.text.tokens import Tokens
from learningmachine.registry import FEATURIZER_OF, FEATURIZERS


@FEATURIZERS.register("tfidf")
@dataclass(eq=False)
class WordTfIdf(NGramIds):
    """Encodes a text as TF-IDF `ids` and `weights`, between two of a batch's `offsets`.

    A word that has an id stands for its character n-grams too, by `expansion`. Only a word that
    has none is spelt out in them, so an example has about two ids a token.
    """

    idf_power: float = 1.0

    def collate(self, columns: Columns) -> Arrays:
        ids, weights = columns["ids"], columns["weights"]
        return {
            "ids": ids.values.astype(np.int64),
            "weights": weights.values,
            "offsets": ids.offsets,
        }

    def fit(self, inputs: Sequence[InputSection]) -> dict[str, Any]:
        state, tally = super().fit(inputs), self._seen[0]
        # `expansion` needs the spellings of the rare words too, which the state must not have.
        places = KeyIndex(list(state["groups"][0])).find(keys_of(tally.spellings.tolist()))
        words = [w for w in tally.spellings[places >= 0] if " " not in w and not is_hashed(w)]
        self.vectors_found = np.frombuffer(json.dumps(words).encode(), np.uint8)
        return state

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        vars(self).pop("expansion", None)

    @cached_property
    def expansion(self) -> Matrix:
        """The `[ids, ids]` matrix that maps an id to itself and a word to its characters.

        Only a featurizer that was fitted has this, and no stored one.
        """
        if not any(self.state["groups"]):
            return sparse().eye_array(self.size, dtype=np.float32, format="csr")
        assert self.vectors_found is not None
        words = json.loads(self.vectors_found.tobytes())
        word_ids = self._indexes[0].find(keys_of(words))
        block = self._character_features(words, word_ids, sum(map(len, self._indexes)))
        identity = sparse().eye_array(self.size, dtype=np.float32)
        return sparse().block_diag([block] * self.texts, "csr") + identity

    def _fewest_texts(self, unit: str, is_word: Array, input_min: int) -> Array | int:
        """Return how many texts must have each n-gram. `min_count` is only for runs of words."""
        if unit == "characters":
            return 1
        return np.where(is_word, input_min, max(input_min, self.min_count))

    def _count_texts(self, counts: Matrix, tokens: Tokens, unit: str) -> Array:
        """Count each n-gram's texts. For characters, a text counts once for each word with them."""
        if unit == "words":
            return document_frequencies(counts)
        return document_frequencies(word_counts(tokens)) @ counts.sign().astype(np.int64)

    def _idf(self, texts: Array) -> Array:
        return super()._idf(np.minimum(texts, self.state["texts"]))

    def _bag(self, tokens: Tokens) -> Matrix:
        """Return the TF-IDF weights of each text. Unknown words count by their spelling."""
        known, width = self._indexes[0], sum(map(len, self._indexes))
        sizes, word_ids = self.groups[0][1], known.find(keys_of(tokens.words))
        runs = word_ngrams(tokens, [size for size in sizes if size > 1])
        counts = runs.counted(known.find(runs.keys), width)
        if 1 in sizes:  # looked up once for each distinct word
            counts += _count_words(tokens, word_ids, width)
        bag = with_data(counts, self._word_weights(counts.data, self._idfs[0][counts.indices]))

        unknown = np.flatnonzero(word_ids < 0)
        numbers = np.full(len(tokens.words), -1)
        numbers[unknown] = np.arange(len(unknown))
        counts = _count_words(tokens, numbers, len(unknown))
        unknown_bag = with_data(counts, self._word_weights(counts.data, self._idf(np.ones(1))))
        words = [tokens.words[word] for word in unknown.tolist()]
        spelt = unknown_bag @ self._character_features(words, np.arange(len(words)), len(words))
        spelt.sort_indices()
        return with_unit_rows(bag + spelt, squared_lengths(bag) + squared_lengths(unknown_bag))

    def _word_weights(self, counts: Array, idfs: Array) -> Array:
        return (1 + np.log(counts)) * idfs**self.idf_power

    def _character_features(self, words: list[str], rows: Array, height: int) -> Matrix:
        """Return `[height, ids]`, with each word's character n-grams in its item of `rows`."""
        known, first = self._indexes[1], len(self._indexes[0])
        ngrams = character_ngrams(words, self.groups[1][1])
        places = known.find(ngrams.keys)
        hits = np.flatnonzero(places >= 0)
        counts = count_matrix(rows[ngrams.owners[hits]], places[hits], (height, len(known)))
        spelt = tfidf_weights(counts, self._idfs[1])
        parts = (spelt.data, spelt.indices + first, spelt.indptr)
        return sparse().csr_array(parts, shape=(height, first + len(known)))


def _count_words(tokens: Tokens, columns: Array, width: int) -> Matrix:
    """Return `[texts, width]` counts by the column of each word, unless that is negative."""
    by_token = columns.take(tokens.ids.values)
    places = np.flatnonzero(by_token >= 0)
    return count_matrix(tokens.ids.owners[places], by_token[places], (len(tokens), width))


@FEATURIZER_OF.register("TfIdf")
def _for_tfidf(inputs: int, options: dict[str, Any]) -> WordTfIdf:
    groups = [(unit, options[unit]) for unit in UNITS]
    limits = options["min_count"], options["max_ngrams"]
    return WordTfIdf(groups, *limits, texts=inputs, idf_power=options["idf_power"])
