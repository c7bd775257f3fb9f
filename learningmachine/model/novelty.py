"""Novelty detection: how unlike the training data a row is, compared with the held-out rows.

A row is far if its vector is far from every centroid of the training rows' vectors, or if many of
its words are new. Among several classes, the model's doubt adds to that.
The words are kept only as a Bloom filter.
"""

import math
import zlib
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from learningmachine.config.sections import text_inputs
from learningmachine.data.arrays import Array, Arrays
from learningmachine.data.rows import Rows
from learningmachine.data.text.ngrams import sparse
from learningmachine.data.text.tokens import Tokens

NOVEL = 0.98
"""From this novelty on, an answer is not accepted."""
FEWEST_HELD_OUT = 20

_MOST_BITS, _BITS_PER_WORD = 2**20, 12
_MOST_CENTROIDS, _ROUNDS, _MOST_HELD_OUT = 1024, 2, 1000
_WORDS_MARGIN = 1.5  # standard deviations: the vector tells better, but may miss a foreign text
_DOUBT_WEIGHT = 0.5  # beside the vector, since a familiar row can be doubtful too
_PRIOR_WORDS, _LEAST_SPREAD = 2, 0.03


class KnownWords:
    """The training words, as a Bloom filter with one hash. A few new ones in 100 pass for known."""

    def __init__(self, bits: Array | None = None) -> None:
        self._flags = np.zeros(_MOST_BITS, bool) if bits is None else np.unpackbits(bits) > 0

    def add(self, rows: Rows) -> Rows:
        """Add the words of some rows to the filter, and return the rows."""
        for tokens in map(rows.fields.__getitem__, text_inputs(rows.inputs)):
            self._flags[self._bit_positions(tokens)] = True
        return rows

    @property
    def bits(self) -> Array:
        """The filter as packed bits, folded in halves down to the size that its words need."""
        flags: Any = self._flags
        while len(flags) >= 2 * _BITS_PER_WORD * max(flags.sum(), 64):
            flags = flags.reshape(2, -1).any(axis=0)
        return np.packbits(flags)

    def new_word_shares(self, rows: Rows) -> Array:
        """Return the share of new words in each row, shrunk towards 0 for very short rows."""
        new, total = np.zeros(len(rows)), np.full(len(rows), _PRIOR_WORDS)
        for tokens in map(rows.fields.__getitem__, text_inputs(rows.inputs)):
            is_new = ~self._flags[self._bit_positions(tokens)]
            new += np.bincount(tokens.ids.owners, is_new, len(rows))
            total += tokens.ids.lengths
        return new / total

    def _bit_positions(self, tokens: Tokens) -> Array:
        """Return the position of each token. A sample of rows uses few of its chunk's words."""
        positions = np.bincount(tokens.ids.values, minlength=len(tokens.words))
        used = np.flatnonzero(positions)
        words = map(tokens.words.__getitem__, used.tolist())
        positions[used] = [zlib.crc32(word.lower().encode(errors="replace")) for word in words]
        return (positions % len(self._flags))[tokens.ids.values]


def fit_centroids(vectors: Array) -> Array:
    """Cluster unit vectors by spherical k-means, and return the centroids."""
    count = int(np.clip(len(vectors) // 2, 1, _MOST_CENTROIDS))
    centroids = vectors[np.linspace(0, len(vectors) - 1, count).astype(int)]
    for _ in range(_ROUNDS):
        cells = (vectors @ centroids.T).argmax(axis=1), np.arange(len(vectors))
        sums = sparse().csr_array((np.ones(len(vectors), "f"), cells)) @ vectors
        lengths = np.linalg.norm(sums, axis=1, keepdims=True)
        centroids = (sums / np.maximum(lengths, 1e-12))[lengths[:, 0] > 0]
        if not len(centroids):
            return vectors[:1].astype(np.float16)
    return centroids.astype(np.float16)


class Signs(NamedTuple):
    """Each row's signs of novelty: its distance, share of new words, and odds against its class."""

    farness: Array | None
    new_words: Array | None
    doubt: Array | None = None


@dataclass(frozen=True)
class Novelty:
    """The novelty detector: a summary of the training data, and the signs of held-out rows."""

    words: Array | None
    centroids: Array | None
    held_out: Signs

    @staticmethod
    def of(arrays: Arrays) -> "Novelty":
        """Return the detector that was stored as these `arrays`."""
        held_out = Signs(*map(arrays.get, Signs._fields))
        return Novelty(arrays.get("words"), arrays.get("centroids"), held_out)

    @property
    def arrays(self) -> Arrays:
        """The arrays to store."""
        parts = {"words": self.words, "centroids": self.centroids} | self.held_out._asdict()
        return {name: array for name, array in parts.items() if array is not None}

    @property
    def held_out_count(self) -> int:
        """How many held-out rows a row is ranked among."""
        return max(len(values) for values in self.held_out if values is not None)

    @cached_property
    def _known_words(self) -> KnownWords:
        return KnownWords(self.words)

    @cached_property
    def _wide_centroids(self) -> Array:
        assert self.centroids is not None
        return self.centroids.T.astype(np.float32)

    @cached_property
    def _usual_distances(self) -> Array:
        return np.sort(self._distances(self.held_out))

    def with_held_out(self, signs: Signs) -> "Novelty":
        """Return the detector that compares rows with these signs of held-out rows."""

        def sample(values: Array) -> Array:
            return values[:: math.ceil(len(values) / _MOST_HELD_OUT)].astype(np.float32)

        held_out = Signs(*(None if values is None else sample(values) for values in signs))
        return replace(self, held_out=held_out)

    def by_words_alone(self) -> "Novelty":
        """Return the detector without its centroids, for a model whose vectors have changed."""
        if self.centroids is None:
            return self
        return Novelty(self.words, None, self.held_out._replace(farness=None, doubt=None))

    def signs(self, rows: Rows, vectors: Array | None, best_scores: Array | None) -> Signs:
        """Return the signs of rows, given their vectors or the scores of their best candidates."""
        farness = None if best_scores is None else -best_scores
        if vectors is not None and self.centroids is not None:
            farness = -(vectors @ self._wide_centroids).max(axis=1)
        new_words = None if self.words is None else self._known_words.new_word_shares(rows)
        return Signs(farness, new_words)

    def shares(self, signs: Signs) -> Array:
        """Return each row's novelty: the share of held-out rows that are closer to training."""
        usual = self._usual_distances
        # The margin keeps a held-out row from outranking itself by the noise of another batch.
        return np.searchsorted(usual, self._distances(signs) - 1e-4) / len(usual)

    def _distances(self, signs: Signs) -> Array:
        """Combine each row's signs into one distance, in deviations from the held-out rows."""

        def z_score(values: Array, reference: Array, least_spread: float = 1e-4) -> Array:
            return (values - reference.mean()) / max(reference.std(), least_spread)

        usual, parts = self.held_out, []
        if signs.farness is not None and usual.farness is not None:
            far, usual_far = (z_score(s, usual.farness) for s in (signs.farness, usual.farness))
            if signs.doubt is not None and usual.doubt is not None:
                far = far + _DOUBT_WEIGHT * z_score(signs.doubt, usual.doubt)
                usual_far = usual_far + _DOUBT_WEIGHT * z_score(usual.doubt, usual.doubt)
            parts.append(z_score(far, usual_far))
        if signs.new_words is not None and usual.new_words is not None:
            parts.append(z_score(signs.new_words, usual.new_words, _LEAST_SPREAD))
        return np.maximum(parts[0], parts[1] - _WORDS_MARGIN) if len(parts) > 1 else parts[0]
