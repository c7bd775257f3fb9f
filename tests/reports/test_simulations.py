"""Seeded simulations of each guarantee and interval, also on small and grouped data."""

from functools import partial

import numpy as np
import pytest
from scipy.stats import binom, binomtest

from learningmachine.config.loader import load_config
from learningmachine.model.plan import problems_of
from learningmachine.problems.abstention import Trials
from learningmachine.problems.labels import Labels
from learningmachine.problems.metrics.metric import MetricCollection, find_metric, score_outcomes
from learningmachine.problems.problem import Outcome
from learningmachine.reports.significance import jackknife, margins, share_interval

pytestmark = pytest.mark.slow


def board_of(name, kind="classification"):
    config = load_config({"problem": kind, "data": {}, "inputs": ["text"], "target": "label"})
    problem = problems_of(config)["label"]
    problem.labels = Labels(["0", "1"])
    return partial(MetricCollection, problem, {name: find_metric(name, kind)})


def right_in_groups(random, sizes, accuracy, correlation):
    """Each row's rightness and group. With a correlation of 1, a group is wholly right or wrong."""
    if correlation == 1:
        rates = random.random(len(sizes)) < accuracy
    elif correlation:
        rates = random.beta(*np.array([accuracy, 1 - accuracy]) * (1 / correlation - 1), len(sizes))
    else:
        rates = np.full(len(sizes), accuracy)
    groups = np.repeat(np.arange(len(sizes)), sizes)
    return random.random(len(groups)) < rates[groups], groups


def covers(outcome, groups, board, truth):
    ((low, high),) = margins([outcome], [groups], board).values()
    return low - 1e-9 <= truth - score_outcomes([outcome], board()) <= high + 1e-9


def sizes_of(random, count, size):
    return random.geometric(1 / 10, count) if size == "uneven" else np.full(count, size)


@pytest.mark.parametrize("rows", [1, 20, 33, 50, 100])
def test_on_independent_rows_the_interval_of_accuracy_is_clopper_and_pearsons(rows):
    for errors in {0, 1, rows // 3, rows}:
        outcome = Outcome(np.zeros(rows, int), (np.arange(rows) < errors).astype(int))
        found = margins([outcome], [np.arange(rows)], board_of("accuracy"))["accuracy"]
        exact = binomtest(rows - errors, rows).proportion_ci()
        assert np.add(found, 1 - errors / rows) == pytest.approx(list(exact), abs=1e-6)


@pytest.mark.parametrize("accuracy", [0.5, 0.8, 0.95, 0.99])
def test_that_interval_covers_the_truth_on_20_to_50_rows(accuracy):
    for rows in range(20, 51):
        shares = np.arange(rows + 1) / rows
        low, high = np.array([share_interval(s, s * (1 - s), rows) for s in shares]).T
        chances = binom.pmf(np.arange(rows + 1), rows, accuracy)
        assert chances[(low <= accuracy) & (accuracy <= high)].sum() >= 0.95


@pytest.mark.parametrize(
    ("count", "size", "correlation"),
    [(3, 20, 0.3), (10, 20, 1), (20, 10, 0.3), (20, "uneven", 1), (25, "uneven", 0.3)],
)
def test_the_interval_of_accuracy_covers_the_truth_on_grouped_rows(count, size, correlation):
    random, board, hits = np.random.default_rng(0), board_of("accuracy"), []
    for accuracy in [0.7, 0.95] * 150:
        right, groups = right_in_groups(
            random, sizes_of(random, count, size), accuracy, correlation
        )
        outcome = Outcome(np.zeros(len(right), int), (~right).astype(int))
        hits.append(covers(outcome, groups, board, accuracy))
    assert min(np.mean(hits[::2]), np.mean(hits[1::2])) >= 0.93


@pytest.mark.parametrize("name", ["f1", "recall", "precision", "macro_f1"])
def test_the_intervals_of_a_rare_class_cover_the_truth(name):
    random, board = np.random.default_rng(0), board_of(name)

    def drawn(rows):
        gold = random.random(rows) < 0.12
        predicted = np.where(gold, random.random(rows) < 0.85, random.random(rows) < 0.02)
        return Outcome(gold.astype(int), predicted.astype(int))

    truth = score_outcomes([drawn(10**6)], board())
    assert np.mean([covers(drawn(30), np.arange(30), board, truth) for _ in range(150)]) >= 0.93


@pytest.mark.parametrize("name", ["rmse", "mae", "pearson", "r2"])
@pytest.mark.parametrize("size", [1, 8])
def test_the_intervals_of_numbers_cover_the_truth(name, size):
    random, board = np.random.default_rng(0), board_of(name, "regression")

    def drawn(count):
        gold, shared = (np.repeat(random.normal(size=count), size) for _ in range(2))
        return Outcome(gold, gold + 0.4 * shared + 0.3 * random.normal(size=len(gold)))

    truth, groups = score_outcomes([drawn(10**5)], board()), np.repeat(np.arange(20), size)
    assert np.mean([covers(drawn(20), groups, board, truth) for _ in range(200)]) >= 0.93


def test_a_precision_on_independent_rows_gets_the_exact_binomial_test():
    def is_backed(rows):
        return Trials.of(np.ones(rows), np.ones(rows, bool), np.arange(rows)).threshold(0.95)

    assert is_backed(59) == 1
    assert is_backed(58) is None


@pytest.mark.parametrize(
    ("count", "size", "correlation"),
    [
        *[(count, 20, correlation) for count in (50, 200) for correlation in (0, 0.1, 0.5, 1)],
        *[(300, "uneven", correlation) for correlation in (0.1, 1)],
        (100, 1, 0),
        (1000, 1, 0),
    ],
)
def test_a_precision_just_below_the_wanted_one_passes_one_time_in_ten(count, size, correlation):
    random, passed = np.random.default_rng(0), []
    for _ in range(400):
        right, groups = right_in_groups(random, sizes_of(random, count, size), 0.949, correlation)
        trials = Trials.of(random.random(len(right)).round(2), right, groups)
        passed.append(trials.threshold(0.95) is not None)
    assert np.mean(passed) <= 0.11


def test_two_groups_back_no_precision_and_many_loose_ones_do():
    assert Trials.of(np.ones(80), np.ones(80, bool), np.arange(80) % 2).threshold(0.95) is None
    right, groups = right_in_groups(np.random.default_rng(0), np.full(200, 20), 0.985, 0.05)
    assert Trials.of(np.ones(4000), right, groups).threshold(0.95) == 1


@pytest.mark.parametrize(("count", "size"), [(2, 40), (4, 20), (12, 20), (15, "uneven")])
def test_equally_good_models_are_seldom_called_different_on_grouped_rows(count, size):
    random, board, alarms = np.random.default_rng(0), board_of("accuracy"), []
    for _ in range(300):
        sizes, sides = sizes_of(random, count, size), []
        for _ in range(2):
            right, groups = right_in_groups(random, sizes, 0.8, 0.6)
            sides.append(([Outcome(np.zeros(len(right), int), (~right).astype(int))], board))
        first, second = (score_outcomes(outcomes, board()) for outcomes, _ in sides)
        alarms.append(jackknife(sides, [groups], second - first).p_value < 0.05)
    assert np.mean(alarms) <= 0.07
