"""Find and read `model.json`, which holds a trained model's config."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PureWindowsPath
from typing import Any

from learningmachine.errors import UserError, first_line, is_lack_of_memory, quoted

FORMAT_VERSION = 4
"""The version of everything that is stored: models, checkpoints, reports and exports."""
DESCRIPTION = "model.json"

_FILE_OPTIONS = ("vectors", "merges")


def find_model(folder: Path) -> Path:
    """Return the model folder at a path, which may name that folder or the run that holds it."""
    for candidate in (folder / "model", folder):
        if (candidate / DESCRIPTION).is_file():
            return candidate
    if (folder / "config.json").is_file() and any(folder.glob("model*.safetensors")):
        raise UserError(
            f"{folder}: this is a Hugging Face folder, which transformers opens. Name a run's"
            " folder, such as the one that it was exported from."
        )
    raise UserError(
        f"{folder}: there is no trained model here. Train one first, or name the folder"
        f" that holds its {DESCRIPTION}."
    )


def read_description(folder: Path) -> dict[str, Any]:
    """Read a model's `model.json`, and migrate it to the current format."""
    with reading(folder / DESCRIPTION) as path:
        description: dict[str, Any] = json.loads(path.read_bytes())
        refuse_later_format(path, description["format_version"])
        if description["format_version"] < 2:
            _migrate_from_1(description)
        if description["format_version"] < 3:  # sparse Adam was always lazy then
            description["config"]["training"]["catch_up"] = False
        if description["format_version"] < 4:
            _migrate_from_3(description["config"])
        for entry in description["config"]["architecture"]:
            for name in filter(None, map(entry.get, _FILE_OPTIONS)):
                if PureWindowsPath(name).name != name:  # this splits at both kinds of slash
                    raise ValueError(f"{quoted(name)} is a path, where a model has a file's name")
    return description


def _migrate_from_1(description: dict[str, Any]) -> None:
    """Keep format 1's behaviour: subwords are cut word by word, and the first tied answer wins."""
    for view in description["views"].values():
        if view["kind"] == "subwords":
            view["options"]["word_by_word"] = True
    for name, target in description["config"]["targets"].items():
        if target["problem"] == "mrc":
            description["targets"][name]["longest_of_ties"] = False


def _migrate_from_3(config: dict[str, Any]) -> None:
    """Keep format 3's behaviour: no groups, all rows scored, `[]` as no label, labels forgotten."""
    config["data"] |= {"group_by": [], "keep_seen": True, "empty_lists": "none"}
    config["training"]["forget_labels"] = True


def refuse_later_format(path: Path, version: int) -> None:
    """Raise an error if a later version of LearningMachine wrote the file."""
    if version > FORMAT_VERSION:
        raise UserError(
            f"{path}: this file has format version {version}, and this LearningMachine reads"
            f" up to {FORMAT_VERSION}. Upgrade LearningMachine."
        )


@contextmanager
def reading(path: Path) -> Iterator[Path]:
    """Guard the reading of a model's file: refuse outside links, and report errors as damage."""
    if path.is_symlink() and Path(os.path.realpath(path)).parent != path.parent.resolve():
        raise UserError(
            f"{path}: this is a link out of its folder, which a model may not follow. If you trust"
            " it, copy the folder with `cp -rL`."
        )
    try:
        yield path
    except Exception as error:  # the libraries that parse these files raise all kinds
        if isinstance(error, UserError | ImportError) or is_lack_of_memory(error):
            raise
        raise UserError(
            f"{path}: this file is missing or damaged ({type(error).__name__}:"
            f" {first_line(error)}). Copy the whole model folder again."
        ) from error
