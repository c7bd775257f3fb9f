"""Write a torch function as an ONNX graph."""

import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr
from io import StringIO
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from learningmachine.data.arrays import Arrays
from learningmachine.encoders.graph import OPSET, onnx
from learningmachine.errors import import_extra

Tensors = dict[str, Tensor]
Function = Callable[[Tensors], Tensors]
Exporter = Callable[[nn.Module, Function, Arrays, Path], None]
"""Writes a function of some weights to a path, given one call's input. Every axis can vary."""


def exporters_for(weights: nn.Module) -> list[Exporter]:
    """Return the exporters to try in turn, until one's graph agrees with the network.

    With open axes, the current exporter of torch 2.13 fails on every LSTM and GRU, on Join, on
    Boundaries that removes, and on a Conv, CharCNN or SlidingPool with `padding: valid`. Those
    still need the deprecated tracer, for whose sake pyproject.toml holds torch below 2.15.
    """
    is_recurrent = any(isinstance(m, nn.RNNBase | nn.RNNCellBase) for m in weights.modules())
    return [trace_graph] if is_recurrent else [export_graph, trace_graph]


def export_graph(weights: nn.Module, function: Function, arrays: Arrays, path: Path) -> None:
    """The `Exporter` that is built on `torch.export`."""
    module, tensors = _positional(weights, function, arrays)
    open_axes = tuple(dict.fromkeys(range(t.dim()), torch.export.Dim.AUTO) for t in tensors)
    with _quietly():
        program: Any = torch.onnx.export(
            module,
            tensors,
            input_names=list(arrays),
            output_names=list(module.named_outputs(tensors)),
            dynamic_shapes=(open_axes,),
            opset_version=OPSET,
            dynamo=True,
            optimize=False,  # the runtime does that as it loads the graph
            verbose=False,
        )
        for node in program.model.graph.all_nodes():
            node.metadata_props.clear()  # a stack trace, with the paths of this machine
        program.model.graph.metadata_props.clear()
        program.save(path, external_data=False)


def trace_graph(weights: nn.Module, function: Function, arrays: Arrays, path: Path) -> None:
    """The `Exporter` that is built on TorchScript's tracer, which torch has deprecated."""
    module, tensors = _positional(weights, function, arrays)
    with _quietly():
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
            dynamo=False,
        )


class _Positional(nn.Module):
    """A function of named tensors as a module of positional ones, which the exporters need."""

    def __init__(self, weights: nn.Module, function: Function, names: list[str]) -> None:
        super().__init__()
        self.weights, self._function, self._names = weights, function, names

    def named_outputs(self, tensors: tuple[Tensor, ...]) -> Tensors:
        return self._function(dict(zip(self._names, tensors, strict=True)))

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        # An input that is passed straight through would lose its name.
        return tuple(output.clone() for output in self.named_outputs(tensors).values())


def _positional(
    weights: nn.Module, function: Function, arrays: Arrays
) -> tuple[_Positional, tuple[Tensor, ...]]:
    tensors = tuple(torch.from_numpy(array.copy()) for array in arrays.values())
    return _Positional(weights, function, list(arrays)).eval(), tensors


@contextmanager
def _quietly() -> Iterator[None]:
    """Silence the exporters, which speak of each size that they might freeze.

    The export's own check settles that.
    """
    before = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with torch.no_grad(), warnings.catch_warnings(action="ignore"), redirect_stderr(StringIO()):
            yield
    finally:
        logging.disable(before)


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
