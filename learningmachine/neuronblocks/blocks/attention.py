"""Blocks that weigh or match tokens."""

from dataclasses import replace
from typing import Any, Literal

from learningmachine.neuronblocks.blocks.catalog import BLOCKS, Activation
from learningmachine.neuronblocks.graph import Block, Tensor, known_width
from learningmachine.options import PositiveInt, Rate

_OPERATIONS = {
    "dot": ["dot"],
    "general": ["dot"],
    "mul": ["product"],
    "plus": ["sum"],
    "minus": ["difference"],
    "concat": ["first", "second"],
}


def _attend(block: Block, x: Tensor, y: Tensor, times: int = 1, **options: Any) -> Tensor:
    x, y = block.of_rank(3, x), block.of_rank(3, y)
    return replace(block.add("Attention", x, y, **options), width=y.width and y.width * times)


def grid(block: Block, x: Tensor, y: Tensor, matching: str) -> Tensor:
    """Compare each token of one sequence with each of another."""
    x, y = block.of_rank(3, x), block.of_rank(3, y)
    operations = _OPERATIONS[matching]
    both = x.width and y.width and x.width + y.width
    width = 1 if operations == ["dot"] else both if matching == "concat" else x.width
    return Tensor(
        block.add("Interaction", x, y, operations=operations).node, width, x.axes + y.axes
    )


@BLOCKS.register("Attention")
def attention(block: Block, x: Tensor, y: Tensor, /) -> Tensor:
    return _attend(block, x, y)


@BLOCKS.register("MatchAttention")
def match_attention(
    block: Block, x: Tensor, y: Tensor, /, *, activation: Activation = "ReLU"
) -> Tensor:
    return _attend(block, x, y, score="match", activation=activation)


@BLOCKS.register("Seq2SeqAttention")
def two_way(block: Block, x: Tensor, y: Tensor, /, *, attention_dropout: Rate = 0.0) -> Tensor:
    return _attend(block, x, y, 2, score="trilinear", output="both", dropout=attention_dropout)


@BLOCKS.register("BiAttFlow")
def flow(block: Block, x: Tensor, y: Tensor, /, *, attention_dropout: Rate = 0.0) -> Tensor:
    return _attend(block, x, y, 4, score="trilinear", output="flow", dropout=attention_dropout)


@BLOCKS.register("FullAttention")
def full_attention(
    block: Block,
    x: Tensor,
    y: Tensor,
    x_keys: Tensor,
    y_keys: Tensor,
    /,
    *,
    hidden_dim: PositiveInt = 128,
    activation: Activation = "ReLU",
) -> Tensor:
    x, x_keys = block.aligned(block.of_rank(3, x), x_keys)
    y, y_keys = block.aligned(block.of_rank(3, y), y_keys)
    inputs = (x, y, x_keys, y_keys)
    attended = block.add(
        "Attention", *inputs, score="full", hidden_dim=hidden_dim, activation=activation
    )
    return replace(attended, width=y.width)


@BLOCKS.register("LinearAttention")
def linear_attention(block: Block, x: Tensor, /, *, keep_dim: bool = False) -> Tensor:
    weighted = block.add(
        "AttentionPool", block.of_rank(3, x), output="tokens" if keep_dim else "sum"
    )
    return weighted if keep_dim else replace(weighted, axes=())


@BLOCKS.register("BilinearAttention")
def bilinear_attention(block: Block, x: Tensor, y: Tensor, /) -> Tensor:
    x = block.of_rank(3, x)
    mapped = block.add("Linear", block.of_rank(2, y), dim=known_width(x), activation=None)
    return replace(block.add("Compare", x, mapped, operations=["dot"]), width=1)


@BLOCKS.register("Interaction")
def interaction(
    block: Block,
    x: Tensor,
    y: Tensor,
    /,
    *,
    matching_type: Literal["dot", "general", "mul", "plus", "minus", "concat"] = "general",
) -> Tensor:
    if matching_type == "general":
        x = block.add("Linear", block.rows(x), dim=known_width(y), activation=None, bias=False)
    return grid(block, x, y, matching_type)


@BLOCKS.register("Expand_plus")
def expand_plus(block: Block, x: Tensor, y: Tensor, /) -> Tensor:
    return grid(block, x, y, "plus")


@BLOCKS.register("Match")
def match(block: Block, x: Tensor, y: Tensor, /, *, activation: Activation = "PReLU") -> Tensor:
    x, y = (
        block.add("Linear", block.rows(z), role="map", dim=known_width(x), activation=activation)
        for z in (x, y)
    )
    return replace(grid(block, x, y, "dot"), matrix=True)
