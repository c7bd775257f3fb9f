"""Translations of the NeuronBlocks blocks for attention, arithmetic and dense layers."""

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any, Literal

from learningmachine.errors import UserError
from learningmachine.neuronblocks.graph import BLOCKS, FEATURES, Activation, Block, Tensor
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

_NOT_EMPTY = Rule(minItems=1)
_Combinations = Annotated[Sequence[Literal["origin", "difference", "dot_multiply"]], _NOT_EMPTY]
_Distances = Annotated[Sequence[Literal["cos", "euclidean", "manhattan", "chebyshev"]], _NOT_EMPTY]
_Size = Annotated[int, Rule(minimum=-1)] | Literal["#target#"]
_SIZED_BY_TARGET = (-1, "#target#")


def _attend(block: Block, x: Tensor, y: Tensor, width_factor: int = 1, **options: Any) -> Tensor:
    x, y = block.require_rank(3, x), block.require_rank(3, y)
    width = y.width * width_factor if y.width else None
    return replace(block.add("Attention", x, y, **options), width=width)


def _compare_tokens(block: Block, x: Tensor, y: Tensor, matching: str) -> Tensor:
    """Compare each token of one sequence with each of another."""
    x, y = block.require_rank(3, x), block.require_rank(3, y)
    operations = _OPERATIONS[matching]
    width = 1 if operations == ["dot"] else x.width
    if matching == "concat":
        width = x.width + y.width if x.width and y.width else None
    pairs = block.add("Interaction", x, y, operations=operations)
    return Tensor(pairs.node, width, x.axes + y.axes)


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
def bidaf(block: Block, x: Tensor, y: Tensor, /, *, attention_dropout: Rate = 0.0) -> Tensor:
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
    x, x_keys = block.align(block.require_rank(3, x), x_keys)
    y, y_keys = block.align(block.require_rank(3, y), y_keys)
    options: dict[str, Any] = {"score": "full", "hidden_dim": hidden_dim, "activation": activation}
    return replace(block.add("Attention", x, y, x_keys, y_keys, **options), width=y.width)


@BLOCKS.register("LinearAttention")
def linear_attention(block: Block, x: Tensor, /, *, keep_dim: bool = False) -> Tensor:
    x = block.require_rank(3, x)
    weighted = block.add("AttentionPool", x, output="tokens" if keep_dim else "sum")
    return weighted if keep_dim else replace(weighted, axes=())


@BLOCKS.register("BilinearAttention")
def bilinear_attention(block: Block, x: Tensor, y: Tensor, /) -> Tensor:
    x = block.require_rank(3, x)
    mapped = block.add("Linear", block.require_rank(2, y), dim=x.require_width(), activation=None)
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
        x = block.as_sequence(x)
        x = block.add("Linear", x, dim=y.require_width(), activation=None, bias=False)
    return _compare_tokens(block, x, y, matching_type)


@BLOCKS.register("Expand_plus")
def expand_plus(block: Block, x: Tensor, y: Tensor, /) -> Tensor:
    return _compare_tokens(block, x, y, "plus")


@BLOCKS.register("Match")
def match(block: Block, x: Tensor, y: Tensor, /, *, activation: Activation = "PReLU") -> Tensor:
    x, y = (
        block.add("Linear", z, role="map", dim=x.require_width(), activation=activation)
        for z in map(block.as_sequence, (x, y))
    )
    return replace(_compare_tokens(block, x, y, "dot"), matrix=True)


def _elementwise(block: Block, x: Tensor, y: Tensor, operations: list[str]) -> Tensor:
    x, y = block.align(x, y)
    width = max(x.width, y.width) * len(operations) if x.width and y.width else None
    return replace(block.add("Compare", x, y, operations=operations), width=width)


@BLOCKS.register("Combination")
def combination(
    block: Block,
    first: Tensor,
    /,
    *others: Tensor,
    operations: _Combinations = ("origin", "difference", "dot_multiply"),
) -> Tensor:
    inputs = list(map(block.as_sequence, (first, *others)))
    if len(inputs) == 2 and set(operations) != {"origin"}:
        translated = [op for name, ops in _COMBINED.items() if name in operations for op in ops]
        return _elementwise(block, inputs[0], inputs[1], translated)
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
    return block.concat(block.require_rank(2, first), *others)


