"""Every way of splitting keeps groups and copies of a text on one side."""

import json
import random
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from learningmachine import Callback, LearningMachine
from learningmachine.config.loader import load_config
from learningmachine.data.row_keys import linked_groups
from learningmachine.dataset import split as splitting
from learningmachine.dataset.dataset import prepare
from learningmachine.dataset.setup import set_up
from learningmachine.dataset.split import TEST, TRAIN, VALID, Split, deal_folds, hold_out
from learningmachine.model.plan import plan_of
from tests.support import config_for, plain_config, read_tsv, sample, weight_bytes, write

WORDS = [f"{a}{b}{c}" for a in "bdfgklmnprst" for b in "aeiou" for c in "bdgkmnrs"]


def random_text(chance, length=6):
    return " ".join(chance.sample(WORDS, length))


def tangled_rows(seed):
    """Rows with copies in other cases, two kinds of group, gaps, and skewed labels."""
    chance = random.Random(seed)
    texts = [random_text(chance) for _ in range(chance.randint(150, 400))]
    spellings = [str, str.upper, lambda text: f" {text.replace(' ', '  ')}"]
    return pd.DataFrame(
        {
            "text": chance.choice(spellings)(chance.choice(texts)),
            "label": chance.choices("abcd", [20, 8, 3, 1])[0],
            "doc": chance.choice(["", "", "", f"d{chance.randrange(40)}"]),
            "query": chance.choice(["", "", "", "", f"d{chance.randrange(30)}"]),
        }
        for _ in range(chance.randint(60, 120))
    )


def assert_nothing_is_on_two_sides(rows, sides):
    keys = [rows.text.str.lower().str.split().str.join(" "), rows.doc, rows["query"]]
    for key in keys:
        assert (pd.Series(sides)[key != ""].groupby(key).nunique() == 1).all()


def task(rows, **data):
    data = {"train": write("rows.tsv", rows), **data}
    keys = {"problem": "classification", "inputs": ["text"], "target": "label", "output": "run"}
    return keys | {"data": data, "template": "linear"}


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize(
    "way", [{}, {"fold": [2, 3]}, {"hold_out": False}, {"hold_out": False, "fold": [1, 4]}], ids=str
)
def test_no_group_and_no_two_copies_lie_on_both_sides(way, seed, monkeypatch):
    monkeypatch.setattr("learningmachine.data.tables.reader.CHUNK_ROWS", 17)
    config = task(rows := tangled_rows(seed), group_by="doc", **way)
    config |= {"target": {"column": "label", "group_by": "query"}, "training": {"seed": seed}}
    data = prepare(set_up(plan_of(load_config(config))), Path("cache"))
    split = data.split
    assert_nothing_is_on_two_sides(rows, split.roles * 100 + split.folds)
    assert (VALID in split.roles) == way.get("hold_out", True)
    assert (TEST in split.roles) == ("fold" in way)
    assert len(set(split.folds[split.roles == TRAIN])) == 5
    assert set(rows.label[split.roles == TRAIN]) == set(rows.label[split.roles != TEST])
    # The sets hold the very rows that the split names.
    for role, stored in ((VALID, data.holds_out and data.valid), (TEST, data.test)):
        lines = [line for table in stored.tables() for line in table.lines] if stored else []
        assert lines == list(np.flatnonzero(split.roles == role) + 2)
    assert len(data.train.sizes) == (split.roles == TRAIN).sum()


@pytest.mark.parametrize("seed", range(20))
def test_linked_groups_are_those_of_a_search_by_hand(seed):
    keys = np.random.default_rng(seed).integers(0, 60, (40, seed % 3 + 1)) * (seed % 4 + 1)
    groups = [{row} for row in range(len(keys))]
    for one in range(len(keys)):
        for other in range(one):
            if set(keys[one]) & set(keys[other]) - {0}:
                joined = groups[one] | groups[other]
                groups = [joined if row in joined else old for row, old in enumerate(groups)]
    leaders = [min(group) for group in groups]
    assert list(linked_groups(keys)) == [sorted(set(leaders)).index(n) for n in leaders]


def test_a_tenth_of_each_class_is_held_out_and_folds_are_even():
    strata = np.repeat([5, 6, 7], [500, 90, 1])
    held = hold_out(strata, np.arange(591), seed=3)
    assert [held[strata == n].sum() for n in (5, 6, 7)] == [50, 9, 0]
    folds = deal_folds(strata, np.arange(591), 3, 5)
    assert list(np.bincount(folds[strata == 6])) == [18] * 5


