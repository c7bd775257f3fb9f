"""What many tests need. All sample data is model-written and model-labelled."""

import json
import subprocess
import sys
from pathlib import Path

import pandas as pd

from learningmachine import LearningMachine

ROOT = Path(__file__).parent.parent
SAMPLES = ROOT / "model_zoo" / "samples"

_TASKS = {
    "classification": ("requests", "classification", ["text"], "intent"),
    "multi_label": (
        "reviews",
        "classification",
        ["review"],
        {"column": "topics", "multi_label": True},
    ),
    "regression": ("reviews", "regression", ["review"], "stars"),
    "tagging": ("requests", "tagging", ["text"], "slots"),
    "mrc": ("questions", "mrc", ["question", "passage"], "answer"),
    "seq2seq": ("dates", "seq2seq", ["date"], "iso"),
}
KINDS = list(_TASKS)


def config_for(kind, *, epochs=1, training=None, **keys):
    """The four-line config of a kind of problem, on its sample data, with changes."""
    name, problem, inputs, target = _TASKS[kind]
    config = {"problem": problem, "data": {"train": SAMPLES / f"{name}.tsv"}, "inputs": inputs}
    if "targets" in keys:
        del config["problem"]
    else:
        config["target"] = target
    return config | {"output": "run", "training": {"epochs": epochs, **(training or {})}} | keys


def trained(kind, **keys):
    machine = LearningMachine(config_for(kind, **keys))
    machine.train(force=True)
    return machine


def sample(kind):
    return read_tsv(SAMPLES / f"{_TASKS[kind][0]}.tsv")


def read_tsv(path):
    return pd.read_csv(path, sep="\t", dtype=str, keep_default_na=False)


def write(name, content):
    """Write text exactly, bytes, a DataFrame as TSV, or anything else as JSON."""
    if isinstance(content, pd.DataFrame):
        content = content.to_csv(sep="\t", index=False)
    elif not isinstance(content, str | bytes):
        content = json.dumps(content, default=str, indent=1)
    path = Path(name).absolute()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def write_lines(name, rows):
    return write(name, "".join(json.dumps(row) + "\n" for row in rows))


def history(folder="run"):
    return list(map(json.loads, Path(folder, "history.jsonl").read_text().splitlines()))


def stored(folder="run"):
    return json.loads(Path(folder, "model", "model.json").read_text())


def weight_bytes(folder="run"):
    return Path(folder, "model", "weights.safetensors").read_bytes()


def script(name, *arguments, **options):
    """Run one of the root scripts in a process of its own."""
    command = [sys.executable, str(ROOT / name), *map(str, arguments)]
    return subprocess.run(command, capture_output=True, encoding="utf-8", timeout=120, **options)
