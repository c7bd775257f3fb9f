"""Reduce an axis of positions, whatever its padding holds."""

from typing import Literal

import torch
from torch import Tensor

from learningmachine.layers.value import Value

PoolKind = Literal["max", "mean", "sum", "first", "last"]


def pool(x: Value, kind: PoolKind, axis: int = 1) -> Tensor:
    """Remove an axis. Where it has no real position the result is zero."""
    count = x.mask.sum(axis)[..., None]
    if kind == "max":
        barred = x.values + x.mask.float().log()[..., None]  # quicker than filling
        best = barred.max(axis).values if barred.requires_grad else barred.amax(axis)
        return torch.where(count > 0, best, 0.0)
    if kind in ("first", "last"):
        wanted = 1 if kind == "first" else x.mask.sum(axis, keepdim=True)
        x = Value(x.values, x.mask & (x.mask.long().cumsum(axis) == wanted))
    total = x.filled().sum(axis)
    return total / count.clamp(min=1) if kind == "mean" else total


def pool_all(x: Value, kind: PoolKind) -> Tensor:
    """Remove every axis of positions."""
    return pool(Value(x.values.flatten(1, -2), x.mask.flatten(1)), kind)


def pool_axis(x: Value, kind: PoolKind, axis: int) -> Value:
    """Remove one of several axes of positions."""
    return Value(pool(x, kind, axis), x.mask.any(axis))
