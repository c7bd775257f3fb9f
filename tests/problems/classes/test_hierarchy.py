"""Labels that are paths."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from learningmachine import LearningMachine
from learningmachine.problems.abstention import Trials
from tests.problems.classes.tickets import NETWORK, refusal, texts_for, train
from tests.support import weight_bytes, write

PATHS = [
    "billing/refund/late",
    "billing/refund/wrong",
    "billing/invoice",
    "bug/app",
    "bug/site",
    "other",
]
LEVELS = {"levels": "/"}


def topics(rows=1500, seed=0):
    """Rows whose words tell their parent far better than their leaf."""

    def sibling(label, random):
        kin = [path for path in PATHS if path[:3] == label[:3]]
        return kin[random.integers(len(kin))] if random.random() < 0.6 else label

    labels = np.random.default_rng(seed + 99).choice(PATHS, rows)
    return pd.DataFrame({"text": texts_for(labels, 0.4, seed, sibling), "label": labels})


@pytest.mark.parametrize("keys", [{}, NETWORK], ids=["solver", "network"])
def test_an_unsure_answer_falls_back_to_its_parent(keys, cli):
    test = topics(seed=1)
    data = {"valid": write("valid.tsv", topics(seed=2)), "test": write("test.tsv", test)}
    machine, metrics = train(topics(), LEVELS | {"min_precision": 0.9}, data=data, **keys)
    answers, scores = machine.predict(test), metrics["test"]
    given = answers[answers.accepted_label != ""]

    def starts(column):
        return [
            f"{a}/".startswith(f"{b}/")
            for a, b in zip(given[column], given.accepted_label, strict=True)
        ]

    assert all(starts("prediction")) and {"billing", "bug"} <= set(given.accepted_label)
    assert scores["path_precision"] == pytest.approx(np.mean(starts("label")))
    assert scores["path_coverage"] == len(given) / len(test) > scores["coverage"] + 0.3
    assert scores["path_precision"] >= 0.89
    assert (answers.accepted_label == answers.prediction).equals(answers.accepted)
    for level in (1, 2, 3):
        gold, predicted = (answers[c].str.split("/").str[:level] for c in ("label", "prediction"))
        assert scores[f"accuracy_level_{level}"] == pytest.approx((gold == predicted).mean())
    assert machine.predict(["zzz qqq entirely new"]).accepted_label[0] == ""
    cli("export", "--model", "run", "--out", "export")
    assert (
        LearningMachine.load("export").predict(test).accepted_label.equals(answers.accepted_label)
    )


def test_the_leaves_lose_nothing_however_the_paths_are_written(cli):
    table = topics(300)
    train(table, {})
    expected = weight_bytes()
    train(table.assign(label=table.label.str.replace("/", " / ") + "/"), LEVELS)
    assert weight_bytes() == expected
    train(table, LEVELS | {"labels": [path.replace("/", " / ") for path in PATHS]})
    assert weight_bytes() == expected
    columns = table.label.str.split("/", expand=True).set_axis(["a", "b", "c"], axis=1)
    train(pd.concat([table.text, columns], axis=1), LEVELS | {"from_columns": ["a", "b", "c"]})
    assert weight_bytes() == expected
    cli("init", write("rows.tsv", table), "--target", "label", "--out", "m.json")
    assert json.loads(Path("m.json").read_text())["target"]["levels"] == "/"


def test_answers_that_go_deeper_count_as_the_answers_that_they_then_are():
    random = np.random.default_rng(0)
    parents, groups = 0.5 + random.random(60) / 2, random.integers(20, size=60)
    leaves, right_levels = parents * random.random(60), random.integers(3, size=60)
    steps = Trials.of(
        np.append(parents, leaves),
        np.append(right_levels != 0, right_levels != 1),
        np.tile(groups, 2),
        np.arange(120) < 60,
    )
    for number, threshold in enumerate(steps.confidences):
        rows = parents >= threshold
        right = right_levels > (leaves >= threshold)
        if not (leaves >= threshold)[~rows].any():
            plain = Trials.of(np.ones(rows.sum()), right[rows], groups[rows])
            assert [part[number] for part in steps[1:]] == pytest.approx(
                [part[0] for part in plain[1:]]
            )


@pytest.mark.parametrize(
    ("label", "target", "keys", "message"),
    [
        ("a//b", LEVELS, {}, "leaves a level out"),
        ("TV/Audio", LEVELS | {"from_columns": ["text", "label"]}, {}, "another mark"),
        ("a/" * 9, LEVELS, {}, "may have 8 levels"),
        ("a", {}, {"metrics": ["accuracy_level_1"]}, "Give the target `levels`"),
    ],
)
def test_mistakes(refused, label, target, keys, message):
    table = topics(40)
    table.loc[3, "label"] = label
    assert message in refusal(refused, table, target, **keys)
