"""Run a side in a process of its own."""

import json
import os
import subprocess
import sys
import tempfile
import time
import venv
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[2]


@dataclass(frozen=True)
class Side:
    """A trainer: its program, what its own environment holds, and options for the program."""

    program: str
    needs: tuple[str, ...] = ()
    options: dict[str, Any] = field(default_factory=dict)


_TRAINER = ("transformers==5.27.1", "accelerate")
OURS, PLAIN = "LearningMachine", "Plain PyTorch"
FLOAT32 = f"{OURS} in float32"
SIDES = {
    OURS: Side("ours"),
    FLOAT32: Side("ours", options={"precision": "float32"}),
    PLAIN: Side("plain"),
    "Ludwig": Side("ludwig", ("ludwig==0.11.0",)),
    "Flair": Side("flair", ("flair==0.15.1",)),
    "Trainer": Side("trainer", _TRAINER),
    "Trainer, tuned": Side(
        "trainer", _TRAINER, {"bf16": True, "train_sampling_strategy": "group_by_length"}
    ),
}


def python_for(side: Side, environments: Path) -> Path:
    """The interpreter of a side, which is installed with our version of torch if need be."""
    if not side.needs:
        return Path(sys.executable)
    folder = environments / side.program
    python, done = folder / "bin" / "python", folder / "installed"
    if not done.exists():
        venv.create(folder, with_pip=True)
        pip, torch = [python, "-m", "pip", "--quiet"], f"torch=={version('torch').split('+')[0]}"
        subprocess.run([*pip, "install", torch], check=True)
        subprocess.run([*pip, "install", torch, *side.needs], check=True)
        subprocess.run([*pip, "uninstall", "--yes", "torchvision", "torchaudio"], check=True)
        done.touch()
    return python


def run(side: Side, python: Path, **race: Any) -> dict[str, Any]:
    """What the side found."""
    with tempfile.TemporaryDirectory() as output, tempfile.TemporaryFile("w+") as log:
        race |= {"output": output, "options": side.options, "launched": time.time()}
        command = [python, "-m", f"benchmarks.speed.sides.with_{side.program}", json.dumps(race)]
        environment = os.environ | {"PYTHONPATH": str(ROOT)}  # Ludwig leaves files where it is run
        if subprocess.call(command, cwd=output, env=environment, stdout=log, stderr=log):
            log.seek(0)
            sys.exit(f"{side.program} failed on {race['job']}:\n{log.read()[-3000:]}")
        return json.loads(Path(output, "found.json").read_text())
