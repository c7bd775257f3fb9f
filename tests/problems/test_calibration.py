"""The temperature of a classifier, its calibration error, and the confidence of label sets."""

import numpy as np
import pytest

from learningmachine import LearningMachine
from learningmachine.data.arrays import Ragged
from learningmachine.problems.labels import sigmoid, softmax
from learningmachine.problems.metrics.classes import _overconfidence, expected_calibration_error
from learningmachine.problems.multi_label import LabelSets
from learningmachine.problems.problem import Outcome, PredictOptions
from tests.support import config_for, sample, stored, trained, unfitted


def test_the_calibration_error_by_hand():
    confidences = np.array([0.9, 0.9, 0.55, 0.55, 1.0])
    outcome = Outcome(np.array([0, 1, 0, 0, 0]), np.zeros(5), confidences=confidences)
    assert expected_calibration_error(_overconfidence(outcome)) == pytest.approx((0.8 + 0.9) / 5)


@pytest.mark.parametrize("temperature", [0.5, 3])
def test_the_true_temperature_is_found(temperature):
    random = np.random.default_rng(0)
    scores = 2 * random.normal(size=(4000, 3))
    gold = (scores + random.gumbel(size=scores.shape)).argmax(axis=1)
    problem = unfitted(config_for("classification")).problems["intent"]
    problem.restore({"labels": list("abc"), "temperature": 1})
    found = problem.calibrate([(gold, softmax(scores * temperature))])["temperature"]
    assert found == pytest.approx(temperature, rel=0.08)


@pytest.mark.slow
def test_the_stored_temperature_shapes_the_confidences():
    rows = sample("classification")[:20]
    trained("classification", training={"optimizer": {"lr": 0.002}}, blend=[])
    machine = LearningMachine.load("run")
    predicted = machine.predict(rows, probabilities=True).filter(like="@")
    temperature = stored()["targets"]["intent"]["temperature"]
    assert temperature < 1  # every validation row is right, and the model is not yet sure
    raw = predicted.to_numpy() ** temperature
    gold = [list(predicted).index(f"confidence@{label}") for label in rows.intent]
    loss = -np.log(raw[range(20), gold] / raw.sum(axis=1)).mean()
    assert machine.evaluate(rows, keep_seen=True)["loss"] == pytest.approx(loss, abs=0.01)


def label_sets(count, labels=6, seed=0):
    """Return sets in which the first two labels go together, and each label's true log-odds."""
    random = np.random.default_rng(seed)
    odds = 3 * random.normal(size=(count, labels)) - 2
    gold = random.random(odds.shape) < sigmoid(odds)
    odds[:, 1], gold[:, 1] = odds[:, 0], gold[:, 0]
    ids = Ragged.from_lists([np.flatnonzero(row).tolist() for row in gold])
    return LabelSets(ids, np.ones(count, bool)), odds


def multi_label(labels=6, **state):
    (problem,) = unfitted(config_for("multi_label")).problems.values()
    names = [f"label{number:02}" for number in range(labels)]
    problem.restore({"labels": names, "thresholds": [0.5] * labels, "at_least_one": False} | state)
    return problem


def answers_of(problem, gold, probabilities):
    outcome = problem.outcome(gold, probabilities)
    confidences = problem.render(probabilities, None, PredictOptions())["confidence"]
    return np.array(confidences), (outcome.gold == outcome.predicted).all(axis=1)


@pytest.mark.parametrize("sharpness", [0.6, 1, 2])
def test_a_multi_label_confidence_is_the_chance_that_the_whole_set_is_right(sharpness):
    (valid, valid_odds), (test, odds) = label_sets(1500), label_sets(4000, seed=1)
    problem = multi_label(**multi_label().calibrate([(valid, sigmoid(sharpness * valid_odds))]))
    confidences, right = answers_of(problem, test, sigmoid(sharpness * odds))
    for third in np.array_split(np.argsort(confidences), 3):
        assert confidences[third].mean() == pytest.approx(right[third].mean(), abs=0.06)


def test_a_handful_of_rows_moves_no_threshold_far():
    for seed in range(10):
        gold, odds = label_sets(4, labels=20, seed=seed)
        noise = np.random.default_rng(seed).normal(size=odds.shape)
        found = multi_label(20).calibrate([(gold, sigmoid(odds / 4 + noise / 2 - 2))])
        assert min(found["thresholds"]) > 0.05


def test_an_earlier_multi_label_model_keeps_the_confidence_of_its_weakest_label():
    probabilities = np.array([[0.9, 0.6, 0.4], [0.1, 0.3, 0.2]])
    found = multi_label(3).render(probabilities, None, PredictOptions())
    assert found["confidence"] == [0.6, 0.7]


def test_the_scale_of_a_multi_label_confidence_is_stored():
    machine = LearningMachine(config_for("multi_label", template="linear"))
    machine.train()
    (state,) = stored()["targets"].values()
    assert state["confidence_scale"] != [1, 0]
    rows = sample("multi_label")
    assert LearningMachine.load("run").predict(rows).equals(machine.predict(rows))
