"""Layers that make one value of several."""

from collections.abc import Callable, Sequence
from typing import Annotated, Literal

import torch
from torch import Tensor
from torch.nn import functional

from learningmachine.errors import UserError, listed
from learningmachine.layers.layer import Layer
from learningmachine.layers.specs import Spec
from learningmachine.layers.value import Value
from learningmachine.options import Rule
from learningmachine.registry import LAYERS


def common_spec(specs: Sequence[Spec]) -> Spec:
    """The spec whose positions all share. A vector counts for each position."""
    shapes = list(dict.fromkeys(spec.axes for spec in specs if spec.axes))
    if len(shapes) > 1:
        names = (" by ".join(axis.name for axis in axes) for axes in shapes)
        raise UserError(
            f"its inputs follow different tokens: those of {listed(names)}."
            " Reduce them to one vector each with Pool first."
        )
    return max(specs, key=lambda spec: len(spec.axes))


def aligned(inputs: Sequence[Value]) -> tuple[list[Tensor], Value]:
    """The features of each input at the common positions, and an input that has those."""
    widest = max(inputs, key=lambda x: x.mask.dim())
    shape = widest.mask.shape

    def spread(values: Tensor) -> Tensor:
        while values.dim() <= len(shape):
            values = values[:, None]
        return values.expand(*shape, -1)

    return [spread(x.values) for x in inputs], widest


@LAYERS.register("Concat")
class Concat(Layer):
    """Put the features of several layers side by side. A text's vector is given to each token."""

    def __init__(self, first: Spec, /, *others: Spec) -> None:
        specs = [first, *others]
        super().__init__(common_spec(specs).with_width(sum(spec.width for spec in specs)))

    def forward(self, *inputs: Value) -> Value:
        features, positions = aligned(inputs)
        return positions.with_values(torch.cat(features, -1))


Operation = Literal[
    "first", "second", "sum", "difference", "abs_difference", "product",
    "dot", "cosine", "euclidean", "manhattan", "chebyshev",
]  # fmt: skip
Operations = Annotated[Sequence[Operation], Rule(minItems=1, uniqueItems=True)]

_PER_FEATURE: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "first": lambda x, _: x,
    "second": lambda _, y: y,
    "sum": torch.add,
    "difference": torch.sub,
    "abs_difference": lambda x, y: (x - y).abs(),
    "product": torch.mul,
}
_DISTANCES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "dot": lambda x, y: (x * y).sum(-1),
    "cosine": lambda x, y: functional.cosine_similarity(x, y, dim=-1),
    "euclidean": lambda x, y: torch.linalg.vector_norm(x - y, dim=-1),
    "manhattan": lambda x, y: (x - y).abs().sum(-1),
    "chebyshev": lambda x, y: (x - y).abs().amax(-1),
}


def compared_width(first: Spec, second: Spec, operations: Operations) -> int:
    """The number of features that `compare` gives. A width of 1 counts for each feature."""
    own = {"first": first.width, "second": second.width} | dict.fromkeys(_DISTANCES, 1)
    mixes = set(operations) - {"first", "second"}
    if mixes and len({first.width, second.width} - {1}) > 1:
        raise UserError(
            f"its inputs must be equally wide, but have {first.width} and {second.width} features."
            " Put a Linear after one of them."
        )
    return sum(own.get(name, max(first.width, second.width)) for name in operations)


def compare(x: Tensor, y: Tensor, operations: Operations) -> Tensor:
    """The results of the operations, side by side."""
    results = [
        _DISTANCES[name](x, y)[..., None] if name in _DISTANCES else _PER_FEATURE[name](x, y)
        for name in operations
    ]
    return torch.cat(results, -1)


@LAYERS.register("Compare")
class Compare(Layer):
    """Compare two texts' vectors, or two values position by position.

    Args:
        operations: What to put side by side. `dot`, `cosine` and the distances give one feature.
    """

    def __init__(
        self,
        first: Spec,
        second: Spec,
        /,
        *,
        operations: Operations = ("first", "second", "abs_difference", "product"),
    ) -> None:
        width = compared_width(first, second, operations)
        super().__init__(common_spec([first, second]).with_width(width))
        self.operations = operations

    def forward(self, first: Value, second: Value) -> Value:
        (x, y), positions = aligned([first, second])
        return positions.with_values(compare(x, y, self.operations))
