"""Find and read `model.json`, which holds a trained model's config."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from safetensors import SafetensorError

from learningmachine.errors import UserError

FORMAT_VERSION = 1
DESCRIPTION = "model.json"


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
    """A model's description, if this version can read it."""
    with reading(folder / DESCRIPTION) as path:
        description: dict[str, Any] = json.loads(path.read_bytes())
        refuse_later_format(path, description["format_version"], FORMAT_VERSION)
    return description


def refuse_later_format(path: Path, version: int, known: int) -> None:
    """Stop at a file that a later version wrote."""
    if version > known:
        raise UserError(
            f"{path}: this file has format version {version}, and this LearningMachine reads"
            f" up to {known}. Upgrade LearningMachine."
        )


@contextmanager
def reading(path: Path) -> Iterator[Path]:
    """Blame what goes wrong on a file of a model."""
    try:
        yield path
    except (OSError, ValueError, LookupError, TypeError, AttributeError, SafetensorError) as error:
        raise UserError(
            f"{path}: this file is missing or damaged ({type(error).__name__}: {error})."
            " Copy the whole model folder again."
        ) from None
