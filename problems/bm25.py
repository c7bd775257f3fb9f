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
    """A kind of term. Each is scored as if the texts had no other."""

    of_characters: bool
    size: int
    weight: float

    def found_in(self, tokens: Tokens) -> Occurrences:
        if self.of_characters:
            return character_ngrams(tokens.words, [self.size])
        return word_ngrams(tokens, [self.size])

    def counts(self, tokens: Tokens, found: Occurrences, columns: Array, width: int) -> Matrix:
        counts = found.counted(columns, width)
        return word_counts(tokens) @ counts if self.of_characters else counts


_FIELDS = (_Field(False, 1, 1.0), _Field(False, 2, 0.3), _Field(True, 4, 0.5))


class Terms(NamedTuple):
    """Some questions, ready to be scored."""

    weights: list[Matrix]
    """`[questions, terms]` for each field. They put long and short questions on one scale."""
    match_factors: Array
    """Multiplied by a question's factor, a score says how well a text matches the question.

    That match has one scale for few texts and for many. The factor is 0 if there is no word.
    """


class BM25:
    """An inverted index of some texts, which come in chunks."""

    def __init__(self, chunks: Iterable[Tokens]) -> None:
        texts = list(map(_words_of, chunks))
        self._indexes = [_indexed(field, texts) for field in _FIELDS]
        self._size = sum(map(len, texts))
        self._words = sum(len(tokens.ids.values) for tokens in texts)

    def terms(self, questions: Tokens) -> Terms:
        """Look up the terms of some questions."""
        words = _words_of(questions)
        scales = (np.maximum(words.ids.lengths, 1) * np.log1p(self._size)) ** -0.5
        weights, total_idf, highest_idf = [], np.zeros(len(words)), _idf(np.array(0), self._size)
        for field, (keys, postings) in zip(_FIELDS, self._indexes, strict=True):
            found = field.found_in(words)
            places = np.searchsorted(keys, found.keys)
            places[np.append(keys, np.uint64(0))[places] != found.keys] = -1
            places[places == len(keys)] = -1
            present = field.counts(words, found, places, len(keys)).sign()
            weights.append((present * scales.astype(np.float32)[:, None]).tocsr())
            # A term that no text has adds to no score, but it tells of another subject.
            distinct, columns = np.unique(found.keys, return_inverse=True)
            unknown = field.counts(words, found, np.where(places < 0, columns, -1), len(distinct))
            texts = postings.indptr[present.indices + 1] - postings.indptr[present.indices]
            present.data = _idf(texts, self._size)
            idf = present.sum(axis=1) + highest_idf * unknown.sign().sum(axis=1)
            total_idf += field.weight * idf
        # The best score that chance gives grows with the question's terms, and with the texts.
        chance = scales * np.sqrt(total_idf * highest_idf) * np.log1p(self._words)
        return Terms(weights, np.divide(1, chance, out=np.zeros(len(words)), where=chance > 0))

    def scores(self, terms: Terms, rows: Array) -> Array:
        """`[rows, texts]`, for some of the questions."""
        scores = np.zeros((len(rows), self._size), np.float32)
        for own, (_, postings) in zip(terms.weights, self._indexes, strict=True):
            asked = own[rows]
            for total, start, stop in zip(scores, asked.indptr, asked.indptr[1:], strict=False):
                total += postings[asked.indices[start:stop]].T @ asked.data[start:stop]
        return scores


def _idf(texts_with_term: Array, texts: int) -> Array:
    return np.log1p((texts - texts_with_term + 0.5) / (texts_with_term + 0.5))


def _words_of(tokens: Tokens) -> Tokens:
    """Without punctuation: a question mark is rare in answers, and tells nothing."""
    is_word = np.array([any(map(str.isalnum, word)) for word in tokens.words], bool)
    kept = is_word[tokens.ids.values]
    lengths = np.bincount(tokens.ids.owners[kept], minlength=len(tokens))
    return Tokens(tokens.words, Ragged.from_lengths(tokens.ids.values[kept], lengths))


def _indexed(field: _Field, chunks: list[Tokens]) -> tuple[Array, Matrix]:
    """The terms' keys in order, and their `[terms, texts]` scores."""
    keys_by_chunk, parts = [], []
    for tokens in chunks:
        found = field.found_in(tokens)
        keys, columns = np.unique(found.keys, return_inverse=True)
        keys_by_chunk.append(keys)
        parts.append(field.counts(tokens, found, columns, len(keys)))
    keys, _ = np.unique(np.concatenate(keys_by_chunk), return_counts=True)  # so that it sorts
    for number, (own, part) in enumerate(zip(keys_by_chunk, parts, strict=True)):
        cells = part.data, np.searchsorted(keys, own).astype(np.int32)[part.indices], part.indptr
        parts[number] = sparse().csr_array(cells, shape=(part.shape[0], len(keys)))
    lengths = np.concatenate([part.sum(axis=1) for part in parts])
    postings = sparse().vstack(parts, "csr")
    parts.clear()
    postings = postings.T.tocsr()
    texts = np.diff(postings.indptr)
    idf = _idf(texts, len(lengths))
    damping = _SATURATION * (1 - _LENGTH_SHARE + _LENGTH_SHARE * lengths / (lengths.mean() or 1))
    postings.data /= postings.data + damping[postings.indices]
    postings.data *= np.repeat((field.weight * (_SATURATION + 1) * idf).astype(np.float32), texts)
    return keys, postings
