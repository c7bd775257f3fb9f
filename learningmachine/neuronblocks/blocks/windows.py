"""Convolution and pooling."""

from dataclasses import replace
from typing import Any, Literal

from learningmachine.errors import UserError
from learningmachine.neuronblocks.blocks.catalog import BLOCKS, Activation, Margins, Pair, PoolType
from learningmachine.neuronblocks.graph import Block, Tensor
from learningmachine.options import Count, PositiveInt, Rate, Sizes, as_list


def _slide(
    block: Block, layer: str, x: Tensor, window: Any, stride: Any, padding: Any, **options: Any
) -> Tensor:
    slid = block.add(layer, x, **options, window=window, stride=stride, padding=padding or "valid")
    same = padding == "same" or (x.rank == 3 and window == 2 * padding + 1)
    if same and stride == 1:
        return slid
    return replace(slid, axes=tuple(f"{axis}/{window}/{stride}/{padding}" for axis in x.axes))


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
    x = block.of_rank(3, x)
    x = _slide(block, "Conv", x, *sliding, dim=output_channel_num, activation=activation)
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
        block.of_rank(3, x),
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
    own = {"dim": output_channel_num, "activation": None if batch_norm else activation}
    x = _slide(block, "Conv", block.of_rank(4, x), window_size, stride, padding, **own)
    if batch_norm:
        x = block.add("Norm", x, kind="batch")
        x = block.add("Activation", x, function=activation) if activation else x
    return replace(x, width=output_channel_num)


@BLOCKS.register("Pooling")
def pooling(
    block: Block, x: Tensor, /, *, pool_type: PoolType = "max", pool_axis: int = 1
) -> Tensor:
    axis = pool_axis + x.rank * (pool_axis < 0)
    if x.rank < 3 or not 0 < axis < x.rank:
        raise UserError(f"its input, of rank {x.rank}, has no axis {pool_axis} to pool. Change it.")
    if axis > len(x.axes):
        pooled = replace(block.add("Pool", x, kind=pool_type, over="features"), width=1)
        return replace(pooled, matrix=True) if x.rank == 4 else flatten(block, pooled)
    if not x.axes[1:]:
        return replace(block.add("Pool", x, kind=pool_type), axes=())
    over = "first" if axis == 1 else "second"
    pooled = Tensor(
        block.add("Pool", x, kind=pool_type, over=over).node, x.width, (x.axes[2 - axis],)
    )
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
    x = block.of_rank(3, x)
    return _slide(block, "SlidingPool", x, window_size, stride, padding, kind=pool_type)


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
    x = block.of_rank(4, x)
    if not window_size:
        return replace(block.add("Pool", x, kind=pool_type), axes=())
    return _slide(block, "SlidingPool", x, window_size, stride, padding, kind=pool_type)


@BLOCKS.register("Flatten")
def flatten(block: Block, x: Tensor, /) -> Tensor:
    return block.flat(x) if x.axes else x
