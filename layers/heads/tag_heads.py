"""The heads for tags."""

from typing import Any

import torch
from torch import Tensor, nn

from learningmachine.layers.attention import attention
from learningmachine.layers.blocks import Dense, EmbeddingTable, in_float64, pool
from learningmachine.layers.heads.head import Head, Tensors, require_tokens_of, scorer
from learningmachine.layers.heads.losses import (
    ClassFactors,
    Criterion,
    Loss,
    divergence,
)
from learningmachine.layers.layer import NamedAxes
from learningmachine.layers.specs import Seq
from learningmachine.layers.value import Value
from learningmachine.options import Depth, PositiveInt
from learningmachine.problems import crf, schemes
from learningmachine.problems.capabilities import ClassWeights
from learningmachine.problems.spans import Spans
from learningmachine.problems.tagging import Tagging
from learningmachine.registry import LAYERS


class _TagScorer(Head):
    """Scores each tag at each token, and knows which moves the scheme forbids."""

    constraints: Tensor

    def __init__(self, problem: Tagging | Spans, x: Seq, projection: bool) -> None:
        super().__init__()
        require_tokens_of(problem.input, x)
        self._tags = problem.tags if problem.state else []
        size = len(self._tags) or 1
        self.projection = scorer(problem, x, len(self._tags), projection)
        allowed = torch.from_numpy(schemes.allowed_moves(size, problem.scheme))
        self.register_buffer("constraints", allowed.float().log(), persistent=False)

    def named_axes(self) -> NamedAxes:
        return {"projection.weight": [self._tags], "projection.bias": [self._tags]}

    def forward(self, x: Value) -> Tensors:
        return {"scores": self.projection(x.values), "mask": x.mask, "moves": self.moves()}

    def distill_loss(self, outputs: Tensors, soft: Tensor, temperature: float) -> Tensor:
        return divergence(outputs["scores"], soft, temperature).sum(1)

    def moves(self) -> Tensor:
        """The score of each move from tag to tag, as `chain` takes it."""
        return self.constraints


@LAYERS.register("Tagger")
class Tagger(_TagScorer):
    """Score each token's tags alone. It decodes to the best sequence that the scheme allows.

    Args:
        loss: A loss by name, a mapping of its `name` and options, or a list of such mappings.
        class_weights: How much each tag counts in the loss: by its name in BIO, as a list from the
            commonest tag on, or `balanced`.
        projection: With false, its input holds the scores already.
    """

    def __init__(
        self,
        problem: Tagging,
        x: Seq,
        /,
        *,
        loss: Loss = "CrossEntropyLoss",
        class_weights: ClassWeights = None,
        projection: bool = True,
    ) -> None:
        super().__init__(problem, x, projection)
        self.criterion = Criterion(loss, "class")
        self.factors = ClassFactors(problem, class_weights)

    def loss(self, outputs: Tensors, labels: Tensors) -> Tensors:
        gold = labels["gold"].clamp(min=0)
        losses = self.criterion(outputs["scores"].flatten(0, 1), gold.flatten()).view_as(gold)
        return {"loss": (losses * self.factors(gold) * (labels["gold"] >= 0)).sum(1)}

    def weights(self, labels: Tensors) -> Tensor:
        gold = labels["gold"]
        return labels["weight"] * (self.factors(gold) * (gold >= 0)).sum(1)


@LAYERS.register("TagDecoder")
class TagDecoder(Tagger):
    """Tag the tokens in order, with an LSTM that reads its last guess and attends to the text.

    Args:
        hidden_dim: The LSTM's features.
        num_layers: How many of its layers are stacked.
        tag_dim: Features per tag.
    """

    def __init__(
        self,
        problem: Tagging,
        x: Seq,
        /,
        *,
        hidden_dim: PositiveInt = 128,
        num_layers: Depth = 1,
        tag_dim: PositiveInt = 100,
        loss: Loss = "CrossEntropyLoss",
        class_weights: ClassWeights = None,
    ) -> None:
        states = num_layers * hidden_dim
        features = x.with_width(states + x.width)
        super().__init__(problem, features, loss=loss, class_weights=class_weights)
        self._start = len(self.constraints) - 1  # the id that stands before a text
        self.tags = EmbeddingTable(self._start + 1, tag_dim)
        self.lstm = nn.LSTM(tag_dim + 2 * x.width, hidden_dim, num_layers)
        self.keys = Dense(x.width, states)

    def named_axes(self) -> NamedAxes:
        return super().named_axes() | {"tags.weight": [[*self._tags, None]]}

    def forward(self, x: Value) -> Tensors:
        values, keys, context = x.values, self.keys(x.values), pool(x, "last")
        tag = torch.full_like(x.mask[:, 0], self._start, dtype=torch.long)
        scores, state = [], None
        for token in values.unbind(1):
            _, state = self.lstm(torch.cat([self.tags(tag), context, token], 1)[None], state)
            hidden = state[0].transpose(0, 1).flatten(1)
            scores.append(self.projection(torch.cat([hidden, context], 1)))
            tag = scores[-1].argmax(1)
            context = (
                attention(hidden[:, None] @ keys.transpose(-1, -2), x.mask[:, None]) @ values
            )[:, 0]
        return {"scores": torch.stack(scores, 1), "mask": x.mask, "moves": self.moves()}


@LAYERS.register("CRF")
class CRF(_TagScorer):
    """Score whole sequences of tags, with a learnt score for each move that the scheme allows.

    It serves spans too. Of those that overlap, it learns the longest.

    Args:
        projection: With false, its input holds the scores already.
    """

    def __init__(self, problem: Tagging | Spans, x: Seq, /, *, projection: bool = True) -> None:
        super().__init__(problem, x, projection)
        self.transitions = nn.Parameter(torch.zeros(self.constraints.shape))

    def named_axes(self) -> NamedAxes:
        return super().named_axes() | {"transitions": [[*self._tags, None]] * 2}

    def moves(self) -> Tensor:
        return self.transitions + self.constraints

    def loss(self, outputs: Tensors, labels: Tensors) -> Tensors:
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
    return _LogPartition.apply(scores, mask, moves)  # type: ignore[no-untyped-call]


class _LogPartition(torch.autograd.Function):
    """Its gradient is the marginals, so autograd needs no node for each step."""

    @staticmethod
    def forward(context: Any, scores: Tensor, mask: Tensor, moves: Tensor) -> Tensor:
        arrays: list[Any] = [in_float64(scores), mask, in_float64(moves)]
        if arrays[0].is_cpu:  # at these sizes NumPy's calls cost a fraction of torch's
            posterior = crf.posterior(*(array.numpy(force=True) for array in arrays))
        else:
            posterior = crf.posterior(arrays[0], mask, arrays[2], xp=torch)
        total, tags, expected_moves = (torch.as_tensor(part).to(scores) for part in posterior)
        context.save_for_backward(tags, expected_moves)
        return total

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, Tensor]:
        tags, expected_moves = context.saved_tensors
        scale = gradient[:, None, None]
        return tags * scale, None, (expected_moves * scale).sum(0)
