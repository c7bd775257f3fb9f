"""The folder of an export, and the predictor that runs it."""

import json
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

import numpy as np

from learningmachine.config.description import FORMAT_VERSION, reading, refuse_later_format
from learningmachine.data.arrays import Arrays
from learningmachine.data.examples import Batch
from learningmachine.data.parallel_map import usable_threads
from learningmachine.errors import import_extra
from learningmachine.files import digest_of, to_json, write_text

MANIFEST, NETWORK = "export.json", "network.onnx"
FILES = (MANIFEST, NETWORK, "step-*.onnx")
INPUT, OUTPUT = "in", "out"


def flattened(role: str, parts: dict[str, Any]) -> dict[str, Any]:
    """Flatten `{layer or target: {key: array}}` to ONNX names of the form `role/name/key`."""
    return {f"{role}/{name}/{key}": array for name in parts for key, array in parts[name].items()}


def nested(arrays: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Group arrays with ONNX names by layer or target. This reverses `flattened`."""
    parts: dict[str, dict[str, Any]] = {}
    for path, array in arrays.items():
        name, _, key = path.partition("/")[2].rpartition("/")
        parts.setdefault(name, {})[key] = array
    return parts


def with_onnx_names(function: Callable[[Any], Any]) -> Callable[[dict[str, Any]], dict[str, Any]]:
    """Return a function of nested arrays as one whose inputs and outputs have ONNX names."""
    return lambda arrays: flattened(OUTPUT, function(nested(arrays)))


def step_file(number: int) -> str:
    """Return the file name of a graph that runs one decoding step."""
    return f"step-{number}.onnx"


def write_manifest(folder: Path, steps: list[Collection[str]]) -> None:
    """Write `export.json`: the inputs of each decoding step's graph, and the checksums."""
    manifest = {"format_version": FORMAT_VERSION, "steps": list(map(sorted, steps))}
    manifest["checksums"] = {path.name: digest_of([path]) for path in sorted(folder.glob("*.onnx"))}
    write_text(folder / MANIFEST, to_json(manifest, indent=1) + "\n")


class OnnxPredictor:
    """The predictor of an export, which runs its graphs in ONNX Runtime."""

    def __init__(self, folder: Path) -> None:
        with reading(folder / MANIFEST) as path:
            manifest = json.loads(path.read_bytes())
            refuse_later_format(path, manifest["format_version"])
            steps = list(map(frozenset, manifest["steps"]))
            digests = dict(manifest.get("checksums", {}))  # format version 1 has none
        for name in (NETWORK, *map(step_file, range(len(steps)))):
            with reading(folder / name) as path:
                if name in digests and digest_of([path]) != digests[name]:
                    raise ValueError("its checksum does not match")
        self._network = _Graph(folder / NETWORK)
        self._steps = {names: _Graph(folder / step_file(n)) for n, names in enumerate(steps)}

    def run(self, batch: Batch) -> dict[str, Arrays]:
        """Run the graph on a batch, and return each target's outputs."""
        return nested(self._network(flattened(INPUT, batch.inputs)))

    def step(self, target: str, state: Arrays) -> Arrays:
        """Run one decoding step of a generating head, and return its next state."""
        arrays = flattened(INPUT, {target: state})
        return nested(self._steps[frozenset(arrays)](arrays))[target]


class _Graph:
    def __init__(self, path: Path) -> None:
        runtime = import_extra("onnxruntime", "onnx", "An exported model")
        settings = runtime.SessionOptions()
        settings.log_severity_level = 4  # errors are raised, and need no second telling
        settings.intra_op_num_threads = usable_threads()
        # A thread that spins between runs would take a core from tokenising and serving.
        settings.add_session_config_entry("session.force_spinning_stop", "1")
        with reading(path):
            self._session = runtime.InferenceSession(path, settings, ["CPUExecutionProvider"])
        self._inputs = [entry.name for entry in self._session.get_inputs()]
        self._outputs = [entry.name for entry in self._session.get_outputs()]

    def __call__(self, arrays: Arrays) -> Arrays:
        feed = {name: np.ascontiguousarray(arrays[name]) for name in self._inputs}
        return dict(zip(self._outputs, self._session.run(None, feed), strict=True))
