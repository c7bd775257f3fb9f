"""Layers that combine several inputs into one."""

from collections.abc import Callable, Sequence
from typing import Annotated, Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from learningmachine.errors import UserError, listed
from learningmachine.layers.blocks import Dense
from learningmachine.layers.layer import Layer
from learningmachine.layers.specs import Axis, Seq, Spec
from learningmachine.layers.value import Sparse, Value
from learningmachine.options import Rule
from learningmachine.registry import LAYERS


def common_spec(specs: Sequence[Spec]) -> Spec:
    """Return the spec whose positions all inputs share. A vector is broadcast to any positions."""
    shapes = list(dict.fromkeys(spec.axes for spec in specs if spec.axes))
    if len(shapes) > 1:
        names = (" by ".join(axis.name for axis in axes) for axes in shapes)
        raise UserError(
            f"its inputs follow different tokens: those of {listed(names)}."
            " Reduce them to one vector each with Pool first."
        )
    return max(specs, key=lambda spec: len(spec.axes))


def require_equal_widths(*specs: Spec) -> None:
    """Refuse inputs that differ in their number of features."""
    if len({spec.width for spec in specs}) > 1:
        widths = " and ".join(str(spec.width) for spec in specs)
        raise UserError(
            f"its inputs must be equally wide, but have {widths} features. Put a Linear after one."
        )


def project_width(width: int, new_width: int) -> nn.Module:
    """Build a linear map to `new_width`, or the identity if the width is already right."""
    return nn.Identity() if width == new_width else Dense(width, new_width, bias=False)


def broadcast_inputs(inputs: Sequence[Value]) -> tuple[list[Tensor], Value]:
    """Return the inputs' features broadcast to common positions, and an input with those."""
    most_axes = max(inputs, key=lambda x: x.mask.dim())
    shape = most_axes.mask.shape

    def broadcast(values: Tensor) -> Tensor:
        while values.dim() <= len(shape):
            values = values[:, None]
        return values.expand(*shape, -1)

    return [broadcast(x.values) for x in inputs], most_axes


@LAYERS.register("Concat")
class Concat(Layer):
    """Put the features of several layers side by side. A text's vector is given to each token."""

    def __init__(self, first: Spec, /, *others: Spec) -> None:
        specs = [first, *others]
        super().__init__(common_spec(specs).with_width(sum(spec.width for spec in specs)))
        self._widths = [spec.width for spec in specs]

    def forward(self, *inputs: Value) -> Value:
        if not self.output.axes and any(isinstance(x, Sparse) for x in inputs):
            return Sparse.concat(inputs, self._widths)
        features, positions = broadcast_inputs(inputs)
        return positions.with_values(torch.cat(features, -1))


@LAYERS.register("Join")
class Join(Layer):
    """Put the tokens of several texts one after another."""

    def __init__(self, first: Seq, /, *others: Seq) -> None:
        specs = [first, *others]
        require_equal_widths(*specs)
        limits = [spec.axes[0].limit or 0 for spec in specs]
        name = " then ".join(spec.axes[0].name for spec in specs)
        super().__init__(Seq(first.width, (Axis(name, sum(limits) if all(limits) else None),)))

    def forward(self, *inputs: Value) -> Value:
        values = torch.cat([x.values for x in inputs], 1)
        mask = torch.cat([x.mask for x in inputs], 1)
        positions = torch.arange(mask.shape[1], device=mask.device)
        order = (positions + ~mask * mask.shape[1]).argsort(1)  # the padding goes last
        return Value(values.gather(1, order[..., None].expand_as(values)), mask.gather(1, order))


@LAYERS.register("Residual")
class Residual(Layer):
    """Add a layer's output to an earlier output, which is projected if their widths differ."""

    def __init__(self, earlier: Spec, later: Spec, /) -> None:
        super().__init__(common_spec([earlier, later]).with_width(later.width))
        self.projection = project_width(earlier.width, later.width)

    def forward(self, earlier: Value, later: Value) -> Value:
        (x, y), positions = broadcast_inputs([earlier.mapped(self.projection), later])
        return positions.with_values(x + y)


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
    """Return the number of features that `compare` gives. A width of 1 is broadcast."""
    widths = {"first": first.width, "second": second.width} | dict.fromkeys(_DISTANCES, 1)
    if set(operations) - {"first", "second"} and 1 not in (first.width, second.width):
        require_equal_widths(first, second)
    return sum(widths.get(name, max(first.width, second.width)) for name in operations)


def compare(x: Tensor, y: Tensor, operations: Operations) -> Tensor:
    """Apply each operation to `x` and `y`, and concatenate the results."""
    results = [
        _DISTANCES[name](x, y)[..., None] if name in _DISTANCES else _PER_FEATURE[name](x, y)
        for name in operations
    ]
    return torch.cat(results, -1)


@LAYERS.register("Compare")
class Compare(Layer):
    """Compare two texts' vectors, or two values position by position.

    Args:
        operations: The results to concatenate. `dot`, `cosine` and each distance give one feature.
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
        (x, y), positions = broadcast_inputs([first, second])
        return positions.with_values(compare(x, y, self.operations))
