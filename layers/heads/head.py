"""The base of every head."""

from abc import abstractmethod

from torch import Tensor, nn
from torch.nn import functional

from learningmachine.errors import UserError, counted, quoted
from learningmachine.layers.blocks import Dense
from learningmachine.layers.layer import Component
from learningmachine.layers.specs import Seq, Spec
from learningmachine.problems.beam_search import EDGE, start_in
from learningmachine.problems.problem import Problem

Tensors = dict[str, Tensor]

CANDIDATES = "candidates"
"""For a head with counterparts: the key of their vectors among its outputs, and of their ids among
its labels. These are the counterparts of the whole batch, on however many devices it runs."""


class Head(Component):
    """Ends the graph for one target.

    It is built as a layer is, but takes the target's problem first, and the annotation of that
    parameter says which problems it serves. `forward` gives the arrays that the problem decodes.
    """

    counterparts: tuple[str, ...] = ()
    """The further texts of each training example. `loss` has their outputs too, as `ROLE.KEY`."""

    @abstractmethod
    def loss(self, outputs: Tensors, labels: Tensors) -> Tensors:
        """Each example's `loss`, beside whatever else needs the labels to be computed."""

    def distill_loss(self, outputs: Tensors, soft: Tensor, temperature: float) -> Tensor:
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


class GenerativeHead(Head):
    """`forward` gives the state that the search starts from, and `step` takes it on."""

    @abstractmethod
    def step(self, state: Tensors) -> Tensors:
        """Read each row's `token`. Give the next one's `log_probabilities`, and what changed."""

    @abstractmethod
    def follow(
        self, tokens: Tensor, gold: Tensor, state: Tensors, labels: Tensors
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Read all `tokens` at once. For the `gold` one after each, give its loss, its
        log-probability, and the guess in its place.
        """

    def loss(self, outputs: Tensors, labels: Tensors) -> Tensors:
        real, gold = labels["gold"] >= 0, labels["gold"].clamp(min=0)
        tokens = functional.pad(gold[:, :-1], (1, 0), value=EDGE)
        losses, gold_scores, guesses = self.follow(tokens, gold, start_in(outputs), labels)
        return {
            "loss": (losses * real).sum(1),
            "gold_score": (gold_scores * real).sum(1),
            "guesses": guesses,
        }

    def weights(self, labels: Tensors) -> Tensor:
        return labels["weight"] * (labels["gold"] >= 0).sum(1)
