"""Blocks that read a sequence in order, and the transformer."""

from dataclasses import dataclass, replace
from typing import Any, Literal

from learningmachine.neuronblocks.blocks.catalog import BLOCKS
from learningmachine.neuronblocks.graph import Block, Tensor
from learningmachine.options import PositiveInt, Rate


def _recurrent(
    block: Block, x: Tensor, layer: str, hidden_dim: int, layers: int, dropout: float, **more: Any
) -> Tensor:
    sizes: dict[str, Any] = {
        "hidden_dim": hidden_dim,
        "num_layers": layers,
        "dropout": dropout * (layers > 1),
    }
    states = replace(block.add(layer, block.of_rank(3, x), **more, **sizes), width=2 * hidden_dim)
    return replace(states, axes=()) if more.get("output") == "final" else states


def _register_lstm(name: str, layer: str, *, attends: bool = False, **more: Any) -> None:
    @BLOCKS.register(name)
    def lstm(
        block: Block,
        x: Tensor,
        /,
        *,
        hidden_dim: PositiveInt = 128,
        num_layers: PositiveInt = 1,
        dropout: Rate = 0.0,
    ) -> Tensor:
        states = _recurrent(block, x, layer, hidden_dim, num_layers, dropout, **more)
        return block.add("Attention", states, score="bilinear") if attends else states


def _register_gru(name: str, output: str) -> None:
    @BLOCKS.register(name)
    def gru(
        block: Block, x: Tensor, /, *, hidden_dim: PositiveInt = 128, dropout: Rate = 0.0
    ) -> Tensor:
        return _recurrent(block, x, "Recurrent", hidden_dim, 1, dropout, kind="GRU", output=output)


_register_lstm("BiLSTM", "BiLSTM")
_register_lstm("BiLSTMAtt", "BiLSTM", attends=True)
_register_lstm("BiLSTMLast", "Recurrent", output="final")
_register_gru("BiGRU", "tokens")
_register_gru("BiGRULast", "final")


@BLOCKS.register("BiQRNN")
def quasi_recurrent(
    block: Block,
    x: Tensor,
    /,
    *,
    hidden_dim: PositiveInt = 128,
    num_layers: PositiveInt = 1,
    dropout: Rate = 0.0,
    window: PositiveInt = 1,
    zoneout: Rate = 0.0,
) -> Tensor:
    own = {"kind": "QRNN", "zoneout": zoneout, "window": window}
    return _recurrent(block, x, "Recurrent", hidden_dim, num_layers, dropout, **own)


@dataclass(frozen=True, kw_only=True)
class _MultiHead:
    n_head: PositiveInt = 12
    scale: bool = True
    attn_dropout: Rate = 0.1
    resid_dropout: Rate = 0.1


@dataclass(frozen=True, kw_only=True)
class _FeedForward:
    dropout: Rate = 0.1


@BLOCKS.register("Transformer")
def transformer(
    block: Block,
    x: Tensor,
    /,
    *,
    n_layer: PositiveInt = 12,
    attention: Literal["MultiHeadAttention"] = "MultiHeadAttention",
    attention_conf: dict[str, Any] | None = None,
    mlp: Literal["MLP"] = "MLP",
    mlp_conf: dict[str, Any] | None = None,
    layernorm_1: Literal["LayerNorm"] = "LayerNorm",
    layernorm1_conf: dict[str, Any] | None = None,
    layernorm_2: Literal["LayerNorm"] = "LayerNorm",
    layernorm2_conf: dict[str, Any] | None = None,
) -> Tensor:
    heads = block.part(_MultiHead, "attention_conf")
    if block.part(_FeedForward, "mlp_conf").dropout != heads.resid_dropout:
        block.warn("both parts of a layer drop the same share, that of resid_dropout.")
    return block.add(
        "Transformer",
        block.of_rank(3, x),
        num_layers=n_layer,
        num_heads=heads.n_head,
        scale_scores=heads.scale,
        dropout=heads.resid_dropout,
        attention_dropout=heads.attn_dropout,
        activation="GELUTanh",
        norm="after",
        positions=False,
        causal=True,
    )
