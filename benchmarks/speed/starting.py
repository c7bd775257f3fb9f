"""How long a user waits for the first sign of life."""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.speed.running import ROOT

_REPEATS = 5


def starting_times() -> dict[str, float]:
    """Median seconds, on the sample data with nothing cached."""
    data = {"train": str(ROOT / "model_zoo" / "samples" / "requests.tsv")}
    keys = {"problem": "classification", "data": data, "inputs": ["text"], "target": "intent"}
    times: dict[str, list[float]] = {}
    for _ in range(_REPEATS):
        with tempfile.TemporaryDirectory() as folder:
            (config := Path(folder, "model.json")).write_text(json.dumps(keys))
            train = [str(ROOT / "train.py"), "--conf", str(config), "--set"]
            commands = {
                "import torch": (["-c", "import torch, sys; print('ready', flush=True)"], "ready"),
                "--help": ([train[0], "--help"], "usage"),
                "A config error": ([*train, "training.epoks=1"], "error"),
                "The first step": ([*train, "training.log_every_steps=1"], "step 1 "),
            }
            for name, command in commands.items():
                times.setdefault(name, []).append(_seconds_until(*command))
    return {name: statistics.median(seconds) for name, seconds in times.items()}


def _seconds_until(arguments: list[str], printed: str) -> float:
    began, both = time.perf_counter(), {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen([sys.executable, *arguments], text=True, **both) as process:
        next(line for line in process.stdout if printed in line)
        seconds = time.perf_counter() - began
        process.kill()
    return seconds
