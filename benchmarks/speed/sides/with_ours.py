"""The jobs as our configs."""

from pathlib import Path
from typing import Any

from benchmarks.speed.sides.race import BATCH_SIZE, ENCODER, ENCODER_RATE, RATE, Race
from learningmachine import Callback, LearningMachine
from learningmachine.data.tables.writer import write_file
from learningmachine.problems.problem import PredictOptions
from learningmachine.storage.model_folder import load_model

CONFIGS: dict[str, dict[str, Any]] = {
    "cnn": {
        "problem": "classification",
        "inputs": {"text": {"tokenizer": "whitespace"}},
        "architecture": [
            {"layer": "Embedding", "dim": 300},
            {"layer": "TextCNN", "window": [3, 4, 5], "dim": 100},
            {"layer": "Dropout", "p": 0.5},
        ],
    },
    "lstm": {
        "problem": "classification",
        "inputs": {"text": {"lowercase": True}},
        "architecture": [
            {"layer": "Embedding", "dim": 300},
            {"layer": "BiLSTM", "hidden_dim": 128},
            {"layer": "Pool", "kind": "max"},
        ],
    },
    "ner": {
        "problem": "tagging",
        "inputs": ["text"],
        "target": {"column": "label", "recall_bias": 0},  # as the others decode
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
    "fine-tuning": {
        "problem": "classification",
        "inputs": ["text"],
        "architecture": [{"layer": "Pretrained", "model": ENCODER}],
    },
    "mrc": {
        "problem": "mrc",
        "inputs": {"question": {"lowercase": True}, "text": {"lowercase": True}},
        "architecture": [
            {"id": "words", "layer": "Embedding", "input": "question", "dim": 100},
            {"layer": "BiLSTM", "hidden_dim": 128},
            {"id": "asked", "layer": "Pool", "kind": "max"},
            {"id": "passage", "reuse": "words", "input": "text"},
            {"id": "read", "layer": "BiLSTM", "hidden_dim": 128},
            {"layer": "Span", "input": ["read", "asked"]},
        ],
    },
    "seq2seq": {
        "problem": "seq2seq",
        "inputs": {"text": {"tokenizer": "characters"}},
        "target": {"column": "label", "tokenizer": "whitespace"},
        "architecture": [
            {"layer": "Embedding", "dim": 128},
            {"layer": "BiLSTM", "hidden_dim": 128},
            {"layer": "Decoder", "hidden_dim": 256, "num_layers": 1, "dropout": 0},
        ],
    },
}


class Timer(Callback):
    def __init__(self, race: Race) -> None:
        self.race = race

    def on_batch(self, run: Any) -> None:
        self.race.stepped()

    def on_validation(self, run: Any) -> None:
        self.race.validated(next(iter(run.valid.values())))


def main(race: Race) -> None:
    optimizer = {"name": "Adam", "lr": RATE}
    if race.job == "fine-tuning":
        optimizer = {"name": "AdamW", "lr": ENCODER_RATE}
    training = {"epochs": race.epochs, "seed": race.seed, "batch_size": BATCH_SIZE}
    training |= {"optimizer": optimizer, "patience": None, "report": False, **race.options}
    data = {split: race.path(split) for split in ("train", "valid")} | {"quoting": "csv"}
    keys = {"data": data, "target": "label", "training": training, "output": race.output}
    LearningMachine(keys | CONFIGS[race.job]).train(callbacks=[Timer(race)])
    if race.job in ("cnn", "lstm", "ner"):
        model, how = load_model(Path(race.output)), PredictOptions()
        reading = model.config.data
        race.time_predictions(
            lambda source, out: write_file(model.predict(source, reading, how), Path(out)),
            lambda row: list(model.predict([row], reading, how)),
        )


if __name__ == "__main__":
    main(race := Race.from_command_line())
    race.finish()
