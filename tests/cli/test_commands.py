import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import learningmachine
from learningmachine import LearningMachine, UserError
from learningmachine.cli.parser import command_parser
from learningmachine.reference import PAGES
from tests.forking import Forked
from tests.support import (
    ROOT,
    SAMPLES,
    config_for,
    history,
    read_tsv,
    script,
    stored,
    weight_bytes,
    write,
)

REQUESTS = SAMPLES / "requests.tsv"


@pytest.mark.slow
def test_the_three_scripts():
    table = read_tsv(REQUESTS)
    new = write("new.tsv", table[300:])
    data = {"train": write("train.tsv", table[:300]), "test": new, "predict": new}
    config = write("model.json", config_for("classification", data=data))
    done = script("train.py", "--conf", config, "--set", "training.epochs=2", fresh=True)
    metrics = json.loads(done.stdout)
    assert metrics == json.loads(Path("run/metrics.json").read_text())
    assert list(metrics) == ["best_epoch", "best_step", "valid", "blend", "refit", "test"]
    assert [record["epoch"] for record in history()] == [1, 2]
    assert "Epoch 2" in Path("run/train.log").read_text()
    assert json.loads(script("test.py", "--conf", config, "--json").stdout) == pytest.approx(
        metrics["test"]
    )
    assert script("predict.py", "--conf", config, "--out", "out.tsv").returncode == 0
    rows = read_tsv("out.tsv")
    assert list(rows) == [*table, "prediction", "confidence"]
    assert (rows["prediction"] == rows["intent"]).mean() == metrics["test"]["accuracy"]


@pytest.mark.parametrize(
    "code",
    [
        "from learningmachine.cli.main import main, command_parser; command_parser().format_help()",
        "from learningmachine import LearningMachine; import learningmachine.storage.model_folder",
    ],
)
def test_torch_is_imported_only_when_needed(code):
    subprocess.run(
        [sys.executable, "-c", f"{code}; import sys; assert 'torch' not in sys.modules"],
        cwd=ROOT,
        check=True,
    )


def test_predict_answers_each_line_of_a_pipe_as_it_comes(classifier):
    command = [sys.executable, ROOT / "predict.py", "--model", classifier, "--data", "-"]
    with Forked(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1
    ) as process:
        process.stdin.write("text\nplay some jazz\n")
        assert process.stdout.readline() == "text\tprediction\tconfidence\n"
        assert "\tmusic\t" in process.stdout.readline()
        process.stdin.write("set an alarm\n")
        assert "\talarm\t" in process.stdout.readline()
    assert process.returncode == 0


@pytest.mark.slow
def test_predict_keeps_the_order_over_many_chunks(classifier, cli):
    texts = ["play some jazz", "set an alarm for noon please", ""] * 6000
    path = write("rows.tsv", pd.DataFrame({"id": range(len(texts)), "text": texts}))
    cli("predict", "--model", classifier, "--data", path, "--out", "out.jsonl")
    rows = pd.read_json("out.jsonl", lines=True)
    assert rows["id"].tolist() == list(range(len(texts)))
    assert set(rows["prediction"][::3]) == {"music"}


@pytest.mark.parametrize(
    ("content", "header"),
    [
        ("text\n", "text\tprediction\tconfidence"),
        ("text\tprediction\na\told\n", "text\tprevious_prediction\tprediction\tconfidence"),
    ],
)
def test_headers(classifier, cli, content, header):
    lines = cli(
        "predict", "--model", classifier, "--data", write("a.tsv", content)
    ).out.splitlines()
    assert (lines[0], len(lines)) == (header, content.count("\n"))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--out", "a.tsv"], "this is an input of the command"),
        (["--out", "a.pdf"], "this format cannot be written"),
        (["--out", "a.tsv/b.tsv"], "no folder"),
        (["--entities"], "entities does not apply to classification"),
        (["--top-k", "0"], "must be 1 or more"),
        (["--set", "training.epochs=1"], "only `data` can be changed"),
    ],
)
def test_predict_refuses(classifier, refused, flags, message):
    path = write("a.tsv", "text\nhello\n")
    assert message in refused("predict", "--model", classifier, "--data", path, *flags)
    assert path.read_text() == "text\nhello\n"


