"""The state of the loop, in a file that runs no code when it is read."""

import zipfile
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import torch

from learningmachine.files import atomic
from learningmachine.storage.checkpoints import damaged


def save_state(state: dict[str, Any], path: Path) -> None:
    """Write plain values and tensors."""
    with atomic(path) as draft, draft.open("wb") as file:
        try:
            torch.save(state, file)
        except RuntimeError as error:  # torch's own failure to close hides a full disk
            raise error.__context__ or error from None


def load_state(path: Path) -> dict[str, Any]:
    """Read them, onto the CPU."""
    try:
        with zipfile.ZipFile(path) as archive:
            if archive.testzip():  # torch writes checksums, but does not check them
                raise damaged(path)
        state: dict[str, Any] = torch.load(path, map_location="cpu", weights_only=True)
    except (OSError, RuntimeError, UnpicklingError, zipfile.BadZipFile):
        raise damaged(path) from None
    return state
