"""Trace a torch function into an ONNX graph."""

import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from learningmachine.data.arrays import Arrays
from learningmachine.encoders.graph import OPSET, onnx
from learningmachine.errors import import_extra
from learningmachine.layers.heads.head import Tensors
from learningmachine.storage.export_folder import OUTPUT, flattened, nested

Function = Callable[[dict[str, Tensors]], dict[str, Tensors]]


class _Positional(nn.Module):
    """A function of named tensors as a module of positional ones, which the tracer needs."""

    def __init__(self, weights: nn.Module, function: Function, names: list[str]) -> None:
        super().__init__()
        self.weights, self._function, self._names = weights, function, names

    def named_outputs(self, tensors: tuple[Tensor, ...]) -> Tensors:
        return flattened(
            OUTPUT, self._function(nested(dict(zip(self._names, tensors, strict=True))))
        )

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        # An input that is passed straight through would lose its name.
        return tuple(output.clone() for output in self.named_outputs(tensors).values())


def trace(weights: nn.Module, function: Function, arrays: Arrays, path: Path) -> None:
    """Write a function as an ONNX graph. `arrays` is one call's input, under the graph's names."""
    module = _Positional(weights, function, list(arrays)).eval()
    tensors = tuple(torch.from_numpy(array.copy()) for array in arrays.values())
    # The tracer warns of each size that it might freeze. The export's own check settles that.
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        outputs = module.named_outputs(tensors)
        shapes = {name: part.shape for name, part in (arrays | outputs).items()}
        torch.onnx.export(
            module,
            tensors,
            path,
            input_names=list(arrays),
            output_names=list(outputs),
            dynamic_axes={
                name: {n: f"{name}:{n}" for n in range(len(shape))}
                for name, shape in shapes.items()
            },
            opset_version=OPSET,
            do_constant_folding=False,  # which loses outputs that are constant; the runtime folds
            # With open axes, the dynamo exporter of torch 2.13 fails on our LSTM taggers and
            # decoders. So pyproject.toml holds torch below 2.15, for the sake of this tracer.
            dynamo=False,
        )


def with_constants_folded(path: Path) -> Any:
    """Return the ONNX model in a file, with each weight in the form in which it is used."""
    runtime = import_extra("onnxruntime", "onnx", "`export`")
    settings, folded = runtime.SessionOptions(), path.with_suffix(".folded")
    settings.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    settings.optimized_model_filepath, settings.log_severity_level = str(folded), 4
    runtime.InferenceSession(path, settings, ["CPUExecutionProvider"])
    model = onnx().load(folded, "protobuf")
    folded.unlink()
    return model
