"""Position-wise layers, which transform each position independently."""

from itertools import pairwise
from typing import Literal

from torch import Tensor, nn

from learningmachine.layers.blocks import (
    ActivationName,
    Dense,
    Drop,
    make_activation,
    make_batch_norms,
    masked_batch_norm,
)
from learningmachine.layers.layer import Layer, NamedAxes
from learningmachine.layers.specs import Spec
from learningmachine.layers.value import Value
from learningmachine.options import Depth, Rate, Sizes, as_list
from learningmachine.problems.classification import Classification
from learningmachine.problems.multi_label import MultiLabel
from learningmachine.problems.tagging import Tagging
from learningmachine.registry import LAYERS


@LAYERS.register("Linear")
class Linear(Layer):
    """A fully connected layer, or a stack of them.

    Args:
        dim: The number of features, or a list with a number for each layer of the stack.
        activation: The function applied after each layer.
        bias: Whether a learnt constant is added to each feature.
        batch_norm: Normalise as Norm's kind `batch` does, before each activation.
    """

    def __init__(
        self,
        x: Spec,
        /,
        *,
        dim: Sizes = 128,
        activation: ActivationName | None = "ReLU",
        bias: bool = True,
        batch_norm: bool = False,
    ) -> None:
        widths = [x.width, *as_list(dim)]
        super().__init__(x.with_width(widths[-1]))
        self.linears = nn.ModuleList(Dense(*pair, bias) for pair in pairwise(widths))
        self.norms = make_batch_norms(widths[1:], batch_norm)
        self.activations = nn.ModuleList(make_activation(activation) for _ in widths[1:])

    def forward(self, x: Value) -> Value:
        for linear, norm, function in zip(self.linears, self.norms, self.activations, strict=True):
            x = masked_batch_norm(x.mapped(linear), norm).mapped(function)
        return x


@LAYERS.register("Projection")
class Projection(Layer):
    """Compute a score for each class or tag, for a later head that has `projection: false`."""

    def __init__(self, problem: Classification | MultiLabel | Tagging, x: Spec, /) -> None:
        super().__init__(x.with_width(len(problem.labels.names) or 1))
        self._labels, self.linear = problem.labels.keys, Dense(x.width, self.output.width)

    def named_axes(self) -> NamedAxes:
        return {"linear.weight": [self._labels], "linear.bias": [self._labels]}

    def forward(self, x: Value) -> Value:
        return x.mapped(self.linear)


@LAYERS.register("Dropout")
class Dropout(Layer):
    """In training, zero features at random.

    Args:
        p: The share of features that is dropped.
    """

    def __init__(self, x: Spec, /, *, p: Rate = 0.5) -> None:
        super().__init__(x)
        self.drop = Drop(p)

    def forward(self, x: Value) -> Value:
        return x.with_values(self.drop(x.values)) if self.training else x


@LAYERS.register("Activation")
class Activation(Layer):
    """Apply an activation function.

    Args:
        function: The function's name in `torch.nn`.
    """

    def __init__(self, x: Spec, /, *, function: ActivationName = "ReLU") -> None:
        super().__init__(x)
        self.function = make_activation(function)

    def forward(self, x: Value) -> Value:
        return x.mapped(self.function)


@LAYERS.register("Highway")
class Highway(Layer):
    """Let a learnt gate mix each feature with a transformed one.

    Args:
        num_layers: How many layers are stacked.
        activation: The function applied to the transformed features.
    """

    def __init__(
        self, x: Spec, /, *, num_layers: Depth = 1, activation: ActivationName | None = "ReLU"
    ) -> None:
        super().__init__(x)
        self.linears = nn.ModuleList(Dense(x.width, 2 * x.width) for _ in range(num_layers))
        self.activation = make_activation(activation)

    def forward(self, x: Value) -> Value:
        return x.mapped(self._apply_gates)

    def _apply_gates(self, values: Tensor) -> Tensor:
        for linear in self.linears:
            transformed, gate = linear(values).chunk(2, -1)
            carry = gate.sigmoid()
            values = carry * values + (1 - carry) * self.activation(transformed)
        return values


@LAYERS.register("Norm")
class Norm(Layer):
    """Normalise the features, and give each a learnt scale and shift.

    Args:
        kind: `layer` normalises each position alone. `batch` normalises each feature over the real
            positions of a training batch, and predicts with the running statistics.
    """

    def __init__(self, x: Spec, /, *, kind: Literal["layer", "batch"] = "layer") -> None:
        super().__init__(x)
        self.norm = nn.LayerNorm(x.width) if kind == "layer" else nn.BatchNorm1d(x.width)

    def forward(self, x: Value) -> Value:
        if isinstance(self.norm, nn.LayerNorm):
            return x.mapped(self.norm)
        return masked_batch_norm(x, self.norm)
