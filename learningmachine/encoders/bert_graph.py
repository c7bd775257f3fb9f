"""Build the ONNX graph of a BERT from its weights, with no torch and no tracing."""

from collections.abc import Sequence

import numpy as np

from learningmachine.data.arrays import Array, Arrays
from learningmachine.encoders import bert
from learningmachine.encoders.bert import Bert
from learningmachine.encoders.graph import RUNTIME_OPS, Graph, onnx


def bert_graph(sizes: Bert, weights: Arrays, blocks: Sequence[int], name: str = "bert") -> Graph:
    """Return a graph from the `ids` and `types` of windows of one length to blocks' outputs."""
    describe, kinds = onnx().helper.make_tensor_value_info, onnx().TensorProto
    graph = Graph(
        name, [describe(port, kinds.INT64, ["windows", "pieces"]) for port in ("ids", "types")]
    )
    states = _embeddings(graph, sizes, weights)
    for block in range(1, max(blocks) + 1):
        prefix = bert.prefix_of(block)
        of_block = {name.removeprefix(prefix): weights[name] for name in bert.weight_names(block)}
        states = _block(graph, sizes, of_block, states)
        if block in blocks:
            graph.add("Identity", states, out=f"block-{block}")
    shape = ["windows", "pieces", sizes.width]
    graph.outputs = [describe(f"block-{block}", kinds.FLOAT, shape) for block in blocks]
    return graph


def _embeddings(graph: Graph, sizes: Bert, weights: Arrays) -> str:
    length, zero = graph.add("Shape", "ids", start=1), np.zeros(1, np.int64)
    positions = graph.add("Slice", weights[bert.POSITIONS][sizes.first_position :], zero, length)
    total = graph.add("Add", graph.add("Gather", weights[bert.WORDS], "ids"), positions)
    types = weights[bert.TYPES]
    total = graph.add(
        "Add", total, graph.add("Gather", types, "types") if len(types) > 1 else types
    )
    norm = _parameters(weights, bert.EMBEDDING_NORM)
    return graph.add("LayerNormalization", total, *norm, epsilon=sizes.epsilon)


def _block(graph: Graph, sizes: Bert, weights: Arrays, states: str) -> str:
    """Add a block. Each bias goes into the fused operator that follows its product."""

    def product(values: str, module: str) -> str:
        return graph.add("MatMul", values, weights[f"{module}.weight"].T)

    def add_and_normalize(values: str, module: str, skipped: str, norm: str) -> str:
        total = graph.add(
            "Add", graph.add("Add", product(values, module), weights[f"{module}.bias"]), skipped
        )
        return graph.add(
            "LayerNormalization", total, *_parameters(weights, norm), epsilon=sizes.epsilon
        )

    projections = (bert.QUERY, bert.KEY, bert.VALUE)
    biases = np.concatenate([weights[f"{module}.bias"] for module in projections])
    mixed = graph.add(
        "MultiHeadAttention",
        *(product(states, module) for module in projections),
        biases,
        domain=RUNTIME_OPS,
        num_heads=sizes.heads,
    )
    states = add_and_normalize(mixed, bert.ATTENTION_OUT, states, bert.ATTENTION_NORM)
    wide = product(states, bert.WIDEN), weights[f"{bert.WIDEN}.bias"]
    activated = graph.add("BiasGelu", *wide, domain=RUNTIME_OPS)
    return add_and_normalize(activated, bert.NARROW, states, bert.BLOCK_NORM)


def _parameters(weights: Arrays, module: str) -> tuple[Array, Array]:
    return weights[f"{module}.weight"], weights[f"{module}.bias"]
