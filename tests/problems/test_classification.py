import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from learningmachine import LearningMachine, UserError
from tests.support import (
    NO_CHECKPOINTS,
    SMALL_TAGGER,
    config_for,
    sample,
    stored,
    trained,
    write,
    write_lines,
)


def trained_on(rows, kind="classification", **keys):
    """A model that is validated on the very rows that it learns."""
    path = write("rows.tsv", pd.DataFrame(rows))
    data = {"train": path, "valid": path, "keep_seen": True}
    keys = {"inputs": ["text"], "data": data, "target": "label"} | keys
    return trained(kind, **keys)


@pytest.mark.slow
def test_labels_stay_as_typed():
    labels = ["NA", "None", "null", "nan", "007", "1.0"]
    machine = trained_on({"text": labels * 5, "label": labels * 5}, epochs=20)
    assert machine.predict([{"text": text} for text in labels])["prediction"].tolist() == labels


def test_labels_that_differ_in_case_or_spaces_are_one_unless_kept_apart(caplog):
    rows = {"text": list("abcde"), "label": ["Pos", "Pos", "pos", " Pos ", "neg"]}
    trained_on(rows)
    assert stored()["targets"]["label"]["labels"] == ["Pos", "neg"]
    assert "exact_labels: true" in caplog.text
    trained_on(rows, target={"column": "label", "exact_labels": True})
    assert len(stored()["targets"]["label"]["labels"]) == 4


def test_an_empty_label_is_left_out_and_an_unseen_one_is_wrong(classifier, caplog):
    rows = [
        {"text": "play some jazz now", "intent": label} for label in ("music", "", " ", "opera")
    ]
    assert LearningMachine.load(classifier).evaluate(rows)["accuracy"] == 0.5
    assert "is empty in 2 rows" in caplog.text
    assert '"opera"' in caplog.text


def test_probabilities_and_top_k(classifier):
    frame = LearningMachine.load(classifier).predict(
        [{"text": "rain at noon"}], probabilities=True, top_k=3
    )
    row, chances = (
        frame.iloc[0],
        frame.filter(like="confidence@").iloc[0].sort_values(ascending=False),
    )
    assert chances.sum() == pytest.approx(1, abs=1e-4)
    assert [f"confidence@{row[f'prediction{n}']}" for n in ("", "_2", "_3")] == list(
        chances.index[:3]
    )
    assert row["confidence_2"] == chances.iloc[1]


@pytest.mark.slow
def test_positive_label_picks_the_class():
    rows = {"text": ["same"] * 10, "label": ["ham"] * 9 + ["spam"]}
    for label, recall in (("ham", 1), ("spam", 0)):
        assert (
            trained_on(
                rows, epochs=9, metrics=["accuracy", "recall"], positive_label=label
            ).evaluate("rows.tsv")["recall"]
            == recall
        )
    with pytest.raises(UserError, match='Set positive_label to one of "ham", "spam"'):
        trained_on(rows, metrics=["f1"])


@pytest.mark.parametrize(
    ("head", "target", "share"),
    [
        ({}, {}, 0.2),
        ({"class_weights": "balanced"}, {}, 0.5),
        ({"class_weights": {"rare": 16}}, {}, 0.8),
        ({}, {"row_weights": "weight"}, 0.75),
    ],
)
@pytest.mark.slow
def test_weights_shift_the_learnt_prior(head, target, share):
    rows = {"text": ["same"] * 5, "label": ["usual"] * 4 + ["rare"], "weight": [1, 1, 1, "", 12]}
    machine = trained_on(
        rows,
        target={"column": "label", **target},
        architecture=[{"layer": "NGramBag", "dropout": 0}, {"layer": "Classifier", **head}],
        epochs=150,
        training={"optimizer": {"lr": 0.01}, "validate_every_steps": 1000, **NO_CHECKPOINTS},
    )
    predicted = machine.predict([{"text": "same"}], probabilities=True)
    odds = predicted["confidence@rare"][0] / predicted["confidence@usual"][0]
    odds **= stored()["targets"]["label"]["temperature"]
    assert odds / (1 + odds) == pytest.approx(share, abs=0.02)


@pytest.mark.slow
def test_thresholds_are_chosen_on_validation_and_stored():
    # The text never tells whether "rare" applies, so only a low threshold ever predicts it.
    rows = {"text": ["same"] * 100, "label": ["usual;rare"] * 25 + ["usual"] * 75}
    trained_on(
        rows,
        target={"column": "label", "multi_label": True, "separator": ";"},
        metrics=["macro_f1"],
    )
    assert stored()["targets"]["label"]["thresholds"][0] < 0.25
    assert LearningMachine.load("run").predict([{"text": "same"}])["prediction"][0] == "rare;usual"


@pytest.mark.slow
def test_multi_label_from_lists_with_rows_that_have_none():
    rows = [
        {"review": "cheap", "topics": ["price"]},
        {"review": "hello", "topics": []},
        {"review": "cheap box", "topics": ["price", "box"]},
    ]
    path = write_lines("rows.jsonl", rows * 20)
    machine = trained(
        "multi_label", data={"train": path, "valid": path, "keep_seen": True}, epochs=10
    )
    assert machine.predict(rows)["prediction"].tolist() == ["price", "", "box,price"]


