"""What a run shows of its scores: in the log, in the report and on a terminal."""

import html
import json
import re
import shlex
import sys
from pathlib import Path

import pandas as pd
import pytest

from learningmachine import LearningMachine
from learningmachine.errors import suggest
from tests.support import config_for, history, plain_config, sample, write

ROWS = sample("classification")[["text", "intent"]]


def page():
    return " ".join(
        html.unescape(re.sub(r"<[^>]+>", " ", Path("run/report.html").read_text())).split()
    )


def evidence():
    return json.loads(Path("run/report.json").read_bytes())["targets"]["intent"]


def test_every_figure_of_a_large_sorted_test_file_is_of_all_its_rows(monkeypatch):
    monkeypatch.setattr("learningmachine.data.tables.reader.CHUNK_ROWS", 16)
    monkeypatch.setattr("learningmachine.model.model._ROWS_KEPT_IN_MEMORY", 20)
    test = ROWS[200:].drop_duplicates("text").sort_values("intent")
    test = test[~test.text.isin(ROWS.text[:200])].reset_index(drop=True)
    test.loc[test.index[-30:], "intent"] = test.intent[0]  # all errors are at the end
    data = {"train": write("a.tsv", ROWS[:200]), "test": write("b.tsv", test)}
    config = config_for("classification", data=data, template="linear")
    accuracy = LearningMachine(config | {"training": {}}).train()["test"]["accuracy"]
    found = evidence()
    assert found["rows"] == len(test) == sum(count for *_, count in found["confusions"])
    assert found["coverage"][-1][:2] == pytest.approx([1, accuracy])
    assert f"on {len(test)} test rows" in page()
    for mistake in found["mistakes"]:
        row = test.iloc[int(mistake["place"].split(":")[1]) - 2]
        assert (mistake["inputs"][0][2][0][0], mistake["gold"]) == (row.text, row.intent)


@pytest.mark.parametrize("model", [{}, {"template": "linear"}, {"template": "ngram_bag"}], ids=str)
def test_the_accepted_rows_have_one_figure_and_the_report_has_the_whole_rule(model, cli):
    foreign = [(f"xq{n} zzv{n} kwj{n}", ROWS.intent[0]) for n in range(9)]
    data = {
        "train": write("a.tsv", ROWS[:200]),
        "valid": write("b.tsv", ROWS[200:340]),
        "test": write(
            "c.tsv", pd.concat([ROWS[340:], pd.DataFrame(foreign, columns=ROWS.columns)])
        ),
    }
    target = {"column": "intent", "min_precision": 0.8}
    config = config_for("classification", data=data, target=target, training={"report": True})
    trained = cli("train", "--conf", write("m.json", config | model))
    metrics = json.loads(trained.out)
    for name in ("coverage", "accepted_precision"):
        logged = re.findall(rf"{name} ([\d.]+)", trained.err)
        assert logged == [f"{metrics[rows][name]:.4f}" for rows in ("valid", "test")]
        assert not any(name in line["valid"] for line in history())
    refused, rows = evidence()["refused"], evidence()["rows"]
    assert (
        refused["novel"] + refused["unsure"] == round(rows * (1 - metrics["test"]["coverage"])) > 8
    )
    assert "or more, and its row's novelty is under 0.98" in page()


@pytest.mark.parametrize("blend", [[], ["nbsvm"]], ids=["alone", "blend"])
def test_with_no_rows_held_out_the_report_opens_with_no_score(blend):
    config = plain_config(report=True) | {"blend": blend}
    config["data"] = {"train": config["data"]["train"], "hold_out": False}
    LearningMachine(config).train()
    assert "There is no score for new data" in page()
    assert "of the rows right" not in page()
    assert ("accuracy on the training rows" in page()) == bool(blend)


def test_on_a_terminal_train_ends_with_the_score_the_warnings_and_the_next_command(
    cli, monkeypatch
):
    rows = pd.concat([ROWS[:200], ROWS[200:203].assign(intent="")])
    arguments = ["train", "--data", write("rows.tsv", rows), "--target", "intent"]
    arguments += ["--set", "template=linear", "--force"]
    assert json.loads(cli(*arguments).out)["valid"]
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True, raising=False)
    _, score, warning, following = cli(*arguments).out.splitlines()
    assert re.match(r"It gets \S+% of the rows right, .* With no model, the commonest class", score)
    assert warning.startswith("warning: ")
    assert "is empty in 3 rows" in warning
    folder = shlex.quote(str(Path("runs/rows").absolute()))
    assert following.startswith(f"Next: learningmachine predict --model {folder} ")
    folds = cli(*arguments, "--folds", 2, "--output", "folds")
    assert folds.out.startswith("\nOver 2 folds, its accuracy is ")


def test_after_a_few_steps_the_advice_is_to_train_longer(cli):
    config = plain_config("tagging", max_steps=3, report=True)
    log = cli("train", "--conf", write("m.json", config)).err
    assert "still learning after 3 steps, so train longer" in log
    assert "add rows" not in log.lower()
    assert "Train longer." in page()


def test_the_log_of_a_solver_in_folds_says_so(cli):
    config = config_for("classification", rows=60, template="linear")
    config["data"]["hold_out"] = False
    assert "validated in 5 folds" in cli("train", "--conf", write("m.json", config)).err


def test_test_gives_metrics_that_the_model_was_not_trained_with(classifier, cli, refused):
    rows = ROWS.assign(text=ROWS.text + " now")
    arguments = ["test", "--model", classifier, "--data", write("rows.tsv", rows)]
    scores = json.loads(cli(*arguments, "--json", "--metric", "mcc", "macro_recall").out)
    assert list(scores) == ["mcc", "macro_recall", "loss"]
    assert LearningMachine.load(classifier).evaluate(rows, metrics=["mcc"])["mcc"] == scores["mcc"]
    assert "It is for regression. Choose from" in refused(*arguments, "--metric", "rmse")
    assert "Did you mean" not in refused(*arguments, "--metric", "average_precision")


@pytest.mark.parametrize(
    ("name", "meant"),
    [
        ("mae", None),
        ("average_precision", None),
        ("min_recall", None),
        ("acuracy", "accuracy"),
        ("macro_precison", "macro_precision"),
        ("macroF1", "macro_f1"),
        ("f1_macro", "macro_f1"),
        ("mpa", "map"),
        ("epoch", "epochs"),
        ("batchsize", "batch_size"),
    ],
)
def test_only_a_misspelling_gets_a_guess(name, meant):
    choices = ["map", "macro_precision", "macro_recall", "accuracy", "macro_f1", "epochs"]
    said = suggest(name, [*choices, "batch_size"])
    assert said == f'Did you mean "{meant}"?' if meant else said.startswith("Choose from")


@pytest.mark.parametrize("template", ["cnn_tagger", "bilstm_crf", "lstm_bilstm_crf"])
def test_the_templates_for_tagging_serve_spans(template):
    config = config_for("spans", rows=20, template=template)
    assert "span_f1" in LearningMachine(config).train()["valid"]
