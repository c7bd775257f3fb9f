"""Translations of the NeuronBlocks blocks for recurrence, convolution, pooling and tagging."""

from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal

from learningmachine.errors import UserError
from learningmachine.neuronblocks.graph import BLOCKS, Activation, Block, Tensor
from learningmachine.options import Count, PositiveInt, Rate, Rule, Sizes, as_list

PoolType = Literal["max", "mean"]
Pair = PositiveInt | Annotated[list[PositiveInt], Rule(minItems=2, maxItems=2)]
Margins = Count | Annotated[list[Count], Rule(minItems=2, maxItems=2)]
HEADS = ("CRF", "TagDecoder")


def _add_rnn(
    block: Block, x: Tensor, layer: str, hidden_dim: int, layers: int, dropout: float, **extra: Any
) -> Tensor:
    dropout = dropout if layers > 1 else 0.0  # it only applies between stacked layers
    extra |= {"hidden_dim": hidden_dim, "num_layers": layers, "dropout": dropout}
    states = replace(block.add(layer, block.require_rank(3, x), **extra), width=2 * hidden_dim)
    return replace(states, axes=()) if extra.get("output") == "final" else states


def _register_lstm(name: str, layer: str, *, attends: bool = False, **extra: Any) -> None:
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
        states = _add_rnn(block, x, layer, hidden_dim, num_layers, dropout, **extra)
        return block.add("Attention", states, score="bilinear") if attends else states


