"""The folder that holds a trained model. docs/runs.md describes its files."""

import dataclasses
import json
import logging
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError

from learningmachine import __version__
from learningmachine.config.config import Config, as_plain
from learningmachine.config.description import (
    DESCRIPTION,
    FORMAT_VERSION,
    find_model,
    read_description,
    reading,
)
from learningmachine.config.document import document_from
from learningmachine.config.loading import with_paths
from learningmachine.config.sections import DataSection
from learningmachine.config.training import TrainingSection
from learningmachine.data.arrays.ragged import Arrays
from learningmachine.errors import UserError, listed, located, quoted
from learningmachine.files import atomic, link, remove_if_empty, to_json, write_text
from learningmachine.options import options_of
from learningmachine.pipeline.codec import Codec, Reader
from learningmachine.pipeline.model import Model
from learningmachine.problems.problem import Rendering
from learningmachine.registry import LAYERS, VIEWS
from learningmachine.storage import export_folder

log = logging.getLogger(__name__)

VOCABULARIES, WEIGHTS = "vocabularies.json", "weights.safetensors"
FILES = (WEIGHTS, VOCABULARIES, DESCRIPTION)
"""The description is written last, so a folder that has one is whole."""
_CHECKSUM = "crc32"


def is_model(folder: Path) -> bool:
    """Whether a folder is a model's or an export's. `model.json` alone may be a user's config."""
    return sum((folder / name).is_file() for name in FILES) > 1


def save_model(folder: Path, codec: Codec, weights: Arrays, sibling: Path | None = None) -> None:
    """Write a model. A `sibling` is another model of this codec, whose vocabularies will do."""
    if sibling and (sibling / VOCABULARIES).exists():
        link(sibling / VOCABULARIES, folder / VOCABULARIES)
    else:
        write_text(folder / VOCABULARIES, vocabularies_of(codec))
    # Thresholds belong to their weights, so neither is replaced until both are written.
    with atomic(folder / DESCRIPTION) as draft:
        draft.write_bytes(description_of(codec).encode())
        save_arrays(folder / WEIGHTS, weights)


def copy_model(source: Path, folder: Path) -> None:
    """Give a model a second folder."""
    for name in FILES:
        link(source / name, folder / name)


def remove_model(folder: Path) -> None:
    """Remove a model's files, and its folder unless it holds others."""
    for name in reversed(FILES):
        (folder / name).unlink(missing_ok=True)
    remove_if_empty(folder)


def vocabularies_of(codec: Codec) -> str:
    """What the views learnt, as JSON."""
    return json.dumps(codec.states["views"], separators=(",", ":"))


def save_arrays(path: Path, arrays: Arrays) -> None:
    """Write a safetensors file."""
    with atomic(path) as draft:
        usual_mode = draft.stat().st_mode
        try:
            safetensors.numpy.save_file(arrays, draft, {_CHECKSUM: _checksum(arrays)})
        except SafetensorError as error:
            raise OSError(None, str(error)) from None
        draft.chmod(usual_mode)  # safetensors writes a file that only its owner can read


def description_of(codec: Codec) -> str:
    """The text of `model.json`."""
    kinds = {kind: name for name, kind in VIEWS.items()}
    description = {
        "format_version": FORMAT_VERSION,
        "written_by": f"learningmachine {__version__}",
        "config": dataclasses.replace(codec.config, targets=codec.targets).as_json(),
        "targets": codec.states["targets"],
        "views": {
            owner: {"kind": kinds[type(view)], "options": _options(view)}
            for owner, view in codec.views.items()
        },
        "readers": {name: reader._asdict() for name, reader in codec.readers.items()},
    }
    return to_json(description, indent=1) + "\n"


def load_model(folder: Path, config: Config | None = None) -> Model:
    """Open a model, a run folder that holds one, or an export. A `config` can name the device."""
    if (folder / export_folder.MANIFEST).exists():
        model = Model(load_codec(folder), export_folder.OnnxPredictor(folder))
    else:
        model = _through_torch(folder := find_model(folder), config)
    with reading(folder / DESCRIPTION):  # an edit may show only at work, and is blamed here
        row = {keys.column: "1" for keys in model.codec.config.inputs.values()}
        next(model.predict([row], DataSection(), Rendering()))
    return model


def _through_torch(folder: Path, config: Config | None) -> Model:
    from learningmachine.network.predictor import TorchPredictor, devices_of  # these need torch

    (device,) = devices_of(config, 1)
    codec, weights = load_codec(folder), load_weights(folder)
    if config:
        _warn_of_differences(config, codec.config, folder)
    with reading(folder / DESCRIPTION), located(str(folder)):
        for entry in codec.config.architecture:
            if entry.layer and entry.layer not in LAYERS and codec.config.plugins:
                raise UserError(
                    f"the layer {quoted(entry.layer)} comes from a plugin, and a saved model runs"
                    f" no code by itself. If you trust {listed(codec.config.plugins)}, pass it"
                    " with --plugin."
                )
        return Model(codec, TorchPredictor.from_weights(codec, weights, device))


def _warn_of_differences(config: Config, stored: Config, folder: Path) -> None:
    """Only what the user wrote counts, since a default may have changed."""
    for section in ("inputs", "targets"):
        old, given = stored.as_json()[section], config.given[section]
        if list(old) != list(given) or not all(given[n].items() <= old[n].items() for n in old):
            log.warning(
                "%s: these differ from those that %s was trained with, which are the ones in use.",
                *(config.where(section), folder),
            )


def load_config_of(folder: Path) -> Config:
    """Read a model's config."""
    with reading(folder / DESCRIPTION) as path:
        config, known = read_description(folder)["config"], options_of(TrainingSection)
        # A later version may add such keys within this format, since no prediction needs them.
        config["training"] = {key: own for key, own in config["training"].items() if key in known}
        return Config.from_document(with_paths(document_from(config, str(path))))


def load_codec(folder: Path) -> Codec:
    """Read everything of a model but its weights."""
    with reading(folder / DESCRIPTION):
        description = read_description(folder)
        codec = Codec(load_config_of(folder))
        for name, problem in codec.problems.items():
            problem.restore(description["targets"][name])
        codec.readers = {name: Reader(**keys) for name, keys in description["readers"].items()}
        for owner, view in description["views"].items():
            codec.views[owner] = VIEWS[view["kind"]](**view["options"])
    with reading(folder / VOCABULARIES) as path:
        states = json.loads(path.read_bytes())
        for owner, view in codec.views.items():
            view.restore(states[owner])
    return codec


def load_weights(folder: Path) -> Arrays:
    """Read a model's weights."""
    with reading(folder / WEIGHTS) as path:
        with safetensors.safe_open(path, "numpy") as file:
            stored = (file.metadata() or {}).get(_CHECKSUM)  # format version 1 has none
        weights = safetensors.numpy.load_file(path)
        if stored and stored != _checksum(weights):
            raise ValueError("its checksum does not match")
        return weights


def _checksum(arrays: Arrays) -> str:
    """It stands in the file that it is about, so that one rename replaces both."""
    total = 0
    for name, array in sorted(arrays.items()):
        total = zlib.crc32(f"{name} {array.dtype} {array.shape}".encode(), total)
        total = zlib.crc32(np.ascontiguousarray(array).data, total)
    return f"{total:08x}"


def _options(view: Any) -> dict[str, Any]:
    return {field.name: as_plain(getattr(view, field.name)) for field in dataclasses.fields(view)}
