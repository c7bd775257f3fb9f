import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from learningmachine.problems.metrics.metric import MetricCollection, find_metric
from learningmachine.problems.problem import Outcome
from learningmachine.reports import tables
from learningmachine.reports.verdict import margins
from tests.browser import MARKUP, opened
from tests.support import KINDS, config_for, plain_config, sample, trained, write

pytestmark = pytest.mark.slow

REPORT = {"report": True}


def evidence(folder="run"):
    return next(iter(json.loads(Path(folder, "report.json").read_text())["targets"].values()))


def with_markup(kind):
    """The sample data, with markup in each text, in a label and in the columns' names."""
    config, table = config_for(kind, training=REPORT), sample(kind)
    target = config["target"] if isinstance(config["target"], str) else config["target"]["column"]
    token = MARKUP.replace(" ", "/")
    table[config["inputs"][-1]] += f" {token}"
    if kind == "tagging":
        table[target] += f" B-{token}"
    elif kind in ("classification", "multi_label", "seq2seq"):
        table.loc[::3, target] = token
    names = {name: f"{name}{token}" for name in (*config["inputs"], target)}
    config["data"]["train"] = write(
        "rows.jsonl", table[:100].rename(columns=names).to_json(orient="records", lines=True)
    )
    config["inputs"] = [names[name] for name in config["inputs"]]
    config["target"] = {"column": names[target]} | (
        {"multi_label": True} if kind == "multi_label" else {}
    )
    return config, token


@pytest.mark.parametrize("kind", KINDS)
def test_the_page_loads_nothing_and_keeps_text_as_text(cli, kind):
    config, token = with_markup(kind)
    assert cli("train", "--conf", write("c.json", config)).status == 0
    with opened(Path("run/report.html").absolute().as_uri()) as page:
        assert token in page.inner_text("p.note >> nth=0")
        assert token in page.inner_text(".mistake >> nth=0")
        assert (
            page.eval_on_selector_all("img", "all => all.map(i => i.naturalWidth > 0)")
            == [True] * 4
        )
        assert page.locator("svg g.layer").count() > 2
        assert page.locator(".mistake .labelled mark").count() or kind not in ("tagging", "mrc")


def test_a_planted_label_error_comes_first():
    table = sample("classification")
    test = table[300:].copy()
    test.iloc[7, test.columns.get_loc("intent")] = next(
        n for n in table.intent if n != test.intent.iloc[7]
    )
    data = {"train": write("a.tsv", table[:300]), "test": write("b.tsv", test)}
    trained("classification", data=data, epochs=5, training=REPORT)
    found = evidence()
    assert found["mistakes"][0]["place"] == "b.tsv:9"
    assert sum(count for *_, count in found["confusions"]) == found["rows"] == 100
    commonest = table[:300].intent.value_counts().index[0]
    assert found["trivial"]["scores"]["accuracy"] == pytest.approx(
        (test.intent == commonest).mean()
    )


def test_an_interval_is_as_wide_as_the_binomial_one():
    right = np.random.default_rng(1).random(4000) < 0.8
    outcome = Outcome(np.zeros(4000, int), np.where(right, 0, 1))
    metrics = {"accuracy": find_metric("accuracy", "classification")}
    low, high = margins([outcome], lambda: MetricCollection(None, metrics))["accuracy"]
    assert high - low == pytest.approx(2 * 1.96 * (0.8 * 0.2 / 4000) ** 0.5, rel=0.25)


def test_scores_for_each_label():
    rows = tables.per_class([["a", "a", 3], ["a", "b", 1], [None, "a", 2], ["b", None, 1]])
    assert [tuple(row.values()) for row in rows] == [("b", 1, 0, 0, 0), ("a", 4, 0.6, 0.75, 6 / 9)]


def test_runs_are_compared_without_their_data(cli, refused):
    for name, rate in (("slow", 0.001), ("quick <b>", 0.02)):
        config = plain_config(output=name, optimizer={"lr": rate}, report=name == "slow")
        cli("train", "--conf", write("c.json", config))
    page = Path("slow/report.html").read_bytes()
    Path("few.tsv").unlink()
    shutil.rmtree("slow/cache")
    assert cli("report", "slow").status == cli("report", "quick <b>").status == 0
    assert Path("slow/report.html").read_bytes() == page
    assert cli("report", "slow", "quick <b>").out == "comparison.html\n"
    with opened(Path("comparison.html").absolute().as_uri()) as page:
        lines = page.inner_text("table >> nth=-1").split("\n")
    assert [line.split("\t")[-2:] for line in lines if line][:2] == [
        ["slow", "quick <b>"],
        ["0.001", "0.02"],
    ]
    assert "no run here" in refused("report", "nowhere")
    assert ".html" in refused("report", "slow", "--out", "held.tsv")
