"""Checkpoint folders. Each is a model folder, with what it takes to go on training."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from safetensors import SafetensorError

from learningmachine.config.description import DESCRIPTION, FORMAT_VERSION, refuse_later_format
from learningmachine.data.arrays import Arrays
from learningmachine.dataset.split import SPLIT, Split
from learningmachine.errors import UserError, argument, listed, quoted
from learningmachine.files import atomic_folder, link, remove_if_empty, to_json, write_text
from learningmachine.model.model import Model
from learningmachine.storage import model_folder

_NOTES, _STATE = "checkpoint.json", "state.pt"
PARTS = (_NOTES, _STATE, SPLIT, *model_folder.FILES)
_NAME = re.compile(r"step-([0-9]+)")


@dataclass(frozen=True)
class Checkpoint:
    """The folder of one checkpoint."""

    path: Path

    @property
    def step(self) -> int:
        """The number of steps before the checkpoint, from its folder's name."""
        return int(self.path.name.removeprefix("step-"))

    @property
    def best_model(self) -> Path:
        """The folder of the best model so far, which exists if there was a validation."""
        return self.path / "best"

    @property
    def state_file(self) -> Path:
        """The file with the state of the loop and its optimizers."""
        return self.path / _STATE

    @property
    def is_whole(self) -> bool:
        """Whether the checkpoint is complete, and not the remains of an interrupted removal."""
        return (self.path / _NOTES).exists()

    def notes(self) -> dict[str, Any]:
        """Return the `step`, the `seconds`, the hashes of the `given` config, and the `settled`."""
        path = self.path / _NOTES
        try:
            notes: dict[str, Any] = json.loads(path.read_bytes())
            refuse_later_format(path, notes["format_version"])
        except (OSError, ValueError, LookupError, TypeError):
            raise damaged(path) from None
        return notes

    def split(self) -> Split | None:
        """Return the run's split, unless the checkpoint is from before splits were stored."""
        if self.notes()["format_version"] < 4:
            return None
        try:
            return Split.load(self.path)
        except (OSError, SafetensorError, TypeError):
            raise damaged(self.path / SPLIT) from None

    def remove(self) -> None:
        """Remove the checkpoint's files, and no others."""
        for name in (_NOTES, _STATE, SPLIT):
            (self.path / name).unlink(missing_ok=True)
        model_folder.remove_model(self.best_model)
        model_folder.remove_model(self.path)


class Checkpoints:
    """The checkpoints of a run."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def all(self) -> list[Checkpoint]:
        """Return the checkpoints, from the earliest to the latest."""
        paths = (path for path in self.path.glob("step-*") if _NAME.fullmatch(path.name))
        checkpoints = [Checkpoint(path) for path in paths if model_folder.is_model(path)]
        return sorted(checkpoints, key=lambda checkpoint: checkpoint.step)

    def find(self, name: str | None) -> Checkpoint:
        """Return the checkpoint with this name or path, or the latest if there is no name."""
        known = {checkpoint.path.name: checkpoint for checkpoint in self.all()}
        if name is not None and name not in known and Checkpoint(Path(name)).is_whole:
            return Checkpoint(Path(name))
        if not known:
            raise UserError(
                f"{self.path}: there is no checkpoint {f'{quoted(name)} ' if name else ''}to"
                f" resume from. Check the folder, or start afresh with {argument('force')}."
            )
        if name is not None and name not in known:
            raise UserError(
                f"{self.path}: there is no checkpoint {quoted(name)}. Choose from {listed(known)}."
            )
        return known[name or list(known)[-1]]

    def write(
        self,
        model: Model,
        weights: Arrays,
        save_state: Callable[[Path], None],
        notes: dict[str, Any],
        best_model: Path,
        split_file: Path,
    ) -> None:
        """Write a checkpoint, whole or not at all."""
        with atomic_folder(self.path / f"step-{notes['step']:08d}", replacing=PARTS) as draft:
            model_folder.save_model(draft, model, weights, sibling=best_model)
            if (best_model / DESCRIPTION).exists():
                model_folder.copy_model(best_model, Checkpoint(draft).best_model)
            save_state(draft / _STATE)
            link(split_file, draft / SPLIT)
            notes = {"format_version": FORMAT_VERSION, **notes}
            write_text(draft / _NOTES, to_json(notes, indent=1) + "\n")

    def take(self, checkpoint: Checkpoint) -> None:
        """Copy a checkpoint here from another folder, without any files that a user put in it."""
        with atomic_folder(self.path / checkpoint.path.name, replacing=PARTS) as draft:
            for file in [path for path in checkpoint.path.rglob("*") if path.name in PARTS]:
                link(file, draft / file.relative_to(checkpoint.path))

    def remove_after(self, step: int) -> None:
        """Remove the checkpoints after a step, the latest first."""
        for checkpoint in reversed(self.all()):
            if checkpoint.step > step:
                checkpoint.remove()
        remove_if_empty(self.path)


def damaged(path: Path) -> UserError:
    """Return the error for a checkpoint's file that cannot be read."""
    return UserError(
        f"{path}: this file is missing or damaged, so training cannot go on from here. Name an"
        f" earlier checkpoint after {argument('resume')}, or start a new run from this one's"
        " weights with training.init_from."
    )
