"""Put an encoder that computes in 8 bits into an export's graph.

Its rounding would magnify the noise that padding adds. So a loop gives it the windows of one
length at a time, as an `Encoder` does, and no row's answer depends on the rest of its batch.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import nn

from learningmachine.data.text.subword_tokenizer import Description, hidden_size_of
from learningmachine.deployment.tracing import Exporter, with_constants_folded
from learningmachine.encoders.bert import Bert
from learningmachine.encoders.bert_graph import bert_graph
from learningmachine.encoders.blocks import Blocks
from learningmachine.encoders.frozen_layer import COMPUTED, LOWER, STATES
from learningmachine.encoders.graph import Graph, onnx
from learningmachine.encoders.quantization import quantize
from learningmachine.encoders.torch_models import run_encoder
from learningmachine.files import scratch_folder
from learningmachine.layers.heads.head import Tensors
from learningmachine.model.model import Model
from learningmachine.network.network import Network, to_arrays
from learningmachine.storage.export_folder import INPUT, NETWORK, flattened, with_onnx_names

_PIECES_AT_ONCE = 1024
_TRACED_SHAPE = (3, 7)


class EncoderLoop(NamedTuple):
    """An encoder's graph, from `ids` and `types` to blocks' outputs, and its place in a network."""

    encoder: Graph
    width: int
    """The features of all its outputs together."""
    key: str
    """The input of the layer that it fills."""
    rounds_to_halves: bool

    def splice_into(self, network: Graph, layer: str) -> None:
        """Have the network compute this input of a layer, from the layer's usual inputs."""
        helper, kinds, prefix = onnx().helper, onnx().TensorProto, f"{INPUT}/{layer}/"
        usual = {"ids": kinds.INT64, "types": kinds.INT64, "attended": kinds.BOOL}
        ports = {port.name: port for port in network.inputs if port.name != prefix + self.key}
        for key, kind in usual.items():
            ports[prefix + key] = helper.make_tensor_value_info(prefix + key, kind, [None, None])
        outer = Graph(f"{layer}-loop")
        attended = outer.add("Cast", f"{prefix}attended", to=kinds.INT64)
        lengths = outer.add("ReduceSum", attended, np.array([1]), keepdims=0)
        shape = outer.add("Concat", outer.add("Shape", attended), np.array([self.width]), axis=0)
        body = self._body(layer)
        starts = [
            "",
            outer.add("Identity", np.array(True)),
            lengths,
            outer.add("ConstantOfShape", shape),
        ]
        loop = helper.make_node(
            "Loop",
            starts,
            [f"{outer.name}/left", prefix + self.key],
            body=helper.make_graph(body.nodes, body.name, body.inputs, body.outputs),
        )
        network.inputs, network.nodes = [*ports.values()], [*outer.nodes, loop, *network.nodes]
        network.weights |= outer.weights | body.weights | self.encoder.weights

    def _body(self, layer: str) -> Graph:
        """Return one turn: it encodes some of the longest windows whose length is still `left`."""
        kinds, body = onnx().TensorProto, Graph(f"{layer}-turn")
        first, second = np.array([0]), np.array([1])
        length = body.add("ReduceMax", "left")
        rows = body.add("Transpose", body.add("NonZero", body.add("Equal", "left", length)))
        count = body.add("Max", body.add("Div", np.array([_PIECES_AT_ONCE]), length), second)
        rows = body.add("Slice", rows, first, count)
        for key in ("ids", "types"):
            taken = body.add("GatherND", f"{INPUT}/{layer}/{key}", rows)
            body.add("Slice", taken, first, length, second, out=key)
        body.nodes += self.encoder.nodes
        output = body.add("Concat", *(port.name for port in self.encoder.outputs), axis=2)
        if self.rounds_to_halves:
            output = body.add("Cast", body.add("Cast", output, to=kinds.FLOAT16), to=kinds.FLOAT)
        missing = body.add("Sub", body.add("Shape", "states", start=1, end=2), length)
        padded = body.add("Pad", output, body.add("Concat", first, missing, axis=0), "", second)
        zeros = body.add("Mul", body.add("Squeeze", rows, second), first)
        left = body.add("ScatterND", "left", rows, zeros)
        more = body.add("Greater", body.add("ReduceMax", left, keepdims=0), np.array(0))
        states = body.add("ScatterND", "states", rows, padded)
        describe = onnx().helper.make_tensor_value_info
        ports = [(kinds.BOOL, []), (kinds.INT64, [None]), (kinds.FLOAT, [None, None, self.width])]
        body.inputs = [describe("turn", kinds.INT64, [])]
        body.inputs += [
            describe(n, *p) for n, p in zip(("more", "left", "states"), ports, strict=True)
        ]
        body.outputs = [describe(n, *p) for n, p in zip((more, left, states), ports, strict=True)]
        return body


def encoder_loops(
    model: Model, network: Network, exporter: Exporter, *, int8: bool
) -> dict[str, EncoderLoop]:
    """Return by layer the blocks that compute in 8 bits: all with `int8`, or those that did."""
    loops: dict[str, EncoderLoop] = {}
    for node in network.nodes:
        if node.owner in loops:
            loops[node.id] = loops[node.owner]
        elif node.layer == "Pretrained" and (int8 or node.options["precision"] == "int8"):
            description = model.processor.featurizers[node.id].state
            blocks = list(Blocks.of(description, node.options["blocks"], False).read)
            key = STATES if int8 else network.frozen[node.id].key
            if key == LOWER:
                blocks = [tap.block for tap in network.frozen[node.id].taps]
            encoder = _encoder_graph(
                network.layer(node.id).transformer, description, blocks, node.id, exporter
            )
            loops[node.id] = EncoderLoop(
                quantize(encoder, products=True),
                len(blocks) * hidden_size_of(description),
                LOWER if key == LOWER else STATES,
                rounds_to_halves=not int8 and key != COMPUTED,
            )
    return loops


def _encoder_graph(
    module: nn.Module, description: Description, blocks: list[int], name: str, exporter: Exporter
) -> Graph:
    """Return an encoder's graph, from the `ids` and `types` of windows with no padding."""
    if sizes := Bert.of(description["config"]):
        return bert_graph(sizes, to_arrays(module.state_dict()), blocks, f"{name}-bert")

    def encode(inputs: dict[str, Tensors]) -> dict[str, Tensors]:
        ids, types = inputs[name]["ids"], inputs[name]["types"]
        outputs = run_encoder(module, ids, types, torch.ones_like(ids, dtype=torch.bool), blocks)
        return {name: {"states": torch.cat(outputs, 2)}}

    arrays = dict.fromkeys(("ids", "types"), np.ones(_TRACED_SHAPE, np.int64))
    with scratch_folder() as scratch:
        exporter(
            module, with_onnx_names(encode), flattened(INPUT, {name: arrays}), scratch / NETWORK
        )
        graph = Graph.of(
            onnx().compose.add_prefix(with_constants_folded(scratch / NETWORK), f"{name}-")
        )
    rename = onnx().helper.make_node
    aliases = [
        rename("Identity", [port.name.rpartition("/")[2]], [port.name]) for port in graph.inputs
    ]
    return replace(graph, name=f"{name}-traced", nodes=[*aliases, *graph.nodes])
