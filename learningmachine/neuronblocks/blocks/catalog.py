"""The blocks by name, and the kinds of value that their keys share."""

from typing import Annotated, Literal

from learningmachine.layers.parts.activations import ActivationName
from learningmachine.options import Count, PositiveInt, Rule
from learningmachine.registry import Registry

BLOCKS = Registry("block", "neuronblocks.blocks")

Activation = ActivationName | None
PoolType = Literal["max", "mean"]
Pair = PositiveInt | Annotated[list[PositiveInt], Rule(minItems=2, maxItems=2)]
Margins = Count | Annotated[list[Count], Rule(minItems=2, maxItems=2)]
