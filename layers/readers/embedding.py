"""A vector for each word."""

import torch
from torch import Tensor

from learningmachine.data.views.words import Form, Words
from learningmachine.data.vocabulary import RESERVED, UNKNOWN
from learningmachine.layers.layer import Layer
from learningmachine.layers.parts.table import Table
from learningmachine.layers.specs import Seq, Text
from learningmachine.layers.value import Value
from learningmachine.options import NonNegativeFloat, PositiveInt
from learningmachine.registry import LAYERS


@LAYERS.register("Embedding")
class Embedding(Layer):
    """Look up a learnt vector for each token.

    Args:
        dim: Features per token.
        form: What is looked up: the word, its lower case, its shape (`Xxx` for London), or its
            first or last three letters.
        word_dropout: In training, a word seen n times is taken for unknown with probability
            `word_dropout / (word_dropout + n)`. This trains the unknown word's vector.
    """

    unknown_rates: Tensor

    def __init__(
        self,
        text: Text,
        /,
        *,
        dim: PositiveInt = 100,
        form: Form = "word",
        word_dropout: NonNegativeFloat = 0.25,
    ) -> None:
        super().__init__(Seq(dim, text.axes))
        words = text.request(Words(form))
        self.table = Table(len(words.vocabulary), dim)
        rates = [0.0] * RESERVED + [word_dropout / (word_dropout + n) for n in words.counts]
        self.register_buffer("unknown_rates", torch.tensor(rates), persistent=False)

    def forward(self, ids: Tensor, index: Tensor, mask: Tensor) -> Value:
        if self.training:
            forgotten = (
                torch.rand(index.shape, device=index.device) < self.unknown_rates[ids][index]
            )
            index = index.masked_fill(forgotten, UNKNOWN)
        return Value(self.table(ids), mask, index)
