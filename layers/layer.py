"""The base of every layer."""

from torch import nn

from learningmachine.layers.specs import Spec


class Layer(nn.Module):
    """A node of the graph.

    The constructor's positional parameters are the specs of the layer's inputs, and their
    annotations say which kinds it accepts. Keyword-only parameters are its options, which the
    docstring's `Args` describe. `forward` takes a `Value` for each input; a layer that reads the
    config's inputs takes the arrays of the view that it requested, by name.
    """

    def __init__(self, output: Spec) -> None:
        super().__init__()
        self.output = output
