"""The head for numbers."""

from torch import Tensor

from learningmachine.layers.blocks import in_float64
from learningmachine.layers.heads.head import Head, Tensors, scorer
from learningmachine.layers.heads.losses import Criterion, Loss
from learningmachine.layers.specs import Vector
from learningmachine.layers.value import Value
from learningmachine.problems.regression import Regression
from learningmachine.registry import LAYERS


@LAYERS.register("Regressor")
class Regressor(Head):
    """Predict a number.

    Args:
        loss: A loss by name, a mapping of its `name` and options, or a list of such mappings.
        projection: With false, its input is the number already.
        scaled: Learn in units of the target's spread, so that any scale trains alike. Losses for
            probabilities, signs and counts need false.
    """

    def __init__(
        self,
        problem: Regression,
        x: Vector,
        /,
        *,
        loss: Loss = "MSELoss",
        projection: bool = True,
        scaled: bool = True,
    ) -> None:
        super().__init__()
        self.projection = scorer(problem, x, 1 if problem.state else 0, projection)
        self.criterion = Criterion(loss, "scaled" if scaled else "number")
        scale = problem.state if scaled else {}
        self.mean, self.spread = scale.get("mean", 0.0), scale.get("spread", 1.0)

    def forward(self, x: Value) -> Tensors:
        scaled = x.through(self.projection)[:, 0]
        return {"scaled": scaled, "value": in_float64(scaled) * self.spread + self.mean}

    def loss(self, outputs: Tensors, labels: Tensors) -> Tensors:
        gold = (labels["gold"] - self.mean) / self.spread
        return {"loss": self.criterion(outputs["scaled"], gold.to(outputs["scaled"].dtype))}

    def distill_loss(self, outputs: Tensors, soft: Tensor, temperature: float) -> Tensor:
        return self.loss(outputs, {"gold": soft})["loss"]
