"""Texts as bags of n-grams."""

from torch import Tensor
from torch.nn import functional

from learningmachine.data.views.ngrams import NGrams, SharedNGrams
from learningmachine.errors import UserError
from learningmachine.layers.layer import Layer, NamedAxes
from learningmachine.layers.parts.noise import Drop
from learningmachine.layers.parts.table import Table
from learningmachine.layers.specs import Text, Vector
from learningmachine.layers.value import Value
from learningmachine.options import PositiveInt, Rate, ShortSizes
from learningmachine.registry import LAYERS

_INITIAL_BOUND = 0.01  # small, so that a rare n-gram adds next to no noise


def _require_some(words: ShortSizes, characters: ShortSizes) -> None:
    if not words and not characters:
        raise UserError("`words` and `characters` are both empty. Give one a size, as in [1, 2].")


@LAYERS.register("NGramBag")
class NGramBag(Layer):
    """Sum a learnt vector for each n-gram of a text, weighted by TF-IDF.

    Given two texts, it sums over the difference and the product of their weights.

    Args:
        dim: Features per text.
        words: The sizes of the word n-grams.
        characters: The sizes of the character n-grams, which stay within a word.
        min_count: An n-gram must occur in this many training texts.
        max_ngrams: Of word and of character n-grams, keep this many of the commonest each.
        dropout: The share of a text's n-grams that training drops.
    """

    def __init__(
        self,
        text: Text,
        other: Text | None = None,
        /,
        *,
        dim: PositiveInt = 128,
        words: ShortSizes = (1, 2),
        characters: ShortSizes = (2, 3, 4, 5),
        min_count: PositiveInt = 1,
        max_ngrams: PositiveInt = 200_000,
        dropout: Rate = 0.3,
    ) -> None:
        super().__init__(Vector(dim))
        _require_some(words, characters)
        groups = [("words", words), ("characters", characters)]
        ngrams = text.request(NGrams(groups, min_count, max_ngrams, texts=2 if other else 1))
        self._ngrams = ngrams
        self.table = Table(ngrams.size, dim, _INITIAL_BOUND)
        self.drop = Drop(dropout)

    def named_axes(self) -> NamedAxes:
        return {"table.weight": [self._ngrams.names]}

    def forward(self, ids: Tensor, index: Tensor, weights: Tensor, offsets: Tensor) -> Value:
        vectors, weights = self.table(ids), self.drop(weights)
        return Value(
            functional.embedding_bag(
                index, vectors, offsets, mode="sum", per_sample_weights=weights
            )
        )


@LAYERS.register("Overlap")
class Overlap(Layer):
    """Measure how far two texts share their n-grams, also those that training never saw.

    For each size it gives the TF-IDF cosine, each text's share that the other has, and the Jaccard
    index. The texts' lengths follow.

    Args:
        words: The sizes of the word n-grams.
        characters: The sizes of the character n-grams.
    """

    def __init__(
        self,
        text: Text,
        other: Text,
        /,
        *,
        words: ShortSizes = (1, 2, 3),
        characters: ShortSizes = (2, 3, 4, 5),
    ) -> None:
        _require_some(words, characters)
        groups = [("words", [n]) for n in words] + [("characters", [n]) for n in characters]
        super().__init__(Vector(text.request(SharedNGrams(groups, max_ngrams=200_000)).size))

    def forward(self, features: Tensor) -> Value:
        return Value(features)
