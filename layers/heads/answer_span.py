"""The head for reading comprehension, whose answers are spans of a passage."""

import torch
from torch import Tensor

from learningmachine.layers.attention import IMPOSSIBLE
from learningmachine.layers.blocks import Dense, pool
from learningmachine.layers.heads.head import Head, Tensors, require_tokens_of, score_projection
from learningmachine.layers.specs import Seq, Vector
from learningmachine.layers.value import Value
from learningmachine.problems.mrc import Mrc
from learningmachine.registry import LAYERS


@LAYERS.register("Span")
class Span(Head):
    """Score each token of the passage as the answer's start and end, and score "no answer".

    Given a vector of the question too, it adds a bilinear score of the token and that vector.
    Its loss is the cross-entropy of both ends.

    Args:
        projection: Set this to false if the input already holds the two scores. The head then
            always answers, and learns nothing from a text that lacks the answer.
    """

    def __init__(
        self,
        problem: Mrc,
        passage: Seq,
        question: Vector | None = None,
        /,
        *,
        projection: bool = True,
    ) -> None:
        super().__init__()
        require_tokens_of(problem.passage, passage)
        self.projection = (
            Dense(passage.width, 2, bias=False)
            if projection
            else score_projection(problem, passage, 2 if problem.state else 0, learnt=False)
        )
        self.asking = Dense(question.width, 2 * passage.width) if question else None
        self.no_answer = Dense(passage.width, 2) if projection else None

    def forward(self, passage: Value, question: Value | None = None) -> Tensors:
        scores = self.projection(passage.values)  # [batch, time, start and end]
        if self.asking and question:
            scores = scores + passage.values @ self.asking(question.values).unflatten(1, (-1, 2))
        scores = scores.masked_fill(~passage.mask[..., None], IMPOSSIBLE)
        if self.no_answer:
            no_answer = self.no_answer(pool(passage, "max"))
        else:
            no_answer = torch.full_like(scores[:, 0], IMPOSSIBLE)
        scores = torch.cat([no_answer[:, None], scores], 1)
        starts, ends = scores.transpose(-1, -2).log_softmax(2).unbind(1)
        return {"starts": starts, "ends": ends}

    def loss(self, outputs: Tensors, labels: Tensors) -> Tensors:
        first, last = labels["gold"].split(1, dim=1)
        losses = -(outputs["starts"].gather(1, first) + outputs["ends"].gather(1, last))[:, 0]
        return {"loss": losses * self._is_learnable(labels)}

    def weights(self, labels: Tensors) -> Tensor:
        return labels["weight"] * self._is_learnable(labels)

    def _is_learnable(self, labels: Tensors) -> Tensor:
        """Whether each example has an answer, or else the head can learn to give none."""
        return (labels["gold"][:, 0] > 0) | bool(self.no_answer)
