"""`min_precision`, `reject_label` and novelty."""

import json
import shutil
from itertools import permutations
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from learningmachine import LearningMachine
from learningmachine.problems.abstention import Trials
from tests.support import SAMPLES, config_for, read_tsv, sample, stored, stored_fixture, write

ROWS = sample("classification")
FOREIGN = [f"Qwertz zürich löffel {n} gabel tisch" for n in range(12)]
VAGUE = np.array([" ".join(words) for words in permutations(["hi", "oh", "um", "er", "ah", "so"])])


def noisy(rows, seed):
    """A third of the rows are the same vague words with any label, which no model can get right."""
    random, rows = np.random.default_rng(seed), rows.copy()
    vague = random.random(len(rows)) < 1 / 3
    rows.loc[vague, "text"] = np.random.default_rng(0).permutation(VAGUE)[rows.index[vague]]
    rows.loc[vague, "intent"] = random.choice(ROWS.intent.unique(), vague.sum())
    return rows


def router(valid=200, **target):
    data = {"train": write("a.tsv", noisy(ROWS[:200], 0))}
    data["valid"] = write("b.tsv", noisy(ROWS[200 : 200 + valid], 1))
    keys = {"template": target.pop("template", "linear"), "epochs": 8}
    machine = LearningMachine(
        config_for("classification", data=data, target={"column": "intent", **target}, **keys)
    )
    return machine, machine.train(force=True)


@pytest.mark.parametrize("rows", [150, 1000])
@pytest.mark.parametrize(
    "errors_at", [lambda sure: 0.3 * (1 - sure) ** 2, lambda sure: 0.055 + 0 * sure]
)
def test_a_threshold_breaks_its_promise_at_most_once_in_ten(rows, errors_at):
    random, broken = np.random.default_rng(0), 0
    for _ in range(300):
        sure = random.random(rows)
        right = random.random(rows) > errors_at(sure)
        least = Trials.of(sure, right, np.arange(rows)).threshold(0.95)
        broken += least is not None and errors_at(np.linspace(least, 1, 500)).mean() > 0.05
    assert broken <= 30


def test_it_takes_59_right_answers_and_never_splits_a_tie():
    def trials(count):
        return Trials.of(np.linspace(0.5, 1, count), np.ones(count, bool), np.arange(count))

    assert (trials(58).threshold(0.95), trials(59).threshold(0.95)) == (None, 0.5)
    assert 59 <= trials(20).answers_needed(0.95) <= 66
    assert trials(20).best_precision() == 0.86  # 0.86 ** 20 is under 0.05
    tied = Trials.of(np.ones(400), np.arange(400) < 300, np.arange(400))
    assert (tied.threshold(0.95), tied.answers_needed(0.95)) == (None, None)


@pytest.mark.parametrize("template", ["linear", None])
def test_scores_predictions_and_the_export_accept_the_same_rows(cli, template):
    machine, metrics = router(min_precision=0.9, template=template)
    valid, answers = metrics["valid"], LearningMachine.load("run").predict("b.tsv")
    assert 0.5 < valid["coverage"] == answers.accepted.mean() < 0.8
    right = (answers.prediction == answers.intent)[answers.accepted]
    assert valid["accepted_precision"] == right.mean() >= 0.9 > valid["accuracy"]
    assert machine.evaluate("b.tsv")["coverage"] == valid["coverage"]
    assert cli("export", "--model", "run", "--out", "export").status == 0
    exported = LearningMachine.load("export").predict("b.tsv", novelty=True)
    assert (exported.accepted != answers.accepted).sum() <= 1  # a row may sit on the threshold
    assert not exported.accepted[exported.novelty >= 0.98].any()


def test_with_too_few_rows_it_accepts_none_and_says_what_it_would_take():
    machine, metrics = router(valid=45, min_precision=0.95)
    log = Path("run/train.log").read_text()
    assert "45 validation rows cannot back" in log
    assert "would back `min_precision: 0." in log and "it would take about" in log
    assert metrics["valid"]["coverage"] == 0 and not machine.predict(ROWS).accepted.any()
    assert stored()["targets"]["intent"]["min_confidence"] is None


def test_the_reject_label_is_predicted_but_never_accepted():
    answers = router(reject_label="music")[0].predict(ROWS[:200])
    assert (answers.prediction == "music").any()
    assert not answers.accepted[answers.prediction == "music"].any()
    assert answers.accepted[answers.prediction != "music"].mean() > 0.9


