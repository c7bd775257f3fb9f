"""Which tokens of a text occur in another."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from learningmachine.config.sections import InputSection
from learningmachine.data.arrays import Array, Arrays, Columns, Ragged
from learningmachine.data.featurizers.featurizer import Featurizer
from learningmachine.data.text.ngrams import texts_with, word_counts
from learningmachine.data.text.rare_words import (
    PROTECTED,
    WordCounter,
    is_protected,
    text_marks,
    word_marks,
)
from learningmachine.data.text.tokens import Tokens
from learningmachine.data.text.vocabulary import RESERVED, Vocabulary, commonest
from learningmachine.registry import FEATURIZER_OF, FEATURIZERS

_STEM_LENGTH = 5
_STEMS_KEPT = 20_000
_REACHES = (3, 8, 20)
_SENTENCE_ENDS = frozenset(".!?。！？।")


def _stem(word: str) -> str:
    return word.lower().removesuffix("s")[:_STEM_LENGTH]


@FEATURIZERS.register("matches")
@dataclass(eq=False)
class Matches(Featurizer):
    """A batch holds `features` for each token of the first text, and a `mask`."""

    size = 8 + 2 * len(_REACHES)

    def __post_init__(self) -> None:
        self._seen = WordCounter()
        self._texts = 0

    def inherit(self, state: dict[str, Any]) -> None:
        self._seen.inherit(state["stems"], protected=is_protected(state))
        self._texts = state["texts"]

    def observe(self, *fields: Tokens) -> None:
        for tokens in fields:
            stems = Tokens.from_lists([list(map(_stem, tokens.words))])
            by_stem = Tokens(stems.words, tokens.mapped(stems.ids.values))
            marks = word_marks(by_stem, text_marks(tokens))
            self._seen.add(stems.words, texts_with(word_counts(by_stem)), marks)
            self._texts += len(tokens)

    def fit(self, inputs: Sequence[InputSection]) -> dict[str, Any]:
        counts = self._seen.stored_counts()
        stems = {stem: counts[stem] for stem in commonest(counts, limit=_STEMS_KEPT)}
        return {"texts": self._texts, "stems": stems} | PROTECTED

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        self._stems = Vocabulary(state["stems"])
        self._texts_by_id = np.array([0] * RESERVED + list(state["stems"].values()))

    def encode(self, *fields: Tokens) -> Columns:
        text, other = fields
        owners = text.ids.owners
        exact, caseless = (np.isin(*_keys(text, other, form)) for form in (str, str.lower))
        stems, other_stems = _keys(text, other, _stem)
        shared, rarity = np.isin(stems, other_stems), self._rarity(text)
        whole = np.bincount(other.ids.owners, self._rarity(other), len(other))[owners]
        share = shared * rarity / np.maximum(whole, 1e-6)  # of the other text's rare words

        # A word that a text repeats tells less about where in it to look.
        _, kinds, repeats = np.unique(stems, return_inverse=True, return_counts=True)
        telling = text.ids.with_values(share / np.sqrt(repeats[kinds]))
        in_sentence = _by_sentence(text, kinds, share)
        best = np.zeros(len(text))
        np.maximum.at(best, owners, in_sentence)
        features = [exact, caseless, shared, rarity, 4 * telling.values, 2 * in_sentence]
        features += [
            in_sentence / np.maximum(best[owners], 1e-6),
            in_sentence > best[owners] - 1e-9,
        ]
        features += [3 * side for reach in _REACHES for side in _around(telling, reach)]
        return {"features": text.ids.with_values(np.stack(features, axis=1).astype(np.float16))}

    def collate(self, columns: Columns) -> Arrays:
        features = columns["features"]
        return {"features": features.padded().astype(np.float32), "mask": features.mask()}

    def _rarity(self, tokens: Tokens) -> Array:
        """From near 0 for a word that every text has, to 1 for one that none had."""
        texts = self._texts_by_id[self._stems.ids(list(map(_stem, tokens.words)))]
        total = self.state["texts"] + 2
        return tokens.mapped(np.log(total / (1 + texts)) / np.log(total)).values


def _keys(text: Tokens, other: Tokens, form: Callable[[str], str]) -> tuple[Array, Array]:
    """For each token of each text, a number that stands for its row and its form."""
    forms = Tokens.from_lists([list(map(form, tokens.words)) for tokens in (text, other)])
    first, second = (
        tokens.ids.owners * len(forms.words) + tokens.mapped(ids).values
        for tokens, ids in zip((text, other), forms.ids, strict=True)
    )
    return first, second


def _by_sentence(text: Tokens, kinds: Array, share: Array) -> Array:
    """At each token, the sum of `share` over the distinct words of its sentence."""
    ends = text.mapped(np.array([word in _SENTENCE_ENDS for word in text.words], dtype=bool))
    sentences = np.cumsum(np.roll(ends.values, 1) | (ends.positions == 0))
    _, firsts = np.unique(sentences * len(kinds) + kinds, return_index=True)
    return np.bincount(sentences[firsts], share[firsts])[sentences]


def _around(per_token: Ragged, reach: int) -> tuple[Array, Array]:
    """The sums over so many tokens before each token, and over as many after it."""
    sums = np.concatenate([[0], np.cumsum(per_token.values)])
    here, owners = np.arange(len(per_token.values)), per_token.owners
    start = np.maximum(here - reach, per_token.offsets[owners])
    stop = np.minimum(here + 1 + reach, per_token.offsets[owners + 1])
    return sums[here] - sums[start], sums[stop] - sums[here + 1]


FEATURIZER_OF.register("WordMatch")(lambda inputs, options: Matches())
