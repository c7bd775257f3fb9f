"""The examples of the reference pages. Small made-up rows stand in for data."""

import io
import re
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest

from benchmarks.mock_llm import mock_llm
from learningmachine import LearningMachine
from learningmachine.api.training import train
from learningmachine.config.document import parse_yaml
from learningmachine.config.loader import load_config
from learningmachine.datasets.catalog import catalog
from tests.docs.pages import GUIDES, PAGES, blocks, commands, named_files
from tests.neuronblocks.projects import SIMPLE, project
from tests.support import (
    PUBLIC_DATA,
    SAMPLES,
    config_for,
    read_tsv,
    sample,
    script,
    trained,
    write,
)
from tests.tiny_models import tiny_model
from tests.web.test_server import serving

LLM = "http://127.0.0.1:8080/v1"
QUICK = {
    "--auto": "--set",
    **dict.fromkeys(["120", "300"], "auto={seconds: 1000000, pretrained: false}"),
    "30": "1",
    "4": "2",
    "-": "piped.tsv",
    "template=pretrained": "template=dan",
    "training.epochs=40": "training.epochs=3",
}


def provide_files(page, classifier, tagger):
    """What a page takes for granted."""
    rows = sample("classification")[:30]
    unseen = rows.assign(text=rows.text + " today")
    write("rows.tsv", rows)
    for name in ("labelled.tsv", "new.tsv", "more.tsv"):
        write(name, unseen)
    for name, table in (("reviews.tsv", rows), ("held_out.tsv", unseen)):
        write(name, table[["text"]].assign(label=table.intent))
    rows[["text"]].assign(queue=rows.intent).to_excel("tickets.xlsx", index=False)
    config = config_for("classification", data={"train": "rows.tsv"}, output="runs/model")
    config["architecture"] = [{"id": "words", "layer": "Embedding", "dim": 8}]
    config["training"]["checkpoints"] = {"keep_last": 9}
    for name in ("student.yaml", *["model.yaml"] * (page not in ("commands", "neuronblocks"))):
        write(name, config)
    for name, text in named_files(page).items():
        write(name, text)
    Path("runs").mkdir()
    if page == "deployment":
        trained("classification", template="linear", output="runs/reviews")
    for name in ("large", "old", "new"):
        Path("runs", name).symlink_to(classifier)
    Path("runs/ner").symlink_to(tagger)
    if page == "runs":
        LearningMachine("model.yaml").train()
    elif page == "few_shot":
        write("all.tsv", rows[["text"]])
        write("few.tsv", rows[["text"]][:6].assign(queue=["bug", "billing"] * 3))
    elif page == "llm":
        write("tickets.tsv", rows[["text"]])
    elif page == "retrieval":
        for name in ("faq.tsv", "asked.tsv", "pairs.tsv"):
            write(name, read_tsv(SAMPLES / "faq.tsv")[:30])
    elif page == "plugins":
        write("requests.tsv", rows)
    elif page == "neuronblocks":
        write("conf.json", keys := project(*SIMPLE, rows=16))
        write("new.tsv", Path(keys["inputs"]["data_paths"]["test_data_path"]).read_text())


def fetch_a_few_rows(cli, arguments):
    """From the raw files if they are at hand. Otherwise made-up rows take a set's place."""
    folder = Path(arguments[-1] if "--out" in arguments else f"data/{arguments[2]}")
    if PUBLIC_DATA.is_dir():
        assert cli(*arguments, "--from", PUBLIC_DATA).status == 0
        for path in [*folder.glob("*.tsv"), *folder.glob("*.jsonl")]:
            write(path, b"".join(path.read_bytes().splitlines(keepends=True)[:200]))
        return
    assert arguments[2] in catalog()
    rows = sample("classification")[:250]  # novelty needs 20 to be held out
    for split in ("train", "test"):
        write(folder / f"{split}.tsv", rows[["text"]].assign(category=rows.intent))
    write(folder / f"{arguments[2]}.yaml", config_for("classification"))


