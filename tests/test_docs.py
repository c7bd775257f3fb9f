"""The commands, configs, code and links of the manual. Small made-up rows stand in for data."""

import re
import shlex
from pathlib import Path

import pandas as pd
import pytest

from learningmachine import LearningMachine
from learningmachine.cli.parser import command_parser
from learningmachine.config.document import parse_yaml
from learningmachine.config.loading import load_config
from learningmachine.neuronblocks import flags
from learningmachine.training import run
from tests.support import ROOT, config_for, read_tsv, sample, script, write
from tests.tiny_models import tiny_model

PAGES = {path.stem: path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}


def blocks(page, language):
    return re.findall(f"```{language}\n(.*?)```", PAGES[page].read_text(), re.DOTALL)


def commands(page):
    """Each of our commands as arguments, and what is piped into it."""
    ours = r"^(?:printf '(.*)' \| )?(?:learningmachine |python (\w+)\.py)(.*)"
    for piped, name, rest in re.findall(ours, "".join(blocks(page, "sh")), re.MULTILINE):
        yield shlex.split(f"{name} {rest}", comments=True), piped.replace("\\n", "\n")


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for link, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", PAGES[page].read_text()):
        target = PAGES[page].parent / link if link else PAGES[page]
        assert target.exists(), link
        headings = re.findall(r"^#+ (.*)", target.read_text() if anchor else "#  ", re.MULTILINE)
        anchors = [
            re.sub(r"[^\w -]", "", one).strip().lower().replace(" ", "-") for one in headings
        ]
        assert anchor in anchors, f"{link}#{anchor}"


# These need a network, a port, several GPUs or a long run. Other tests run their like.
ONLY_PARSED = {"datasets", "serve", "--devices", "--conf_path", "convert"}
QUICK = {
    "30": "1",
    "template=pretrained": "template=dan",
    "training.epochs=40": "training.epochs=3",
}


@pytest.mark.parametrize("page", [p for p in PAGES if p != "plugins" and list(commands(p))])
def test_commands_run(page, cli, classifier, tagger):
    rows = sample("classification")[:30]
    for name in ("labelled.tsv", "new.tsv", "more.tsv"):
        write(name, rows)
    for split in ("train", "test"):
        write(f"bank/{split}.tsv", rows[["text"]].assign(category=rows.intent))
    write("reviews.tsv", rows[["text"]].assign(label=rows.intent))
    rows[["text"]].assign(queue=rows.intent).to_excel("tickets.xlsx", index=False)
    config = config_for("classification", data={"train": "labelled.tsv"}, output="runs/model")
    config["architecture"] = [{"id": "words", "layer": "Embedding", "dim": 8}]
    config["training"]["checkpoints"] = {"keep_last": 9}
    for name in ("student.yaml", *["model.yaml"] * (page != "workflow")):
        write(name, config)
    Path("runs").mkdir()
    Path("runs/large").symlink_to(classifier)
    Path("runs/ner").symlink_to(tagger)
    if page == "runs":
        assert cli("train", "--conf", "model.yaml").status == 0

    for arguments, piped in commands(page):
        (flags.parse if flags.is_meant(arguments) else command_parser().parse_args)(arguments)
        if ONLY_PARSED & set(arguments) or "data/conll2003/conll2003.yaml" in arguments:
            continue
        write("piped.tsv", piped.replace("tokens\n", "text\n"))
        words = [(QUICK | {"-": "piped.tsv"}).get(word, word) for word in arguments]
        words += ["--set", "training.epochs=1"] * (page == "zoo" and words[0] == "train")
        result = cli(*(word.replace("step-00001200", "step-00000001") for word in words))
        assert result.status == 0, (arguments, result.err)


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
        if page != "plugins"
    ],
)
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
    write("rows.tsv", pd.concat([pd.DataFrame(columns)] * 3))
    assert run.train(config, run.Start())[1]["best_step"] == 1


def test_the_python_example(cli):
    rows = write("test.tsv", sample("classification")[:30])
    write("model.yaml", config_for("classification", data={"train": rows}, output="runs/model"))
    exec(blocks("python", "python")[0], names := {})
    assert isinstance(names["machine"], LearningMachine)


def test_the_examples_of_a_new_layer_metric_and_problem():
    keys = {"problem": "magnitude", "metrics": ["offset"]}
    keys["plugins"] = [write("added.py", "\n".join(blocks("design", "python")))]
    keys["architecture"] = [{"layer": "Embedding"}, {"layer": "Gain", "start": 2}]
    config = write("m.json", config_for("regression", **keys))
    trained = script("train.py", "--conf", config)
    assert '"offset"' in trained.stdout, trained.stderr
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
