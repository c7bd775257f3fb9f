import json
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from learningmachine import LearningMachine
from learningmachine.problems.metrics.metric import MetricCollection, find_metric
from learningmachine.problems.problem import Outcome
from learningmachine.reports import tables
from learningmachine.reports.side_by_side import differences
from learningmachine.reports.significance import margins
from tests.browser import MARKUP, opened
from tests.support import KINDS, SMALL_TAGGER, config_for, plain_config, sample, trained, write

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
        drawn = page.eval_on_selector_all("img", "all => all.map(i => i.naturalWidth > 0)")
        assert len(drawn) >= 4 and all(drawn)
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
    found = margins([outcome], [np.arange(4000)], lambda: MetricCollection(None, metrics))
    low, high = found["accuracy"]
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
        lines = page.inner_text("table.settings").split("\n")
    assert [line for line in lines if line.strip()][:5] == [
        "slow",
        "quick <b>",
        "training.optimizer.lr",
        "0.001",
        "0.02",
    ]
    assert "no run here" in refused("report", "nowhere")
    assert ".html" in refused("report", "slow", "--out", "held.tsv")


BROKEN_NAMES = """all => all.filter(name => name.textContent.length < 50
    && name.getBoundingClientRect().height > 30).map(name => name.textContent)"""
OVERFLOW = "document.documentElement.scrollWidth - innerWidth"


def address(path="run/report.html"):
    return Path(path).absolute().as_uri()


def linear_run(output, rows, **keys):
    data = {"train": write(f"{output}.tsv", rows)} | keys.pop("data", {})
    return trained(
        "classification", data=data, template="linear", output=output, training=REPORT, **keys
    )


@pytest.mark.parametrize("width", [1280, 375])
def test_long_names_fit_and_the_page_opens_with_its_verdict(width):
    rows = sample("classification")
    rows["intent"] = "lost_or_stolen_card_" + rows.intent + np.tile(["", "", "", "_abroad"], 100)
    linear_run("run", rows)
    with opened(address(), width) as page:
        # On a phone they wrap, so that the numbers beside them stay in view.
        assert bool(page.eval_on_selector_all(".name", BROKEN_NAMES)) == (width == 375)
        assert page.locator(".name").count() > 10
        assert page.evaluate(OVERFLOW) <= 0
        assert re.match(
            r"It gets [\d.]+% of the rows right, on 40 validation rows", page.inner_text(".verdict")
        )
        assert "a linear model's accuracy went from" in page.inner_text(".steps")


def test_six_digit_numbers_are_written_out():
    rows = sample("regression")
    rows["stars"] = rows.stars.astype(float) * 100_100
    trained("regression", data={"train": write("r.tsv", rows)}, template="linear", training=REPORT)
    with opened(address(), 375) as page:
        text = page.inner_text("body")
        assert re.search(r"labelled \d{3},\d{3},", text) and "e+" not in text
        assert page.evaluate(OVERFLOW) <= 0


def test_only_a_taggers_wrong_spans_have_a_colour():
    rows = sample("tagging")
    test = rows[rows.slots.str.contains("B-city.*B-day")][:1]
    data = {
        "train": write("a.tsv", rows[rows.text != test.text.item()]),
        "test": write("b.tsv", test.replace("-day", "-time", regex=True)),
    }
    trained(
        "tagging",
        data=data,
        epochs=6,
        architecture=SMALL_TAGGER["architecture"],
        training=SMALL_TAGGER["training"] | REPORT,
    )
    with opened(address()) as page:
        assert page.locator("mark.agreed small").all_inner_texts() == ["city", "city"]
        assert page.locator("mark:not(.agreed) small").all_inner_texts() == ["time", "day"]


def test_thresholds_of_a_confident_model_differ():
    coverage = [[0.25, 1, 0.999999], [0.5, 1, 0.99997], [0.75, 1, 0.9996], [1, 0.9, 0.4]]
    assert [own[2] for own in tables.thresholds(coverage)] == [
        "0.99999",
        "0.99997",
        "0.99960",
        "0.40000",
    ]


def test_only_runs_on_the_same_rows_have_a_winner(cli):
    rows = sample("classification")
    same = {"test": write("test.tsv", rows[300:])}
    linear_run("few", rows[:12], data=same)
    linear_run("many", rows[:300], data={"test": write("shuffled.tsv", rows[300:][::-1])})
    linear_run("other", rows[:300])
    assert (
        cli(
            "train",
            "--conf",
            write("c.json", config_for("classification", template="linear", training=REPORT)),
            "--folds",
            2,
        ).status
        == 0
    )
    for runs in (["few", "many"], ["many", "other"], ["many", "run"], ["run"]):
        assert cli("report", *runs, "--out", f"{runs[-1]}.html").status == 0
    with opened(address("many.html"), 375) as page:
        assert re.match(
            r"many leads: its accuracy is .* higher than that of few", page.inner_text(".verdict")
        )
        assert page.evaluate(OVERFLOW) <= 0
    other = Path("other.html").read_text()
    assert "The data differs" in other and " leads" not in other
    assert "Each fold" in Path("run.html").read_text()


def test_a_retrieval_report_ranks_the_candidates():
    pairs = pd.DataFrame(
        {"question": ["red fox", "blue owl"], "answer": [f"an owl {MARKUP}", "a red fox"]}
    )
    keys = {"problem": "retrieval", "inputs": ["question"], "target": "answer", "output": "run"}
    LearningMachine(keys | {"data": {"train": write("p.tsv", pairs)}}).train()
    with opened(address()) as page:
        first, second = page.locator(".mistake >> nth=0").locator("li").all_inner_texts()
        assert first.startswith("a red fox") and second == f"an owl {MARKUP} the right answer"


def test_a_setting_that_tells_two_runs_apart_shows_beside_a_third_that_lacks_it():
    solvers = [None, {"c": 1}, {"c": 2}]
    found = differences([{"architecture": [], "training": {"solver": own}} for own in solvers])
    assert found == {"training.solver.c": ["\N{EN DASH}", "1", "2"]}