@pytest.mark.slow
def test_a_run_is_replaced_only_by_force_and_other_files_stay(cli, refused):
    config = write("a.json", config_for("classification", rows=20))
    cli("train", "--conf", config)
    before, notes = (
        weight_bytes(),
        [write("run/notes.txt", "mine"), write("run/model/notes.txt", "mine")],
    )
    assert "--force" in refused("train", "--conf", config)
    refused("train", "--conf", config, "--force", "--set", "target=absent")
    assert weight_bytes() == before
    assert cli("train", "--conf", config, "--force", "--set", "training.seed=1").status == 0
    assert weight_bytes() != before
    assert [path.read_text() for path in notes] == ["mine", "mine"]


def test_a_model_folder_is_complete_and_names_no_path(classifier):
    shutil.copytree(classifier / "model", "moved")
    assert (
        LearningMachine.load("moved")
        .predict(REQUESTS)
        .equals(LearningMachine.load(classifier).predict(REQUESTS))
    )
    assert sorted(path.name for path in Path("moved").iterdir()) == [
        "member-2",
        "model.json",
        "novelty.safetensors",
        "vocabularies.json",
        "weights.safetensors",
    ]
    assert not any(str(ROOT) in path.read_text() for path in Path("moved").rglob("model.json"))


@pytest.mark.parametrize("name", ["model.json", "vocabularies.json", "weights.safetensors"])
def test_a_truncated_model(classifier, refused, name):
    path = shutil.copytree(classifier / "model", Path("model")) / name
    path.write_bytes(path.read_bytes()[:-9])
    assert f"{name}: this file is missing or damaged" in refused(
        "test", "--model", "model", "--data", REQUESTS
    )


def test_a_newer_format(classifier, refused):
    write("model/model.json", stored(classifier) | {"format_version": 99})
    assert "Upgrade LearningMachine" in refused("test", "--model", "model", "--data", REQUESTS)


def test_a_data_frame_keeps_its_index_and_types(classifier):
    frame = pd.DataFrame({"text": ["play some jazz", None], "n": [1, 2]}, index=["b", "b"])
    predicted = LearningMachine.load(classifier).predict(frame)
    assert predicted[["text", "n"]].equals(frame)
    assert predicted["prediction"].iloc[0] == "music"


def test_the_api_says_when_there_is_no_model():
    with pytest.raises(UserError, match="no trained model here"):
        LearningMachine(config_for("classification")).predict(REQUESTS)


def test_every_public_name_is_documented():
    docs = "".join(path.read_text() for path in (ROOT / "docs").rglob("*.md"))
    for name in learningmachine.__all__:
        assert getattr(learningmachine, name).__name__ in docs


@pytest.mark.slow
def test_a_copied_template_trains(cli, refused):
    assert "text_cnn" in cli("zoo").out
    assert "TextCNN" in cli("zoo", "show", "text_cnn").out
    command = cli("zoo", "copy", "text_cnn", "--out", "mine").out.split()[1:]
    assert cli(*command, "--set", "training.epochs=1").status == 0
    write("mine/text_cnn.yaml", "# edited")
    assert "this file exists" in refused("zoo", "copy", "text_cnn", "--out", "mine")


def test_layers(cli, refused):
    assert "CharLSTM" in cli("layers").out
    assert (
        "| `hidden_dim` | a whole number (at least 1) | `128` | Features per direction. |"
        in cli("layers", "BiLSTM").out
    )
    assert 'Did you mean "BiLSTM"?' in refused("layers", "bilstm")


@pytest.mark.parametrize("name", PAGES)
def test_the_reference_is_up_to_date(name):
    assert (ROOT / "docs/reference" / name).read_text() == PAGES[name](), "run `make reference`"


def test_help_lists_every_command_along_the_path(cli, capfd):
    with pytest.raises(SystemExit):
        cli("--help")
    shown = capfd.readouterr().out
    assert re.findall(r"^(\w+):", shown, re.MULTILINE)[1:5] == ["label", "train", "judge", "ship"]
    (commands,) = (action.choices for action in command_parser()._subparsers._group_actions)
    assert sorted(re.findall(r"^  (\w+) +\w", shown, re.MULTILINE)) == sorted(commands)
