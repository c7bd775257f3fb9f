"""The sides of the race, and the time of one command on one core."""

import json
import os
import subprocess
import sys
import time
import venv
from dataclasses import dataclass
from pathlib import Path

_PEERS = ("fasttext-numpy2==0.10.4", "scikit-learn", "spacy>=3.8,<3.9")
_SIDES = Path(__file__).with_name("sides")

Command = list[object]


@dataclass(frozen=True)
class Ours:
    """The four-line config, with a template or without."""

    template: str | None = None
    problem: str = "classification"

    def train(self, data: Path, model: Path, valid: Path | None = None) -> Command:
        keys = {"problem": self.problem, "inputs": ["text"], "target": "label", "output": model}
        keys |= {"data": {"train": data, "valid": valid, "quoting": "none"}}
        keys |= {"template": self.template} if self.template else {}
        (config := model.with_suffix(".json")).write_text(json.dumps(keys, default=str))
        return [sys.executable, "-m", "learningmachine", "train", "--conf", config]

    def predict(self, model: Path, data: Path, out: Path) -> Command:
        files = ["--model", model, "--data", data, "--out", out]
        return [sys.executable, "-m", "learningmachine", "predict", *files]

    def megabytes(self, model: Path) -> float:
        return _megabytes(model / "model")


@dataclass(frozen=True)
class Peer:
    """A program under `sides`."""

    name: str
    python: Path

    def train(self, data: Path, model: Path, valid: Path | None = None) -> Command:
        return [*self._program, "train", data, model, *filter(None, [valid])]

    def predict(self, model: Path, data: Path, out: Path) -> Command:
        return [*self._program, "predict", model, data, out]

    def megabytes(self, model: Path) -> float:
        return _megabytes(model)

    @property
    def _program(self) -> Command:
        return [self.python, _SIDES / f"with_{self.name}.py"]


def _megabytes(folder: Path) -> float:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file()) / 1e6


def peers_python(folder: Path) -> Path:
    """The interpreter of the peers, which are installed if need be."""
    python = folder.absolute() / "bin" / "python"
    if not (folder / "installed").exists():
        venv.create(folder, with_pip=True)
        subprocess.run([python, "-m", "pip", "--quiet", "install", *_PEERS], check=True)
        (folder / "installed").touch()
    return python


def seconds_of(command: Command) -> float:
    """Of the whole process, held to one core."""
    core, started = {max(os.sched_getaffinity(0))}, time.perf_counter()
    ended = subprocess.run(
        list(map(str, command)),
        capture_output=True,
        text=True,
        env=os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
        preexec_fn=lambda: os.sched_setaffinity(0, core),
    )
    if ended.returncode:
        sys.exit(f"{command} failed:\n{ended.stderr[-3000:]}")
    return time.perf_counter() - started