def _register_gru(name: str, output: str) -> None:
    @BLOCKS.register(name)
    def gru(
        block: Block, x: Tensor, /, *, hidden_dim: PositiveInt = 128, dropout: Rate = 0.0
    ) -> Tensor:
        return _add_rnn(block, x, "Recurrent", hidden_dim, 1, dropout, kind="GRU", output=output)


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
    options = {"kind": "QRNN", "zoneout": zoneout, "window": window}
    return _add_rnn(block, x, "Recurrent", hidden_dim, num_layers, dropout, **options)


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
    heads = block.subsection(_MultiHead, "attention_conf")
    if block.subsection(_FeedForward, "mlp_conf").dropout != heads.resid_dropout:
        block.warn("both parts of a layer drop the same share, that of resid_dropout.")
    return block.add(
        "Transformer",
        block.require_rank(3, x),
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


def _require_output(block: Block, x: Tensor) -> Tensor:
    if not block.is_output:
        raise UserError('this block must be the output. Give it "output_layer_flag": true.')
    return block.require_rank(3, x)


@BLOCKS.register("CRF")
def crf(block: Block, x: Tensor, /) -> Tensor:
    return block.add("CRF", _require_output(block, x))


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
    x = _require_output(block, x)
    states = BLOCKS["BiLSTM"](block, x, **vars(block.subsection(_Encoder, "encoder_conf")))
    cfg = block.subsection(_Decoder, "decoder_conf")
    sizes = {"hidden_dim": cfg.hidden_dim, "num_layers": cfg.num_layers}
    return block.add("TagDecoder", states, role="decoder", tag_dim=cfg.decoder_emb_dim, **sizes)


def _add_sliding(
    block: Block, layer: str, x: Tensor, window: Any, stride: Any, padding: Any, **options: Any
) -> Tensor:
    """Add a layer with a sliding window, and rename the axes if it changes their length."""
    result = block.add(
        layer, x, **options, window=window, stride=stride, padding=padding or "valid"
    )
    same = padding == "same" or (x.rank == 3 and window == 2 * padding + 1)
    if same and stride == 1:
        return result
    return replace(result, axes=tuple(f"{axis}/{window}/{stride}/{padding}" for axis in x.axes))


@BLOCKS.register("Conv")
def convolution(
    block: Block,
    x: Tensor,
    /,
    *,
    output_channel_num: PositiveInt = 16,
    window_size: PositiveInt = 3,
    stride: PositiveInt = 1,
    padding: Count = 0,
    padding_type: Literal["VALID", "SAME"] = "VALID",
    activation: Activation = "ReLU",
    dropout: Rate = 0.0,
    batch_norm: bool = True,
    remind_lengths: bool = True,
) -> Tensor:
    sliding = (window_size, stride, "same" if padding_type == "SAME" else padding)
    x = block.require_rank(3, x)
    x = _add_sliding(block, "Conv", x, *sliding, dim=output_channel_num, activation=activation)
    x = block.add("Dropout", x, p=dropout) if dropout else x
    x = block.add("Norm", x, kind="batch") if batch_norm else x
    return replace(x, width=output_channel_num)


@BLOCKS.register("ConvPooling")
def convolution_and_pooling(
    block: Block,
    x: Tensor,
    /,
    *,
    output_channel_num: PositiveInt = 16,
    window_sizes: Sizes = (1, 2, 3),
    stride: PositiveInt = 1,
    padding: Count = 0,
    activation: Activation = "ReLU",
    batch_norm: bool = True,
    pool_type: PoolType = "max",
    pool_axis: Literal[1] = 1,
    input_channel_num: Literal[1] = 1,
) -> Tensor:
    pooled = block.add(
        "TextCNN",
        block.require_rank(3, x),
        dim=output_channel_num,
        window=as_list(window_sizes),
        stride=stride,
        padding=padding or "valid",
        bias=False,
        batch_norm=batch_norm,
        activation=activation,
        pooling=pool_type,
    )
    return Tensor(pooled.node, output_channel_num * len(as_list(window_sizes)))


@BLOCKS.register("Conv2D")
def grid_convolution(
    block: Block,
    x: Tensor,
    /,
    *,
    output_channel_num: PositiveInt = 16,
    window_size: Pair = 3,
    stride: Pair = 1,
    padding: Margins = 0,
    activation: Activation = "ReLU",
    batch_norm: bool = True,
) -> Tensor:
    options = {"dim": output_channel_num, "activation": None if batch_norm else activation}
    x = block.require_rank(4, x)
    x = _add_sliding(block, "Conv", x, window_size, stride, padding, **options)
    if batch_norm:
        x = block.add("Norm", x, kind="batch")
        x = block.add("Activation", x, function=activation) if activation else x
    return replace(x, width=output_channel_num)


@BLOCKS.register("Pooling")
def pooling(
    block: Block, x: Tensor, /, *, pool_type: PoolType = "max", pool_axis: int = 1
) -> Tensor:
    axis = pool_axis + x.rank if pool_axis < 0 else pool_axis
    if x.rank < 3 or not 0 < axis < x.rank:
        raise UserError(f"its input, of rank {x.rank}, has no axis {pool_axis} to pool. Change it.")
    if axis > len(x.axes):
        pooled = replace(block.add("Pool", x, kind=pool_type, over="features"), width=1)
        return replace(pooled, matrix=True) if x.rank == 4 else flatten(block, pooled)
    if len(x.axes) == 1:
        return replace(block.add("Pool", x, kind=pool_type), axes=())
    over, kept_axis = ("first", x.axes[1]) if axis == 1 else ("second", x.axes[0])
    pooled = Tensor(block.add("Pool", x, kind=pool_type, over=over).node, x.width, (kept_axis,))
    return flatten(block, pooled) if x.matrix else pooled


@BLOCKS.register("Pooling1D")
def sliding_pooling(
    block: Block,
    x: Tensor,
    /,
    *,
    pool_type: PoolType = "max",
    window_size: PositiveInt = 3,
    stride: PositiveInt = 1,
    padding: Count = 0,
) -> Tensor:
    x = block.require_rank(3, x)
    return _add_sliding(block, "SlidingPool", x, window_size, stride, padding, kind=pool_type)


@BLOCKS.register("Pooling2D")
def grid_pooling(
    block: Block,
    x: Tensor,
    /,
    *,
    pool_type: PoolType = "max",
    window_size: Pair | None = None,
    stride: Pair = 1,
    padding: Margins = 0,
) -> Tensor:
    x = block.require_rank(4, x)
    if not window_size:
        return replace(block.add("Pool", x, kind=pool_type), axes=())
    return _add_sliding(block, "SlidingPool", x, window_size, stride, padding, kind=pool_type)


@BLOCKS.register("Flatten")
def flatten(block: Block, x: Tensor, /) -> Tensor:
    return block.flatten(x) if x.axes else x
