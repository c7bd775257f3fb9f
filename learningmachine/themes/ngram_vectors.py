"""Vectors of texts from their spelling."""

from collections.abc import Sequence

import numpy as np

from learningmachine.data.arrays import Array, unit_rows

_FEATURES, _MOST_NGRAMS = 200, 50_000


class NGramVectors:
    """Latent semantic analysis of character n-grams, which is fitted on the first texts it gets."""

    def __init__(self) -> None:
        from sklearn.feature_extraction.text import TfidfVectorizer  # slow to import

        self._tfidf = TfidfVectorizer(
            analyzer="char_wb",
            ngram_range=(2, 5),
            max_features=_MOST_NGRAMS,
            sublinear_tf=True,
            dtype=np.float32,
        )
        self._directions: Array | None = None

    def __call__(self, texts: Sequence[str]) -> Array:
        """Return `[texts, features]` unit vectors."""
        from sklearn.utils.extmath import randomized_svd

        if self._directions is not None:
            return unit_rows(self._tfidf.transform(texts) @ self._directions)
        weights = self._tfidf.fit_transform(texts)
        features = min(_FEATURES, *weights.shape)
        self._directions = randomized_svd(weights, features, random_state=0)[2].T
        return unit_rows(weights @ self._directions)