@BLOCKS.register("Concat3D")
def concat_sequences(
    block: Block, first: Tensor, /, *others: Tensor, concat3D_axis: Literal[1, 2] = 2
) -> Tensor:
    inputs = [block.require_rank(3, x) for x in (first, *others)]
    if concat3D_axis == 2:
        return block.concat(*inputs)
    return replace(block.add("Join", *inputs), axes=("+".join(x.axes[0] for x in inputs),))


def _register_arithmetic(rank: str) -> None:
    @BLOCKS.register(f"Add{rank}")
    def add(block: Block, x: Tensor, y: Tensor, /) -> Tensor:
        return _elementwise(block, x, y, ["sum"])

    @BLOCKS.register(f"Minus{rank}")
    def minus(block: Block, x: Tensor, y: Tensor, /, *, abs_flag: bool = False) -> Tensor:
        return _elementwise(block, x, y, ["abs_difference" if abs_flag else "difference"])

    @BLOCKS.register(f"ElementWisedMultiply{rank}")
    def multiply(block: Block, x: Tensor, y: Tensor, /) -> Tensor:
        return _elementwise(block, x, y, ["product"])


_register_arithmetic("2D")
_register_arithmetic("3D")


@BLOCKS.register("CalculateDistance")
def distance(block: Block, x: Tensor, y: Tensor, /, *, operations: _Distances = ("cos",)) -> Tensor:
    earliest = next(_DISTANCES[name] for name in _DISTANCES if name in operations)
    if len(operations) > 1:
        block.warn(f"only the {earliest} measure is computed, as in NeuronBlocks.")
    return replace(_elementwise(block, block.require_rank(2, x), y, [earliest]), width=1)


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
        return replace(_compare_tokens(block, x, y, "dot"), matrix=True)
    y = block.require_rank(3, y)
    if operation == "seq_based":
        product = block.add("MatrixProduct", *block.align(block.require_rank(3, x), y))
        return Tensor(product.node, y.width, (FEATURES + x.node.name,))
    if x.matrix and x.axes[1:] == y.axes:
        return Tensor(block.add("MatrixProduct", x, y).node, y.width, x.axes[:1])
    product = block.add("MatrixProduct", block.require_rank(3, x), y, by="features")
    return replace(product, width=y.width)


@BLOCKS.register("Linear")
def linear(
    block: Block,
    x: Tensor,
    /,
    *,
    hidden_dim: _Size | Annotated[list[_Size], _NOT_EMPTY] = 128,
    activation: Activation = "PReLU",
    batch_norm: bool = True,
    last_hidden_activation: bool = True,
    last_hidden_softmax: bool = False,
    keep_dim: bool = True,
) -> Tensor:
    *sizes, last = as_list(hidden_dim)
    if 0 in (*sizes, last) or set(sizes) & set(_SIZED_BY_TARGET):
        raise UserError('write each size as 1 or more. Only the last may be -1 or "#target#".')
    x = block.as_sequence(x)
    normalised = bool(activation and batch_norm and x.rank == 2)
    scores_classes = last in _SIZED_BY_TARGET or block.gives_scores
    activated = activation and last_hidden_activation
    if activated and not scores_classes:
        sizes.append(last)
    if sizes:
        dim = sizes if len(sizes) > 1 else sizes[0]
        x = block.add("Linear", x, dim=dim, activation=activation, batch_norm=normalised)
    if scores_classes:
        x = block.add("Projection", x)
        if activated:
            x = block.add("Norm", x, kind="batch") if normalised else x
            x = block.add("Activation", x, function=activation)
    elif not activated:
        x = block.add("Linear", x, role="last", dim=last, activation=None)
    x = replace(x, width=None if scores_classes else last)
    if block.is_output:  # a head applies the softmax itself, and needs the axis of features
        return x
    if last_hidden_softmax:
        x = block.add("Activation", x, role="softmax", function="Softmax")
    if keep_dim or last != 1 or x.rank == 2:
        return x
    return replace(x, matrix=True) if x.rank == 4 else block.flatten(x)


@BLOCKS.register("HighwayLinear")
def highway(
    block: Block, x: Tensor, /, *, num_layers: PositiveInt = 1, activation: Activation = "PReLU"
) -> Tensor:
    return block.add("Highway", block.as_sequence(x), num_layers=num_layers, activation=activation)


@BLOCKS.register("Dropout")
def dropout_block(block: Block, x: Tensor, /, *, dropout: Rate = 0.5) -> Tensor:
    return block.add("Dropout", x, p=dropout) if dropout else x


@BLOCKS.register("LayerNorm")
def layer_norm(block: Block, x: Tensor, /) -> Tensor:
    return block.add("Norm", block.as_sequence(x))
