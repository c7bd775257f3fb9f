"""The blocks that are heads."""

from dataclasses import dataclass
from typing import Any, Literal

from learningmachine.errors import UserError
from learningmachine.neuronblocks.blocks.catalog import BLOCKS
from learningmachine.neuronblocks.graph import Block, Tensor
from learningmachine.options import PositiveInt, Rate

HEADS = ("CRF", "TagDecoder")


@dataclass(frozen=True, kw_only=True)
class _Encoder:
    hidden_dim: PositiveInt = 128
    num_layers: PositiveInt = 1
    dropout: Rate = 0.0


@dataclass(frozen=True, kw_only=True)
class _Decoder:
    hidden_dim: PositiveInt = 128
    num_layers: PositiveInt = 1
    decoder_emb_dim: PositiveInt = 100


def _last(block: Block, x: Tensor) -> Tensor:
    if not block.is_output:
        raise UserError('this block must be the output. Give it "output_layer_flag": true.')
    return block.of_rank(3, x)


@BLOCKS.register("CRF")
def crf(block: Block, x: Tensor, /) -> Tensor:
    return block.add("CRF", _last(block, x))


@BLOCKS.register("EncoderDecoder")
def encoder_decoder(
    block: Block,
    x: Tensor,
    /,
    *,
    encoder: Literal["SLUEncoder"] = "SLUEncoder",
    encoder_conf: dict[str, Any] | None = None,
    decoder: Literal["SLUDecoder"] = "SLUDecoder",
    decoder_conf: dict[str, Any] | None = None,
) -> Tensor:
    states = BLOCKS["BiLSTM"](block, _last(block, x), **vars(block.part(_Encoder, "encoder_conf")))
    own = block.part(_Decoder, "decoder_conf")
    sizes = {"hidden_dim": own.hidden_dim, "num_layers": own.num_layers}
    return block.add("TagDecoder", states, role="decoder", tag_dim=own.decoder_emb_dim, **sizes)
