"""Torch's optimizers, by name."""

import functools
from collections.abc import Iterable
from typing import Any

import torch
from torch.optim import Optimizer

from learningmachine.errors import UserError
from learningmachine.options import adapted
from learningmachine.registry import OPTIMIZERS

_SUPPLIED = {"params", "maximize", "capturable", "differentiable", "foreach", "fused"}
_REFUSED = {
    "LBFGS": "it needs the same loss again and again, which batches and dropout do not give",
    "SparseAdam": "it cannot train dense weights. Adam updates large tables sparsely by itself",
}


def _build(kind: type[Optimizer], parameters: Iterable[Any], **options: Any) -> Optimizer:
    if kind.__name__ in _REFUSED:
        raise UserError(f"{kind.__name__} cannot be used: {_REFUSED[kind.__name__]}.")
    fused = {"fused": True} if issubclass(kind, torch.optim.Adam) else {}
    try:
        return kind(parameters, **_as_floats(options), **fused)  # type: ignore[arg-type]
    except ValueError as error:
        raise UserError(f"{kind.__name__} refuses its arguments: {error}") from None


def _as_floats(options: dict[str, Any]) -> dict[str, Any]:
    """JSON has no tuples and does not tell 0 from 0.0, but torch insists on both."""
    return {
        name: tuple(item if item is None else float(item) for item in value)
        if isinstance(value, list)
        else value
        for name, value in options.items()
    }


for _name, _kind in vars(torch.optim).items():
    if isinstance(_kind, type) and issubclass(_kind, Optimizer) and _kind is not Optimizer:
        _builder = functools.partial(_build, _kind)
        OPTIMIZERS.register(_name)(adapted(_kind, _builder, without=_SUPPLIED))