@pytest.mark.parametrize("seed", range(10))
def test_a_text_that_fills_half_the_table_is_never_held_out(seed):
    groups = np.append(np.zeros(30, int), np.arange(1, 31))
    assert hold_out(np.zeros(60, int), groups, seed).sum() == 6


def twice_with_random_labels(copy=str):
    chance = random.Random(0)
    rows = [(random_text(chance), chance.choice("abcd"), number) for number in range(300)]
    rows += [(copy(text), label, number + 300) for text, label, number in rows]
    return pd.DataFrame(rows, columns=["text", "label", "query"])


@pytest.mark.parametrize("way", ["hold-out", "capitals", "folds", "out of fold"])
def test_random_labels_on_repeated_texts_score_by_chance(way, cli):
    config = task(twice_with_random_labels(str.upper if way == "capitals" else str))
    if way == "out of fold":  # with groups of the target's that part the copies
        config["data"]["hold_out"] = False
        config["target"] = {"column": "label", "group_by": "query"}
    flags = ["--folds", 3] if way == "folds" else []
    scores = json.loads(cli("train", "--conf", write("m.json", config), *flags).out)
    assert scores["mean" if flags else "valid"]["accuracy"] < 0.45


def test_two_annotations_of_each_text_score_by_chance(cli):
    rows = twice_with_random_labels().sort_values("text").drop(columns="query")
    rows = rows.assign(annotation_id=range(600), annotator=[1, 2] * 300, id=np.arange(600) // 2)
    trained = cli("train", "--data", write("rows.tsv", rows), "--target", "label")
    assert json.loads(trained.out)["valid"]["accuracy"] < 0.45


def test_an_audit_is_not_fooled_by_a_copy_with_the_same_wrong_label(cli):
    rows = sample("classification")[["text", "intent"]].rename(columns={"intent": "label"})[:200]
    wrong = rows[:1].assign(label=next(n for n in rows.label if n != rows.label[0]))
    config = write("m.json", task(pd.concat([wrong] * 6 + [rows[1:]])))
    assert cli("audit", "--conf", config, "--out", "suspects.tsv").status == 0
    suspects = read_tsv("suspects.tsv")
    assert (suspects.suspicion[suspects.text == wrong.text[0]].astype(float) > 0.5).all()


def test_the_run_stores_its_split_and_a_blend_shares_it():
    rows = twice_with_random_labels()
    config = task(rows) | {"blend": ["nbsvm"], "training": {"sample": 0.9}}
    LearningMachine(config).train()
    split = Split.load(Path("run"))
    assert list(split.groups) == [*range(300), *range(300)]
    assert (split.roles == VALID).sum() == 60


def test_a_resumed_run_keeps_its_split_whatever_the_code_would_now_choose(monkeypatch):
    class Stop(Callback):
        def on_epoch(self, run):
            run.stop()

    def machine(output):
        config = plain_config(output=output, epochs=2)
        del config["data"]["valid"]
        return LearningMachine(config)

    machine("whole").train()
    machine("run").train(callbacks=[Stop()])
    shutil.rmtree("run/cache")
    monkeypatch.setattr(splitting, "HELD_OUT_ONE_IN", 3)
    machine("run").train(resume=True)
    assert weight_bytes() == weight_bytes("whole")


def test_rows_that_an_earlier_model_learnt_are_not_held_out():
    rows = sample("classification")
    first = config_for("classification", output="first", template="ngram_bag")
    LearningMachine(first | {"data": {"train": write("old.tsv", rows[:200])}}).train()
    second = config_for("classification", training={"init_from": "first"})
    LearningMachine(second | {"data": {"train": write("all.tsv", rows[:300])}}).train()
    before, after = (Split.load(Path(name)).roles for name in ("first", "run"))
    assert list(after[:200]) == list(before)
    assert 7 <= (after[200:] == VALID).sum() <= 13


def test_too_few_groups_for_the_folds_and_a_missing_column_are_refused(refused):
    rows = tangled_rows(0)
    config = task(rows.assign(doc=np.arange(len(rows)) % 2), group_by="doc")
    assert "too few for 3 folds" in refused(
        "train", "--conf", write("m.json", config), "--folds", 3
    )
    message = refused("train", "--conf", write("m.json", task(rows, group_by="docs")))
    assert "data.group_by: " in message
    assert 'Did you mean "doc"?' in message
    assert not Path("run/model").exists()
