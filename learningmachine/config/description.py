"""Find and read `model.json`, which holds a trained model's config."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PureWindowsPath
from typing import Any

from learningmachine.errors import UserError, first_line, is_lack_of_memory, quoted

FORMAT_VERSION = 4
"""Of all that is stored: models, checkpoints, reports and exports."""
DESCRIPTION = "model.json"

_FILE_OPTIONS = ("vectors", "merges")


def find_model(folder: Path) -> Path:
    """The model folder that a path means: that of a run, or else the path itself."""
    for candidate in (folder / "model", folder):
        if (candidate / DESCRIPTION).is_file():
            return candidate
    raise UserError(
        f"{folder}: there is no trained model here. Train one first, or name the folder"
        f" that holds its {DESCRIPTION}."
    )


def read_description(folder: Path) -> dict[str, Any]:
    """A model's description, in today's format, if this version can read it."""
    with reading(folder / DESCRIPTION) as path:
        description: dict[str, Any] = json.loads(path.read_bytes())
        refuse_later_format(path, description["format_version"])
        if description["format_version"] < 2:
            _migrate_from_1(description)
        if description["format_version"] < 3:  # its sparse Adam was lazy
            description["config"]["training"]["catch_up"] = False
        if description["format_version"] < 4:
            _migrate_from_3(description["config"])
        for entry in description["config"]["architecture"]:
            for name in filter(None, map(entry.get, _FILE_OPTIONS)):
                if PureWindowsPath(name).name != name:  # it knows both kinds of slash
                    raise ValueError(f"{quoted(name)} is a path, where a model has a file's name")
    return description


def _migrate_from_1(description: dict[str, Any]) -> None:
    """Its encoders cut each word into pieces on its own, and of tied answers it gave the first."""
    for view in description["views"].values():
        if view["kind"] == "subwords":
            view["options"]["word_by_word"] = True
    for name, target in description["config"]["targets"].items():
        if target["problem"] == "mrc":
            description["targets"][name]["longest_of_ties"] = False


def _migrate_from_3(config: dict[str, Any]) -> None:
    """It looked for no groups, scored every row, took `[]` for no label, and let labels go."""
    config["data"] |= {"group_by": [], "keep_seen": True, "empty_lists": "none"}
    config["training"]["forget_labels"] = True


def refuse_later_format(path: Path, version: int) -> None:
    """Stop at a file that a later version wrote."""
    if version > FORMAT_VERSION:
        raise UserError(
            f"{path}: this file has format version {version}, and this LearningMachine reads"
            f" up to {FORMAT_VERSION}. Upgrade LearningMachine."
        )


@contextmanager
def reading(path: Path) -> Iterator[Path]:
    """Blame what goes wrong on a file of a model."""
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
