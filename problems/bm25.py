"""Okapi BM25, over words, pairs of words and the runs of four characters within words."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from learningmachine.data.arrays import Array, Ragged
from learningmachine.data.text.ngrams import (
    Matrix,
    Occurrences,
    character_ngrams,
    sparse,
    word_counts,
    word_ngrams,
)
from learningmachine.data.text.tokens import Tokens

_SATURATION, _LENGTH_SHARE = 1.2, 0.75  # k1 and b


@dataclass(frozen=True)
class _Field:
    """A kind of term: n-grams of words or characters. Each field is scored independently."""

    of_characters: bool
    size: int
    weight: float

    def ngrams(self, tokens: Tokens) -> Occurrences:
        if self.of_characters:
            return character_ngrams(tokens.words, [self.size])
        return word_ngrams(tokens, [self.size])

    def counts(self, tokens: Tokens, ngrams: Occurrences, columns: Array, width: int) -> Matrix:
        counts = ngrams.counted(columns, width)
        return word_counts(tokens) @ counts if self.of_characters else counts


_FIELDS = (_Field(False, 1, 1.0), _Field(False, 2, 0.3), _Field(True, 4, 0.5))


class Terms(NamedTuple):
    """The terms of some questions, looked up in the index and ready to be scored."""

    weights: list[Matrix]
    """`[questions, terms]` for each field. They put long and short questions on one scale."""
    match_factors: Array
    """Multiplied by a question's factor, a score says how well a text matches the question.

    That match has one scale for few texts and for many. The factor is 0 if there is no word.
    """


class BM25:
    """An inverted index that scores texts against questions. The texts come in chunks."""

    def __init__(self, chunks: Iterable[Tokens]) -> None:
        texts = list(map(_without_punctuation, chunks))
        self._indexes = [_build_index(field, texts) for field in _FIELDS]
        self._text_count = sum(map(len, texts))
        self._word_count = sum(len(tokens.ids.values) for tokens in texts)

    def terms(self, questions: Tokens) -> Terms:
        """Look up the questions' terms in the index."""
        words = _without_punctuation(questions)
        scales = (np.maximum(words.ids.lengths, 1) * np.log1p(self._text_count)) ** -0.5
        highest_idf = _idf(np.array(0), self._text_count)
        weights, total_idf = [], np.zeros(len(words))
        for field, (keys, postings) in zip(_FIELDS, self._indexes, strict=True):
            ngrams = field.ngrams(words)
            places = np.searchsorted(keys, ngrams.keys)
            places[np.append(keys, np.uint64(0))[places] != ngrams.keys] = -1
            places[places == len(keys)] = -1
            present = field.counts(words, ngrams, places, len(keys)).sign()
            weights.append((present * scales.astype(np.float32)[:, None]).tocsr())
            # A term that no text has adds to no score, but it tells of another subject.
            distinct, columns = np.unique(ngrams.keys, return_inverse=True)
            unknown = field.counts(words, ngrams, np.where(places < 0, columns, -1), len(distinct))
            text_counts = postings.indptr[present.indices + 1] - postings.indptr[present.indices]
            present.data = _idf(text_counts, self._text_count)
            idf = present.sum(axis=1) + highest_idf * unknown.sign().sum(axis=1)
            total_idf += field.weight * idf
        # The best score that chance gives grows with the question's terms, and with the texts.
        chance = scales * np.sqrt(total_idf * highest_idf) * np.log1p(self._word_count)
        return Terms(weights, np.divide(1, chance, out=np.zeros(len(words)), where=chance > 0))

    def scores(self, terms: Terms, rows: Array) -> Array:
        """Return the `[rows, texts]` BM25 scores of the questions with these row numbers."""
        scores = np.zeros((len(rows), self._text_count), np.float32)
        for weights, (_, postings) in zip(terms.weights, self._indexes, strict=True):
            queries = weights[rows]
            for total, start, stop in zip(scores, queries.indptr, queries.indptr[1:], strict=False):
                total += postings[queries.indices[start:stop]].T @ queries.data[start:stop]
        return scores


def _idf(texts_with_term: Array, texts: int) -> Array:
    return np.log1p((texts - texts_with_term + 0.5) / (texts_with_term + 0.5))


def _without_punctuation(tokens: Tokens) -> Tokens:
    """Drop punctuation tokens. A question mark is rare in answers, but tells nothing."""
    is_word = np.array([any(map(str.isalnum, word)) for word in tokens.words], bool)
    kept = is_word[tokens.ids.values]
    lengths = np.bincount(tokens.ids.owners[kept], minlength=len(tokens))
    return Tokens(tokens.words, Ragged.from_lengths(tokens.ids.values[kept], lengths))


def _build_index(field: _Field, chunks: list[Tokens]) -> tuple[Array, Matrix]:
    """Return a field's sorted term keys, and its `[terms, texts]` matrix of BM25 weights."""
    keys_by_chunk, parts = [], []
    for tokens in chunks:
        ngrams = field.ngrams(tokens)
        keys, columns = np.unique(ngrams.keys, return_inverse=True)
        keys_by_chunk.append(keys)
        parts.append(field.counts(tokens, ngrams, columns, len(keys)))
    keys, _ = np.unique(np.concatenate(keys_by_chunk), return_counts=True)  # so that it sorts
    for number, (chunk_keys, part) in enumerate(zip(keys_by_chunk, parts, strict=True)):
        new_columns = np.searchsorted(keys, chunk_keys).astype(np.int32)
        cells = part.data, new_columns[part.indices], part.indptr
        parts[number] = sparse().csr_array(cells, shape=(part.shape[0], len(keys)))
    lengths = np.concatenate([part.sum(axis=1) for part in parts])
    postings = sparse().vstack(parts, "csr")
    parts.clear()
    postings = postings.T.tocsr()
    text_counts = np.diff(postings.indptr)
    idf = _idf(text_counts, len(lengths))
    damping = _SATURATION * (1 - _LENGTH_SHARE + _LENGTH_SHARE * lengths / (lengths.mean() or 1))
    postings.data /= postings.data + damping[postings.indices]
    term_weights = (field.weight * (_SATURATION + 1) * idf).astype(np.float32)
    postings.data *= np.repeat(term_weights, text_counts)
    return keys, postings
