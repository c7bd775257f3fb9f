"""Layers that read n-grams, word matches, categories and numbers."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from learningmachine.data.featurizers.ngrams import NGrams
from learningmachine.data.featurizers.side import CategoryIds
from learningmachine.data.text.vocabulary import RESERVED
from learningmachine.errors import UserError
from learningmachine.layers.blocks import Dense, Drop, EmbeddingTable, WordDropout
from learningmachine.layers.layer import Layer, NamedAxes
from learningmachine.layers.specs import Category, Number, Seq, Text, Vector
from learningmachine.layers.value import Sparse, Value
from learningmachine.options import Count, Fraction, NonNegativeFloat, PositiveInt, Rate, ShortSizes
from learningmachine.registry import LAYERS

_INITIAL_BOUND = 0.01  # small, so that a rare n-gram adds next to no noise


def _require_ngram_sizes(words: ShortSizes, characters: ShortSizes) -> None:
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
        _require_ngram_sizes(words, characters)
        self._ngrams: NGrams = text.featurizer
        self.table = EmbeddingTable(self._ngrams.size, dim, _INITIAL_BOUND)
        self.drop = Drop(dropout)

    def named_axes(self) -> NamedAxes:
        return {"table.weight": [self._ngrams.names]}

    def forward(self, ids: Tensor, index: Tensor, weights: Tensor, offsets: Tensor) -> Value:
        rows, weights = self.table(ids), self.drop(weights)
        bag = functional.embedding_bag(index, rows, offsets, mode="sum", per_sample_weights=weights)
        return Value(bag)


@LAYERS.register("TfIdf")
class TfIdf(Layer):
    """Give a text's n-grams as sparse TF-IDF features, as a linear model takes them.

    A word that has no feature is given as its character n-grams. Under
    `training.solver`, every other word's weight is learnt through them too. Given two texts, it
    gives the difference and the product of their features.

    Args:
        words: The sizes of the word n-grams.
        characters: The sizes of the character n-grams, which stay within a word.
        min_count: A run of several words must occur in this many training texts.
        max_ngrams: Of word and of character n-grams, keep this many of the commonest each.
        idf_power: A word's IDF is raised to this power. Below 1, rare words stand out less.
    """

    def __init__(
        self,
        text: Text,
        other: Text | None = None,
        /,
        *,
        words: ShortSizes = (1, 2),
        characters: ShortSizes = (2, 3, 4, 5),
        min_count: PositiveInt = 2,
        max_ngrams: PositiveInt = 100_000,
        idf_power: Fraction = 1.0,
    ) -> None:
        super().__init__(Vector(text.featurizer.size))
        _require_ngram_sizes(words, characters)

    def forward(self, ids: Tensor, weights: Tensor, offsets: Tensor) -> Value:
        counts = offsets[1:] - offsets[:-1]
        slots = torch.arange(counts.max().clamp(min=1), device=ids.device)  # type: ignore[call-overload]
        # The padding reads a last entry that weighs nothing.
        entries = torch.where(slots < counts[:, None], offsets[:-1, None] + slots, offsets[-1])
        ids, weights = (functional.pad(flat, (0, 1))[entries] for flat in (ids, weights))
        return Sparse.of(ids, weights, self.output.width)


@LAYERS.register("Overlap")
class Overlap(Layer):
    """Measure how many n-grams two texts share, including n-grams that training never saw.

    For each size it gives the TF-IDF cosine, the share of each text that the other contains, and
    the Jaccard index. The texts' lengths follow.

    Args:
        words: The sizes of the word n-grams.
        characters: The sizes of the character n-grams.
        products: Also give the product of every two of these features, so that a linear model can
            learn curves and interactions.
    """

    def __init__(
        self,
        text: Text,
        other: Text,
        /,
        *,
        words: ShortSizes = (1, 2, 3),
        characters: ShortSizes = (2, 3, 4, 5),
        products: bool = False,
    ) -> None:
        _require_ngram_sizes(words, characters)
        super().__init__(Vector(text.featurizer.size))

    def forward(self, features: Tensor) -> Value:
        return Value(features)


@LAYERS.register("WordMatch")
class WordMatch(Layer):
    """Mark whether each token of the first text occurs in the second, even if it is unknown.

    The features say whether the word, its lower case and its stem occur there, how rare it is, and
    how many of the second text's rare words stand before it, after it and in its sentence.
    """

    def __init__(self, text: Text, other: Text, /) -> None:
        super().__init__(Seq(text.featurizer.size, text.axes))

    def forward(self, features: Tensor, mask: Tensor) -> Value:
        return Value(features, mask)


@LAYERS.register("Categories")
class Categories(Layer):
    """Look up a learnt vector for the value of each category input, and put them side by side.

    Args:
        dim: Features per input.
        value_dropout: As an Embedding's `word_dropout`. It trains the vector of unseen values.
    """

    def __init__(
        self,
        first: Category,
        /,
        *others: Category,
        dim: PositiveInt = 16,
        value_dropout: NonNegativeFloat = 1.0,
    ) -> None:
        ids: CategoryIds = first.featurizer
        super().__init__(Vector(dim * ids.columns))
        self._vocabularies = ids.vocabularies
        counts = [[0] * RESERVED + list(column.values()) for column in ids.state["counts"]]
        self.tables = nn.ModuleList(EmbeddingTable(len(column), dim) for column in counts)
        self.dropouts = nn.ModuleList(WordDropout(column, value_dropout) for column in counts)

    def named_axes(self) -> NamedAxes:
        return {f"tables.{n}.weight": [vocab.names] for n, vocab in enumerate(self._vocabularies)}

    def forward(self, ids: Tensor) -> Value:
        columns = zip(self.tables, self.dropouts, ids.unbind(1), strict=True)
        return Value(torch.cat([table(dropout(column)) for table, dropout, column in columns], 1))


@LAYERS.register("OneHot")
class OneHot(Layer):
    """Give a sparse feature for each value of each category input: 1 where a row has it."""

    offsets: Tensor

    def __init__(self, first: Category, /, *others: Category) -> None:
        ids: CategoryIds = first.featurizer
        super().__init__(Vector(ids.size))
        self.register_buffer("offsets", torch.tensor(ids.firsts), persistent=False)

    def forward(self, ids: Tensor) -> Value:
        return Sparse.of(ids + self.offsets, torch.ones_like(ids).float(), self.output.width)


@LAYERS.register("Numbers")
class Numbers(Layer):
    """Give each number input in units of its spread, with a flag for whether it is missing.

    Args:
        dim: How many further features are learnt from the numbers, for effects that are not linear.
    """

    def __init__(self, first: Number, /, *others: Number, dim: Count = 16) -> None:
        width = first.featurizer.size
        super().__init__(Vector(width + dim))
        self.curves = nn.Sequential(Dense(width, dim), nn.ReLU()) if dim else None

    def forward(self, features: Tensor) -> Value:
        return Value(torch.cat([features, self.curves(features)], 1) if self.curves else features)
