"""Rewrite an ONNX graph to 8 bits, so that no row's result depends on the rows beside it."""

from typing import Any

import numpy as np

from learningmachine.data.arrays import Array
from learningmachine.encoders.graph import RUNTIME_OPS, Graph, onnx

_FEWEST_WEIGHTS, _NARROWEST_TABLE = 1024, 16
_LARGEST = 127
_LARGEST_FACTOR = 63  # or sums overflow on processors without VNNI
_ZERO, _ZERO_AFTER_GELU, _LEAST_GELU = 128, 15, -0.17
_TINY = 1e-12


def quantize(graph: Graph, *, products: bool) -> Graph:
    """Return the graph with its matrices stored in 8 bits.

    With `products`, it also multiplies by them in 8 bits, and each piece gets its own scale.
    Rounding magnifies the noise that padding adds, so such a graph must be given none.
    """
    matrices = {name: array for name, array in graph.weights.items() if _is_matrix(array)}
    result = _Quantized(f"{graph.name}-int8", graph.inputs, graph.outputs)
    result.weights = {name: array for name, array in graph.weights.items() if name not in matrices}
    activations = {node.output[0] for node in graph.nodes if node.op_type == "BiasGelu"}
    rounded: dict[str, tuple[str, str, Array]] = {}
    restored = set()
    for node in graph.nodes:
        first, second = [*node.input, "", ""][:2]
        if products and node.op_type == "MatMul" and second in matrices:
            if first not in rounded:
                rounded[first] = result.round_rows(first, after_gelu=first in activations)
            result.multiply(*rounded[first], matrices[second], node.output[0])
        elif (
            node.op_type == "Gather"
            and first in matrices
            and _takes_wide_rows(node, matrices[first])
        ):
            result.look_up(first, matrices[first], second, node.output[0])
        else:
            for name in _names_read_by(node):
                if name in matrices and name not in restored:
                    restored.add(name)
                    result.restore(name, matrices[name])
            result.nodes.append(node)
    return result


class _Quantized(Graph):
    """A graph, with the nodes that take the place of those which read a matrix."""

    def round_rows(self, values: str, *, after_gelu: bool) -> tuple[str, str, Array]:
        """Add nodes that round each row. Return its integers, its scale and the integer for 0."""
        zero = _ZERO_AFTER_GELU if after_gelu else _ZERO  # GELU is hardly ever negative
        sizes = values if after_gelu else self.add("Abs", values)
        largest = self.add("ReduceMax", sizes, np.array([-1]))
        scales = self.add("Div", largest, np.array(255 - zero, np.float32))
        least = np.array(-_LEAST_GELU / zero if after_gelu else _TINY, np.float32)
        scales = self.add("Max", scales, least)
        scaled = self.add("Mul", values, self.add("Reciprocal", scales))
        zero_point = np.array(zero, np.uint8)
        return self.add("QuantizeLinear", scaled, np.ones((), "f"), zero_point), scales, zero_point

    def multiply(self, rows: str, scales: str, zero: Array, matrix: Array, out: str) -> None:
        """Add the product of rounded rows and a matrix."""
        integers, factors = _rounded(matrix, 0, _LARGEST_FACTOR)
        inputs = rows, integers, np.ones((), "f"), factors.ravel(), zero
        self.add(
            "Mul", self.add("MatMulIntegerToFloat", *inputs, domain=RUNTIME_OPS), scales, out=out
        )

    def look_up(self, name: str, table: Array, ids: str, out: str) -> None:
        """Add a lookup that turns only the rows that it takes into floats."""
        integers, scales = f"{name}:integers", f"{name}:scales"
        if integers not in self.weights:
            self.weights[integers], self.weights[scales] = _rounded(table, -1, _LARGEST)
        rows = self.add("Cast", self.add("Gather", integers, ids), to=onnx().TensorProto.FLOAT)
        self.add("Mul", rows, self.add("Gather", scales, ids), out=out)

    def restore(self, name: str, matrix: Array) -> None:
        """Add nodes that give a matrix as floats. The runtime runs them once, as it loads."""
        integers, scales = _rounded(matrix, int(np.argmax(matrix.shape)), _LARGEST)
        self.add("Mul", self.add("Cast", integers, to=onnx().TensorProto.FLOAT), scales, out=name)


def _is_matrix(array: Array) -> bool:
    is_large = array.ndim > 1 and array.size >= _FEWEST_WEIGHTS
    return is_large and array.dtype == np.float32 and bool(np.isfinite(array.sum()))


def _takes_wide_rows(gather: Any, table: Array) -> bool:
    """Return whether a lookup takes rows that are wide enough to be worth a scale each."""
    return (
        table.ndim == 2
        and table.shape[1] >= _NARROWEST_TABLE
        and not any(option.name == "axis" and option.i for option in gather.attribute)
    )


def _names_read_by(node: Any) -> list[str]:
    """Return a node's inputs, and those of the nodes in its body, if it is a loop or a branch."""
    inner = (child for option in node.attribute for child in option.g.node)
    return [*node.input, *(name for child in inner for name in _names_read_by(child))]


def _rounded(matrix: Array, axis: int, largest: int) -> tuple[Array, Array]:
    """Return a matrix as integers, and the scale that the values along `axis` share."""
    sizes = np.maximum(matrix.max(axis, keepdims=True), -matrix.min(axis, keepdims=True))
    scales = np.maximum(sizes / largest, _TINY)
    scaled = matrix / scales
    return np.rint(scaled, out=scaled).astype(np.int8), scales
