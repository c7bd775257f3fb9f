"""Pooling layers, which reduce many positions to fewer, or to one vector."""

import math
from typing import Annotated, Literal

import torch
from torch import nn
from torch.nn import functional

from learningmachine.errors import UserError, quoted
from learningmachine.layers.attention import masked_softmax
from learningmachine.layers.blocks import Dense, PoolKind, pool, pool_all, pool_axis
from learningmachine.layers.layer import Layer
from learningmachine.layers.specs import Axis, Grid, Seq, Spec, Vector
from learningmachine.layers.value import Value
from learningmachine.layers.windows import Paddings, PerAxis, sliding_per_axis, windowed_spec
from learningmachine.options import Count, PositiveInt, Rule
from learningmachine.registry import LAYERS


@LAYERS.register("Pool")
class Pool(Layer):
    """Reduce a text's tokens, or a grid's pairs of tokens, to one vector.

    Args:
        kind: How each feature is reduced.
        over: What is pooled: all `tokens`; a grid's `first` or `second` text, which leaves a vector
            for each token of the other text; or the `features`, which leaves one per position.
    """

    def __init__(
        self,
        x: Seq | Grid,
        /,
        *,
        kind: PoolKind = "max",
        over: Literal["tokens", "first", "second", "features"] = "tokens",
    ) -> None:
        output: Spec = x.with_width(1) if over == "features" else Vector(x.width)
        if over in ("first", "second"):
            if not isinstance(x, Grid):
                raise UserError(f"`over: {over}` needs a grid, but its input is a text. Remove it.")
            output = Seq(x.width, (x.axes[1 if over == "first" else 0],))
        super().__init__(output)
        self.kind, self.over = kind, over

    def forward(self, x: Value) -> Value:
        if self.over == "tokens":
            return Value(pool_all(x, self.kind))
        if self.over == "features":
            features = Value(x.values[..., None], x.mask[..., None].expand_as(x.values))
            return pool_axis(features, self.kind, x.mask.dim())
        return pool_axis(x, self.kind, 1 if self.over == "first" else 2)


@LAYERS.register("SlidingPool")
class SlidingPool(Layer):
    """Pool within each window of a text or a grid.

    Args:
        kind: How each feature is reduced.
        window: Tokens pooled at once. For a grid, `window`, `stride` and `padding` may be pairs.
        stride: Tokens from one window to the next.
        padding: As for Conv, but what lies outside the text does not count.
    """

    def __init__(
        self,
        x: Seq | Grid,
        /,
        *,
        kind: PoolKind = "max",
        window: PerAxis = 2,
        stride: PerAxis = 2,
        padding: Paddings = "same",
    ) -> None:
        windows = sliding_per_axis(x, window, stride, padding)
        super().__init__(windowed_spec(x, windows, x.width))
        self.windows, self.kind = windows, kind

    def forward(self, x: Value) -> Value:
        for axis, sliding in enumerate(self.windows, 1):
            pooled = pool(sliding.slide(x, axis), self.kind, x.mask.dim())
            x = Value(pooled, sliding.mask(x.mask, axis))
        return x


@LAYERS.register("DynamicPool")
class DynamicPool(Layer):
    """Cut a text or a grid into equal parts whatever its length, pool each, and give one vector.

    Args:
        kind: How each feature is reduced.
        parts: The number of parts along each text.
    """

    def __init__(
        self,
        x: Seq | Grid,
        /,
        *,
        kind: PoolKind = "max",
        parts: Annotated[PositiveInt, Rule(maximum=100)] = 3,
    ) -> None:
        super().__init__(Vector(x.width * parts ** len(x.axes)))
        self.kind, self.parts = kind, parts

    def forward(self, x: Value) -> Value:
        for axis in range(1, x.mask.dim()):
            # A token belongs to each part that it reaches into, so a short text fills them all.
            ends, length = x.mask.long().cumsum(axis) * self.parts, x.mask.sum(axis, keepdim=True)
            starts = ends - self.parts
            parts = [
                Value(x.values, x.mask & (ends > n * length) & (starts < (n + 1) * length))
                for n in range(self.parts)
            ]
            x = Value(
                torch.stack([pool(part, self.kind, axis) for part in parts], axis),
                torch.stack([part.mask.any(axis) for part in parts], axis),
            )
        return Value(x.values.flatten(1))


@LAYERS.register("AttentionPool")
class AttentionPool(Layer):
    """Sum a text's tokens, each weighted by a learnt score.

    Args:
        hidden_dim: The features of a tanh layer before the score. With 0 the score is linear.
        output: The `sum`, or the weighted `tokens` before they are summed.
    """

    def __init__(
        self, x: Seq, /, *, hidden_dim: Count = 0, output: Literal["sum", "tokens"] = "sum"
    ) -> None:
        super().__init__(Vector(x.width) if output == "sum" else x)
        hidden = [Dense(x.width, hidden_dim), nn.Tanh()] if hidden_dim else []
        self.score = nn.Sequential(*hidden, Dense(hidden_dim or x.width, 1, bias=False))

    def forward(self, x: Value) -> Value:
        weights = masked_softmax(x.mapped(self.score).values[..., 0], x.mask)
        weighted = x.values * weights[..., None]
        return x.with_values(weighted) if self.output.axes else Value(weighted.sum(1))


@LAYERS.register("Flatten")
class Flatten(Layer):
    """Put the features of all positions side by side. The texts need a `max_length`.

    Args:
        over: All `tokens`, or only those of a grid's `second` text.
    """

    def __init__(self, x: Seq | Grid, /, *, over: Literal["tokens", "second"] = "tokens") -> None:
        kept = x.axes[:-1] if over == "second" else ()
        limits = list(map(_required_limit, x.axes[len(kept) :]))
        super().__init__(Spec.over(kept, x.width * math.prod(limits)))
        self.limits = limits

    def forward(self, x: Value) -> Value:
        pads = [0, 0]
        for limit, size in zip(reversed(self.limits), reversed(x.mask.shape), strict=False):
            pads += [0, limit - size]
        flat = functional.pad(x.filled(), pads).flatten(1 + len(self.output.axes))
        return Value(flat, x.mask.any(2) if self.output.axes else None)


def _required_limit(axis: Axis) -> int:
    if not axis.limit:
        raise UserError(
            f"it needs to know how long {quoted(axis.name)} can be."
            " Give that input a `max_length`, or use DynamicPool."
        )
    return axis.limit
