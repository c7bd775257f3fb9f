"""The head for regression."""

from torch import Tensor

from learningmachine.layers.blocks import to_float64
from learningmachine.layers.heads.head import Head, Tensors, score_projection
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
        projection: Set this to false if the input is already the predicted number.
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
        self.projection = score_projection(problem, x, 1 if problem.state else 0, projection)
        self.criterion = Criterion(loss, "scaled" if scaled else "number")
        scale = problem.state if scaled else {}
        self.mean, self.spread = scale.get("mean", 0.0), scale.get("spread", 1.0)

    def forward(self, x: Value) -> Tensors:
        scaled = x.apply_linear(self.projection)[:, 0]
        return {"scaled": scaled, "value": to_float64(scaled) * self.spread + self.mean}

    def loss(self, outputs: Tensors, labels: Tensors) -> Tensors:
        gold = (labels["gold"] - self.mean) / self.spread
        return {"loss": self.criterion(outputs["scaled"], gold.to(outputs["scaled"].dtype))}

    def distill_loss(self, outputs: Tensors, soft: Tensor, temperature: float) -> Tensor:
        return self.loss(outputs, {"gold": soft})["loss"]
