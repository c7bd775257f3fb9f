"""Export a model, and keep the export only if it computes what the model does."""

import logging
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from learningmachine.config.description import DESCRIPTION, find_model
from learningmachine.data.arrays.examples import Batch
from learningmachine.data.arrays.ragged import Arrays
from learningmachine.deployment import probes
from learningmachine.deployment.tracing import trace
from learningmachine.errors import UserError, first_line, import_extra, quoted
from learningmachine.files import atomic_folder, write_text
from learningmachine.layers.heads.head import Tensors
from learningmachine.network.network import Network
from learningmachine.network.predictor import TorchPredictor
from learningmachine.pipeline.model import Model, Predictor
from learningmachine.problems.seq2seq.search import EDGE, start_in
from learningmachine.storage import export_folder
from learningmachine.storage.export_folder import (
    INPUT,
    NETWORK,
    OnnxPredictor,
    flattened,
    step_file,
)
from learningmachine.storage.model_folder import (
    VOCABULARIES,
    description_of,
    load_model,
    vocabularies_of,
)
from learningmachine.storage.outputs import check_export

log = logging.getLogger(__name__)

_TOLERANCE = 1e-3
_STEPS = 4


@dataclass
class _Witness:
    """Runs the model, and notes what it is given. With a `twin`, that must give the same."""

    original: Predictor
    twin: Predictor | None = None
    inputs: Arrays = field(default_factory=dict)
    steps: dict[frozenset[str], Arrays] = field(default_factory=dict)

    def run(self, batch: Batch) -> dict[str, Arrays]:
        self.inputs, outputs = flattened(INPUT, batch.inputs), self.original.run(batch)
        for target, theirs in self.twin.run(batch).items() if self.twin else ():
            _require_the_same(outputs[target], theirs)
        return outputs

    def step(self, target: str, state: Arrays) -> Arrays:
        arrays, outputs = flattened(INPUT, {target: state}), self.original.step(target, state)
        self.steps[frozenset(arrays)] = arrays
        if self.twin:
            _require_the_same(outputs, self.twin.step(target, state))
        return outputs


def export(source: Path, out: Path, *, force: bool = False) -> None:
    """The folder appears whole or not at all."""
    for package in ("onnx", "onnxruntime"):
        import_extra(package, "onnx", "`export`")
    check_export(out, replace=force)
    model, source = load_model(source), find_model(source)
    if not isinstance(model.predictor, TorchPredictor):
        raise UserError(f"{source}: this is an export already. Name a trained model.")
    network = model.predictor.network.cpu()
    with atomic_folder(out, replacing=export_folder.FILES) as draft:
        write_text(draft / DESCRIPTION, description_of(model.codec))
        write_text(draft / VOCABULARIES, vocabularies_of(model.codec))
        try:
            _write_graphs(model, network, draft)
            _check(model, OnnxPredictor(draft))
        except OSError:
            raise
        except Exception as error:  # the tracer and the runtime raise errors of many kinds
            raise UserError(
                f"{source}: this network cannot be exported ({first_line(error)}). A layer may loop"
                " over tokens, as QRNN and TagDecoder do. Use another, or serve the model as it is."
            ) from error
    log.info("The export agrees with the model on other batch sizes and lengths. It is in %s", out)


def _write_graphs(model: Model, network: Network, folder: Path) -> None:
    witness = _Witness(model.predictor)
    _answer(model, witness, probes.TRACED)
    trace(network, network, witness.inputs, folder / NETWORK)

    def step(states: dict[str, Tensors]) -> dict[str, Tensors]:
        heads: dict[str, Any] = {target: network.head(target) for target in states}
        return {target: heads[target].step(state) for target, state in states.items()}

    for number, arrays in enumerate(witness.steps.values()):
        trace(network, step, arrays, folder / step_file(number))
    export_folder.write_manifest(folder, list(witness.steps))


def _check(model: Model, exported: Predictor) -> None:
    for lengths in probes.CHECKED:
        _answer(model, _Witness(model.predictor, exported), lengths)


def _answer(model: Model, witness: _Witness, lengths: tuple[int, ...]) -> None:
    """Run some rows as one batch, and take a few steps of any search, past its end if need be."""
    chunk = model.codec.encode(probes.probe(model.codec, lengths), labels=False)
    batch = chunk.examples.batch(np.arange(len(chunk.examples)))
    for target, outputs in witness.run(batch).items():
        state = start_in(outputs)
        tokens = np.full(batch.size, EDGE)
        for _ in range(_STEPS if state else 0):
            changed = witness.step(target, state | {"token": tokens})
            tokens = changed.pop("log_probabilities").argmax(axis=1)
            state |= changed


def _require_the_same(ours: Arrays, theirs: Arrays) -> None:
    for key, array in ours.items():
        same = array.shape == theirs[key].shape
        if not same or not np.allclose(array, theirs[key], rtol=_TOLERANCE, atol=_TOLERANCE):
            raise ValueError(f"at another size, the graph disagrees on {quoted(key)}")