def test_retrieval_accepts_its_surest_first_answers():
    keys = {"problem": "retrieval", "inputs": ["question"], "data": {"train": SAMPLES / "faq.tsv"}}
    machine = LearningMachine(keys | {"target": {"column": "answer", "min_precision": 0.6}})
    valid, answers = machine.train()["valid"], machine.predict(read_tsv(SAMPLES / "faq.tsv"))
    assert 0 < valid["coverage"] == answers.accepted.mean() < 1
    assert valid["accepted_precision"] > max(0.6, valid["recall_at_1"])


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ({"min_precision": 95}, "min_precision"),
        ({"min_precision": 0.9, "multi_label": True}, "one class a row"),
        ({"reject_label": "musik"}, 'Did you mean "music"'),
        ({"metrics": ["coverage"]}, "Give the target a `min_precision`"),
    ],
)
def test_mistakes(refused, target, message):
    keys = config_for("classification", target={"column": "intent", **target}, template="linear")
    assert message in refused("train", "--conf", write("c.json", keys))


@pytest.mark.parametrize(
    ("kind", "keys"),
    [
        ("classification", {"epochs": 5}),
        (
            "classification",
            {"template": "linear", "data": {"train": SAMPLES / "requests.tsv", "hold_out": False}},
        ),
        ("tagging", {"template": "cnn_tagger"}),
    ],
)
def test_foreign_texts_are_novel_and_a_file_of_them_is_warned_of(cli, kind, keys):
    LearningMachine(config_for(kind, **keys)).train()
    rows = write("r.tsv", pd.DataFrame({"text": [*FOREIGN, *ROWS.text[:40]]}))
    result = cli("predict", "--model", "run", "--data", rows, "--novelty", "--format", "jsonl")
    novelty = np.array([json.loads(line)["novelty"] for line in result.out.splitlines()])
    assert novelty[:12].min() == 1 and np.median(novelty[12:]) < 0.7
    assert "unlike the training data" in cli("predict", "--model", "run", "--data", rows).err
    assert not cli("predict", "--model", "run", "--data", write("u.tsv", ROWS[["text"]])).err


def test_novelty_is_even_on_held_out_rows_and_is_stored_small_and_without_text(cli):
    data = {
        "train": write("a.tsv", pd.concat([ROWS[:250]] * 20)),
        "valid": write("b.tsv", ROWS[250:]),
    }
    machine = LearningMachine(config_for("classification", data=data, template="ngram_bag"))
    machine.train()
    novelty = machine.predict(ROWS[250:], novelty=True).novelty
    assert np.quantile(novelty, [0.25, 0.5, 0.75]) == pytest.approx([0.25, 0.5, 0.75], abs=0.05)
    kept = Path("run/model/novelty.safetensors").read_bytes()
    assert len(kept) < 150_000 and b"jazz" not in kept
    assert cli("compress", "--model", "run", "--out", "small").status == 0
    assert (
        LearningMachine.load("small").predict([{"text": FOREIGN[0]}], novelty=True).novelty[0] == 1
    )


def test_a_model_without_it_says_so(refused):
    shutil.copytree(stored_fixture("classification"), "old")
    rows = write("r.tsv", "text\nhi\n")
    assert "cannot tell novel rows" in refused(
        "predict", "--model", "old", "--data", rows, "--novelty"
    )


def test_a_sorted_file_is_outlined_past_the_rows_kept_in_memory(monkeypatch):
    monkeypatch.setattr("learningmachine.data.tables.reader.CHUNK_ROWS", 50)
    monkeypatch.setattr("learningmachine.model.model._ROWS_KEPT_IN_MEMORY", 100)
    data = {"train": write("a.tsv", ROWS.sort_values("intent")), "hold_out": False}
    machine = LearningMachine(config_for("classification", data=data, template="linear"))
    machine.train()
    assert (machine.predict(ROWS, novelty=True).novelty >= 0.98).mean() < 0.1


def test_a_pruned_model_with_no_rows_to_back_it_promises_nothing():
    data = {"train": SAMPLES / "requests.tsv", "hold_out": False}
    keys = {"target": {"column": "intent", "min_precision": 0.9}, "training": {"megabytes": 0.02}}
    LearningMachine(config_for("classification", data=data, template="linear", **keys)).train()
    assert not LearningMachine.load("run").predict(ROWS).accepted.any()
