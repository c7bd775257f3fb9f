"""The base classes of heads, and the helpers that heads share."""

from abc import abstractmethod

from torch import Tensor, nn
from torch.nn import functional

from learningmachine.errors import UserError, counted, quoted
from learningmachine.layers.blocks import Dense
from learningmachine.layers.layer import Component
from learningmachine.layers.specs import Seq, Spec
from learningmachine.problems.beam_search import EDGE, initial_state_in
from learningmachine.problems.problem import Problem

Tensors = dict[str, Tensor]

CANDIDATES = "candidates"
"""The key of the counterparts' vectors in a head's outputs, and of their ids in its labels.
They are gathered from the whole batch, across all devices."""


class Head(Component):
    """The last node of the graph for one target, which computes its outputs and its loss.

    It is built as a layer is, but takes the target's problem first, and the annotation of that
    parameter says which problems it serves. `forward` gives the arrays that the problem decodes.
    """

    counterparts: tuple[str, ...] = ()
    """The roles of an example's further texts. `loss` gets their outputs too, as `ROLE.KEY`."""

    @abstractmethod
    def loss(self, outputs: Tensors, labels: Tensors) -> Tensors:
        """Return each example's `loss`, and any other outputs that need the labels."""

    def distill_loss(self, outputs: Tensors, soft: Tensor, temperature: float) -> Tensor:
        """Return each example's loss against a teacher's soft labels."""
        raise NotImplementedError(f"{type(self).__name__} cannot be taught")

    def weights(self, labels: Tensors) -> Tensor:
        """Return each example's weight. The summed loss is divided by the sum of these weights."""
        return labels["weight"]


def require_tokens_of(text: str, x: Seq) -> None:
    """Refuse a sequence that does not line up with the tokens that a head labels."""
    if x.axes[0].name != text:
        raise UserError(
            f"it needs a vector for each token of {quoted(text)}, but its input follows"
            f" {quoted(x.axes[0].name)}. Connect it to a layer that keeps those tokens."
        )


def score_projection(problem: Problem, x: Spec, size: int, learnt: bool) -> nn.Module:
    """Build a linear map to `size` scores, or the identity if the input already holds them."""
    if learnt:
        return Dense(x.width, size or 1)
    if size and x.width != size:
        raise UserError(
            f"with no projection it needs {counted(size, 'feature')} for {quoted(problem.name)},"
            f" but its input has {x.width}. Let it project, or change the layer before it."
        )
    return nn.Identity()


class GenerativeHead(Head):
    """A head that generates tokens. `forward` gives the first state, and `step` advances it."""

    @abstractmethod
    def step(self, state: Tensors) -> Tensors:
        """Read each row's `token`, and return the next `log_probabilities` and state updates."""

    @abstractmethod
    def score_gold(
        self, tokens: Tensor, gold: Tensor, state: Tensors, labels: Tensors
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Read all `tokens`, and return each step's loss, `gold` log-probability and guess."""

    def loss(self, outputs: Tensors, labels: Tensors) -> Tensors:
        real, gold = labels["gold"] >= 0, labels["gold"].clamp(min=0)
        tokens = functional.pad(gold[:, :-1], (1, 0), value=EDGE)
        losses, gold_scores, guesses = self.score_gold(
            tokens, gold, initial_state_in(outputs), labels
        )
        return {
            "loss": (losses * real).sum(1),
            "gold_score": (gold_scores * real).sum(1),
            "guesses": guesses,
        }

    def weights(self, labels: Tensors) -> Tensor:
        return labels["weight"] * (labels["gold"] >= 0).sum(1)
