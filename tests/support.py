"""What many tests need. All sample data is model-written and model-labelled."""

import json
import subprocess
import sys
from pathlib import Path

import pandas as pd
from safetensors.numpy import load_file

from learningmachine import LearningMachine
from learningmachine.config.config import Config
from learningmachine.config.loader import load_config
from learningmachine.model.plan import plan_of
from learningmachine.model.processor import Processor
from tests.forking import Forked

ROOT = Path(__file__).parent.parent
SAMPLES = ROOT / "model_zoo" / "samples"
PUBLIC_DATA = ROOT.parent / "shared" / "data"

HANG_SECONDS = 900
"""How long a test waits for what must happen. Only a hang reaches it, on however slow a machine."""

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
    "spans": ("notes", "spans", ["text"], "spans"),
    "mrc": ("questions", "mrc", ["question", "passage"], "answer"),
    "seq2seq": ("dates", "seq2seq", ["date"], "iso"),
}
KINDS = list(_TASKS)

# For tests that need a tagger that learns, and no particular one. A template takes far longer.
SMALL_TAGGER = {
    "architecture": [
        {"layer": "Embedding", "dim": 24},
        {"layer": "Conv", "dim": 32, "window": 5},
        {"layer": "Tagger"},
    ],
    "training": {"optimizer": {"lr": 0.02}},
}
NO_CHECKPOINTS = {"checkpoints": {"every_epochs": None}}


def config_for(kind, *, epochs=1, rows=None, training=None, **keys):
    """The four-line config of a kind of problem, on its sample's first `rows`, with changes."""
    name, problem, inputs, target = _TASKS[kind]
    config = {"problem": problem, "data": {"train": SAMPLES / f"{name}.tsv"}, "inputs": inputs}
    if rows:
        config["data"]["train"] = write("first_rows.tsv", sample(kind)[:rows])
    if "targets" in keys:
        del config["problem"]
    else:
        config["target"] = target
    return (
        config
        | {"output": "run", "training": {"epochs": epochs, "report": False, **(training or {})}}
        | keys
    )


def trained(kind, **keys):
    machine = LearningMachine(config_for(kind, **keys))
    machine.train(force=True)
    return machine


def unfitted(config):
    """The processor of a config, before it has seen a row."""
    return Processor.unfitted(
        plan_of(config if isinstance(config, Config) else load_config(config))
    )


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


def warnings_in(log):
    """All but the verdict on the model, which a run on a few rows is likely to get."""
    lines = [line for line in log.splitlines() if "warning" in line.lower()]
    return [line for line in lines if "worth using" not in line and "never predicts" not in line]


def history(folder="run"):
    return list(map(json.loads, Path(folder, "history.jsonl").read_text().splitlines()))


def stored(folder="run"):
    return json.loads(Path(folder, "model", "model.json").read_text())


def weight_bytes(folder="run"):
    return Path(folder, "model", "weights.safetensors").read_bytes()


def script(name, *arguments, fresh=False, input="", **options):
    """Run one of the root scripts in a process of its own. A `fresh` one imports all anew."""
    command = [sys.executable, str(ROOT / name), *map(str, arguments)]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    start = subprocess.Popen if fresh else Forked
    with start(command, encoding="utf-8", **pipes, **options) as process:
        try:
            printed = process.communicate(input, timeout=HANG_SECONDS)
        finally:
            process.kill()
    return subprocess.CompletedProcess(command, process.returncode, *printed)


def weights(folder="run"):
    """The weights of a run's best model, or of a checkpoint, by names that start with an id."""
    path = next(Path(folder).glob("model/weights.safetensors"), Path(folder, "weights.safetensors"))
    return {name.removeprefix("layers."): array for name, array in load_file(path).items()}


def checkpoints(folder="run"):
    return sorted(Path(folder, "checkpoints").glob("step-*"))


def steady_history(folder="run"):
    """The history, without what depends on the clock."""
    varying = ("seconds", "examples_per_second", "peak_memory_gb", "peak_gpu_memory_gb")
    return [{k: v for k, v in line.items() if k not in varying} for line in history(folder)]


_WORDS = {"id": "words", "layer": "Embedding", "dim": 12, "word_dropout": 0}
_ENCODER = {"id": "encoder", "layer": "BiLSTM", "hidden_dim": 6}
_PLAIN = {
    "spans": [_WORDS, _ENCODER, {"layer": "Biaffine", "dim": 8, "dropout": 0}],
    "mrc": [
        {**_WORDS, "input": "question"},
        {"id": "asked", "layer": "Pool"},
        {"reuse": "words", "input": "passage"},
        _ENCODER,
        {"layer": "Span", "input": ["encoder", "asked"]},
    ],
    "seq2seq": [
        _WORDS,
        _ENCODER,
        {"layer": "Decoder", "hidden_dim": 8, "dropout": 0, "copy": True},
    ],
}


def plain_config(kind="classification", *, rows=45, output="run", **training):
    """A small network that draws no random numbers, on a few rows, with 12 more to validate."""
    table = sample(kind)
    data = {"train": write("few.tsv", table[:rows]), "valid": write("held.tsv", table[-12:])}
    architecture = _PLAIN.get(kind, [_WORDS, _ENCODER])
    training = {
        "batch_size": 8,
        "patience": None,
        "device": "cpu",
        "precision": "float32",
    } | training
    return config_for(kind, data=data, architecture=architecture, output=output, training=training)


def start_training(*arguments, launcher=(), **options):
    """Start `train.py` in a process group of its own."""
    command = [sys.executable, *launcher, str(ROOT / "train.py"), *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "encoding": "utf-8"}
    return Forked(command, start_new_session=True, **pipes, **options)


def stored_fixture(name):
    """A model of the first release that had such a one."""
    return min((ROOT / "tests" / "promises").glob(f"version_*/{name}"))
