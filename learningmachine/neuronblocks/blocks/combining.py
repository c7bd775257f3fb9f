"""Blocks that make one tensor of several."""

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Literal

from learningmachine.errors import UserError
from learningmachine.neuronblocks.blocks.attention import grid
from learningmachine.neuronblocks.blocks.catalog import BLOCKS
from learningmachine.neuronblocks.graph import FEATURES, Block, Tensor
from learningmachine.options import Rule

_COMBINED = {
    "origin": ["first", "second"],
    "difference": ["abs_difference"],
    "dot_multiply": ["product"],
}
_DISTANCES = {"cos": "cosine"} | {name: name for name in ("euclidean", "manhattan", "chebyshev")}

_Combinations = Sequence[Literal["origin", "difference", "dot_multiply"]]
_Distances = Sequence[Literal["cos", "euclidean", "manhattan", "chebyshev"]]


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
