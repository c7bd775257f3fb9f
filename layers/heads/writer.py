"""The base of the heads that write a sequence."""

from abc import abstractmethod

from torch import Tensor
from torch.nn import functional

from learningmachine.layers.heads.head import Head, Tensors
from learningmachine.problems.seq2seq.search import EDGE, start_in


class Writer(Head):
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

    def judge(self, outputs: Tensors, labels: Tensors) -> Tensors:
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
