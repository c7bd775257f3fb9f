"""Write the fixtures of today's format: `python -m tests.promises.writing`, once for each version.

Their rows are the model-written samples, and their weights have learnt next to nothing.
"""

import contextlib
import json
import shutil
import tempfile
from pathlib import Path

import torch

from benchmarks.mock_llm import mock_llm
from learningmachine import LearningMachine
from learningmachine.cli.main import main
from learningmachine.config.description import FORMAT_VERSION
from tests.llm import support as llm
from tests.promises.layers import BY_NAME, record_of
from tests.support import SAMPLES, config_for, plain_config, read_tsv, sample, write, write_lines
from tests.tiny_models import tiny_model

FOLDER = Path(__file__).parent / f"version_{FORMAT_VERSION}"

_BAG = {"layer": "NGramBag", "dim": 4, "max_ngrams": 150}
_WORDS = {"id": "words", "layer": "Embedding", "dim": 8}
_MODELS = {
    "classification": [_BAG],
    "multi_label": [_WORDS, {"layer": "TextCNN", "dim": 4}],
    "regression": [_WORDS, {"layer": "Transformer", "num_layers": 1}, {"layer": "AttentionPool"}],
    "tagging": [
        _WORDS,
        {"id": "shapes", "layer": "Embedding", "form": "shape", "dim": 4},
        {"id": "spellings", "layer": "CharCNN", "dim": 4, "char_dim": 4},
        {"layer": "Concat", "input": ["words", "shapes", "spellings"]},
        {"layer": "BiLSTM", "hidden_dim": 6},
    ],
    "spans": [_WORDS, {"layer": "BiLSTM", "hidden_dim": 6}],
    "mrc": [
        _WORDS | {"input": "question"},
        {"id": "passage_words", "reuse": "words", "input": "passage"},
        {"id": "alike", "layer": "Attention", "input": ["passage_words", "words"]},
        {"id": "matches", "layer": "WordMatch", "input": ["passage", "question"]},
        {"layer": "Concat", "input": ["passage_words", "alike", "matches"]},
    ],
    "seq2seq": [_WORDS, {"layer": "Decoder", "hidden_dim": 8, "copy": True}],
}


def store(name, model, rows):
    """Keep a model, and some rows with what it says of them."""
    shutil.copytree(model, FOLDER / name)
    predicted = LearningMachine.load(FOLDER / name).predict(rows)
    added = predicted.drop(columns=rows.columns)
    expected = {"rows": rows.to_dict("records"), "added": added.to_dict("list")}
    write(FOLDER / f"{name}.json", json.dumps(expected, indent=1) + "\n")


def train(name, kind, **keys):
    training = {"optimizer": {"name": "Adam", "lr": 0.02}, "batch_size": 8, "patience": None}
    data = {"train": write("rows.tsv", sample(kind)[:60])}
    config = config_for(kind, epochs=12, data=data, training=training, output=name, **keys)
    LearningMachine(config).train()
    store(name, f"{name}/model", sample(kind)[-4:])


def write_small():
    """A linear model with side columns, and a compressed network."""
    sides = {"review": {}, "delivery_days": {"type": "number"}, "shop": {"type": "category"}}
    keys = {"inputs": sides, "template": "linear", "output": "linear", "rows": 60}
    LearningMachine(config_for("regression", **keys)).train()
    store("linear", "linear/model", sample("regression")[-4:])
    bag = [{"layer": "NGramBag", "dim": 16}]
    LearningMachine(config_for("classification", epochs=5, architecture=bag, output="bag")).train()
    command = "compress --model bag --out compressed --megabytes 0.015 --tolerance 1"
    assert main(command.split()) == 0
    store("compressed", "compressed", sample("classification")[-4:])


def write_blend():
    """A network beside a linear model on n-grams and a frozen encoder, and its export."""
    encoder = {"id": "vector", "layer": "Pretrained", "model": tiny_model(), "freeze": True}
    features = [
        encoder | {"normalize": True, "truncate": True},
        {"id": "ngrams", "layer": "TfIdf", "max_ngrams": 100},
        {"layer": "Concat", "input": ["vector", "ngrams"]},
    ]
    linear = {"weight": 2, "architecture": features, "training": {"solver": {"refit": True}}}
    train("blend", "classification", architecture=[_BAG], blend=[linear])
    assert main(["export", "--model", "blend", "--out", "export_blend"]) == 0
    store("export_blend", "export_blend", sample("classification")[-4:])


def write_abstaining():
    """A threshold, and what tells novel rows."""
    target = {"column": "intent", "min_precision": 0.7}
    LearningMachine(
        config_for(
            "classification",
            epochs=8,
            architecture=[_BAG],
            target=target,
            training={"optimizer": {"lr": 0.05}},
            output="abstaining",
        )
    ).train()
    rows = sample("classification")[-4:].reset_index(drop=True)
    rows.loc[0, "text"] = "quarterly zebra dividends evaporate beneath volcanic porcelain"
    store("abstaining", "abstaining/model", rows)


