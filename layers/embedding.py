"""Layers that give each token a vector: looked up, or computed from its spelling."""

from abc import abstractmethod
from pathlib import Path

import torch
from torch import Tensor, nn

from learningmachine.data.featurizers.words import Form, Words
from learningmachine.data.text.vocabulary import PADDING, RESERVED
from learningmachine.errors import UserError
from learningmachine.layers import blocks
from learningmachine.layers.convolution import Convolution, convolve_and_pool
from learningmachine.layers.layer import Layer, NamedAxes
from learningmachine.layers.recurrent import Recurrence
from learningmachine.layers.specs import Axis, Seq, Text
from learningmachine.layers.value import Value
from learningmachine.layers.windows import Padding, Sliding
from learningmachine.options import Count, NonNegativeFloat, PositiveInt, Rate, Sizes, as_list
from learningmachine.registry import LAYERS

_DEFAULT_DIM = 100


@LAYERS.register("Embedding")
class Embedding(Layer):
    """Look up a learnt vector for each token.

    Args:
        dim: Features per token: by default 100, or as many as the `vectors` have.
        form: What is looked up: the word, its lower case, its shape (`Xxx` for London), or its
            first or last three letters.
        word_dropout: In training, a word seen n times is replaced by unknown with probability
            `word_dropout / (word_dropout + n)`. This trains the unknown word's vector.
        vectors: A file of GloVe, word2vec (text or `.bin`) or fastText `.vec` vectors to start
            from. It may be a `.gz` or a `.zip`. The saved model does not need it.
        binary: The file is in word2vec's binary format, whatever its name.
        freeze: Keep the file's vectors as they are. Words that it lacks are still learnt.
        extra_words: Also keep this many of the file's first words, even if training lacks them.
        merges: A file of byte-pair merges. Words are cut by them, and each piece is looked up.
        max_pieces: With `merges`, cut a text off after this many pieces.
    """

    frozen: Tensor | None

    def __init__(
        self,
        text: Text,
        /,
        *,
        dim: PositiveInt | None = None,
        form: Form = "word",
        word_dropout: NonNegativeFloat = 0.25,
        vectors: Path | None = None,
        binary: bool = False,
        freeze: bool = False,
        extra_words: Count = 0,
        merges: Path | None = None,
        max_pieces: PositiveInt | None = None,
    ) -> None:
        if not vectors and (freeze or extra_words or binary):
            raise UserError(
                "`freeze`, `extra_words` and `binary` need a file of `vectors`. Name one."
            )
        if max_pieces and not merges:
            raise UserError("`max_pieces` needs a file of `merges`. Name one.")
        axes = (Axis(f"the pieces of {text.name}", max_pieces),) if merges else text.axes
        words: Words = text.featurizer
        width = words.width or dim or _DEFAULT_DIM
        if dim and dim != width:
            raise UserError(f"`dim` is {dim}, but the vectors have {width} features. Make it so.")
        super().__init__(Seq(width, axes))
        self._words = words
        pretrained_rows = words.state.get("found", 0)
        frozen_rows = pretrained_rows if freeze else 0
        self.table = blocks.EmbeddingTable(len(words.vocabulary) - frozen_rows, width)
        self.register_buffer("frozen", torch.zeros(frozen_rows, width) if frozen_rows else None)
        self.word_dropout = blocks.WordDropout([0] * RESERVED + words.counts, word_dropout)
        if words.vectors_found is not None:
            rows = self.table.weight.data[-pretrained_rows:] if self.frozen is None else self.frozen
            rows.copy_(torch.from_numpy(words.vectors_found))

    def named_axes(self) -> NamedAxes:
        names, learnt = self._words.vocabulary.names, len(self.table.weight)
        return {"table.weight": [names[:learnt]], "frozen": [names[learnt:]]}

    def forward(self, ids: Tensor, index: Tensor, mask: Tensor) -> Value:
        return Value(blocks.pad_rows(self._look_up(ids)), mask, self.word_dropout(index, ids))

    def _look_up(self, ids: Tensor) -> Tensor:
        if self.frozen is None:
            return self.table(ids)
        learnt = self.table.weight.shape[0]
        frozen = self.frozen[(ids - learnt).clamp(min=0)]
        return torch.where(ids[:, None] < learnt, self.table(ids * (ids < learnt)), frozen)


class _CharEncoder(Layer):
    """The base of the character encoders, which encode each distinct spelling of a batch once.

    Args:
        char_dim: Features per character.
        max_characters: A longer word is read without its middle.
        dropout: The share of the characters' features that training drops.
    """

    def __init__(self, text: Text, width: int, char_dim: int, dropout: float) -> None:
        super().__init__(Seq(width, text.axes))
        self._alphabet = text.featurizer.vocabulary
        self.table = blocks.EmbeddingTable(len(self._alphabet), char_dim)
        self.drop = blocks.Drop(dropout)

    def named_axes(self) -> NamedAxes:
        return {"table.weight": [self._alphabet.names]}

    def forward(self, spellings: Tensor, index: Tensor, mask: Tensor) -> Value:
        spellings = blocks.pad_rows(spellings)
        alphabet = self.table(torch.arange(self.table.weight.shape[0], device=index.device))
        characters = Value(alphabet, spellings != PADDING, spellings)
        if self.training and self.drop.p:
            characters = characters.with_values(self.drop(characters.values))
        return Value(self.encode(characters), mask, index)

    @abstractmethod
    def encode(self, chars: Value) -> Tensor:
        """Encode `[words, characters, char_dim]` characters as `[words, width]` vectors."""


@LAYERS.register("CharCNN")
class CharCNN(_CharEncoder):
    """Convolve each token's characters, and keep each feature's maximum.

    Args:
        dim: Features per token, for each window. This and `stride` may be lists, by window.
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
        activation: blocks.ActivationName | None = None,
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
        super().__init__(text, sum(dims), char_dim, dropout)
        self.convolutions = nn.ModuleList(
            Convolution(char_dim, width, Sliding(size, step, padding))
            for width, size, step in zip(dims, sizes, strides, strict=True)
        )
        self.activation = blocks.make_activation(activation)

    def encode(self, chars: Value) -> Tensor:
        maxima = [convolve_and_pool(c, chars, self.activation, "max") for c in self.convolutions]
        return torch.cat(maxima, -1)


@LAYERS.register("CharLSTM")
class CharLSTM(_CharEncoder):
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
        super().__init__(text, 2 * hidden_dim if bidirectional else hidden_dim, char_dim, dropout)
        self.recurrence = Recurrence(char_dim, hidden_dim, bidirectional=bidirectional)

    def encode(self, chars: Value) -> Tensor:
        return self.recurrence.final_states(self.recurrence(chars))
