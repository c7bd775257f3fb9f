"""The base of every head."""

from abc import abstractmethod

from torch import Tensor, nn

from learningmachine.errors import UserError, counted, quoted
from learningmachine.layers.layer import Component
from learningmachine.layers.parts.products import Dense
from learningmachine.layers.specs import Seq, Spec
from learningmachine.problems.problem import Problem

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


def scorer(problem: Problem, x: Spec, size: int, learnt: bool) -> nn.Module:
    """A learnt map to so many scores, or nothing where the input holds them already."""
    if learnt:
        return Dense(x.width, size or 1)
    if size and x.width != size:
        raise UserError(
            f"with no projection it needs {counted(size, 'feature')} for {quoted(problem.name)},"
            f" but its input has {x.width}. Let it project, or change the layer before it."
        )
    return nn.Identity()
