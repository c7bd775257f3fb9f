"""The three reference jobs. All use Adam at 0.001 and batches of 32."""

from pathlib import Path
from typing import Any

DATASETS = {"cnn": "sst2", "lstm": "banking77", "ner": "conll2003"}

_JOBS: dict[str, dict[str, Any]] = {
    "cnn": {
        "problem": "classification",
        "inputs": {"text": {"tokenizer": "whitespace"}},
        "target": "label",
        "architecture": [
            {"layer": "Embedding", "dim": 300},
            {"layer": "TextCNN", "windows": [3, 4, 5], "dim": 100},
            {"layer": "Dropout", "p": 0.5},
        ],
    },
    "lstm": {
        "problem": "classification",
        "inputs": {"text": {"lowercase": True}},
        "target": "category",
        "architecture": [
            {"layer": "Embedding", "dim": 300},
            {"layer": "BiLSTM", "hidden_dim": 128},
            {"layer": "Pool", "kind": "max"},
        ],
    },
    "ner": {
        "problem": "tagging",
        "inputs": {"text": {"column": "tokens"}},
        "target": {"column": "tags", "recall_bias": 0},  # as the baseline decodes
        "architecture": [
            {"id": "words", "layer": "Embedding", "dim": 100},
            {"id": "chars", "layer": "CharCNN", "dim": 50, "char_dim": 30, "window": 3},
            {"layer": "Concat", "input": ["words", "chars"]},
            {"layer": "Dropout", "p": 0.5},
            {"layer": "BiLSTM", "hidden_dim": 200},
            {"layer": "Dropout", "p": 0.5},
            {"layer": "CRF"},
        ],
    },
}


def config_of(job: str, folder: Path, epochs: int, seed: int) -> dict[str, Any]:
    """A job's config, on the tables in a folder."""
    data = {split: folder / f"{split}.tsv" for split in ("train", "valid")}
    training = {"epochs": epochs, "seed": seed, "batch_size": 32, "patience": None}
    return _JOBS[job] | {
        "data": {split: path for split, path in data.items() if path.exists()},
        "training": training | {"optimizer": {"name": "Adam", "lr": 0.001}},
    }
