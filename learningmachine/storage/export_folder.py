"""The folder of an export, and the predictor that runs it. docs/deployment.md has the format."""

import json
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np

from learningmachine.config.description import (
    DESCRIPTION,
    FORMAT_VERSION,
    reading,
    refuse_later_format,
)
from learningmachine.data.arrays import Arrays
from learningmachine.data.examples import Batch
from learningmachine.data.parallel_map import usable_threads
from learningmachine.errors import import_extra
from learningmachine.files import digest_of, to_json, write_text

MANIFEST, NETWORK = "export.json", "network.onnx"
MEMBERS = "member-[0-9]*"
_OF_A_MODEL = (DESCRIPTION, "vocabularies.json", "weights.safetensors", "novelty.safetensors")
FILES = (MANIFEST, NETWORK, "step-*.onnx", *_OF_A_MODEL, MEMBERS)
INPUT, OUTPUT = "in", "out"


def flattened(role: str, parts: dict[str, Any]) -> dict[str, Any]:
    """Arrays by layer or target and then by key, under the names that a graph has for them."""
    return {
        f"{role}/{name}/{key}": array for name, own in parts.items() for key, array in own.items()
    }


def nested(arrays: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """The reverse of `flattened`."""
    parts: dict[str, dict[str, Any]] = {}
    for path, array in arrays.items():
        name, _, key = path.partition("/")[2].rpartition("/")
        parts.setdefault(name, {})[key] = array
    return parts


def step_file(number: int) -> str:
    """The name of a graph that takes a step of a search."""
    return f"step-{number}.onnx"


def write_manifest(folder: Path, steps: list[Collection[str]]) -> None:
    """Say which arrays of a search each step's graph is for, and what each graph's checksum is."""
    manifest = {"format_version": FORMAT_VERSION, "steps": list(map(sorted, steps))}
    manifest["checksums"] = {path.name: digest_of([path]) for path in sorted(folder.glob("*.onnx"))}
    write_text(folder / MANIFEST, to_json(manifest, indent=1) + "\n")


class OnnxPredictor:
    """Arrays to arrays, by ONNX Runtime."""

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
        """Each target's outputs."""
        return nested(self._network(flattened(INPUT, batch.inputs)))

    def step(self, target: str, state: Arrays) -> Arrays:
        """One step of a head that generates."""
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
