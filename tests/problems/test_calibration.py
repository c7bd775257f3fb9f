"""The temperature of a classifier, and its calibration error."""

import numpy as np
import pytest

from learningmachine import LearningMachine
from learningmachine.problems.labels import softmax
from learningmachine.problems.metrics.classes import _overconfidence, expected_calibration_error
from learningmachine.problems.problem import Outcome
from tests.support import config_for, sample, stored, trained, unfitted


def test_the_calibration_error_by_hand():
    confidences = np.array([0.9, 0.9, 0.55, 0.55, 1.0])
    outcome = Outcome(
        np.array([0, 1, 0, 0, 0]), np.zeros(5), np.stack([confidences, 1 - confidences], 1)
    )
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
    assert machine.evaluate(rows)["loss"] == pytest.approx(loss, abs=0.01)
