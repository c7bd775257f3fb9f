"""The head for classification, with one label or several per row."""

import torch
from torch import Tensor, nn

from learningmachine.layers.heads.head import Head, Tensors, score_projection
from learningmachine.layers.heads.losses import (
    ClassFactors,
    Criterion,
    Loss,
    distillation_loss,
    ordinal_loss,
)
from learningmachine.layers.layer import NamedAxes
from learningmachine.layers.specs import Vector
from learningmachine.layers.value import Value
from learningmachine.problems.capabilities import ClassWeights
from learningmachine.problems.classification import Classification
from learningmachine.problems.multi_label import MultiLabel
from learningmachine.registry import LAYERS


@LAYERS.register("Classifier")
class Classifier(Head):
    """Score each class, or with `multi_label` each label.

    Args:
        loss: A loss by name, a mapping of its `name` and options, or a list of such mappings.
            By default CrossEntropyLoss, or with `multi_label` BCEWithLogitsLoss. For ordered
            labels, the default adds a loss that grows with the distance.
        class_weights: How much each label counts in the loss: by name, as a list from the
            commonest label on, or `balanced`. With `multi_label`, it is a factor on the rows that
            have the label.
        projection: Set this to false if the input already holds the scores.
    """

    def __init__(
        self,
        problem: Classification | MultiLabel,
        x: Vector,
        /,
        *,
        loss: Loss | None = None,
        class_weights: ClassWeights = None,
        projection: bool = True,
    ) -> None:
        super().__init__()
        self._labels, self._multi_label = problem.labels.keys, isinstance(problem, MultiLabel)
        self.projection = score_projection(problem, x, len(problem.labels.names), projection)
        self.factors = ClassFactors(problem, class_weights)
        if isinstance(problem, Classification):
            self.criterion = Criterion(loss or "CrossEntropyLoss", "class")
            self._adds_ordinal_loss = problem.is_ordered and not loss
            return
        self.criterion = Criterion(loss or "BCEWithLogitsLoss", "labels")
        if problem.state and isinstance(self.projection, nn.Linear):
            # Start from each label's frequency, which is mostly far below a half.
            shares = (torch.tensor(problem.state["counts"]) + 1) / (problem.state["rows"] + 2)
            self.projection.bias.data = shares.logit(eps=1e-6)

    def named_axes(self) -> NamedAxes:
        return {"projection.weight": [self._labels], "projection.bias": [self._labels]}

    def forward(self, x: Value) -> Tensors:
        return {"scores": x.apply_linear(self.projection)}

    def loss(self, outputs: Tensors, labels: Tensors) -> Tensors:
        scores, gold = outputs["scores"], labels["gold"]
        if self._multi_label:  # from ids, padded with -1, to a flag for each label
            gold = (gold[..., None] == torch.arange(scores.shape[1], device=gold.device)).any(1)
            losses = self.criterion(scores, gold.to(scores.dtype))
            return {"loss": (losses * torch.where(gold, self.factors.per_class, 1.0)).sum(1)}
        gold = gold.clamp(min=0)
        if (votes := labels.get("votes")) is None:
            return {"loss": self._class_loss(scores, gold) * self.factors(gold)}
        # The mean loss of a row's votes, which are padded with -1, is the loss on their shares.
        by_vote = scores.repeat_interleave(votes.shape[1], dim=0)
        losses = self._class_loss(by_vote, votes.flatten().clamp(min=0).long()).view(votes.shape)
        mean = (losses * (votes >= 0)).sum(1) / (votes >= 0).sum(1).clamp(min=1)
        return {"loss": mean * self.factors(gold)}

    def _class_loss(self, scores: Tensor, gold: Tensor) -> Tensor:
        losses = self.criterion(scores, gold)
        return losses + ordinal_loss(scores, gold) if self._adds_ordinal_loss else losses

    def weights(self, labels: Tensors) -> Tensor:
        if self._multi_label:
            return labels["weight"]
        return labels["weight"] * self.factors(labels["gold"])

    def distill_loss(self, outputs: Tensors, soft: Tensor, temperature: float) -> Tensor:
        scores = outputs["scores"]
        if not self._multi_label:
            return distillation_loss(scores, soft, temperature)
        binary_scores = torch.stack([scores, torch.zeros_like(scores)], 2)
        binary_soft = torch.stack([soft, 1 - soft], 2)
        return distillation_loss(binary_scores, binary_soft, temperature).sum(1)
