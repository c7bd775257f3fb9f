"""Ludwig. Its tagger has no characters and no CRF, and it pads every row to the longest."""

import importlib
import sys
import time
from importlib.machinery import ModuleSpec
from typing import Any
from unittest.mock import MagicMock

import pandas as pd

from benchmarks.speed.sides.race import BATCH_SIZE, RATE, Race, span_f1

_RECURRENT = {"type": "rnn", "cell_type": "lstm", "bidirectional": True}
ENCODERS: dict[str, dict[str, Any]] = {
    "cnn": {
        "type": "parallel_cnn",
        "embedding_size": 300,
        "num_filters": 100,
        "conv_layers": [{"filter_size": size} for size in (3, 4, 5)],
        "fc_layers": [],
        "reduce_output": "max",
    },
    "lstm": _RECURRENT | {"embedding_size": 300, "state_size": 128, "reduce_output": "max"},
    "ner": _RECURRENT | {"embedding_size": 100, "state_size": 200, "reduce_output": None},
}


def stand_in_for_media() -> None:
    """It imports torchvision and torchaudio, whose wheels do not load beside a CPU build of torch.

    Text needs neither, and so Ludwig starts sooner and leaner than it would.
    """
    importlib.import_module("transformers")  # which must not take them for real
    parts = ("", ".io", ".models", ".models._api", ".transforms", ".transforms.functional")
    for name in ("torchaudio", *(f"torchvision{part}" for part in parts)):
        sys.modules[name] = MagicMock(__spec__=ModuleSpec(name, None), __version__="2.11")


def config_of(race: Race) -> dict[str, Any]:
    words = {"tokenizer": "space", "lowercase": False, "most_common": 10**6}
    text = words | ({"tokenizer": "space_punct", "lowercase": True} if race.job == "lstm" else {})
    label: dict[str, Any] = {"type": "category"}
    if race.job == "ner":
        label = {"type": "sequence", "decoder": {"type": "tagger"}, "preprocessing": words}
        label["reduce_input"] = None
    encoder = ENCODERS[race.job]
    return {
        "input_features": [
            {"name": "text", "type": "text", "encoder": encoder, "preprocessing": text}
        ],
        "output_features": [{"name": "label", **label}],
        "combiner": {"type": "sequence_concat" if race.job == "ner" else "concat"},
        "trainer": {
            "epochs": race.epochs,
            "batch_size": BATCH_SIZE,
            "eval_batch_size": 128,
            "learning_rate": RATE,
            "optimizer": {"type": "adam"},
            "early_stop": -1,
        },
    }


def read(path: str) -> pd.DataFrame:
    return pd.read_csv(path, sep="\t", dtype=str, keep_default_na=False)


def main(race: Race) -> None:
    stand_in_for_media()
    from ludwig.api import LudwigModel
    from ludwig.callbacks import Callback

    def predict(rows: pd.DataFrame) -> list[Any]:
        answers = model.predict(rows[["text"]])[0]["label_predictions"].tolist()
        if race.job != "ner":
            return answers
        pairs = zip(answers, rows["text"], strict=True)  # its first tag is for a start mark
        return [" ".join(tags[1 : len(text.split()) + 1]) for tags, text in pairs]

    def predict_file(source: str, out: str) -> None:
        (rows := read(source)).assign(prediction=predict(rows)).to_csv(out, sep="\t", index=False)

    class Timer(Callback):
        def on_batch_end(self, *_: Any, **__: Any) -> None:
            race.stepped()

        def on_validation_end(self, trainer: Any, progress: Any, save_path: str) -> None:
            began = time.time()
            if race.job == "ner":  # it has no span F1, so ours is taken off the clock
                score = span_f1(valid["label"], predict(valid))
                race.launched += time.time() - began
            else:
                score = progress.validation_metrics["label"]["accuracy_micro"][-1].value
            race.validated(score)

    model, valid = LudwigModel(config_of(race), callbacks=[Timer()]), read(race.path("valid"))
    model.train(
        training_set=read(race.path("train")),
        validation_set=valid.copy(),
        output_directory=race.output,
        skip_save_processed_input=True,
        random_seed=race.seed,
    )
    race.time_predictions(predict_file, lambda row: predict(pd.DataFrame([row])))


if __name__ == "__main__":
    main(race := Race.from_command_line())
    race.finish()
