"""A vector for each word."""

from pathlib import Path

import torch
from torch import Tensor

from learningmachine.data.text.vocabulary import RESERVED
from learningmachine.data.views.byte_pairs import BytePairs
from learningmachine.data.views.words import Form, Words
from learningmachine.errors import UserError
from learningmachine.layers.layer import Layer, NamedAxes
from learningmachine.layers.parts.noise import Forget
from learningmachine.layers.parts.products import with_spare_rows
from learningmachine.layers.parts.table import Table
from learningmachine.layers.specs import Axis, Seq, Text
from learningmachine.layers.value import Value
from learningmachine.options import Count, NonNegativeFloat, PositiveInt
from learningmachine.registry import LAYERS

_USUAL_DIM = 100


@LAYERS.register("Embedding")
class Embedding(Layer):
    """Look up a learnt vector for each token.

    Args:
        dim: Features per token: by default 100, or as many as the `vectors` have.
        form: What is looked up: the word, its lower case, its shape (`Xxx` for London), or its
            first or last three letters.
        word_dropout: In training, a word seen n times is taken for unknown with probability
            `word_dropout / (word_dropout + n)`. This trains the unknown word's vector.
        vectors: A file of GloVe, word2vec (text or `.bin`) or fastText `.vec` vectors to start
            from. It may be a `.gz` or a `.zip`. The saved model does not need it.
        binary: The file is in word2vec's binary format, whatever its name.
        freeze: Keep the file's vectors as they are. Words that it lacks are still learnt.
        extra_words: Also know the file's first so many words, whether train has them or not.
        merges: A file of byte-pair merges. Words are cut by them, and each piece is looked up.
        max_pieces: With `merges`, cut a text off after so many pieces.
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
        view, axes = Words(form, vectors, extra_words, binary), text.axes
        if merges:
            view = BytePairs(form, vectors, extra_words, binary, merges, max_pieces)
            axes = (Axis(f"the pieces of {text.name}", max_pieces),)
        words = text.request(view)
        width = words.width or dim or _USUAL_DIM
        if dim and dim != width:
            raise UserError(f"`dim` is {dim}, but the vectors have {width} features. Make it so.")
        super().__init__(Seq(width, axes))
        self._words = words
        found = words.state.get("found", 0)
        self.table = Table(len(words.vocabulary) - found * freeze, width)
        self.register_buffer("frozen", torch.zeros(found, width) if freeze and found else None)
        self.forget = Forget([0] * RESERVED + words.counts, word_dropout)
        if words.pretrained is not None:
            rows = self.table.weight.data[-found:] if self.frozen is None else self.frozen
            rows.copy_(torch.from_numpy(words.pretrained))

    def named_axes(self) -> NamedAxes:
        names, learnt = self._words.vocabulary.names, len(self.table.weight)
        return {"table.weight": [names[:learnt]], "frozen": [names[learnt:]]}

    def forward(self, ids: Tensor, index: Tensor, mask: Tensor) -> Value:
        return Value(with_spare_rows(self._vectors(ids)), mask, self.forget(index, ids))

    def _vectors(self, ids: Tensor) -> Tensor:
        if self.frozen is None:
            return self.table(ids)
        learnt = self.table.weight.shape[0]
        frozen = self.frozen[(ids - learnt).clamp(min=0)]
        return torch.where(ids[:, None] < learnt, self.table(ids * (ids < learnt)), frozen)
