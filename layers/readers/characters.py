"""A vector for each word, from its spelling."""

from abc import abstractmethod

import torch
from torch import Tensor, nn

from learningmachine.data.text.vocabulary import PADDING
from learningmachine.data.views.characters import Characters
from learningmachine.errors import UserError
from learningmachine.layers.layer import Layer, NamedAxes
from learningmachine.layers.parts.activations import ActivationName, activation_named
from learningmachine.layers.parts.convolving import Convolution, pooled
from learningmachine.layers.parts.noise import Drop
from learningmachine.layers.parts.products import with_spare_rows
from learningmachine.layers.parts.recurrence import Recurrence
from learningmachine.layers.parts.table import Table
from learningmachine.layers.parts.windows import Padding, Sliding
from learningmachine.layers.specs import Seq, Text
from learningmachine.layers.value import Value
from learningmachine.options import PositiveInt, Rate, Sizes, as_list
from learningmachine.registry import LAYERS


class _Speller(Layer):
    """Encodes each distinct spelling of a batch once.

    Args:
        char_dim: Features per character.
        max_characters: A longer word is read without its middle.
        dropout: The share of the characters' features that training drops.
    """

    def __init__(
        self, text: Text, width: int, char_dim: int, max_characters: int, dropout: float
    ) -> None:
        super().__init__(Seq(width, text.axes))
        self._alphabet = text.request(Characters(max_characters)).vocabulary
        self.table = Table(len(self._alphabet), char_dim)
        self.drop = Drop(dropout)

    def named_axes(self) -> NamedAxes:
        return {"table.weight": [self._alphabet.names]}

    def forward(self, spellings: Tensor, index: Tensor, mask: Tensor) -> Value:
        spellings = with_spare_rows(spellings)
        alphabet = self.table(torch.arange(self.table.weight.shape[0], device=index.device))
        characters = Value(alphabet, spellings != PADDING, spellings)
        if self.training and self.drop.p:
            characters = characters.with_values(self.drop(characters.values))
        return Value(self.encode(characters), mask, index)

    @abstractmethod
    def encode(self, characters: Value) -> Tensor:
        """`[words, characters, char_dim]` to `[words, width]`."""


@LAYERS.register("CharCNN")
class CharCNN(_Speller):
    """Convolve each token's characters, and keep each feature's maximum.

    Args:
        dim: Features per token, for each window. This and `stride` may list one for each.
        window: Characters seen at once, or a list of such sizes.
        stride: Characters from one window to the next.
        padding: As for Conv.
        activation: The function applied to the features.
    """

    def __init__(
        self,
        text: Text,
        /,
        *,
        dim: Sizes = 50,
        window: Sizes = 3,
        stride: Sizes = 1,
        padding: Padding = "same",
        activation: ActivationName | None = None,
        char_dim: PositiveInt = 30,
        max_characters: PositiveInt = 20,
        dropout: Rate = 0.0,
    ) -> None:
        options = list(map(as_list, (dim, window, stride)))
        count = max(map(len, options))
        if any(len(option) not in (1, count) for option in options):
            raise UserError(
                "the lists differ in length. Give each window one item, or all the same."
            )
        dims, sizes, strides = (option * (count // len(option)) for option in options)
        super().__init__(text, sum(dims), char_dim, max_characters, dropout)
        self.convolutions = nn.ModuleList(
            Convolution(char_dim, width, Sliding(size, step, padding))
            for width, size, step in zip(dims, sizes, strides, strict=True)
        )
        self.activation = activation_named(activation)

    def encode(self, characters: Value) -> Tensor:
        return torch.cat(
            [pooled(c, characters, self.activation, "max") for c in self.convolutions], -1
        )


@LAYERS.register("CharLSTM")
class CharLSTM(_Speller):
    """Read each token's characters with an LSTM, and keep its final states.

    Args:
        hidden_dim: Features per direction.
        bidirectional: Whether to read backwards too.
    """

    def __init__(
        self,
        text: Text,
        /,
        *,
        hidden_dim: PositiveInt = 25,
        bidirectional: bool = True,
        char_dim: PositiveInt = 30,
        max_characters: PositiveInt = 20,
        dropout: Rate = 0.0,
    ) -> None:
        super().__init__(text, hidden_dim * (1 + bidirectional), char_dim, max_characters, dropout)
        self.recurrence = Recurrence(char_dim, hidden_dim, bidirectional=bidirectional)

    def encode(self, characters: Value) -> Tensor:
        return self.recurrence.final(self.recurrence(characters))
