"""Which words two texts share."""

from torch import Tensor

from learningmachine.data.views.matches import Matches
from learningmachine.layers.layer import Layer
from learningmachine.layers.specs import Seq, Text
from learningmachine.layers.value import Value
from learningmachine.registry import LAYERS


@LAYERS.register("WordMatch")
class WordMatch(Layer):
    """Tell each token of the first text whether the second has it, also if training never saw it.

    The features say whether the word, its lower case and its stem occur there, how rare it is, and
    how many of the second text's rare words stand before it, after it and in its sentence.
    """

    def __init__(self, text: Text, other: Text, /) -> None:
        super().__init__(Seq(text.request(Matches()).size, text.axes))

    def forward(self, features: Tensor, mask: Tensor) -> Value:
        return Value(features, mask)