def write_decisions():
    """Models that choose a label by a threshold, by an order and in a hierarchy."""
    requests, reviews = sample("classification")[:200], sample("regression")[:200]
    is_music = requests.intent == "music"
    paths = is_music.map({True: "fun/", False: "chores/"}) + requests.intent
    stars = reviews.stars.astype(float).round().astype(int)
    cases = {
        "threshold": (requests.text, is_music, {"positive_label": "True", "min_recall": 0.8}),
        "ordered": (reviews.review, stars, {"ordered": True}),
        "hierarchy": (requests.text, paths, {"levels": "/", "min_precision": 0.7}),
    }
    for name, (texts, labels, options) in cases.items():
        rows = texts.to_frame("text").assign(label=labels)
        keys = {"data": {"train": write("rows.tsv", rows[:-4])}, "output": name}
        keys |= {"problem": "classification", "inputs": ["text"]}
        LearningMachine(keys | {"target": {"column": "label"} | options}).train()
        store(name, f"{name}/model", rows[-4:])


def write_llm_log():
    """The log of a mock LLM's answers."""
    with mock_llm(llm.truth) as server:
        assert main(["train", "--conf", str(llm.config(server.url, 30))]) == 0
    log = Path("run/llm_answers.jsonl").read_text().replace(str(Path.cwd()), "/project")
    write(FOLDER / "llm/llm_answers.jsonl", log)


def write_searches():
    """Retrieval with and without an encoder, an export, and a model of the labels' names."""
    pairs = read_tsv(SAMPLES / "faq.tsv")
    faq = pairs[["answer"]].drop_duplicates().assign(page=lambda table: table.index)
    keys = {"problem": "retrieval", "inputs": ["question"], "target": "answer"}
    keys["data"] = {"train": write("pairs.tsv", pairs[:60]), "candidates": write("faq.tsv", faq)}
    encoder = {"id": "vector", "layer": "Pretrained", "model": tiny_model(), "prefix": "find: "}
    for name, layers in (("lexical", []), ("retrieval", [encoder])):
        LearningMachine(keys | {"architecture": layers, "output": name}).train()
        store(name, f"{name}/model", pairs[-4:])
    assert main(["export", "--model", "retrieval", "--out", "export_retrieval"]) == 0
    store("export_retrieval", "export_retrieval", pairs[-4:])
    target = {"column": "intent", "labels": {"music": "play some jazz", "weather": None}}
    keys = {"data": {}, "target": target, "template": "few_shot", "output": "few_shot"}
    write("few_shot.json", config_for("classification", **keys))
    assert (
        main(
            [
                "train",
                "--conf",
                "few_shot.json",
                "--set",
                f"architecture.vector.model={tiny_model()}",
            ]
        )
        == 0
    )
    store("few_shot", "few_shot/model", sample("classification")[-4:])


def write_run():
    """A run after one epoch, and the history that a second one gives."""
    config = plain_config("tagging", rows=16, average_decay=0.9, lr_decay=0.5, report=True)
    config["data"] = {key: path.name for key, path in config["data"].items()}
    write("resumable/model.json", config)
    for name in config["data"].values():
        shutil.copy(name, "resumable")
    assert main(["train", "--conf", "resumable/model.json"]) == 0
    unneeded = shutil.ignore_patterns("cache", "train.log", "report.html", ".lock")
    shutil.copytree("resumable", FOLDER / "resumable", ignore=unneeded)
    assert (
        main(["train", "--conf", "resumable/model.json", "--resume", "--set", "training.epochs=2"])
        == 0
    )
    shutil.copy("resumable/run/metrics.json", FOLDER / "resumable" / "resumed.json")


if __name__ == "__main__":
    torch.set_num_threads(1)
    FOLDER.mkdir()
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        for kind, architecture in _MODELS.items():
            train(kind, kind, architecture=architecture)
        sides = {"review": {}, "delivery_days": {"type": "number"}, "shop": {"type": "category"}}
        side_layers = [
            _BAG | {"id": "bag"},
            {
                "id": "pair",
                "layer": "Overlap",
                "input": ["review", "review"],
                "words": [1],
                "characters": [],
            },
            {"id": "numbers", "layer": "Numbers"},
            {"id": "categories", "layer": "Categories"},
            {"layer": "Concat", "input": ["bag", "pair", "numbers", "categories"]},
        ]
        ranked = {"column": "intent", "group_by": "slots", "positive_label": "music"}
        train("ranking", "classification", target=ranked, metrics=["map"], architecture=[_BAG])
        flat = {"layer": "CRF"}
        train("flat_spans", "spans", architecture=[*_MODELS["spans"], flat])
        train("side_columns", "regression", inputs=sides, architecture=side_layers)
        train(
            "pretrained", "tagging", architecture=[{"layer": "Pretrained", "model": tiny_model()}]
        )
        t5 = [{"layer": "Pretrained", "model": tiny_model("t5")}]
        train("pretrained_seq2seq", "seq2seq", architecture=t5)
        for kind in ("classification", "tagging", "seq2seq"):
            assert main(["export", "--model", kind, "--out", f"export_{kind}"]) == 0
            store(f"export_{kind}", f"export_{kind}", sample(kind)[-4:])
        write_small()
        write_blend()
        write_searches()
        write_abstaining()
        write_decisions()
        write_llm_log()
        write_run()
        records = ({"case": name} | record_of(case) for name, case in BY_NAME.items())
        write_lines(FOLDER / "layers.jsonl", records)
