"""Which blocks of an encoder a Pretrained layer reads, and which of them are frozen."""

from collections.abc import Sequence
from typing import NamedTuple

from learningmachine.data.text.subword_tokenizer import Description, block_count_of
from learningmachine.encoders.bert import Bert
from learningmachine.errors import UserError, counted


class Blocks(NamedTuple):
    """The blocks of a layer's options, counted from 1."""

    read: tuple[int, ...]
    frozen: int | None
    """How many blocks are frozen beside the embeddings, or None if those learn too."""
    precomputed: int
    """How many blocks an `Encoder` runs. Only a BERT can be run in two parts."""

    @staticmethod
    def of(description: Description, blocks: Sequence[int] | None, freeze: bool | int) -> "Blocks":
        """Return the blocks that a layer's options mean for a model, or refuse those options."""
        count = block_count_of(description)
        has = f"this model has {counted(count, 'block')}"
        # Counted from the top, the blocks of a template also suit a model that has fewer.
        read = tuple(n if n >= 0 else max(1, count + 1 + n) for n in blocks or [count])
        if not all(1 <= block <= count for block in read):
            raise UserError(
                f"`blocks` is {list(blocks or ())}, but {has}. Count from 1, or back from -1."
            )
        if freeze is False:
            return Blocks(read, None, 0)
        if freeze is True:
            return Blocks(read, max(read), max(read))
        if freeze > count:
            raise UserError(
                f"`freeze` is {freeze}, but {has} of its own. Write a lower number, or true."
            )
        frozen = min(freeze, max(read)) if freeze >= 0 else max(0, max(read) + freeze)
        if min(read) < frozen:
            raise UserError(
                f"`blocks` names block {min(read)}, below the last frozen one. Freeze fewer blocks,"
                " or write `freeze: true`."
            )
        return Blocks(read, frozen, frozen if Bert.of(description["config"]) else 0)

    @property
    def depth(self) -> int:
        """The last block that is needed."""
        return max(self.read)
