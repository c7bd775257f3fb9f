"""Layers that move a text's vectors to other positions."""

from typing import Literal

import torch
from torch import nn
from torch.nn import functional

from learningmachine.layers.layer import Layer
from learningmachine.layers.parts.windows import larger
from learningmachine.layers.specs import Axis, Seq
from learningmachine.layers.value import Value
from learningmachine.registry import LAYERS

_MARKED = " and its boundaries"


@LAYERS.register("Boundaries")
class Boundaries(Layer):
    """Put a learnt vector before a text, and another after it.

    Args:
        action: `remove` takes the first and last position off again, as a tagger needs.
    """

    def __init__(self, x: Seq, /, *, action: Literal["add", "remove"] = "add") -> None:
        name, limit, adds = x.axes[0].name, x.axes[0].limit, action == "add"
        if adds:
            axis = Axis(name + _MARKED, limit and limit + 2)
        else:
            inner = (
                name.removesuffix(_MARKED) if name.endswith(_MARKED) else f"the inside of {name}"
            )
            axis = Axis(inner, limit and max(1, limit - 2))
        super().__init__(Seq(x.width, (axis,)))
        self.vectors = nn.Parameter(torch.randn(2, x.width) * x.width**-0.5) if adds else None

    def forward(self, x: Value) -> Value:
        rows, index = x.as_rows()
        lengths, time = x.mask.sum(1, keepdim=True), x.mask.shape[1]
        if self.vectors is None:
            places = torch.arange(larger(time - 2, 1), device=index.device)
            return Value(rows, places < lengths - 2, index[:, (places + 1).clamp(max=time - 1)])
        places = torch.arange(time + 2, device=index.device)
        index = functional.pad(index + 2, (1, 1)).masked_fill(places == lengths + 1, 1)
        return Value(torch.cat([self.vectors.to(rows.dtype), rows]), places < lengths + 2, index)


@LAYERS.register("Align")
class Align(Layer):
    """Cut the first input, or fill it up with zeros, so that it lines up with the second."""

    def __init__(self, x: Seq, like: Seq, /) -> None:
        super().__init__(like.with_width(x.width))

    def forward(self, x: Value, like: Value) -> Value:
        missing = like.mask.shape[1] - x.mask.shape[1]
        return like.with_values(functional.pad(x.filled(), (0, 0, 0, missing)))
