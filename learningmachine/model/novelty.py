"""How unlike the training data a row is, beside the rows that were held out.

A row is far if its vector is far from every centroid of the training rows' vectors, or if many of
its words are new. Among several classes, the model's doubt adds to that.
The words are kept only as a Bloom filter.
"""

import zlib
from dataclasses import dataclass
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

_MOST_BITS, _BITS_A_WORD = 2**20, 12
_MOST_CENTROIDS, _ROUNDS, _MOST_DISTANCES = 1024, 2, 1000
_WORDS_COUNT_FROM = 1.5  # standard deviations: the vector tells better, but may miss a foreign text
_OF_DOUBT = 0.5  # beside the vector, since a familiar row can be doubtful too
_PRIOR_WORDS, _LEAST_SPREAD = 2, 0.03


class KnownWords:
    """A Bloom filter with one hash. A few new words in a hundred pass for known ones."""

    def __init__(self, bits: Array | None = None) -> None:
        self._flags = np.zeros(_MOST_BITS, bool) if bits is None else np.unpackbits(bits) > 0

    def add(self, rows: Rows) -> Rows:
        """Note the words of some rows, and pass them on."""
        for tokens in map(rows.fields.__getitem__, text_inputs(rows.inputs)):
            self._flags[self._places(tokens)[tokens.ids.values]] = True
        return rows

    @property
    def bits(self) -> Array:
        """Folded in halves, down to the size that its words need."""
        flags: Any = self._flags
        while len(flags) >= 2 * _BITS_A_WORD * max(flags.sum(), 64):
            flags = flags.reshape(2, -1).any(axis=0)
        return np.packbits(flags)

    def new_shares(self, rows: Rows) -> Array:
        """Of each row's words. One or two words say little, and get less than their share."""
        new, total = np.zeros(len(rows)), np.full(len(rows), _PRIOR_WORDS)
        for tokens in map(rows.fields.__getitem__, text_inputs(rows.inputs)):
            is_new = ~self._flags[self._places(tokens)]
            new += np.bincount(tokens.ids.owners, is_new[tokens.ids.values], len(rows))
            total += tokens.ids.lengths
        return new / total

    def _places(self, tokens: Tokens) -> Array:
        hashes = (zlib.crc32(word.lower().encode(errors="replace")) for word in tokens.words)
        return np.fromiter(hashes, np.int64, len(tokens.words)) % len(self._flags)


def centroids_of(vectors: Array) -> Array:
    """By spherical k-means, on vectors of length 1. Each stands for several rows."""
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
    """For each row: how far it is, the share of new words, and the odds against its best class."""

    farness: Array | None
    new_words: Array | None
    doubt: Array | None = None


@dataclass(frozen=True)
class Novelty:
    """What is stored: the training data in outline, and the signs of some held-out rows."""

    words: Array | None
    centroids: Array | None
    held_out: Signs

    @staticmethod
    def of(arrays: Arrays) -> "Novelty":
        """The reverse of `arrays`."""
        held_out = Signs(*map(arrays.get, Signs._fields))
        return Novelty(arrays.get("words"), arrays.get("centroids"), held_out)

    @property
    def arrays(self) -> Arrays:
        """Those to store."""
        parts = {"words": self.words, "centroids": self.centroids} | self.held_out._asdict()
        return {name: own for name, own in parts.items() if own is not None}

    def beside(self, signs: Signs) -> "Novelty":
        """The same outline, with these as the signs of the held-out rows."""
        kept = (None if own is None else own[:: -(-len(own) // _MOST_DISTANCES)] for own in signs)
        held_out = Signs(*(None if own is None else own.astype(np.float32) for own in kept))
        return Novelty(self.words, self.centroids, held_out)

    def by_words_alone(self) -> "Novelty":
        """For a model whose vectors have changed."""
        if self.centroids is None:
            return self
        return Novelty(self.words, None, self.held_out._replace(farness=None, doubt=None))

    def signs(self, rows: Rows, vectors: Array | None, best_scores: Array | None) -> Signs:
        """From the rows' vectors, or from the scores of their best candidates."""
        farness = None if best_scores is None else -best_scores
        if vectors is not None and self.centroids is not None:
            farness = -(vectors @ self.centroids.T.astype(np.float32)).max(axis=1)
        return Signs(
            farness, None if self.words is None else KnownWords(self.words).new_shares(rows)
        )

    def shares(self, signs: Signs) -> Array:
        """For each row, the share of the held-out rows that are closer than it is."""
        theirs = np.sort(self._distances(self.held_out))
        # A row's own distance must not pass itself by the noise of another batch.
        return np.searchsorted(theirs, self._distances(signs) - 1e-4) / len(theirs)

    def _distances(self, signs: Signs) -> Array:
        def standard(own: Array, theirs: Array, least: float = 1e-4) -> Array:
            return (own - theirs.mean()) / max(theirs.std(), least)

        usual, parts = self.held_out, []
        if signs.farness is not None and usual.farness is not None:
            own, theirs = (standard(far, usual.farness) for far in (signs.farness, usual.farness))
            if signs.doubt is not None and usual.doubt is not None:
                own = own + _OF_DOUBT * standard(signs.doubt, usual.doubt)
                theirs = theirs + _OF_DOUBT * standard(usual.doubt, usual.doubt)
            parts.append(standard(own, theirs))
        if signs.new_words is not None and usual.new_words is not None:
            parts.append(standard(signs.new_words, usual.new_words, _LEAST_SPREAD))
        return np.maximum(parts[0], parts[1] - _WORDS_COUNT_FROM) if parts[1:] else parts[0]
