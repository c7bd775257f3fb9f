"""Ordered labels."""

import json
from pathlib import Path

import pytest
from sklearn.metrics import cohen_kappa_score

from learningmachine import LearningMachine
from learningmachine.estimators import TextClassifier
from tests.problems.classes.tickets import NETWORK, rated, refusal, texts_for, train
from tests.support import write

WORDS = ["very low", "low", "medium", "high", "very high"]


def in_words(table):
    return table.assign(label=[WORDS[stars - 1] for stars in table.label])


@pytest.mark.parametrize("keys", [{}, NETWORK], ids=["solver", "network"])
def test_an_order_beats_classes_and_its_scores_are_right(keys, cli):
    test = rated(seed=1)
    keys = keys | {"data": {"test": write("test.tsv", test)}}
    as_classes = train(rated(), {}, metrics=["qwk"], **keys)[1]["test"]["qwk"]
    machine, metrics = train(rated(), {"ordered": True}, **keys)
    answers = machine.predict(test, probabilities=True)
    stars, scores = answers.prediction.astype(int), metrics["test"]
    assert next(iter(scores)) == "qwk" and scores["qwk"] > as_classes
    assert scores["qwk"] == pytest.approx(cohen_kappa_score(test.label, stars, weights="quadratic"))
    assert scores["mae"] == pytest.approx(abs(stars - test.label).mean())
    assert scores["within_one"] == pytest.approx((abs(stars - test.label) <= 1).mean())
    assert all(
        row["confidence"] == row[f"confidence@{row['prediction']}"] for _, row in answers.iterrows()
    )
    cli("export", "--model", "run", "--out", "export")
    assert LearningMachine.load("export").predict(test).prediction.equals(answers.prediction)


def test_words_in_the_order_of_labels_do_as_numbers_do():
    _, of_numbers = train(rated(), {"ordered": True}, data={"valid": write("v.tsv", rated(seed=1))})
    data = {"valid": write("v.tsv", in_words(rated(seed=1)))}
    _, of_words = train(in_words(rated()), {"ordered": True, "labels": WORDS}, data=data)
    assert of_words["valid"] == pytest.approx(of_numbers["valid"])


def test_numbers_are_sorted_by_value_and_the_estimator_keeps_their_type():
    table = rated()
    model = TextClassifier(target={"ordered": True}).fit(table.text, 5 * table.label - 10)
    test = rated(seed=1)
    assert (
        cohen_kappa_score(5 * test.label - 10, model.predict(test.text), weights="quadratic") > 0.5
    )


def test_the_first_metric_decides_how_a_label_is_chosen():
    data = {"test": write("test.tsv", rated(2000, seed=1))}
    scores = {
        first: train(rated(), {"ordered": True}, metrics=[first, second], data=data)[1]["test"]
        for first, second in (("qwk", "mae"), ("mae", "qwk"))
    }
    assert (
        scores["qwk"]["qwk"] > scores["mae"]["qwk"] and scores["mae"]["mae"] < scores["qwk"]["mae"]
    )


@pytest.mark.parametrize(
    ("target", "keys", "message"),
    [
        ({"ordered": True}, {}, "is no number, so it has no place in the order"),
        ({"ordered": True, "labels": WORDS[1:]}, {}, "is not among the target's `labels`"),
        ({}, {"metrics": ["qwk"]}, "`ordered: true`"),
        ({"ordered": True, "levels": "/"}, {}, "Keep one"),
    ],
)
def test_mistakes(refused, target, keys, message):
    assert message in refusal(refused, in_words(rated(60)), target, **keys)


def test_init_proposes_an_order_for_ratings_but_not_for_class_numbers(cli):
    def proposal(table, target="label"):
        cli("init", write("rows.tsv", table), "--target", target, "--out", "m.json", "--force")
        return json.loads(Path("m.json").read_text())["target"]

    table = rated(2000)
    assert proposal(table) == {"column": "label", "ordered": True}
    assert proposal(table.assign(text=texts_for(table.label))) == "label"
    assert proposal(table[:30].rename(columns={"label": "stars"}), "stars")["ordered"]
    assert proposal(in_words(table[:60]))["labels"] == WORDS
