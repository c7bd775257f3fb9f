"""The head for answers that are a part of the passage."""

import torch
from torch import nn

from learningmachine.layers.heads.head import Head, Tensors, require_tokens_of
from learningmachine.layers.parts.attending import IMPOSSIBLE
from learningmachine.layers.parts.pooling import pool
from learningmachine.layers.specs import Seq, Vector
from learningmachine.layers.value import Value
from learningmachine.problems.mrc.problem import Mrc
from learningmachine.registry import LAYERS


@LAYERS.register("Span")
class Span(Head):
    """Score each token of the passage as the answer's first and as its last, against no answer.

    Given a vector of the question too, it adds a bilinear score of the token and that vector.
    Its loss is the cross-entropy of both ends.
    """

    def __init__(
        self,
        problem: Mrc,
        passage: Seq,
        question: Vector | None = None,
        /,
    ) -> None:
        super().__init__()
        require_tokens_of(problem.passage, passage)
        self.projection = nn.Linear(passage.width, 2, bias=False)
        self.asking = nn.Linear(question.width, 2 * passage.width) if question else None
        self.no_answer = nn.Linear(passage.width, 2)

    def forward(self, passage: Value, question: Value | None = None) -> Tensors:
        scores = self.projection(passage.values)  # [batch, time, start and end]
        if self.asking and question:
            scores = scores + passage.values @ self.asking(question.values).unflatten(1, (-1, 2))
        scores = scores.masked_fill(~passage.mask[..., None], IMPOSSIBLE)
        scores = torch.cat([self.no_answer(pool(passage, "max"))[:, None], scores], 1)
        starts, ends = scores.mT.log_softmax(2).unbind(1)
        return {"starts": starts, "ends": ends}

    def judge(self, outputs: Tensors, labels: Tensors) -> Tensors:
        first, last = labels["gold"].split(1, dim=1)
        return {
            "loss": -(outputs["starts"].gather(1, first) + outputs["ends"].gather(1, last))[:, 0]
        }
