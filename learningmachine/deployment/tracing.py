"""Write a function of named tensors as an ONNX graph in which every axis can vary."""

import warnings
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor, nn

from learningmachine.data.arrays.ragged import Arrays
from learningmachine.layers.heads.head import Tensors
from learningmachine.storage.export_folder import OUTPUT, flattened, nested

Function = Callable[[dict[str, Tensors]], dict[str, Tensors]]

_OPSET = 18


class _Positional(nn.Module):
    def __init__(self, weights: nn.Module, function: Function, names: list[str]) -> None:
        super().__init__()
        self.weights, self._function, self._names = weights, function, names

    def named_outputs(self, tensors: tuple[Tensor, ...]) -> Tensors:
        return flattened(
            OUTPUT, self._function(nested(dict(zip(self._names, tensors, strict=True))))
        )

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        # An input that is passed straight through would lose its own name.
        return tuple(output.clone() for output in self.named_outputs(tensors).values())


def trace(weights: nn.Module, function: Function, arrays: Arrays, path: Path) -> None:
    """`arrays` is one call's input, under the names that the graph is to have."""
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
            opset_version=_OPSET,
            do_constant_folding=False,  # which loses outputs that are constant; the runtime folds
            dynamo=False,
        )
