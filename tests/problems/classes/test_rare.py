"""Rare classes: the default metrics, `threshold` and `min_recall`."""

import json
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import average_precision_score

from learningmachine import LearningMachine
from learningmachine.estimators import TextClassifier
from learningmachine.problems.classes.threshold import groups_needed, threshold_for
from learningmachine.problems.metrics.classes import average_precision
from learningmachine.problems.problem import Outcome
from tests.problems.classes.tickets import NETWORK, config_of, refusal, skewed, train
from tests.support import read_tsv, sample, stored, write

RECALL = {"min_recall": 0.9}


@pytest.mark.parametrize("digits", [1, 8], ids=["ties", "no ties"])
def test_average_precision_agrees_with_scikit_learn(digits):
    random = np.random.default_rng(0)
    gold = (random.random(300) < 0.1).astype(int)
    scores = (0.7 * random.random(300) + 0.3 * gold).round(digits)
    chances = np.column_stack([1 - scores, scores])
    parts = [Outcome(gold[n::2], gold[n::2], chances[n::2]) for n in (0, 1)]
    assert average_precision(parts, 1) == pytest.approx(average_precision_score(gold, scores))


@pytest.mark.parametrize(("groups", "size"), [(29, 1), (300, 1), (40, 10)])
def test_the_recall_holds_in_nine_trainings_of_ten(groups, size):
    random, recalls = np.random.default_rng(0), []
    for _ in range(300):
        # The scores are uniform, so the true recall at a threshold is 1 less that threshold.
        scores = np.append(random.random(groups).repeat(size), random.random(3000)).round(6)
        is_positive = np.arange(len(scores)) < groups * size
        owners = np.arange(len(scores)) // size
        recalls.append(1 - threshold_for(0.9, scores, is_positive, owners))
    assert np.mean(np.array(recalls) >= 0.9) >= 0.92
    assert np.mean(recalls) < (0.94 if groups == 300 else 0.98)
    assert groups_needed(0.9) == 29


def test_with_no_option_all_is_about_the_rare_class(cli):
    result = cli("train", "--conf", write("model.json", config_of(skewed(), {})))
    metrics, page = json.loads(result.out), Path("run/report.html").read_text()
    assert next(iter(metrics["valid"])) == "average_precision" and "accuracy" in metrics["valid"]
    assert metrics["validated_on"] == "folds"
    assert stored()["config"]["targets"]["label"]["positive_label"] == "spam"
    spam = (skewed().label == "spam").sum()
    assert f"of the {spam} rows of &#34;spam&#34;" in page.partition("<h2>")[0]
    assert "min_recall: 0.9" in page and "More labels may not pay" not in page
    assert "Precision against recall" in page
    # The held-out rows still serve what needs rows that one set of weights never saw.
    assert cli("compress", "--model", "run", "--out", "small", "--tolerance", 1).status == 0


@pytest.mark.parametrize(
    ("names", "share", "first"),
    [
        ({"spam": "no", "ham": "yes"}, 0.08, "average_precision@no"),
        ({}, 0.4, "accuracy"),
        ({"ham": None}, 0.03, "macro_f1"),
    ],
)
def test_the_first_metric_follows_the_balance(names, share, first):
    table = skewed(600, share)
    table["label"] = [
        names.get(label, label) or f"ham{n % 2}" for n, label in enumerate(table.label)
    ]
    assert next(iter(train(table, {})[1]["valid"])) == first


def test_named_metrics_stay():
    assert list(train(skewed(600), {}, metrics=["accuracy"])[1]["valid"]) == ["accuracy"]


@pytest.mark.parametrize("keys", [{}, NETWORK], ids=["solver", "network"])
def test_the_threshold_is_stored_and_kept_by_an_export(keys, cli):
    data = {"test": write("test.tsv", skewed(seed=1))}
    data |= {"valid": write("valid.tsv", skewed(seed=2))} if keys else {}
    _, metrics = train(skewed(), RECALL, data=data, **keys)
    assert metrics["test"]["recall"] > 0.85 and metrics["test"]["precision"] > 0.1
    threshold = stored()["targets"]["label"]["threshold"]
    answers = LearningMachine.load("run").predict(skewed(seed=1), probabilities=True, top_k=2)
    assert ((answers["confidence@spam"] >= threshold) == (answers.prediction == "spam")).all()
    flagged = answers[answers.prediction == "spam"]
    assert flagged.confidence.equals(flagged["confidence@spam"]) and flagged.confidence.min() < 0.5
    assert (answers.prediction != answers.prediction_2).all()
    assert cli("export", "--model", "run", "--out", "export").status == 0
    assert (
        LearningMachine.load("export").predict(skewed(seed=1)).prediction.equals(answers.prediction)
    )


