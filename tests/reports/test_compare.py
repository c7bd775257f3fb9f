import json
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from benchmarks.trust import false_alarms
from learningmachine import LearningMachine
from learningmachine.problems.metrics.metric import MetricCollection, find_metric
from learningmachine.problems.problem import Outcome
from learningmachine.reports import significance
from tests.browser import MARKUP, opened
from tests.support import KINDS, sample, stored_fixture, trained, write

ROWS = sample("classification").replace({"music": MARKUP})


def test_the_jackknife_of_a_mean_is_the_paired_t_test():
    errors = abs(np.random.default_rng(0).normal(size=(2, 100))) + np.array([[0], [0.2]])
    metrics = {"mae": find_metric("mae", "regression")}
    sides = [([Outcome(0 * own, own)], lambda: MetricCollection(None, metrics)) for own in errors]
    ours, theirs = (
        significance.jackknife(sides, [np.arange(100)], np.diff(errors.mean(axis=1))[0]),
        stats.ttest_rel(*errors[::-1]),
    )
    assert ours.p_value == pytest.approx(theirs.pvalue)
    assert ours.interval == pytest.approx(list(theirs.confidence_interval()))


def test_equal_models_are_called_different_about_once_in_twenty():
    share = float(false_alarms("accuracy", 500, 1500).split(" in ")[1].split("%")[0])
    assert 3.5 < share < 6.5


@pytest.fixture
def models():
    """The older one lacks a class, and may have no other."""
    old = ROWS[:250][ROWS.intent[:250] != MARKUP]
    target = {"column": "intent", "labels": sorted(set(old.intent))}
    trained(
        "classification",
        data={"train": write("old.tsv", old)},
        target=target,
        template="linear",
        output="old",
    )
    trained(
        "classification",
        data={"train": write("new.tsv", ROWS[:250])},
        template="linear",
        output="new",
    )
    test = ROWS[250:].copy()
    test.iloc[0, test.columns.get_loc("intent")] = ""
    return write("test.tsv", test)


def test_a_new_class_is_counted_row_by_row(cli, models):
    found = json.loads(cli("compare", "old", "new", "--data", models, "--json").out)
    old, new = (
        LearningMachine.load(n).predict(ROWS[251:]).prediction == ROWS.intent[251:]
        for n in ("old", "new")
    )
    assert found["scores"] == pytest.approx([old.mean(), new.mean()])
    assert (found["fixed"], found["broken"]) == ((new & ~old).sum(), (old & ~new).sum())
    assert found["p_value"] < 0.001
    assert 0 < found["interval"][0] < found["difference"] < found["interval"][1]
    assert found["verdict"].startswith("new is better than old")
    back = cli("compare", "new", "old", "--data", models, "--metric", "macro_f1").out
    assert back.startswith("old is worse than new: its macro_f1")
    assert "onerror" in back.splitlines()[4]


@pytest.mark.slow
def test_the_page_shows_rows_as_text(cli, models):
    assert cli("compare", "new", "old", "--data", models, "--out", "page.html").status == 0
    with opened(Path("page.html").absolute().as_uri()) as page:
        assert "worse" in page.inner_text(".verdict")
        assert MARKUP in page.inner_text(".mistake >> nth=0")


@pytest.mark.parametrize("kind", KINDS)
def test_a_model_is_as_good_as_itself(cli, kind):
    arguments = [stored_fixture(kind)] * 2 + ["--data", write("r.tsv", sample(kind)[:30])]
    found = json.loads(cli("compare", *arguments, "--json", "--out", "page.html").out)
    assert [found[key] for key in ("difference", "fixed", "broken", "worse")] == [0, 0, 0, []]
    assert found["p_value"] == 1


def test_mistakes(cli, refused, models):
    assert "two models of one target" in refused(
        "compare", "old", stored_fixture("tagging"), "--data", models
    )
    assert "no metric" in refused("compare", "old", "new", "--data", models, "--metric", "rmse")
    assert "Name a file" in refused("compare", "old", "new", "--data", "-")
    assert "leave out 245 of its 250 rows" in cli("compare", "old", "new", "--data", "new.tsv").err


def test_a_label_that_was_added_shows_as_a_gain(cli, models):
    result = cli("compare", "old", "new", "--data", models, "--json")
    assert json.loads(result.out)["better"][0]["label"] == MARKUP
    (lacking,) = [line for line in result.err.splitlines() if "training lacked" in line]
    assert "For old: " in lacking
    assert "no difference" in cli("compare", "new", "new", "--data", models).out


@pytest.mark.parametrize("rows", [1, 3, 5, 30])
def test_an_interval_is_possible_and_agrees_with_a_verdict_of_luck(rows):
    for fixed in range(rows + 1):
        (low, high), p_value = significance.mcnemar(fixed, 0, rows)
        assert -1 <= low <= high <= 1
        assert p_value < 0.05 or low <= 0
