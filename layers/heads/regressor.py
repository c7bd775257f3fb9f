"""The head for numbers."""

from torch import Tensor, nn

from learningmachine.layers.heads.head import Head, Tensors
from learningmachine.layers.heads.losses import Criterion, Loss
from learningmachine.layers.specs import Vector
from learningmachine.layers.value import Value
from learningmachine.problems.regression import Regression
from learningmachine.registry import LAYERS


@LAYERS.register("Regressor")
class Regressor(Head):
    """Predict a number. It learns in units of the target's spread, so any scale trains alike.

    Args:
        loss: A loss by name, a mapping of its `name` and options, or a list of such mappings.
    """

    def __init__(self, problem: Regression, x: Vector, /, *, loss: Loss = "MSELoss") -> None:
        super().__init__()
        self.projection = nn.Linear(x.width, 1)
        self.criterion = Criterion(loss, "number")
        self.mean, self.spread = problem.state.get("mean", 0.0), problem.state.get("spread", 1.0)

    def forward(self, x: Value) -> Tensors:
        scaled = self.projection(x.values)[:, 0]
        return {"scaled": scaled, "value": scaled.double() * self.spread + self.mean}

    def judge(self, outputs: Tensors, labels: Tensors) -> Tensors:
        gold = (labels["gold"] - self.mean) / self.spread
        return {"loss": self.criterion(outputs["scaled"], gold.to(outputs["scaled"].dtype))}

    def imitate(self, outputs: Tensors, soft: Tensor, temperature: float) -> Tensor:
        return self.judge(outputs, {"gold": soft})["loss"]
