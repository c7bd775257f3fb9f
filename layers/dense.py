"""Layers that treat each position alone."""

from itertools import pairwise

from torch import nn

from learningmachine.layers.layer import Layer
from learningmachine.layers.parts.activations import ActivationName, activation_named
from learningmachine.layers.parts.noise import Drop
from learningmachine.layers.specs import Spec
from learningmachine.layers.value import Value
from learningmachine.options import Rate, Sizes, as_list
from learningmachine.registry import LAYERS


@LAYERS.register("Linear")
class Linear(Layer):
    """A fully connected layer, or a stack of them.

    Args:
        dim: The number of features, or a list of one for each layer of the stack.
        activation: The function applied after each layer.
        bias: Whether a learnt constant is added to each feature.
    """

    def __init__(
        self,
        x: Spec,
        /,
        *,
        dim: Sizes = 128,
        activation: ActivationName | None = "ReLU",
        bias: bool = True,
    ) -> None:
        widths = [x.width, *as_list(dim)]
        super().__init__(x.with_width(widths[-1]))
        self.stack = nn.Sequential()
        for reads, gives in pairwise(widths):
            self.stack.extend([nn.Linear(reads, gives, bias), activation_named(activation)])

    def forward(self, x: Value) -> Value:
        return x.mapped(self.stack)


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
