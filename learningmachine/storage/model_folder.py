"""The folder that holds a trained model. docs/runs.md describes its files."""

import dataclasses
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import safetensors.numpy
from safetensors import SafetensorError

from learningmachine import __version__
from learningmachine.config.config import Config, as_plain
from learningmachine.config.document import document_from
from learningmachine.config.loading import with_paths
from learningmachine.data.ragged import Arrays
from learningmachine.errors import UserError, listed, located, quoted
from learningmachine.files import atomic, to_json, write_text
from learningmachine.pipeline.codec import Codec, Reader
from learningmachine.pipeline.model import Model
from learningmachine.registry import LAYERS, VIEWS

FORMAT_VERSION = 1
DESCRIPTION, VOCABULARIES, WEIGHTS = "model.json", "vocabularies.json", "weights.safetensors"
FILES = (DESCRIPTION, VOCABULARIES, WEIGHTS)


def save_model(folder: Path, codec: Codec, weights: Arrays, *, again: bool = False) -> None:
    """Write a model. The description comes last, so a folder that has one is whole.

    `again` says that the folder has this codec's vocabularies already.
    """
    _save_weights(folder, weights)
    if not again:
        states = {owner: view.state for owner, view in codec.views.items()}
        write_text(folder / VOCABULARIES, json.dumps(states, separators=(",", ":")))
    _save_description(folder, codec)


def _save_weights(folder: Path, weights: Arrays) -> None:
    with atomic(folder / WEIGHTS) as draft:
        draft.touch()
        usual_mode = draft.stat().st_mode
        safetensors.numpy.save_file(weights, draft)
        draft.chmod(usual_mode)  # safetensors writes a file that only its owner can read


def _save_description(folder: Path, codec: Codec) -> None:
    kinds = {kind: name for name, kind in VIEWS.items()}
    description = {
        "format_version": FORMAT_VERSION,
        "written_by": f"learningmachine {__version__}",
        "config": codec.config.as_json(),
        "targets": {name: problem.state for name, problem in codec.problems.items()},
        "views": {
            owner: {"kind": kinds[type(view)], "options": _options(view)}
            for owner, view in codec.views.items()
        },
        "readers": {name: reader._asdict() for name, reader in codec.readers.items()},
    }
    write_text(folder / DESCRIPTION, to_json(description, indent=1) + "\n")


def load_model(folder: Path) -> Model:
    """Open a model folder, or a run folder that holds one."""
    from learningmachine.network.predictor import TorchPredictor  # the one import of torch

    folder = find_model(folder)
    codec, weights = load_codec(folder), load_weights(folder)
    with _reading(folder / DESCRIPTION), located(str(folder)):
        for entry in codec.config.architecture:
            if entry.layer and entry.layer not in LAYERS and codec.config.plugins:
                raise UserError(
                    f"the layer {quoted(entry.layer)} comes from a plugin, and a saved model runs"
                    f" no code by itself. If you trust {listed(codec.config.plugins)}, pass it"
                    " with --plugin."
                )
        return Model(codec, TorchPredictor.from_weights(codec, weights))


def find_model(folder: Path) -> Path:
    """The model folder that a path means."""
    for candidate in (folder, folder / "model"):
        if (candidate / DESCRIPTION).is_file() and not (
            candidate / "model" / DESCRIPTION
        ).is_file():
            return candidate
    raise UserError(
        f"{folder}: there is no trained model here. Train one first, or name the folder"
        f" that holds its {DESCRIPTION}."
    )


def load_codec(folder: Path) -> Codec:
    """Read everything of a model but its weights."""
    with _reading(folder / DESCRIPTION) as path:
        description = json.loads(path.read_bytes())
        if (version := description["format_version"]) > FORMAT_VERSION:
            raise UserError(
                f"{path}: this model has format version {version}, and this LearningMachine reads"
                f" up to {FORMAT_VERSION}. Upgrade LearningMachine."
            )
        codec = Codec(
            Config.from_document(with_paths(document_from(description["config"], str(path))))
        )
        for name, problem in codec.problems.items():
            problem.restore(description["targets"][name])
        codec.readers = {name: Reader(**keys) for name, keys in description["readers"].items()}
        for owner, view in description["views"].items():
            codec.views[owner] = VIEWS[view["kind"]](**view["options"])
    with _reading(folder / VOCABULARIES) as path:
        states = json.loads(path.read_bytes())
        for owner, view in codec.views.items():
            view.restore(states[owner])
    return codec


def load_weights(folder: Path) -> Arrays:
    """Read a model's weights."""
    with _reading(folder / WEIGHTS) as path:
        return safetensors.numpy.load_file(path)


def _options(view: Any) -> dict[str, Any]:
    return {field.name: as_plain(getattr(view, field.name)) for field in dataclasses.fields(view)}


@contextmanager
def _reading(path: Path) -> Iterator[Path]:
    try:
        yield path
    except (OSError, ValueError, LookupError, TypeError, AttributeError, SafetensorError) as error:
        raise UserError(
            f"{path}: this file is missing or damaged ({type(error).__name__}: {error})."
            " Copy the whole model folder again."
        ) from None
