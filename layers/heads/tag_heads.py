"""The heads for sequence tagging."""

from typing import Any

import torch
from torch import Tensor, nn

from learningmachine.layers.attention import masked_softmax
from learningmachine.layers.blocks import Dense, EmbeddingTable, pool, to_float64
from learningmachine.layers.heads.head import Head, Tensors, require_tokens_of, score_projection
from learningmachine.layers.heads.losses import ClassFactors, Criterion, Loss, distillation_loss
from learningmachine.layers.layer import NamedAxes
from learningmachine.layers.specs import Seq
from learningmachine.layers.value import Value
from learningmachine.options import Depth, PositiveInt
from learningmachine.problems import crf, tag_schemes
from learningmachine.problems.capabilities import ClassWeights
from learningmachine.problems.spans import Spans
from learningmachine.problems.tagging import Tagging
from learningmachine.registry import LAYERS


class _TagScorer(Head):
    """The base of the taggers: a score for each tag, and the transitions that the scheme allows."""

    constraints: Tensor

    def __init__(self, problem: Tagging | Spans, x: Seq, projection: bool) -> None:
        super().__init__()
        require_tokens_of(problem.input, x)
        self._tags = problem.tags if problem.state else []
        size = len(self._tags) or 1
        self.projection = score_projection(problem, x, len(self._tags), projection)
        allowed = torch.from_numpy(tag_schemes.allowed_moves(size, problem.scheme))
        self.register_buffer("constraints", allowed.float().log(), persistent=False)

    def named_axes(self) -> NamedAxes:
        return {"projection.weight": [self._tags], "projection.bias": [self._tags]}

    def forward(self, x: Value) -> Tensors:
        return {"scores": self.projection(x.values), "mask": x.mask, "moves": self.moves()}

    def distill_loss(self, outputs: Tensors, soft: Tensor, temperature: float) -> Tensor:
        return distillation_loss(outputs["scores"], soft, temperature).sum(1)

    def moves(self) -> Tensor:
        """Return the score of each transition from tag to tag. A forbidden one scores -inf."""
        return self.constraints


@LAYERS.register("Tagger")
class Tagger(_TagScorer):
    """Score each token's tags independently, and decode the best sequence the scheme allows.

    Args:
        loss: A loss by name, a mapping of its `name` and options, or a list of such mappings.
        class_weights: How much each tag counts in the loss: by its name in BIO, as a list from the
            commonest tag on, or `balanced`.
        projection: Set this to false if the input already holds the scores.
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
        state_width = num_layers * hidden_dim
        features = x.with_width(state_width + x.width)
        super().__init__(problem, features, loss=loss, class_weights=class_weights)
        self._start = len(self.constraints) - 1  # the id that stands before a text
        self.tags = EmbeddingTable(self._start + 1, tag_dim)
        self.lstm = nn.LSTM(tag_dim + 2 * x.width, hidden_dim, num_layers)
        self.keys = Dense(x.width, state_width)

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
            weights = masked_softmax(hidden[:, None] @ keys.transpose(-1, -2), x.mask[:, None])
            context = (weights @ values)[:, 0]
        return {"scores": torch.stack(scores, 1), "mask": x.mask, "moves": self.moves()}


@LAYERS.register("CRF")
class CRF(_TagScorer):
    """Score whole tag sequences, with a learnt score for each transition that the scheme allows.

    It serves spans too. Where spans overlap, it learns the longest.

    Args:
        projection: Set this to false if the input already holds the scores.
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
        emission = (scores.gather(2, gold.clamp(min=0)[..., None])[..., 0] * mask).sum(1)
        path = nn.functional.pad(gold, (1, 1), value=-1)  # as an index, -1 is the edge
        real_steps = (path[:, :-1] >= 0) | (path[:, 1:] >= 0)
        size = moves.shape[0]
        steps = path[:, :-1] % size * size + path[:, 1:] % size
        transition = (nn.functional.embedding(steps, moves.view(-1, 1))[..., 0] * real_steps).sum(1)
        return {"loss": log_partition(scores, mask, moves) - emission - transition}


def log_partition(scores: Tensor, mask: Tensor, moves: Tensor) -> Tensor:
    """Return the log of the summed weight of all tag paths, for each row. An empty row gives 0."""
    return _LogPartition.apply(scores, mask, moves)  # type: ignore[no-untyped-call]


class _LogPartition(torch.autograd.Function):
    """The CRF's log partition. Its gradient is the marginals, so no step needs an autograd node."""

    @staticmethod
    def forward(context: Any, scores: Tensor, mask: Tensor, moves: Tensor) -> Tensor:
        arrays: list[Any] = [to_float64(scores), mask, to_float64(moves)]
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
