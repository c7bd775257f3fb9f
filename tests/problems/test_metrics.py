"""Metrics against scikit-learn, SciPy, seqeval and sacrebleu, however the rows are batched."""

import math
from types import SimpleNamespace

import numpy as np
import pytest
import sacrebleu
import seqeval.metrics
from scipy import stats
from sklearn import metrics

from learningmachine.data.arrays import Ragged
from learningmachine.problems import tag_schemes
from learningmachine.problems.labels import softmax
from learningmachine.problems.metrics.metric import MetricCollection, find_metric, metrics_for_kind
from learningmachine.problems.problem import Outcome

PROBLEM = SimpleNamespace(
    target=SimpleNamespace(metrics_place=""),
    class_id=lambda label: int(label or 1),
    spell=lambda rows: list(map(" ".join, rows)),
)
RATES = {
    "precision": metrics.precision_score,
    "recall": metrics.recall_score,
    "f1": metrics.f1_score,
}


def score(kind, name, *parts):
    """Count uneven batches on two boards, and merge them."""
    boards = [MetricCollection(PROBLEM, {name: find_metric(name, kind)}) for _ in range(2)]
    for number, rows in enumerate(np.split(np.arange(len(parts[0])), [1, 1, 8, 30])):
        rows = rows[rows < len(parts[0])]
        cut = (
            [p[row] for row in rows] if isinstance(p, list) else None if p is None else p[rows]
            for p in parts
        )
        boards[number % 2].update(Outcome(*cut))
    boards[0].merge(boards[1].totals)
    return boards[0].compute()[name]


def averaged(gold, predicted):
    expected = {
        f"{average}_{name}": rate(gold, predicted, average=average, zero_division=0)
        for name, rate in RATES.items()
        for average in ("micro", "macro", "weighted")
    }
    for name, rate in RATES.items():
        expected[f"{name}@2"] = rate(gold, predicted, average=None, zero_division=0)[2]
    return expected | {"accuracy": metrics.accuracy_score(gold, predicted)}


@pytest.mark.parametrize("seed", range(3))
def test_classification(seed):
    random = np.random.default_rng(seed)
    gold = random.integers(4, size=90)
    probabilities = softmax((random.normal(size=(90, 4)) + np.eye(4)[gold] - [0, 0, 0, 9]).round())
    predicted = probabilities.argmax(1)
    expected = averaged(gold, predicted) | {
        "mcc": metrics.matthews_corrcoef(gold, predicted),
        "f1": metrics.f1_score(gold == 1, predicted == 1),
        "auc": metrics.roc_auc_score(gold == 1, probabilities[:, 1]),
        "auc@3": metrics.roc_auc_score(gold == 3, probabilities[:, 3]),
        "macro_auc": metrics.roc_auc_score(gold, probabilities, multi_class="ovr"),
    }
    found = {
        name: score("classification", name, gold, predicted, probabilities) for name in expected
    }
    assert found == pytest.approx(expected)


def test_multi_label():
    random = np.random.default_rng(0)
    gold = random.random((90, 4)) < 0.3
    probabilities = (random.random((90, 4)) + gold / 3) / 1.4
    predicted = probabilities > 0.5
    expected = averaged(gold, predicted) | {"macro_auc": metrics.roc_auc_score(gold, probabilities)}
    found = {name: score("multi_label", name, gold, predicted, probabilities) for name in expected}
    assert found == pytest.approx(expected)


@pytest.mark.parametrize("offset", [0, 1e9])
def test_regression(offset):
    random = np.random.default_rng(0)
    gold = random.integers(9, size=90) + float(offset)
    predicted = gold + random.normal(size=90).round(1)
    expected = {
        "mse": metrics.mean_squared_error(gold, predicted),
        "rmse": metrics.root_mean_squared_error(gold, predicted),
        "mae": metrics.mean_absolute_error(gold, predicted),
        "r2": metrics.r2_score(gold, predicted),
        "pearson": stats.pearsonr(gold, predicted).statistic,
        "spearman": stats.spearmanr(gold, predicted).statistic,
    }
    assert {name: score("regression", name, gold, predicted) for name in expected} == pytest.approx(
        expected
    )


