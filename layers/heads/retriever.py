"""The head for retrieval."""

import torch
from torch.nn import functional

from learningmachine.layers.heads.head import CANDIDATES, Head, Tensors
from learningmachine.layers.specs import Vector
from learningmachine.layers.value import Value
from learningmachine.options import PositiveFloat
from learningmachine.problems.capabilities import COUNTERPARTS
from learningmachine.problems.retrieval import Retrieval
from learningmachine.registry import LAYERS


@LAYERS.register("Retriever")
class Retriever(Head):
    """Compare questions and candidates by the cosine of their vectors, which the same layers give.

    It learns by InfoNCE, with the batch's other answers and a hard negative for each question.

    Args:
        temperature: The loss divides the cosines by this number.
    """

    counterparts = COUNTERPARTS

    def __init__(
        self, problem: Retrieval, x: Vector, /, *, temperature: PositiveFloat = 0.03
    ) -> None:
        super().__init__()
        self._temperature = temperature

    def forward(self, x: Value) -> Tensors:
        return {"vector": functional.normalize(x.values, dim=1)}

    def loss(self, outputs: Tensors, labels: Tensors) -> Tensors:
        if not self.training:  # the loss would depend on how the rows are batched
            return {"loss": torch.full_like(labels["weight"], torch.nan)}
        questions = outputs["vector"] / self._temperature
        positive = (questions * outputs["positive.vector"]).sum(1)
        is_right = (labels["right"][:, :, None] == labels[CANDIDATES]).any(1)
        # [batch, candidates]. A right answer must not count as a negative.
        negatives = (questions @ outputs[CANDIDATES].T).masked_fill(is_right, -torch.inf)
        return {"loss": torch.cat([positive[:, None], negatives], 1).logsumexp(1) - positive}
