"""Layers that work on positions: grids of token pairs, boundaries and alignment."""

from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from learningmachine.errors import UserError
from learningmachine.layers.combiners import Operations, common_spec, compare, compared_width
from learningmachine.layers.layer import Layer
from learningmachine.layers.specs import Axis, Grid, Seq
from learningmachine.layers.value import Value
from learningmachine.layers.windows import traceable_max
from learningmachine.registry import LAYERS

_MARKED = " and its boundaries"


@LAYERS.register("Interaction")
class Interaction(Layer):
    """Compare each token of one text with each token of another.

    For a bilinear score, put a Linear with no bias or activation after the first input.

    Args:
        operations: The results to concatenate for each pair, as in Compare.
    """

    def __init__(self, first: Seq, second: Seq, /, *, operations: Operations = ("dot",)) -> None:
        super().__init__(Grid(compared_width(first, second, operations), first.axes + second.axes))
        self.operations = operations

    def forward(self, first: Value, second: Value) -> Value:
        parts = [_compare_all_pairs(first.values, second.values, name) for name in self.operations]
        return Value(torch.cat(parts, -1), first.mask[:, :, None] & second.mask[:, None])


def _compare_all_pairs(x: Tensor, y: Tensor, operation: str) -> Tensor:
    if operation in ("dot", "cosine") and x.shape[-1] == y.shape[-1]:
        # A matrix product avoids building a vector for each pair.
        if operation == "cosine":
            x, y = functional.normalize(x, dim=-1), functional.normalize(y, dim=-1)
        return (x @ y.transpose(-1, -2))[..., None]
    pairs = compare(x[:, :, None], y[:, None], [operation])  # type: ignore[list-item]
    return pairs.expand(-1, x.shape[1], y.shape[1], -1)


@LAYERS.register("MatrixProduct")
class MatrixProduct(Layer):
    """Sum the second input's tokens, weighted by the first input.

    A grid of one feature gives a sum for each token of its first text. A sequence gives a sum for
    each of its features.

    Args:
        by: With `features`, a sequence gives a sum for each of its tokens instead, whose n-th
            feature weighs the second input's n-th token.
    """

    def __init__(
        self, weights: Grid | Seq, x: Seq, /, *, by: Literal["tokens", "features"] = "tokens"
    ) -> None:
        by_features = by == "features" and isinstance(weights, Seq)
        if not by_features:
            common_spec([Seq(1, weights.axes[-1:]), x])
        if isinstance(weights, Grid) and weights.width != 1:
            raise UserError(
                f"the grid has {weights.width} features. Reduce them to 1 with a Linear."
            )
        keeps_tokens = by_features or isinstance(weights, Grid)
        axis = weights.axes[0] if keeps_tokens else Axis("features", weights.width)
        super().__init__(Seq(x.width, (axis,)))
        self.by_features = by_features

    def forward(self, weights: Value, x: Value) -> Value:
        if self.by_features:
            missing = weights.values.shape[2] - x.mask.shape[1]
            padded = functional.pad(x.filled(), (0, 0, 0, missing))
            return weights.with_values(weights.values @ padded)
        if weights.mask.dim() == 3:
            return Value(weights.filled()[..., 0] @ x.values, weights.mask.any(2))
        sums = weights.filled().transpose(-1, -2) @ x.values
        return Value(sums, torch.ones_like(sums[..., 0], dtype=torch.bool))


@LAYERS.register("Boundaries")
class Boundaries(Layer):
    """Put a learnt start vector before a text, and a learnt end vector after it.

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
            steps = torch.arange(traceable_max(time - 2, 1), device=index.device)
            return Value(rows, steps < lengths - 2, index[:, (steps + 1).clamp(max=time - 1)])
        steps = torch.arange(time + 2, device=index.device)
        index = functional.pad(index + 2, (1, 1)).masked_fill(steps == lengths + 1, 1)
        return Value(torch.cat([self.vectors.to(rows.dtype), rows]), steps < lengths + 2, index)


@LAYERS.register("Align")
class Align(Layer):
    """Cut the first input, or fill it up with zeros, so that it lines up with the second."""

    def __init__(self, x: Seq, like: Seq, /) -> None:
        super().__init__(like.with_width(x.width))

    def forward(self, x: Value, like: Value) -> Value:
        missing = like.mask.shape[1] - x.mask.shape[1]
        return like.with_values(functional.pad(x.filled(), (0, 0, 0, missing)))
