"""Export a model, and keep the export only if it computes what the model does."""

import logging
import warnings
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from learningmachine.config.description import find_model
from learningmachine.data.arrays import Arrays
from learningmachine.data.examples import Batch
from learningmachine.deployment.probes import probe_rows
from learningmachine.deployment.tolerance import Tolerance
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
    OUTPUT,
    OnnxPredictor,
    flattened,
    nested,
    step_file,
)
from learningmachine.storage.outputs import check_export

log = logging.getLogger(__name__)

_TOLERANCE = 1e-3
_STEPS = 4
_OPSET = 18
_TRACED_LENGTHS = (11, 6, 9)  # the tokens in each row of a batch
_CHECKED_LENGTHS = ((0,), (1,), (2, 1), (23, 0, 4, 17, 1, 8, 30), (70, 45))

Function = Callable[[dict[str, Tensors]], dict[str, Tensors]]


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
    for package in ("onnx", "onnxruntime"):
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
    try:
        steps = _write_graphs(model, predictor.network.cpu(), folder)
        export_folder.write_manifest(folder, steps)
        exported = OnnxPredictor(folder)
        for lengths in _CHECKED_LENGTHS:
            _run_probe(model, _Recorder(model.predictor, exported), lengths)
        del exported  # its sessions hold the weights, which quantizing loads again
        if int8:
            for graph in sorted(folder.glob("*.onnx")):
                _quantize(graph)
            export_folder.write_manifest(folder, steps)
    except OSError:
        raise
    except Exception as error:  # the tracer and the runtime raise errors of many kinds
        raise UserError(
            f"{source}: this network cannot be exported ({first_line(error)}). A layer may loop"
            " over tokens, as QRNN and TagDecoder do. Use another, or serve the model as it is."
        ) from error


def _write_graphs(model: Model, network: Network, folder: Path) -> list[Collection[str]]:
    """Trace the network and its decoding steps. Return the input names of each step's graph."""
    recorder = _Recorder(model.predictor)
    _run_probe(model, recorder, _TRACED_LENGTHS)
    trace(network, network, recorder.inputs, folder / NETWORK)

    def step(states: dict[str, Tensors]) -> dict[str, Tensors]:
        heads: dict[str, Any] = {target: network.head(target) for target in states}
        return {target: heads[target].step(state) for target, state in states.items()}

    for number, arrays in enumerate(recorder.steps.values()):
        trace(network, step, arrays, folder / step_file(number))
    return list(recorder.steps)


def _quantize(graph: Path) -> None:
    """Quantize a graph in place: its weights, and each batch's values as it runs, get 8 bits."""
    names = ("onnx", "onnxruntime", "onnxruntime.quantization")
    onnx, onnxruntime, quantization = (import_extra(name, "onnx", "`export`") for name in names)

    # The quantizer knows a weight only once the constants around it are folded.
    settings, folded = onnxruntime.SessionOptions(), graph.with_suffix(".folded")
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    settings.optimized_model_filepath, settings.log_severity_level = str(folded), 4
    onnxruntime.InferenceSession(graph, settings, ["CPUExecutionProvider"])
    model = onnx.load(folded, "protobuf")
    # It turns a table's rows back into floats for the nodes that read them, but not for a loop's.
    for place, node in reversed(list(enumerate(model.graph.node))):
        if node.op_type == "Gather":
            name, node.output[0] = node.output[0], f"{node.output[0]}/rows"
            model.graph.node.insert(
                place + 1, onnx.helper.make_node("Identity", node.output, [name])
            )
    with _root_log_muted():
        quantization.quantize_dynamic(
            model,
            graph,
            ["MatMul", "Gather", "LSTM"],  # its convolutions are slower in 8 bits
            per_channel=True,
            reduce_range=True,  # or sums overflow on processors without VNNI
            extra_options={"DefaultTensorType": onnx.TensorProto.FLOAT},
        )
    folded.unlink()


@contextmanager
def _root_log_muted() -> Iterator[None]:
    """Keep the quantizer from giving the root logger a handler, which would repeat our lines."""
    logging.root.addHandler(handler := logging.NullHandler())
    try:
        yield
    finally:
        logging.root.removeHandler(handler)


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
            opset_version=_OPSET,
            do_constant_folding=False,  # which loses outputs that are constant; the runtime folds
            # With open axes, the dynamo exporter of torch 2.13 fails on our LSTM taggers and
            # decoders. So pyproject.toml holds torch below 2.15, for the sake of this tracer.
            dynamo=False,
        )
