"""The head for classes."""

from torch import Tensor, nn

from learningmachine.layers.heads.head import Head, Tensors
from learningmachine.layers.heads.losses import ClassWeights, Criterion, Loss, weights_of_classes
from learningmachine.layers.specs import Vector
from learningmachine.layers.value import Value
from learningmachine.problems.classification import Classification
from learningmachine.registry import LAYERS


@LAYERS.register("Classifier")
class Classifier(Head):
    """Score each class.

    Args:
        loss: A loss by name, a mapping of its `name` and options, or a list of such mappings.
        class_weights: A factor on the loss for each label that is named, or `balanced`.
    """

    class_weights: Tensor

    def __init__(
        self,
        problem: Classification,
        x: Vector,
        /,
        *,
        loss: Loss = "CrossEntropyLoss",
        class_weights: ClassWeights = None,
    ) -> None:
        super().__init__()
        self.projection = nn.Linear(x.width, len(problem.classes) or 1)
        self.criterion = Criterion(loss, "class")
        weights = weights_of_classes(problem, class_weights)
        self.register_buffer("class_weights", weights, persistent=False)

    def forward(self, x: Value) -> Tensors:
        return {"scores": self.projection(x.values)}

    def judge(self, outputs: Tensors, labels: Tensors) -> Tensors:
        gold = labels["gold"].clamp(min=0)
        return {"loss": self.criterion(outputs["scores"], gold) * self.class_weights[gold]}
