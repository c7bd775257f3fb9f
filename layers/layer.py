"""The base of every layer."""

from collections.abc import Hashable, Sequence

from torch import nn

from learningmachine.layers.specs import Spec

NamedAxes = dict[str, list[Sequence[Hashable]]]


class Component(nn.Module):
    """A layer or a head."""

    def initialize(self) -> None:
        """Fetch the weights that training starts from. A stored model has no need of them."""

    def prepare_to_train(self) -> None:
        """Change what only training needs, now that the starting weights are in place."""

    def named_axes(self) -> NamedAxes:
        """For each tensor that is sized by the data: the word or label of each place on its first
        axes. By these, weights find their places in a model of other data.
        """
        return {}


class Layer(Component):
    """A node of the graph.

    The constructor's positional parameters are the specs of the layer's inputs, and their
    annotations say which kinds it accepts. Keyword-only parameters are its options, which the
    docstring's `Args` describe. `forward` takes a `Value` for each input; a layer that reads the
    config's inputs takes the arrays of its featurizer, by name.
    """

    constant = False
    """Whether it reads data and never changes, so that its output can be computed once. Its
    featurizer must give a `mask` of the output's places."""

    heavy = False
    """Whether its time goes into large matrix products of few sizes. A CPU does just those faster
    in bfloat16.
    """

    def __init__(self, output: Spec) -> None:
        super().__init__()
        self.output = output
