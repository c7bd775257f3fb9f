"""The base of every head."""

from abc import abstractmethod

from torch import Tensor

from learningmachine.errors import UserError, quoted
from learningmachine.layers.layer import Component
from learningmachine.layers.specs import Seq

Tensors = dict[str, Tensor]


class Head(Component):
    """Ends the graph for one target.

    It is built as a layer is, but takes the target's problem first, and the annotation of that
    parameter says which problems it serves. `forward` gives the arrays that the problem decodes.
    """

    @abstractmethod
    def judge(self, outputs: Tensors, labels: Tensors) -> Tensors:
        """Each example's `loss`, beside whatever else needs the labels to be computed."""

    def imitate(self, outputs: Tensors, soft: Tensor, temperature: float) -> Tensor:
        """Each example's loss against a teacher's soft answer."""
        raise NotImplementedError(f"{type(self).__name__} cannot be taught")

    def weights(self, labels: Tensors) -> Tensor:
        """What each example adds to the number that the summed loss is divided by."""
        return labels["weight"]


def require_tokens_of(text: str, x: Seq) -> None:
    """Refuse a sequence that does not line up with the tokens that a head labels."""
    if x.axes[0].name != text:
        raise UserError(
            f"it needs a vector for each token of {quoted(text)}, but its input follows"
            f" {quoted(x.axes[0].name)}. Connect it to a layer that keeps those tokens."
        )
