"""The base classes of layers and heads."""

from collections.abc import Hashable, Sequence

from torch import nn

from learningmachine.layers.specs import Spec

NamedAxes = dict[str, list[Sequence[Hashable]]]


class Component(nn.Module):
    """The base of layers and heads, with the hooks that training calls on both."""

    def initialize(self) -> None:
        """Load any pretrained weights before training. A stored model skips this."""

    def prepare_to_train(self) -> None:
        """Make the changes that only training needs, once the starting weights are loaded."""

    def named_axes(self) -> NamedAxes:
        """Return the words or labels along the first axes of each tensor that the data sizes.

        These names let weights be transferred to a model that was built for other data.
        """
        return {}


class Layer(Component):
    """A node of the network's graph.

    The constructor's positional parameters are the specs of the layer's inputs, and their
    annotations say which kinds it accepts. Keyword-only parameters are its options, which the
    docstring's `Args` describe. `forward` takes a `Value` for each input; a layer that reads the
    config's inputs takes the arrays of its featurizer, by name.
    """

    constant = False
    """Whether the layer reads data and never changes, so that its output can be computed once.
    Its featurizer must give a `mask` of the output's positions."""

    heavy = False
    """Whether the layer's time goes into large matrix products of few sizes. Only such layers run
    faster on a CPU in bfloat16."""

    def __init__(self, output: Spec) -> None:
        super().__init__()
        self.output = output
