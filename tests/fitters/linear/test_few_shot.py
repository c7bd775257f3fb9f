"""`labels` and `few_shot`. The encoder is tiny and random, so the words must tell the labels."""

import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from learningmachine import LearningMachine
from learningmachine.api import training
from learningmachine.config.loader import load_config
from learningmachine.dataset import few_shot_rows
from learningmachine.fitters.linear.few_shot import FewShot
from tests.support import config_for, sample, stored, weight_bytes, write
from tests.tiny_models import tiny_model

ROWS = sample("classification")
NAMES = sorted(ROWS.intent.unique())
DESCRIBED = {name: " ".join(own.text[:6]) for name, own in ROWS.groupby("intent")}


def few_shot(data, labels=DESCRIBED, output="run", **target):
    target = {"column": "intent", "labels": labels, **target}
    keys = {"problem": "classification", "inputs": ["text"], "template": "few_shot"}
    files = {name: write(f"{output}-{name}.tsv", rows) for name, rows in data.items()}
    keys |= {"data": files, "target": target, "output": output}
    return load_config(keys, [f"architecture.vector.model={tiny_model()}"])


def metrics_of(*arguments, **keys):
    return training.train(few_shot(*arguments, **keys), force=True).metrics


def clusters(sizes, seed=0, spread=0.22):
    random = np.random.default_rng(seed)
    centres = np.random.default_rng(9).normal(size=(len(sizes), 24)) / 24**0.5
    labels = np.repeat(np.arange(len(sizes)), sizes)
    vectors = centres[labels] + spread * random.normal(size=(len(labels), 24))
    return (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype("f"), labels


def lesson(vectors, labels, pool, weights=None):
    targets = sparse.csr_array(np.pad(np.eye(labels.max() + 1)[labels], [(0, len(pool)), (0, 0)]))
    weights = np.pad(np.ones(len(labels)) if weights is None else weights, (0, len(pool)))
    return FewShot(np.vstack([vectors, pool]), len(pool)).lesson(targets, weights)


@pytest.mark.parametrize(("sizes", "gain"), [([150] * 6, 0.04), ([800, 60, 20, 8, 3, 0], 0)])
def test_unlabelled_rows_help_and_do_no_harm_if_uneven(sizes, gain):
    test, gold = clusters([200] * 6, seed=1)

    def accuracy(pool):
        lessons = (lesson(*clusters([2] * 6, seed), pool) for seed in range(2, 10))
        return np.mean([(test @ own.prototypes.T).argmax(axis=1) == gold for own in lessons])

    assert accuracy(clusters(sizes)[0]) >= accuracy(test[:0]) + gain


def test_a_row_of_another_fold_has_no_part_in_the_lesson():
    (vectors, labels), pool = clusters([3] * 4, seed=1), clusters([30] * 4)[0]
    kept = np.arange(12) % 3 > 0
    masked, without = (
        lesson(vectors, labels, pool, 1.0 * kept),
        lesson(vectors[kept], labels[kept], pool),
    )
    assert masked.prototypes == pytest.approx(without.prototypes, abs=1e-4)
    assert masked.weights[12:] == pytest.approx(without.weights[8:], abs=1e-5)


def test_memory_does_not_grow_with_the_square_of_the_rows():
    def peak(count):
        pool = clusters([count // 4] * 4)[0]
        tracemalloc.start()
        lesson(*clusters([2] * 4), pool)
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    assert peak(9000) < 2 * peak(3000)


@pytest.mark.parametrize("multi_label", [False, True])
def test_with_no_row_it_shows_no_score_of_its_own(multi_label):
    metrics = metrics_of({}, multi_label=multi_label)
    assert metrics["valid"] == {}
    assert "there is no score" in Path("run/report.html").read_text()
    predicted = LearningMachine.load("run").predict(ROWS).prediction
    assert (predicted == ROWS.intent).mean() > 0.8


@pytest.mark.parametrize("multi_label", [False, True])
def test_with_no_row_a_misleading_encoder_gives_little_confidence(multi_label):
    metrics_of({"unlabelled": ROWS}, multi_label=multi_label)
    answers = LearningMachine.load("run").predict(ROWS)
    # About half of the answers are right, by the luck of the random encoder. Unscaled, it is 0.85.
    assert answers.confidence.mean() < 0.65


def test_with_few_rows_none_is_held_out_and_a_class_may_lack_them():
    few = ROWS[ROWS.intent != NAMES[0]].groupby("intent").head(8)
    metrics = metrics_of({"train": few, "unlabelled": ROWS[:200], "test": ROWS[200:]})
    assert metrics["validated_on"] == "folds"
    assert metrics["test"]["accuracy"] > 0.6  # the random encoder misleads, each one differently
    assert stored()["targets"]["intent"]["counts"] == [0] + [8] * (len(NAMES) - 1)
    assert f"{200 - len(few)} unlabelled rows of 200" in Path("run/train.log").read_text()


def test_one_row_gives_no_score():
    assert metrics_of({"train": ROWS[:1]})["valid"] == {}


def test_the_order_and_labels_of_unlabelled_rows_do_not_matter(monkeypatch):
    monkeypatch.setattr(few_shot_rows, "MOST_UNLABELLED", 50)
    metrics_of({"unlabelled": ROWS})
    metrics_of({"unlabelled": ROWS[::-1].assign(intent="nonsense")}, output="other")
    assert weight_bytes() == weight_bytes("other")


def test_test_rows_among_the_unlabelled_ones_are_left_out():
    metrics_of({"unlabelled": ROWS[:60], "test": ROWS[50:90]})
    assert "It learns from 50 unlabelled rows" in Path("run/train.log").read_text()


@pytest.mark.parametrize("multi_label", [False, True])
def test_labels_fix_the_set_of_any_classifier(cli, refused, multi_label):
    rows = pd.DataFrame({"text": ["a", "b", "c", "d"], "intent": ["X", "1", " x", "z"]})
    target = {"column": "intent", "labels": ["x", 1, "spare"], "multi_label": multi_label}
    keys = config_for("classification", data={"train": write("r.tsv", rows)}, target=target)
    message = refused("train", "--conf", write("c.json", keys))
    assert 'r.tsv:5: "z" is not among the target\'s `labels`' in message
    assert cli("train", "--conf", "c.json", "--set", "data.bad_rows=skip").status == 0
    assert stored()["targets"]["intent"]["labels"] == ["1", "spare", "x"]


@pytest.mark.parametrize(
    ("labels", "template", "message"),
    [
        (["a", "A"], "few_shot", "must differ"),
        (["a"], "few_shot", "two `labels` or more"),
        ([1, 2], "few_shot", "names say nothing"),
        ([1, "music"], "few_shot", 'no row has "1"'),
        (None, "few_shot", "give the target its `labels`"),
        (["a", "b"], "linear", "write `template: few_shot`"),
    ],
)
def test_mistakes_with_no_rows(refused, labels, template, message):
    target = {"column": "intent", "labels": labels}
    keys = config_for("classification", data={}, target=target, template=template)
    changes = ["--set", f"architecture.vector.model={tiny_model()}"] * (template == "few_shot")
    assert message in refused("train", "--conf", write("c.json", keys), *changes)
