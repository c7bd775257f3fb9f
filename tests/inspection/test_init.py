import re
from pathlib import Path

import pandas as pd
import pytest
import yaml

from learningmachine.datasets.catalog import catalog, fetch
from learningmachine.inspection.proposal import propose
from tests.support import KINDS, config_for, sample, stored, write

pytestmark = pytest.mark.slow

QUICK = ("--set", "training.max_steps=2", "training.report=false")


@pytest.mark.parametrize("kind", KINDS)
def test_what_init_writes_trains(cli, kind):
    expected, table = config_for(kind), sample(kind)
    target = expected["target"] if isinstance(expected["target"], str) else "topics"
    path = write("data/rows.tsv", table[[*expected["inputs"], target]][:120])
    assert cli("init", path, "--target", target.upper(), "--out", "here/c.yaml").status == 0
    config = yaml.safe_load(Path("here/c.yaml").read_text())
    assert (config["problem"], list(config["inputs"])) == (expected["problem"], expected["inputs"])
    assert ("multi_label" in config["target"]) == (kind == "multi_label")
    assert config["data"] == {"train": "../data/rows.tsv"}
    assert cli("train", "--conf", "here/c.yaml", *QUICK).status == 0
    assert Path(
        "here", Path("here/c.yaml").read_text().partition("\n")[0].partition("=")[2]
    ).exists()


def messy(start=0):
    table = sample("classification")[["text", "intent"]][start : start + 200]
    rows = range(len(table))
    return table.assign(
        number=rows,
        ticket=[f"T{row * 7919 % 1000:04}" for row in rows],
        shop=["north", "south", "west"] * 66 + ["", ""],
        price=[str(row * 37 % 101 / 10) for row in rows],
        queue=table.intent.str.upper() + "_desk",
        blank="",
        weight=["n/a", *(str(row % 9) for row in rows[1:])],
    ).rename(columns={"shop": "shop: #1\u2028x"})


def test_side_columns_are_typed_and_others_are_left_out_with_a_reason(cli):
    out = cli(
        "init", write("rows.csv", messy().to_csv(index=False, sep=";")), "--target", "intent"
    ).out
    assert yaml.safe_load(out)["inputs"] == {"text": {}}
    write("model.yaml", re.sub(r"# (?=\S.*: \{)", "", out))
    inputs = {"text": {}, "shop: #1\u2028x": {"type": "category"}}
    inputs |= {"price": {"type": "number"}, "weight": {"type": "number"}}
    assert yaml.safe_load(Path("model.yaml").read_text())["inputs"] == inputs
    reasons = {
        "number": "an id",
        "ticket": "an id",
        "queue": "away",
        "blank": "every row",
    }
    for column, reason in reasons.items():
        assert reason in next(line for line in out.splitlines() if f'Left out "{column}"' in line)
    assert cli("train", "--conf", "model.yaml", *QUICK).status == 0


def test_train_takes_a_table(cli):
    write("shop.tsv", messy())
    result = cli("train", "--data", "shop.tsv", "--target", "intent", *QUICK)
    assert result.status == 0
    assert 'Left out "queue": it gives "intent" away' in result.err
    assert "queue" not in stored("runs/shop")["config"]["inputs"]
    new = write("new.tsv", messy(200))
    assert cli("test", "--conf", "runs/shop/config.yaml", "--data", new).status == 0


def test_mistakes(cli, refused):
    write("rows.tsv", messy())
    assert 'Did you mean "intent"?' in refused("init", "rows.tsv", "--target", "intnet")
    assert "nothing to learn" in refused("init", "rows.tsv", "--target", "blank")
    assert "this is an input" in refused(
        "init", "rows.tsv", "--target=intent", "--out=rows.tsv", "--force"
    )
    write("model.yaml", "mine")
    assert "--force" in refused("init", "rows.tsv", "--target", "intent")
    assert "go together" in refused("train", "--data", "rows.tsv")
    write(
        "old.tsv",
        pd.DataFrame({"text": ["é à", "ü ö"], "label": ["a", "b"]})
        .to_csv(index=False)
        .encode("cp1252"),
    )
    assert "data.encoding" in refused("init", "old.tsv", "--target=label", "--force")
    assert (
        "cp1252"
        in cli("init", "old.tsv", "--target=label", "--force", "--set", "data.encoding=cp1252").out
    )


@pytest.mark.parametrize("name", catalog())
def test_each_public_set_gets_its_problem(name, public_data):
    entry = catalog()[name]
    fetch(entry, Path(), public_data)
    for stem in entry.configs:
        given = yaml.safe_load(Path(f"{stem}.yaml").read_text())
        target = given.get("target", {})
        if isinstance(target, dict) and "from_columns" in target:  # which only a person can know
            target = given["target"] = target["from_columns"][-1]
        names = list(
            given.get("targets") or [target if isinstance(target, str) else target["column"]]
        )
        config = propose(Path(given["data"]["train"]), names, None, {}).config
        for key in ("problem", "target", "targets"):
            assert config.get(key) == given.get(key)
        assert list(config["inputs"])[: len(given["inputs"])] == list(given["inputs"])


def test_rows_that_alternate_are_sampled_fairly():
    path = write(
        "a.tsv",
        "text\tzip\tlabel\n"
        + "a b\t01234\tpos\nc d\t01234\tneg\na c\t20095\tpos\nb d\t20095\tneg\n" * 5001,
    )
    config, _ = propose(path, ["label"], None, {})
    assert config["problem"] == "classification"
    assert config["inputs"]["zip"] == {"type": "category"}  # and not the same in every row


def test_a_run_from_a_table_keeps_its_config_true_and_its_table_safe(cli, refused):
    write("shop.tsv", messy())
    for target in ("price", "intent"):
        cli("train", "--data", "shop.tsv", "--target", target, "--force", *QUICK)
    config = yaml.safe_load(Path("runs/shop/config.yaml").read_text())
    assert (list(config["targets"]), config["training"]["max_steps"]) == (["intent"], 2)
    predict = ["predict", "--model", "runs/shop", "--data", write("new.tsv", messy()), "--out"]
    assert "a file of this name" in refused(*predict, "shop.tsv")
    assert cli(*predict, "out/shop.tsv").status == cli(*predict, "out/shop.tsv").status == 0


@pytest.mark.parametrize("pattern", ["{}%", "2.8{},43", "$ {}.50", "1,2{}.5"])
def test_numbers_with_units_or_marks_are_named(pattern, cli, refused):
    table = sample("classification")[:60].assign(price=[pattern.format(n) for n in range(10, 70)])
    path, example = write("t.tsv", table), f'numbers like "{pattern.format(10)}"'
    assert example in refused("init", path, "--target", "price")
    assert f'Left out "price": it has {example}' in cli("init", path, "--target", "intent").out


def test_dates_are_left_out(cli):
    table = sample("classification")[:60].assign(day=["2024-01-02", "3.4.2024 10:30"] * 30)
    assert 'Left out "day"' in cli("init", write("t.tsv", table), "--target", "intent").out


@pytest.mark.parametrize(
    "codes", [["1.1", "1.10", "1.2", "2.1"], [f"{3 * number:03}" for number in range(15)]]
)
def test_codes_are_classes_and_no_amounts(cli, codes):
    rows = sample("classification")[:120][["text"]]
    write("rows.tsv", rows.assign(label=codes * (120 // len(codes))))
    assert cli("init", "rows.tsv", "--target", "label").status == 0
    assert "problem: classification" in Path("model.yaml").read_text()
