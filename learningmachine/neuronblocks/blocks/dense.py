"""Blocks that treat each position alone."""

from dataclasses import replace
from typing import Annotated, Literal

from learningmachine.errors import UserError
from learningmachine.neuronblocks.blocks.catalog import BLOCKS, Activation
from learningmachine.neuronblocks.graph import Block, Tensor
from learningmachine.options import PositiveInt, Rate, Rule, as_list

_Size = Annotated[int, Rule(minimum=-1)] | Literal["#target#"]
_OF_THE_TARGET = (-1, "#target#")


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
