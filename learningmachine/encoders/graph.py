"""An ONNX graph whose weights are NumPy arrays, so that it is quick to build and to rewrite."""

from dataclasses import dataclass, field
from typing import Any

from learningmachine.data.arrays import Array, Arrays
from learningmachine.errors import import_extra

OPSET = 18
RUNTIME_OPS = "com.microsoft"
"""The domain of the fused operators that only ONNX Runtime has."""
_IR_VERSION = 8


@dataclass
class Graph:
    """The nodes of a graph, in an order in which they can run, and the weights that they read."""

    name: str
    """It starts the names of the values that are added, and so keeps them apart from others'."""
    inputs: list[Any] = field(default_factory=list)
    outputs: list[Any] = field(default_factory=list)
    nodes: list[Any] = field(default_factory=list)
    weights: Arrays = field(default_factory=dict)

    @staticmethod
    def of(model: Any) -> "Graph":
        """Return the graph of an ONNX model."""
        graph, to_array = model.graph, onnx().numpy_helper.to_array
        weights = {tensor.name: to_array(tensor) for tensor in graph.initializer}
        return Graph(graph.name, list(graph.input), list(graph.output), list(graph.node), weights)

    def add(self, op: str, *inputs: str | Array, out: str | None = None, **options: Any) -> str:
        """Append a node, and return the name of its output. An array becomes a weight."""
        out = out or f"{self.name}/{op}:{len(self.nodes)}"
        names = [x if isinstance(x, str) else f"{out}:{n}" for n, x in enumerate(inputs)]
        self.weights |= {n: x for n, x in zip(names, inputs, strict=True) if not isinstance(x, str)}
        self.nodes.append(onnx().helper.make_node(op, names, [out], **options))
        return out

    def as_bytes(self) -> bytes:
        """Return the contents of the graph's `.onnx` file."""
        helper, from_array = onnx().helper, onnx().numpy_helper.from_array
        opsets = [helper.make_opsetid("", OPSET), helper.make_opsetid(RUNTIME_OPS, 1)]
        graph = helper.make_graph(self.nodes, "graph", self.inputs, self.outputs)
        model = helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION)
        model.graph.initializer.extend(from_array(array, n) for n, array in self.weights.items())
        return bytes(model.SerializeToString())


def onnx() -> Any:
    """Return the onnx module."""
    return import_extra("onnx", "onnx", "A model in 8 bits, or an export,")
