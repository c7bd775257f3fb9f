"""The heads for tags."""

from typing import Any

import torch
from torch import Tensor, nn

from learningmachine.layers.heads.head import Head, Tensors, require_tokens_of
from learningmachine.layers.heads.losses import ClassWeights, Criterion, Loss, weights_of_classes
from learningmachine.layers.specs import Seq
from learningmachine.layers.value import Value
from learningmachine.problems.tagging import chain, schemes
from learningmachine.problems.tagging.problem import Tagging
from learningmachine.registry import LAYERS


class _TagScorer(Head):
    """Scores each tag at each token, and knows which moves the scheme forbids."""

    constraints: Tensor

    def __init__(self, problem: Tagging, x: Seq) -> None:
        super().__init__()
        require_tokens_of(problem.input, x)
        size = len(problem.classes) or 1
        self.projection = nn.Linear(x.width, size)
        allowed = torch.from_numpy(schemes.allowed_moves(size, problem.scheme))
        self.register_buffer("constraints", allowed.float().log(), persistent=False)

    def forward(self, x: Value) -> Tensors:
        return {"scores": self.projection(x.values), "mask": x.mask, "moves": self.moves()}

    def moves(self) -> Tensor:
        """The score of each move from tag to tag, as `chain` takes it."""
        return self.constraints


@LAYERS.register("Tagger")
class Tagger(_TagScorer):
    """Score each token's tags alone. It decodes to the best sequence that the scheme allows.

    Args:
        loss: A loss by name, a mapping of its `name` and options, or a list of such mappings.
        class_weights: A factor on the loss for each tag that is named, or `balanced`. Span tags
            are named as in BIO.
    """

    class_weights: Tensor

    def __init__(
        self,
        problem: Tagging,
        x: Seq,
        /,
        *,
        loss: Loss = "CrossEntropyLoss",
        class_weights: ClassWeights = None,
    ) -> None:
        super().__init__(problem, x)
        self.criterion = Criterion(loss, "class")
        weights = weights_of_classes(problem, class_weights)
        self.register_buffer("class_weights", weights, persistent=False)

    def judge(self, outputs: Tensors, labels: Tensors) -> Tensors:
        gold = labels["gold"].clamp(min=0)
        losses = self.criterion(outputs["scores"].flatten(0, 1), gold.flatten()).view_as(gold)
        return {"loss": (losses * self.class_weights[gold] * (labels["gold"] >= 0)).sum(1)}

    def weights(self, labels: Tensors) -> Tensor:
        return labels["weight"] * (labels["gold"] >= 0).sum(1)


@LAYERS.register("CRF")
class CRF(_TagScorer):
    """Score whole sequences of tags, with a learnt score for each move that the scheme allows."""

    def __init__(self, problem: Tagging, x: Seq, /) -> None:
        super().__init__(problem, x)
        self.transitions = nn.Parameter(torch.zeros(self.constraints.shape))

    def moves(self) -> Tensor:
        return self.transitions + self.constraints

    def judge(self, outputs: Tensors, labels: Tensors) -> Tensors:
        scores, moves, gold = outputs["scores"], outputs["moves"], labels["gold"]
        mask = gold >= 0
        emitted = (scores.gather(2, gold.clamp(min=0)[..., None])[..., 0] * mask).sum(1)
        path = nn.functional.pad(gold, (1, 1), value=-1)  # as an index, -1 is the edge
        made = (path[:, :-1] >= 0) | (path[:, 1:] >= 0)
        size = moves.shape[0]
        steps = path[:, :-1] % size * size + path[:, 1:] % size
        moved = (nn.functional.embedding(steps, moves.view(-1, 1))[..., 0] * made).sum(1)
        return {"loss": log_partition(scores, mask, moves) - emitted - moved}


def log_partition(scores: Tensor, mask: Tensor, moves: Tensor) -> Tensor:
    """The log of the summed weight of all paths, for each row. An empty row gives 0."""
    result: Tensor = _LogPartition.apply(scores, mask, moves)
    return result


class _LogPartition(torch.autograd.Function):
    """Its gradient is the marginals, so autograd needs no node for each step."""

    @staticmethod
    def forward(context: Any, scores: Tensor, mask: Tensor, moves: Tensor) -> Tensor:
        arrays: list[Any] = [scores.double(), mask, moves.double()]
        if scores.is_cpu:  # at these sizes NumPy's calls cost a fraction of torch's
            posterior = chain.posterior(*(array.detach().numpy() for array in arrays))
        else:
            posterior = chain.posterior(arrays[0], mask, arrays[2], xp=torch)
        total, tags, expected_moves = (torch.as_tensor(part).to(scores) for part in posterior)
        context.save_for_backward(tags, expected_moves)
        return total

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, Tensor]:
        tags, expected_moves = context.saved_tensors
        scale = gradient[:, None, None]
        return tags * scale, None, (expected_moves * scale).sum(0)