@pytest.mark.parametrize("prefixes", ["BI", "BIES"])
@pytest.mark.parametrize("name", RATES)
def test_spans_agree_with_conlleval_also_where_tags_are_illegal(name, prefixes):
    random, known = np.random.default_rng(0), tag_schemes.bio_tags("XY")
    tags = ["O", "O", *(f"{prefix}-{kind}" for prefix in prefixes for kind in "XY")]
    gold = [random.choice(tags, random.integers(1, 9)).tolist() for _ in range(90)]
    predicted = [
        [t if random.random() < 0.8 else str(random.choice(tags)) for t in row] for row in gold
    ]

    def ids(rows):
        as_bio = (tag_schemes.tags_of(tag_schemes.spans_of(row), len(row), "BIO") for row in rows)
        return Ragged.from_lists([list(map(known.index, row)) for row in as_bio])

    expected = getattr(seqeval.metrics, f"{name}_score")(gold, predicted)
    assert score("tagging", f"span_{name}", ids(gold), ids(predicted)) == pytest.approx(expected)


def test_ranking():
    random = np.random.default_rng(0)
    groups, gold, scores = random.integers(12, size=90), random.random(90) < 0.2, random.random(90)
    queries = [groups == group for group in range(12) if gold[groups == group].any()]
    assert len(queries) < 12
    firsts = [1 + (scores[rows] > scores[rows & gold].max()).sum() for rows in queries]
    expected = {
        "map": np.mean(
            [metrics.average_precision_score(gold[rows], scores[rows]) for rows in queries]
        ),
        "mrr": np.mean(1 / np.array(firsts)),
    }
    probabilities = np.stack([1 - scores, scores], 1)
    for name, value in expected.items():
        assert score(
            "classification", name, gold * 1, gold * 0, probabilities, groups
        ) == pytest.approx(value)
        assert score("regression", name, gold * 1.0, scores, None, groups) == pytest.approx(value)


def test_a_constant_model_does_not_rank_well_by_the_order_of_rows():
    gold, zeros = np.array([1.0, 0, 0, 0]), np.zeros(4)
    assert score("regression", "mrr", gold, zeros, None, zeros) == 0.25


@pytest.mark.parametrize(
    ("gold", "predicted", "em", "f1"),
    [
        (["The Red  fox."], "red fox", 1, 1),
        (["a fox", "the red fox ran"], "red fox", 0, 0.8),
        (["fox fox"], "fox", 0, 2 / 3),
        ([], "", 1, 1),
        ([], "fox", 0, 0),
        (["fox"], "", 0, 0),
    ],
)
def test_answers(gold, predicted, em, f1):
    assert [score("mrc", name, [gold], [predicted]) for name in ("em", "f1")] == pytest.approx(
        [em, f1]
    )


def test_sequences():
    gold = ["the cat sat on the mat", "it rains a lot here", "one two three four five"]
    predicted = ["the cat sat on a mat today", "it rains a lot here", "two three four five"]
    expected = {
        "exact_match": 1 / 3,
        "token_error_rate": 3 / 16,
        "perplexity": math.exp(9.5 / 19),
        "bleu": sacrebleu.corpus_bleu(predicted, [gold]).score / 100,
        "chrf": sacrebleu.corpus_chrf(predicted, [gold]).score / 100,
    }
    parts = [list(map(str.split, side)) for side in (gold, predicted)]
    found = {
        name: score("seq2seq", name, *parts, np.array([-4, -0.5, -5]))
        for name in metrics_for_kind("seq2seq")
    }
    assert found == pytest.approx(expected)


def test_an_undefined_score_is_nan():
    ones = np.ones(3)
    assert math.isnan(score("regression", "pearson", ones, ones))
    assert math.isnan(
        score("classification", "auc", ones.astype(int), ones.astype(int), np.ones((3, 2)))
    )
