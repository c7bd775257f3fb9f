"""Export a model, and keep the export only if it computes what the model does."""

import logging
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from learningmachine.config.description import find_model
from learningmachine.data.arrays import Arrays
from learningmachine.data.examples import Batch
from learningmachine.deployment.encoder_loop import EncoderLoop, encoder_loops
from learningmachine.deployment.probes import probe_rows
from learningmachine.deployment.tolerance import Tolerance
from learningmachine.deployment.tracing import Exporter, exporters_for, with_constants_folded
from learningmachine.encoders.graph import Graph
from learningmachine.encoders.quantization import quantize
from learningmachine.errors import UserError, first_line, import_extra, quoted
from learningmachine.files import atomic_folder, write_text
from learningmachine.layers.heads.head import Tensors
from learningmachine.model.model import Model, Predictor
from learningmachine.model.retrieval_index import index_arrays, retrieval_of
from learningmachine.network.network import Network
from learningmachine.network.predictor import TorchPredictor
from learningmachine.problems.beam_search import EDGE, initial_state_in
from learningmachine.storage import export_folder, model_folder
from learningmachine.storage.export_folder import (
    INPUT,
    NETWORK,
    OnnxPredictor,
    flattened,
    nested,
    step_file,
    with_onnx_names,
)
from learningmachine.storage.outputs import check_export

log = logging.getLogger(__name__)

_TOLERANCE = 1e-3
_STEPS = 4
_TRACED_LENGTHS = (11, 6, 9)  # the tokens in each row of a batch
_CHECKED_LENGTHS = ((0,), (1,), (2, 1), (23, 0, 4, 17, 1, 8, 30), (70, 45))


@dataclass
class _Recorder:
    """A predictor that records its inputs, and checks that any `exported` one agrees with it."""

    original: Predictor
    exported: Predictor | None = None
    inputs: Arrays = field(default_factory=dict)
    steps: dict[frozenset[str], Arrays] = field(default_factory=dict)

    def run(self, batch: Batch) -> dict[str, Arrays]:
        self.inputs, outputs = flattened(INPUT, batch.inputs), self.original.run(batch)
        if self.exported:
            for target, actual in self.exported.run(batch).items():
                _check_close(outputs[target], actual)
        return outputs

    def step(self, target: str, state: Arrays) -> Arrays:
        arrays, outputs = flattened(INPUT, {target: state}), self.original.step(target, state)
        self.steps[frozenset(arrays)] = arrays
        if self.exported:
            _check_close(outputs, self.exported.step(target, state))
        return outputs


def export(source: Path, out: Path, *, force: bool = False, int8: Tolerance | None = None) -> None:
    """Write a model as ONNX, whole or not at all. `int8` says what 8-bit weights may cost."""
    for package in ("onnx", "onnxruntime", "onnxscript"):
        import_extra(package, "onnx", "`export`")
    check_export(out, replace=force)
    model, source = model_folder.load_model(source), find_model(source)
    if model_folder.is_export(source):
        raise UserError(f"{source}: this is an export already. Name a trained model.")

    def write(original: Path, folder: Path) -> None:
        loaded = model if original == source else model_folder.load_model(original)
        for number, member in enumerate(loaded.members):
            stored = model_folder.member_folder(original, number)
            exported = model_folder.member_folder(folder, number)
            _write_member(member, stored, exported, int8=bool(int8))
        model_folder.write_descriptions(folder, loaded)

    with (
        int8.baseline(source, model) if int8 else nullcontext() as baseline,
        atomic_folder(out, replacing=model_folder.EXPORT_CONTENTS) as draft,
    ):
        write(source, draft)
        if baseline:
            baseline.check_loss(draft, write)
    agrees = "" if int8 else " agrees with the model on other batch sizes and lengths. It"
    log.info("The export%s is in %s", agrees, out)


