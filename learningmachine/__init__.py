"""LearningMachine: train text models from a short config."""

import importlib
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from learningmachine.errors import UserError

if TYPE_CHECKING:
    from learningmachine.estimators import TextClassifier, TextRegressor
    from learningmachine.fitters.callbacks import Callback, Run
    from learningmachine.layers.layer import Layer
    from learningmachine.layers.specs import Grid, Seq, Vector
    from learningmachine.layers.value import Value
    from learningmachine.machine import LearningMachine
    from learningmachine.plugins import register_callback, register_layer, register_metric

__version__ = "0.1.0"
__all__ = [
    "Callback",
    "Grid",
    "Layer",
    "LearningMachine",
    "Run",
    "Seq",
    "TextClassifier",
    "TextRegressor",
    "UserError",
    "Value",
    "Vector",
    "register_callback",
    "register_layer",
    "register_metric",
]

# A thread that has done its part spins until the next. Beside other programs, OpenMP's long default
# spin takes the core that the other thread needs. Torch reads this as it is imported.
if "OMP_WAIT_POLICY" not in os.environ:
    os.environ.setdefault("GOMP_SPINCOUNT", "2000")

# Unless they are told otherwise before they start, both report their use to their makers.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")

# In a checkout, layers/, problems/ and model_zoo/ sit beside this package, not inside it.
if not (Path(__file__).parent / "layers").is_dir():
    __path__.append(str(Path(__file__).parent.parent))

_HOMES = {
    "LearningMachine": "machine",
    **dict.fromkeys(["TextClassifier", "TextRegressor"], "estimators"),
    "Layer": "layers.layer",
    "Value": "layers.value",
    **dict.fromkeys(["Callback", "Run"], "fitters.callbacks"),
    **dict.fromkeys(["Vector", "Seq", "Grid"], "layers.specs"),
    **dict.fromkeys(["register_callback", "register_layer", "register_metric"], "plugins"),
}


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `--help` loads neither NumPy nor torch.
    if name == "spark":
        return importlib.import_module(f"{__name__}.spark")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
