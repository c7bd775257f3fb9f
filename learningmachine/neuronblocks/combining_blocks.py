"""The blocks that map and combine values: attention, arithmetic and dense layers."""

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any, Literal

from learningmachine.errors import UserError
from learningmachine.neuronblocks.graph import (
    BLOCKS,
    FEATURES,
    Activation,
    Block,
    Tensor,
    known_width,
)
from learningmachine.options import PositiveInt, Rate, Rule, as_list

_OPERATIONS = {
    "dot": ["dot"],
    "general": ["dot"],
    "mul": ["product"],
    "plus": ["sum"],
    "minus": ["difference"],
    "concat": ["first", "second"],
}
_COMBINED = {
    "origin": ["first", "second"],
    "difference": ["abs_difference"],
    "dot_multiply": ["product"],
}
_DISTANCES = {"cos": "cosine"} | {name: name for name in ("euclidean", "manhattan", "chebyshev")}

_Combinations = Sequence[Literal["origin", "difference", "dot_multiply"]]
_Distances = Sequence[Literal["cos", "euclidean", "manhattan", "chebyshev"]]
_Size = Annotated[int, Rule(minimum=-1)] | Literal["#target#"]
_OF_THE_TARGET = (-1, "#target#")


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


def _elementwise(block: Block, x: Tensor, y: Tensor, operations: list[str]) -> Tensor:
    x, y = block.aligned(x, y)
    width = x.width and y.width and max(x.width, y.width) * len(operations)
    return replace(block.add("Compare", x, y, operations=operations), width=width)


@BLOCKS.register("Combination")
def combination(
    block: Block,
    first: Tensor,
    /,
    *others: Tensor,
    operations: Annotated[_Combinations, Rule(minItems=1)] = (
        "origin",
        "difference",
        "dot_multiply",
    ),
) -> Tensor:
    inputs = list(map(block.rows, (first, *others)))
    if len(inputs) == 2 and set(operations) != {"origin"}:
        ours = [own for name, owns in _COMBINED.items() if name in operations for own in owns]
        return _elementwise(block, inputs[0], inputs[1], ours)
    if "difference" in operations:
        raise UserError("a difference needs two inputs. Leave it out of `operations`.")
    parts = list(inputs) if "origin" in operations else []
    if "dot_multiply" in operations:
        parts.append(functools.reduce(lambda x, y: _elementwise(block, x, y, ["product"]), inputs))
    return block.concat(*parts)


@BLOCKS.register("Concat2D")
def concat_vectors(
    block: Block, first: Tensor, /, *others: Tensor, concat2D_axis: Literal[1] = 1
) -> Tensor:
    return block.concat(block.of_rank(2, first), *others)


@BLOCKS.register("Concat3D")
def concat_sequences(
    block: Block, first: Tensor, /, *others: Tensor, concat3D_axis: Literal[1, 2] = 2
) -> Tensor:
    inputs = [block.of_rank(3, x) for x in (first, *others)]
    if concat3D_axis == 2:
        return block.concat(*inputs)
    return replace(block.add("Join", *inputs), axes=("+".join(x.axes[0] for x in inputs),))


def _register_for_rank(rank: str) -> None:
    @BLOCKS.register(f"Add{rank}")
    def add(block: Block, x: Tensor, y: Tensor, /) -> Tensor:
        return _elementwise(block, x, y, ["sum"])

    @BLOCKS.register(f"Minus{rank}")
    def minus(block: Block, x: Tensor, y: Tensor, /, *, abs_flag: bool = False) -> Tensor:
        return _elementwise(block, x, y, ["abs_difference" if abs_flag else "difference"])

    @BLOCKS.register(f"ElementWisedMultiply{rank}")
    def multiply(block: Block, x: Tensor, y: Tensor, /) -> Tensor:
        return _elementwise(block, x, y, ["product"])


_register_for_rank("2D")
_register_for_rank("3D")


@BLOCKS.register("CalculateDistance")
def distance(
    block: Block,
    x: Tensor,
    y: Tensor,
    /,
    *,
    operations: Annotated[_Distances, Rule(minItems=1)] = ("cos",),
) -> Tensor:
    earliest = next(ours for theirs, ours in _DISTANCES.items() if theirs in operations)
    if operations[1:]:
        block.warn(f"only the {earliest} measure is computed, as in NeuronBlocks.")
    return replace(_elementwise(block, block.of_rank(2, x), y, [earliest]), width=1)


@BLOCKS.register("MatrixMultiply")
def matrix_multiply(
    block: Block,
    x: Tensor,
    y: Tensor,
    /,
    *,
    operation: Literal["common", "seq_based", "dim_based"] = "dim_based",
) -> Tensor:
    if operation == "dim_based":
        return replace(grid(block, x, y, "dot"), matrix=True)
    y = block.of_rank(3, y)
    if operation == "seq_based":
        product = block.add("MatrixProduct", *block.aligned(block.of_rank(3, x), y))
        return Tensor(product.node, y.width, (FEATURES + x.node.name,))
    if x.matrix and x.axes[1:] == y.axes:
        return Tensor(block.add("MatrixProduct", x, y).node, y.width, x.axes[:1])
    return replace(block.add("MatrixProduct", block.of_rank(3, x), y, by="features"), width=y.width)


@BLOCKS.register("Linear")
def linear(
    block: Block,
    x: Tensor,
    /,
    *,
    hidden_dim: _Size | Annotated[list[_Size], Rule(minItems=1)] = 128,
    activation: Activation = "PReLU",
    batch_norm: bool = True,
    last_hidden_activation: bool = True,
    last_hidden_softmax: bool = False,
    keep_dim: bool = True,
) -> Tensor:
    *sizes, last = as_list(hidden_dim)
    if 0 in (*sizes, last) or set(sizes) & set(_OF_THE_TARGET):
        raise UserError('write each size as 1 or more. Only the last may be -1 or "#target#".')
    x = block.rows(x)
    normalised = bool(activation and batch_norm and x.rank == 2)
    of_classes = last in _OF_THE_TARGET or block.gives_scores
    if activated := activation and last_hidden_activation:
        sizes += [] if of_classes else [last]
    if sizes:
        dim = sizes if sizes[1:] else sizes[0]
        x = block.add("Linear", x, dim=dim, activation=activation, batch_norm=normalised)
    if of_classes:
        x = block.add("Projection", x)
        if activated:
            x = block.add("Norm", x, kind="batch") if normalised else x
            x = block.add("Activation", x, function=activation)
    elif not activated:
        x = block.add("Linear", x, role="last", dim=last, activation=None)
    x = replace(x, width=None if of_classes else last)
    if block.is_output:  # a head takes the softmax itself, and a score in a feature of its own
        return x
    if last_hidden_softmax:
        x = block.add("Activation", x, role="softmax", function="Softmax")
    if keep_dim or last != 1 or x.rank == 2:
        return x
    return replace(x, matrix=True) if x.rank == 4 else block.flat(x)


@BLOCKS.register("HighwayLinear")
def highway(
    block: Block, x: Tensor, /, *, num_layers: PositiveInt = 1, activation: Activation = "PReLU"
) -> Tensor:
    return block.add("Highway", block.rows(x), num_layers=num_layers, activation=activation)


@BLOCKS.register("Dropout")
def drop(block: Block, x: Tensor, /, *, dropout: Rate = 0.5) -> Tensor:
    return block.add("Dropout", x, p=dropout) if dropout else x


@BLOCKS.register("LayerNorm")
def layer_norm(block: Block, x: Tensor, /) -> Tensor:
    return block.add("Norm", block.rows(x))