@pytest.mark.parametrize(("scale", "offset"), [(1e-6, 0), (1e6, 1e12)])
@pytest.mark.slow
def test_regression_learns_alike_at_any_scale(scale, offset):
    rows = sample("regression")[:100].astype({"stars": float})
    scores = []
    for frame in (rows, rows.assign(stars=rows["stars"] * scale + offset)):
        scores.append(
            LearningMachine(
                config_for("regression", data={"train": write("rows.tsv", frame)})
            ).train(force=True)["valid"]
        )
    assert scores[1]["rmse"] == pytest.approx(scores[0]["rmse"] * scale, rel=1e-3)


@pytest.mark.slow
def test_side_columns_are_learnt_from_and_may_be_missing_or_new():
    random = np.random.default_rng(0)
    rows = pd.DataFrame(
        {
            "text": "same",
            "shop": random.choice(["a", "b", ""], 600),
            "days": random.normal(500, 100, 600),
        }
    )
    rows.loc[::5, "days"] = np.nan
    rows["label"] = rows["shop"].map({"a": 1, "b": -1, "": 0}) + (rows["days"] / 100).fillna(7)
    inputs = {"text": {}, "shop": {"type": "category"}, "days": {"type": "number"}}
    machine = trained_on(rows, "regression", inputs=inputs, epochs=15, training={"batch_size": 32})
    assert machine.evaluate(rows)["pearson"] > 0.98
    assert np.isfinite(
        machine.predict([{"text": "", "shop": "new", "days": 1e30}])["prediction"][0]
    )


@pytest.mark.slow
def test_groups_are_held_out_together_and_ranked():
    rows = sample("classification").assign(query=np.arange(400) // 8)
    target = {"column": "intent", "group_by": "query"}
    config = config_for(
        "classification",
        data={"train": write("rows.tsv", rows)},
        target=target,
        metrics=["map@music", "mrr@music"],
        epochs=3,
    )
    assert LearningMachine(config).train()["valid"]["map@music"] == 1
    with pytest.raises(UserError, match="Name the column that groups them"):
        trained("classification", metrics=["map@music"])


@pytest.mark.slow
def test_several_targets_where_rows_lack_some_labels():
    rows = sample("tagging")
    rows.loc[::2, "intent"] = rows.loc[1::2, "slots"] = ""
    targets = {
        "intent": {"problem": "classification"},
        "tags": {"problem": "tagging", "column": "slots", "weight": 2},
    }
    training = {"validate_every_steps": 1000, **NO_CHECKPOINTS, **SMALL_TAGGER["training"]}
    machine = trained(
        "tagging",
        data={"train": write("rows.tsv", rows)},
        targets=targets,
        architecture=SMALL_TAGGER["architecture"][:-1],
        epochs=8,
        training=training,
    )
    scores = machine.evaluate(sample("tagging"))
    assert min(scores["intent.accuracy"], scores["tags.span_f1"]) > 0.85
    assert scores["loss"] == pytest.approx(scores["intent.loss"] + 2 * scores["tags.loss"])
    assert {"intent.prediction", "tags.confidence"} <= set(machine.predict(rows[:1]))


@pytest.mark.parametrize("tokenizer", ["words", "characters", "jieba"])
@pytest.mark.slow
def test_chinese(tokenizer):
    things, verdicts = (
        ["这部电影", "这家餐厅", "这本书", "他的服务"],
        {"非常好": "好", "很精彩": "好", "太差了": "差", "真糟糕": "差"},
    )
    rows = pd.DataFrame(
        [(t + v, label) for t in things for v, label in verdicts.items()], columns=["text", "label"]
    )
    machine = trained_on(
        rows,
        inputs={"text": {"tokenizer": tokenizer}},
        epochs=10,
        metrics=["accuracy"],
        training={"validate_every_steps": 1000, **NO_CHECKPOINTS},
    )
    assert machine.predict([{"text": "今天的天气非常好"}, {"text": "手机真糟糕"}])[
        "prediction"
    ].tolist() == ["好", "差"]


def test_a_bag_keeps_to_the_limits_of_its_input():
    trained("classification", inputs={"text": {"max_vocab": 7}}, rows=40)
    words, characters = json.loads(Path("run/model/vocabularies.json").read_bytes())["features"][
        "groups"
    ]
    assert len(words) == 7 < len(characters)


@pytest.mark.parametrize("key", ["reject_label", "positive_label"])
def test_a_number_that_two_labels_spell_is_refused(key):
    rows = {"text": ["red", "blue"] * 5, "label": ["1.1", "1.10"] * 5}
    with pytest.raises(UserError, match="in quotes"):
        trained_on(rows, target={"column": "label", key: 1.1})
    trained_on(rows, target={"column": "label", key: "1.10"})