def serve_and_ask(page, arguments):
    body, route = re.search(r"curl -d '(.*)' http://[\d.:]+(\S+)", PAGES[page].read_text()).groups()
    with serving(arguments[2], *arguments[3:]) as server:
        assert server.call(route, body.replace('"tokens"', '"text"')).body["rows"][0]["prediction"]


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "sh") and p not in GUIDES])
@pytest.mark.slow
def test_commands_run(page, cli, classifier, tagger, forked_followers, monkeypatch, request):
    provide_files(page, classifier, tagger)
    quick = QUICK
    if page == "llm":
        mock = mock_llm(lambda text: {"label": ["billing", "bug"][len(text) % 2]})
        quick = {LLM: (url := mock.__enter__().url)}
        request.addfinalizer(lambda: mock.__exit__(None, None, None))
        write("queues.yaml", blocks(page, "yaml")[0].replace(LLM, url) + "template: linear\n")
    monkeypatch.setattr("sys.stdin", io.StringIO())  # for the mode that prompts
    for arguments, piped in commands("".join(blocks(page, "sh"))):
        if arguments[:2] == ["datasets", "get"]:
            fetch_a_few_rows(cli, arguments)
            continue
        if arguments[0] == "serve":
            serve_and_ask(page, arguments)
            continue
        write("piped.tsv", piped)
        words = [quick.get(w, w).replace("step-00001200", "step-00000001") for w in arguments]
        if words[0] == "train" and page in ("config", "data"):
            words += ["--set", "training.epochs=1"]
        if words[0] == "train" and page == "few_shot":
            words += ["--set", f"architecture.vector.model={tiny_model()}"]
        result = cli(*words)
        assert result.status == 0, (arguments, result.err)
        out = Path(words[words.index("--out") + 1]) if "--out" in words else None
        assert not out or out.exists()
        if words[0] == "predict" and "--conf_path" not in words:
            assert "confidence" in (out.read_text() if out else result.out).partition("\n")[0]
    promised = re.findall(r"# (?:writes|ends with) (\S+\.\w+)", "".join(blocks(page, "sh")))
    assert [name for name in promised if not Path(name).exists()] == []


# What a part of a config leaves unsaid, by a word that it holds.
CONTEXTS = {
    "input: first": {"inputs": ["first", "second"]},
    "layer: CRF": {"problem": "tagging"},
    "[decoder]": {"problem": "seq2seq", "architecture": [{"id": "words", "layer": "Embedding"}]},
    "features.dim": {"template": "ngram_bag"},
}
CELLS = {
    "classification": ["1", "0"],
    "tagging": ["B-X O", "O B-X"],
    "spans": ['[[0, 3, "X"]]', "[]"],
    "regression": ["1", "2"],
    "mrc": ["red", "fox"],
    "seq2seq": ["a b", "c"],
}


@pytest.mark.parametrize(
    "text",
    [
        pytest.param(text, id=f"{page}-{number}")
        for page in PAGES
        for number, text in enumerate(blocks(page, "yaml"))
        if text not in named_files(page).values()  # the commands train those
    ],
)
@pytest.mark.slow
def test_configs_train(text, classifier):
    text = text.replace("runs/earlier", str(classifier)).replace("freeze: 6", "freeze: 1")
    text = text.replace("spam:", "1:")
    own = parse_yaml(text.replace("google-bert/bert-base-cased", str(tiny_model())), "page").value
    keys = {"inputs": ["text"]} | (
        {} if "targets" in own else {"problem": "classification", "target": "label"}
    )
    for word, context in CONTEXTS.items():
        keys |= context if word in text else {}
    keys |= own | {"data": {"train": "rows.tsv"}}
    changes = ["training.max_steps=1", "training.report=false"]
    changes += [f"architecture.features.model={tiny_model()}"] * ("template: pretrained" in text)
    config = load_config(keys, changes)
    columns = {
        k.column: ["red fox", "a fox"] if k.type == "text" else ["1", "2"]
        for k in config.inputs.values()
    }
    for target in config.targets.values():
        columns |= {target.column: CELLS[target.problem], target.group_by or "group": ["a", "a"]}
        named = list(target.options.get("labels") or [target.options.get("positive_label"), "no"])
        columns |= {target.column: named[:2]} if named[0] else {}
        columns |= dict.fromkeys(target.options.get("raters") or [], CELLS[target.problem])
    rows = pd.concat([pd.DataFrame(columns)] * (300 if "min_recall" in text else 3))
    if "min_recall" in text:  # which takes many different texts
        rows["text"] += [f" {number}" for number in range(len(rows))]
    write("rows.tsv", rows)
    assert train(replace(config, auto=None)).metrics["best_step"] == 1 or config.training.solver


def test_the_python_example(cli):
    rows = write("train.tsv", sample("classification")[:30])
    write("test.tsv", sample("classification")[30:60])
    write("model.yaml", config_for("classification", data={"train": rows}, output="runs/model"))
    exec(blocks("python", "python")[0], names := {})
    assert isinstance(names["machine"], LearningMachine)
    exec(blocks("python", "python")[1], names)
    assert (
        LearningMachine.load("router").predict(["play"])["prediction"][0] in names["best"].classes_
    )


def test_the_examples_of_a_new_layer_metric_and_problem():
    keys = {"problem": "magnitude", "metrics": ["offset"]}
    keys["plugins"] = [write("added.py", "\n".join(blocks("design", "python")))]
    keys["architecture"] = [{"layer": "Embedding"}, {"layer": "Gain", "start": 2}]
    config = write("m.json", config_for("regression", **keys))
    ended = script("train.py", "--conf", config)
    assert '"offset"' in ended.stdout, ended.stderr
    script(
        "predict.py",
        "--conf",
        config,
        "--data",
        write("a.tsv", sample("regression")),
        "--out",
        "b.tsv",
    )
    assert 2 < read_tsv("b.tsv").prediction.astype(float).mean() < 4
