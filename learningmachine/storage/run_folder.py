"""The layout of a run's folder, and reading what it holds."""

import json
from pathlib import Path
from typing import Any

from learningmachine.config.description import read_description, reading, refuse_later_format
from learningmachine.data.arrays import Arrays
from learningmachine.errors import UserError
from learningmachine.model.fitter_choice import choose_fitter
from learningmachine.storage import model_folder
from learningmachine.storage.manifest import Manifest
from learningmachine.storage.model_folder import WEIGHTS

LOG, REPORT, BEST = Path("train.log"), "report.html", "best.yaml"
METRICS, HISTORY, EVIDENCE = "metrics.json", "history.jsonl", "report.json"
LEADERBOARD, FOLDS = "candidates/leaderboard.json", "folds.json"


def fold_folder(path: Path, number: int) -> Path:
    """Return the folder of one run of a cross-validation, counted from 1."""
    return path / f"fold-{number}"


class RunFolder:
    """The paths in a run's folder, and readers for its files."""

    def __init__(self, path: Path) -> None:
        self.path, self.manifest = path, Manifest(path)
        self.model, self.history_file, self.report = path / "model", path / HISTORY, path / REPORT
        self.cache, self.events = path / "cache", path / "tensorboard"
        self.candidates = (path / LEADERBOARD).parent

    def history(self) -> list[dict[str, Any]]:
        """Return a line for each validation."""
        with reading(self.history_file):
            return list(map(json.loads, self.history_file.read_bytes().splitlines()))

    def results(self) -> dict[str, Any]:
        """Return the `history` and `config`, and the `metrics` and `evidence` if there are any."""
        if not self.history_file.is_file():
            raise UserError(f"{self.path}: there is no run here. Name a run's folder.")
        results: dict[str, Any] = {"history": self.history()}
        for name, file in (("metrics", METRICS), ("evidence", EVIDENCE)):
            with reading(self.path / file) as path:
                stored = json.loads(path.read_bytes()) if path.exists() else {}
                refuse_later_format(path, stored.get("format_version", 1))
            results[name] = stored
        return results | {"config": read_description(self.model)["config"]}

    def cross_validation(self) -> dict[str, Any] | None:
        """Return the scores of the folds, if the folder holds folds and no single run."""
        if self.history_file.is_file() or not (self.path / FOLDS).is_file():
            return None
        with reading(self.path / FOLDS) as path:
            return dict(json.loads(path.read_bytes()))

    def before_refit_file(self, member: int | str) -> Path:
        """Return the file for the weights that a member had before it learnt the held-out rows."""
        return self.cache / f"before-refit-{member}.safetensors"

    def weights_before_refit(self) -> dict[int, Arrays] | None:
        """Return the earlier weights of each refitted member, or None if the cache lost any."""
        weights = {}
        for number, member in enumerate(model_folder.member_folders(self.model)):
            if choose_fitter(model_folder.load_config_of(member)).refits:
                if not self.before_refit_file(number).exists():
                    return None
                weights[number] = model_folder.load_arrays(self.before_refit_file(number))
        return weights

    def validated_model(self, scratch: Path) -> Path | None:
        """Return a folder with the model as it was validated, or None if that is lost.

        That is the run's model, unless it was refit. Then a copy is written into `scratch`.
        """
        weights = self.weights_before_refit()
        if not weights:
            return None if weights is None else self.model
        model_folder.copy_model(self.model, scratch)
        for number, arrays in weights.items():
            member = model_folder.member_folder(scratch, number)
            model_folder.save_arrays(member / WEIGHTS, model_folder.load_weights(member) | arrays)
        return scratch

    @staticmethod
    def around(model: Path) -> "RunFolder":
        """Return the run that a model's folder lies in, whatever that folder is called."""
        folder = RunFolder(model.parent)
        folder.model = model
        return folder