def _write_member(model: Model, source: Path, folder: Path, *, int8: bool) -> None:
    write_text(folder / model_folder.VOCABULARIES, model_folder.vocabularies_of(model.processor))
    model_folder.save_novelty(folder, model)
    if retrieval_of(model.processor):
        model_folder.save_arrays(folder / model_folder.WEIGHTS, index_arrays(model))
    if not model.config.architecture:
        export_folder.write_manifest(folder, [])
        return
    if not isinstance(predictor := model.predictor, TorchPredictor):
        predictor = model_folder.load_network(source, model.config, model.processor)
    network, original = predictor.network.cpu(), model.predictor
    if any(layer.encoder.precision == "bfloat16" for layer in network.frozen.values()):
        # The graph computes those blocks in float32, and so must what it is checked against.
        kept = network.frozen.items()
        network.frozen = {n: layer for n, layer in kept if layer.encoder.precision == "int8"}
        original = predictor
    for exporter in exporters_for(network):
        try:
            _write_graphs(model, network, folder, exporter, int8=False)
            _check_graphs(model, original, folder)
            if int8:
                _write_graphs(model, network, folder, exporter, int8=True)
            return
        except OSError:
            raise
        except Exception as error:  # the exporters and the runtime raise errors of many kinds
            failure = error
    raise UserError(
        f"{source}: this network cannot be exported ({first_line(failure)}). A layer may loop"
        " over tokens, as QRNN and TagDecoder do. Use another, or serve the model as it is."
    ) from failure


def _check_graphs(model: Model, original: Predictor, folder: Path) -> None:
    exported = OnnxPredictor(folder)
    for lengths in _CHECKED_LENGTHS:
        _run_probe(model, _Recorder(original, exported), lengths)


def _write_graphs(
    model: Model, network: Network, folder: Path, exporter: Exporter, *, int8: bool
) -> None:
    """Write the graphs of the network and of its decoding steps, and the manifest."""
    recorder = _Recorder(model.predictor)
    _run_probe(model, recorder, _TRACED_LENGTHS)
    inputs, loops = nested(recorder.inputs), encoder_loops(model, network, exporter, int8=int8)
    for layer, loop in loops.items():
        inputs[layer][loop.key] = np.ones((*inputs[layer]["ids"].shape, loop.width), np.float32)
    with network.all_in_torch():
        exporter(network, with_onnx_names(network), flattened(INPUT, inputs), folder / NETWORK)
    _rewrite(folder / NETWORK, loops, int8=int8)

    def step(states: dict[str, Tensors]) -> dict[str, Tensors]:
        heads: dict[str, Any] = {target: network.head(target) for target in states}
        return {target: heads[target].step(state) for target, state in states.items()}

    for number, arrays in enumerate(recorder.steps.values()):
        exporter(network, with_onnx_names(step), arrays, folder / step_file(number))
        _rewrite(folder / step_file(number), {}, int8=int8)
    export_folder.write_manifest(folder, list(recorder.steps))


def _rewrite(path: Path, loops: dict[str, EncoderLoop], *, int8: bool) -> None:
    """Give a traced graph its encoders, and with `int8` store its other matrices in 8 bits."""
    if loops or int8:
        graph = Graph.of(with_constants_folded(path))
        graph = quantize(graph, products=False) if int8 else graph
        for layer, loop in loops.items():
            loop.splice_into(graph, layer)
        path.write_bytes(graph.as_bytes())


def _run_probe(model: Model, recorder: _Recorder, lengths: tuple[int, ...]) -> None:
    """Run some rows as one batch, and take a few steps of any search, past its end if need be."""
    chunk = model.processor.encode(probe_rows(model.processor, lengths), labels=False)
    batch = chunk.examples.batch(np.arange(len(chunk.examples)))
    for target, outputs in recorder.run(batch).items():
        state = initial_state_in(outputs)
        tokens = np.full(batch.size, EDGE)
        for _ in range(_STEPS if state else 0):
            changed = recorder.step(target, state | {"token": tokens})
            tokens = changed.pop("log_probabilities").argmax(axis=1)
            state |= changed


def _check_close(expected: Arrays, actual: Arrays) -> None:
    for key, array in expected.items():
        same = array.shape == actual[key].shape
        if not same or not np.allclose(array, actual[key], rtol=_TOLERANCE, atol=_TOLERANCE):
            raise ValueError(f"at another size, the graph disagrees on {quoted(key)}")