def test_no_validation_row_chooses_its_own_threshold():
    valid = write("valid.tsv", skewed(500, seed=2))
    machine, metrics = train(skewed(), RECALL, data={"valid": valid})
    # With some forty positive rows the threshold must find all, and the lowest one set it.
    assert metrics["valid"]["recall"] < machine.evaluate(valid)["recall"] == 1


def test_a_given_threshold_needs_no_rows_and_serves_the_estimator():
    table = skewed(600)
    model = TextClassifier(target={"threshold": 0.1}).fit(table.text, table.label)
    new = skewed(400, seed=1).text
    assert ((model.predict_proba(new)[:, 1] >= 0.1) == (model.predict(new) == "spam")).all()
    assert (model.predict_proba(new).argmax(axis=1) != (model.predict(new) == "spam")).any()


def test_too_few_positive_rows_are_refused_and_the_advice_works(refused):
    message = refusal(refused, skewed(200), RECALL)
    assert "at least 29 positive rows" in message and not Path("run/model").exists()
    recall = float(message.partition("min_recall: 0")[2].split("`")[0])
    train(skewed(200), {"min_recall": recall})
    assert "`training.solver.out_of_fold: true`" in refusal(refused, skewed(), RECALL, **NETWORK)
    train(skewed(), RECALL, template="ngram_linear", training={"solver": {"out_of_fold": True}})


@pytest.mark.parametrize(
    ("target", "message"),
    [
        (RECALL | {"threshold": 0.2}, "Keep one"),
        (RECALL | {"multi_label": True}, "for one class a row"),
        (RECALL, "Give the target a `positive_label`"),
    ],
)
def test_mistakes(refused, target, message):
    assert message in refusal(refused, skewed(200, 0.5), target)


def test_a_precision_that_hides_the_rare_class_is_warned_of(cli):
    config = config_of(skewed(share=0.03, noise=0.95), {"min_precision": 0.9})
    assert 'of "spam" as another class' in cli("train", "--conf", write("m.json", config)).err


def test_audit_suggests_the_likeliest_label_and_merges_no_two(cli):
    config = write("model.json", config_of(skewed(), RECALL))
    result = cli("audit", "--conf", config, "--out", "audit.tsv")
    assert "Merge" not in result.out
    assert (read_tsv("audit.tsv").suggested == "spam").mean() < 0.1


@pytest.mark.slow
def test_a_search_keeps_the_recall():
    data = {"valid": write("valid.tsv", skewed(seed=2)), "test": write("test.tsv", skewed(seed=1))}
    _, metrics = train(skewed(), RECALL, data=data, auto={"seconds": 3, "pretrained": False})
    assert metrics["leaderboard"][0]["metric"] == "average_precision"
    assert metrics["test"]["recall"] > 0.85


@pytest.mark.parametrize("promise", [{"min_recall": 0.8}, {"min_precision": 0.9}])
def test_a_promise_that_the_test_rows_break_is_warned_of(cli, promise):
    rows = sample("classification")[["text"]].assign(
        is_music=sample("classification").intent == "music"
    )
    keys = {"problem": "classification", "inputs": ["text"], "output": "run"}
    keys["target"] = {"column": "is_music", "positive_label": "True"} | promise
    for is_broken in (False, True):
        test = rows[300:].assign(is_music=rows.is_music[300:] ^ is_broken)
        data = {
            "train": write("a.tsv", rows[:300]),
            "test": write("b.tsv", test),
            "hold_out": False,
        }
        log = cli("train", "--conf", write("m.json", keys | {"data": data}), "--force").err
        assert (f"misses its `{next(iter(promise))}`" in log) == is_broken, log
