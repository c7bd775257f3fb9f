"""How MLflow opens our models. Stored models name this module, so it keeps its name and place."""

from pathlib import Path
from typing import Any

from learningmachine.machine import LearningMachine


class PythonFunction:
    """A model as MLflow calls it."""

    def __init__(self, machine: LearningMachine) -> None:
        self._machine = machine

    def get_raw_model(self) -> LearningMachine:
        """Return the model itself, which can also score and embed."""
        return self._machine

    def predict(self, model_input: Any, params: dict[str, Any] | None = None) -> Any:
        """Return a DataFrame of the predicted columns. A parameter of 0 is one that is not set."""
        options = {name: value for name, value in (params or {}).items() if value}
        return self._machine.predict(model_input, **options).iloc[:, model_input.shape[1] :]


def _load_pyfunc(path: str) -> PythonFunction:
    plugins = sorted(Path(path, "plugins").glob("*.py"))
    return PythonFunction(LearningMachine.load(path, plugins=plugins))
