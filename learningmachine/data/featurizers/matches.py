"""The featurizer that tells which tokens of a text occur in another."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from learningmachine.config.sections import InputSection
from learningmachine.data.arrays import Array, Arrays, Columns, Ragged
from learningmachine.data.featurizers.featurizer import Featurizer
from learningmachine.data.text import rare_words
from learningmachine.data.text.ngrams import document_frequencies, word_counts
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
    """Encodes how each token of a text matches another text, as `features` and a `mask`."""

    size = 8 + 2 * len(_REACHES)

    def __post_init__(self) -> None:
        self._seen = rare_words.WordCounter()
        self._text_count = 0

    def inherit(self, state: dict[str, Any]) -> None:
        self._seen.inherit(state["stems"], protected=rare_words.is_protected(state))
        self._text_count = state["texts"]

    def observe(self, *fields: Tokens) -> None:
        for tokens in fields:
            stems = Tokens.from_lists([list(map(_stem, tokens.words))])
            by_stem = Tokens(stems.words, tokens.mapped(stems.ids.values))
            marks = rare_words.word_marks(by_stem, rare_words.text_marks(tokens))
            self._seen.add(stems.words, document_frequencies(word_counts(by_stem)), marks)
            self._text_count += len(tokens)

    def fit(self, inputs: Sequence[InputSection]) -> dict[str, Any]:
        counts = self._seen.stored_counts()
        stems = {stem: counts[stem] for stem in commonest(counts, limit=_STEMS_KEPT)}
        return {"texts": self._text_count, "stems": stems} | rare_words.PROTECTED

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        self._stems = Vocabulary(state["stems"])
        self._texts_by_id = np.array([0] * RESERVED + list(state["stems"].values()))

    def encode(self, *fields: Tokens) -> Columns:
        text, other = fields
        owners = text.ids.owners
        exact, caseless = (np.isin(*_match_keys(text, other, form)) for form in (str, str.lower))
        stems, other_stems = _match_keys(text, other, _stem)
        shared, rarity = np.isin(stems, other_stems), self._rarity(text)
        total_rarity = np.bincount(other.ids.owners, self._rarity(other), len(other))[owners]
        share = shared * rarity / np.maximum(total_rarity, 1e-6)  # of the other text's rare words

        # A word that a text repeats tells less about where in it to look.
        _, stem_ids, repeats = np.unique(stems, return_inverse=True, return_counts=True)
        evidence = text.ids.with_values(share / np.sqrt(repeats[stem_ids]))
        in_sentence = _sentence_sums(text, stem_ids, share)
        best = np.zeros(len(text))
        np.maximum.at(best, owners, in_sentence)
        features = [exact, caseless, shared, rarity, 4 * evidence.values, 2 * in_sentence]
        row_best = best[owners]
        features += [in_sentence / np.maximum(row_best, 1e-6), in_sentence > row_best - 1e-9]
        features += [3 * side for reach in _REACHES for side in _window_sums(evidence, reach)]
        return {"features": text.ids.with_values(np.stack(features, axis=1).astype(np.float16))}

    def collate(self, columns: Columns) -> Arrays:
        features = columns["features"]
        return {"features": features.padded().astype(np.float32), "mask": features.mask()}

    def _rarity(self, tokens: Tokens) -> Array:
        """Return each token's IDF: near 0 for a word in every text, and 1 for an unseen one."""
        texts = self._texts_by_id[self._stems.ids(list(map(_stem, tokens.words)))]
        total = self.state["texts"] + 2
        return tokens.mapped(np.log(total / (1 + texts)) / np.log(total)).values


def _match_keys(text: Tokens, other: Tokens, form: Callable[[str], str]) -> tuple[Array, Array]:
    """Return for each token of both texts a number that stands for its row and its form."""
    forms = Tokens.from_lists([list(map(form, tokens.words)) for tokens in (text, other)])
    first, second = (
        tokens.ids.owners * len(forms.words) + tokens.mapped(ids).values
        for tokens, ids in zip((text, other), forms.ids, strict=True)
    )
    return first, second


def _sentence_sums(text: Tokens, stem_ids: Array, share: Array) -> Array:
    """Return at each token the sum of `share` over the distinct words of its sentence."""
    ends = text.mapped(np.array([word in _SENTENCE_ENDS for word in text.words], dtype=bool))
    sentences = np.cumsum(np.roll(ends.values, 1) | (ends.positions == 0))
    _, firsts = np.unique(sentences * len(stem_ids) + stem_ids, return_index=True)
    return np.bincount(sentences[firsts], share[firsts])[sentences]


def _window_sums(per_token: Ragged, reach: int) -> tuple[Array, Array]:
    """Return the sums over the `reach` tokens before each token, and over as many after it."""
    sums = np.concatenate([[0], np.cumsum(per_token.values)])
    here, owners = np.arange(len(per_token.values)), per_token.owners
    start = np.maximum(here - reach, per_token.offsets[owners])
    stop = np.minimum(here + 1 + reach, per_token.offsets[owners + 1])
    return sums[here] - sums[start], sums[stop] - sums[here + 1]


FEATURIZER_OF.register("WordMatch")(lambda inputs, options: Matches())
