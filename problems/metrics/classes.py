"""Metrics over classes: of rows, tokens and spans, and of how rows are ranked."""

import functools
import math
import operator
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from learningmachine.data.arrays import Array, Ragged
from learningmachine.problems.metrics.metric import concat_field, every_row, kept, metric, ratio
from learningmachine.problems.problem import Outcome

_BANDS = 15
_SINGLE_LABEL = ["classification", "tagging"]
_SELECTIVE = ["classification", "retrieval"]
_ROWS, _ROWS_OR_TOKENS = ["classification", "multi_label"], [*_SINGLE_LABEL, "multi_label"]


@dataclass(frozen=True)
class Tally:
    """Each class's counts of right predictions, of gold labels, and of all predictions."""

    hits: Array
    gold: Array
    predicted: Array

    def __add__(self, other: "Tally") -> "Tally":
        left, right = self._padded(len(other.gold)), other._padded(len(self.gold))
        return Tally(left[0] + right[0], left[1] + right[1], left[2] + right[2])

    def of_class(self, number: int) -> "Tally":
        """Return the counts of one class."""
        return Tally(*(counts[number] for counts in self._padded(number + 1)))

    def pooled(self) -> "Tally":
        """Return the counts summed over all classes."""
        return Tally(self.hits.sum(), self.gold.sum(), self.predicted.sum())

    def _padded(self, size: int) -> list[Array]:
        if size <= len(self.gold):
            return [self.hits, self.gold, self.predicted]
        missing = np.zeros(size - len(self.gold), dtype=np.int64)
        return [np.concatenate([c, missing]) for c in (self.hits, self.gold, self.predicted)]


def tally(outcome: Outcome) -> Tally:
    """Count an outcome's right, gold and predicted labels by class."""
    gold, predicted = (
        part.values if isinstance(part, Ragged) else part
        for part in (outcome.gold, outcome.predicted)
    )
    if gold.ndim == 2:  # a row of flags for each row's labels
        return Tally((gold & predicted).sum(axis=0), gold.sum(axis=0), predicted.sum(axis=0))
    size = max(gold.max(initial=0), predicted.max(initial=0)) + 1
    hits = gold[gold == predicted]
    return Tally(*(np.bincount(ids, minlength=size) for ids in (hits, gold, predicted)))


RATES: dict[str, Callable[[Tally], Any]] = {
    "precision": lambda counts: ratio(counts.hits, counts.predicted),
    "recall": lambda counts: ratio(counts.hits, counts.gold),
    "f1": lambda counts: ratio(2 * counts.hits, counts.gold + counts.predicted),
}


_CASES: dict[str, Callable[[Tally], Any]] = {
    "precision": lambda counts: counts.predicted,
    "recall": lambda counts: counts.gold,
    "f1": lambda counts: (counts.gold + counts.predicted) / 2,
}


def _register_averages(name: str, rate: Callable[[Tally], Any]) -> None:
    """Register a rate, such as F1, for one class and as micro, macro and weighted averages."""
    cases = _CASES[name]

    def cases_of_a_mean(counts: Tally) -> Any:
        """Return the effective sample size of a macro average, which rare classes dominate."""
        sizes = np.maximum(cases(counts)[counts.gold + counts.predicted > 0], 1)
        return len(sizes) ** 2 / (1 / sizes).sum()

    @metric(name, _ROWS, tally, of_one_class=True, cases=lambda c, n: cases(c.of_class(n)))
    def of_one_class(counts: Tally, number: int) -> Any:
        return rate(counts.of_class(number))

    @metric(f"micro_{name}", _ROWS_OR_TOKENS, tally, cases=lambda c: cases(c.pooled()))
    def micro(counts: Tally) -> Any:
        return rate(counts.pooled())

    @metric(f"macro_{name}", _ROWS_OR_TOKENS, tally, cases=cases_of_a_mean)
    def macro(counts: Tally) -> Any:
        occurs = counts.gold + counts.predicted > 0
        return ratio(rate(counts)[occurs].sum(), occurs.sum())

    @metric(f"weighted_{name}", _ROWS_OR_TOKENS, tally, cases=lambda c: c.gold.sum())
    def weighted(counts: Tally) -> Any:
        return ratio(rate(counts) @ counts.gold, counts.gold.sum())


for _name, _rate in RATES.items():
    _register_averages(_name, _rate)


@metric("accuracy", _SINGLE_LABEL, tally, cases=every_row)
def accuracy(counts: Tally) -> Any:
    """Return the share of rows or tokens that are right."""
    return counts.hits.sum() / counts.gold.sum()


def _count_exact_rows(outcome: Outcome) -> Array:
    return np.array([(outcome.gold == outcome.predicted).all(axis=1).sum(), len(outcome.gold)])


@metric("accuracy", ["multi_label"], _count_exact_rows, cases=every_row)
def subset_accuracy(counts: Array) -> Any:
    """Return the share of rows whose labels are all right."""
    return counts[0] / counts[1]


@metric("mcc", _SINGLE_LABEL, tally, bounds=(-1, 1))
def matthews_correlation(counts: Tally) -> Any:
    """Return Matthews' correlation coefficient, for any number of classes."""
    gold, predicted = counts.gold.astype(float), counts.predicted.astype(float)
    total = gold.sum()
    spread = np.sqrt((total**2 - predicted @ predicted) * (total**2 - gold @ gold))
    return ratio(counts.hits.sum() * total - gold @ predicted, spread)


def _overconfidence(outcome: Outcome) -> Array:
    """Return each confidence band's summed confidence less its right rows, then the row count."""
    confidences = outcome.confidences.astype(float)
    bands = np.minimum(np.nan_to_num(confidences) * _BANDS, _BANDS - 1).astype(int)
    excess = np.bincount(bands, confidences - (outcome.gold == outcome.predicted), _BANDS)
    return np.append(excess, len(bands))


@metric(
    "ece",
    ["classification"],
    _overconfidence,
    higher_is_better=False,
    streams=False,
    is_biased=True,
)
def expected_calibration_error(sums: Array) -> Any:
    """Return the mean gap between confidence and accuracy, over equally wide confidence bands."""
    return np.abs(sums[:-1]).sum() / sums[-1]


def _accepted(outcome: Outcome) -> Array:
    """Count all rows, the accepted rows, and the right ones among those. A baseline gives 0s."""
    if outcome.accepted is None:
        return np.zeros(3, int)
    right = outcome.accepted & (outcome.gold == outcome.predicted)
    return np.array([len(outcome.gold), outcome.accepted.sum(), right.sum()])


@metric("coverage", _SELECTIVE, _accepted, streams=False, cases=every_row)
def coverage(counts: Array) -> Any:
    """Return the share of rows that are accepted."""
    return counts[1] / counts[0]


@metric("accepted_precision", _SELECTIVE, _accepted, streams=False, cases=lambda counts: counts[1])
def accepted_precision(counts: Array) -> Any:
    """Return the share of the accepted rows that are right."""
    return counts[2] / counts[1]


def _is_positive(outcomes: list[Outcome], number: int) -> Array:
    gold = (outcome.gold for outcome in outcomes)
    return np.concatenate([ids == number if ids.ndim == 1 else ids[:, number] for ids in gold])


def _rows_of_the_rarer_side(outcomes: list[Outcome], number: int) -> int:
    positive = _is_positive(outcomes, number)
    return int(min(positive.sum(), (~positive).sum()))


@metric("auc", _ROWS, kept, of_one_class=True, cases=_rows_of_the_rarer_side)
def auc(outcomes: list[Outcome], number: int) -> float:
    """Return the area under the ROC curve of one class against the rest."""
    from sklearn.metrics import roc_auc_score  # slow to import, and most runs do without

    positive = _is_positive(outcomes, number)
    scores = np.concatenate([outcome.probabilities[:, number] for outcome in outcomes])
    if positive.all() or not positive.any() or np.isnan(scores).any():
        return math.nan
    return float(roc_auc_score(positive, scores))


def precision_recall_curve(scores: Array, is_positive: Array) -> tuple[Array, Array, Array]:
    """Return the recall, the precision and the score at each threshold, from the highest down."""
    order = np.argsort(-scores, kind="stable")
    ends = np.flatnonzero(np.diff(scores[order], append=-np.inf))
    found = np.cumsum(is_positive[order])[ends]
    return found / found[-1], found / (ends + 1), scores[order[ends]]


@metric("average_precision", _ROWS, kept, of_one_class=True, cases=_rows_of_the_rarer_side)
def average_precision(outcomes: list[Outcome], number: int) -> float:
    """Return the area under the precision-recall curve of one class, as a sum of steps."""
    positive = _is_positive(outcomes, number)
    scores = np.concatenate([outcome.probabilities[:, number] for outcome in outcomes])
    if not positive.any() or np.isnan(scores).any():
        return math.nan
    recalls, precisions, _ = precision_recall_curve(scores, positive)
    return float(np.diff(recalls, prepend=0) @ precisions)


@metric("macro_auc", _ROWS, kept, cases=every_row)
def macro_auc(outcomes: list[Outcome]) -> float:
    """Return the mean of `auc` over the classes for which it is defined."""
    areas = [auc(outcomes, number) for number in range(outcomes[0].probabilities.shape[1])]
    defined = [area for area in areas if not math.isnan(area)]
    return sum(defined) / len(defined) if defined else math.nan


def span_tally(outcome: Outcome) -> Tally:
    """Count the right, gold and predicted spans in sentences of valid BIO ids."""
    gold, predicted = _span_lengths(outcome.gold), _span_lengths(outcome.predicted)
    hits = (gold > 0) & (gold == predicted) & (outcome.gold.values == outcome.predicted.values)
    return Tally(*(np.count_nonzero(spans, keepdims=True) for spans in (hits, gold, predicted)))


def _span_lengths(tags: Ragged) -> Array:
    """Return the length of the span that starts at each token, or 0 where none starts."""
    ids = tags.values
    boundaries = np.flatnonzero((ids == 0) | (ids % 2 == 1))
    lengths = np.zeros(len(ids), dtype=np.int64)
    lengths[boundaries] = np.diff(boundaries, append=len(ids))
    return lengths * (ids > 0)


def offset_tally(outcome: Outcome) -> Tally:
    """Count the right, gold and predicted spans, which are given as (start, end, label)."""
    gold, predicted = (
        set(zip(side.owners.tolist(), *side.values.T.tolist(), strict=True))
        for side in (outcome.gold, outcome.predicted)
    )
    return Tally(*(np.array([len(spans)]) for spans in (gold & predicted, gold, predicted)))


def _apply_to_pooled(function: Callable[[Tally], Any], counts: Tally) -> Any:
    return function(counts.pooled())


for _name, _rate in RATES.items():
    for _kind, _tally in (("tagging", span_tally), ("spans", offset_tally)):
        _spans = functools.partial(_apply_to_pooled, _CASES[_name])
        _score = functools.partial(_apply_to_pooled, _rate)
        metric(f"span_{_name}", [_kind], _tally, cases=_spans)(_score)


def best_recall_bias(tallies_at: Callable[[float], list[Tally]], biases: Sequence[float]) -> float:
    """Return the bias with the best F1, after a penalty for what it could gain by luck."""

    def merit(bias: float) -> float:
        counts = functools.reduce(operator.add, tallies_at(bias)).pooled()
        return float(RATES["f1"](counts) - 0.1 * abs(bias) / np.sqrt(1 + counts.gold))

    return max(biases, key=merit)


def _register_ranking_metric(name: str, score_ranks: Callable[[Array], float]) -> None:
    """Register a metric that scores the ranks of each group's relevant rows, and takes the mean."""

    def mean_over_groups(outcomes: list[Outcome], relevant: Array, scores: Array) -> float:
        # Groups with no relevant row are left out. Of rows that tie, the relevant ones rank last.
        groups, ranked = concat_field(outcomes, "groups"), defaultdict(list)
        for row in np.lexsort((relevant, -scores)).tolist():
            ranked[groups[row]].append(relevant[row])
        values = [score_ranks(np.flatnonzero(rows) + 1) for rows in ranked.values() if any(rows)]
        return math.fsum(values) / len(values) if values else math.nan

    @metric(name, ["classification"], kept, of_one_class=True, by_group=True, streams=False)
    def by_probability(outcomes: list[Outcome], number: int) -> float:
        scores = concat_field(outcomes, "probabilities")[:, number]
        return mean_over_groups(outcomes, concat_field(outcomes, "gold") == number, scores)

    @metric(name, ["regression"], kept, by_group=True, streams=False)
    def by_value(outcomes: list[Outcome]) -> float:
        scores = concat_field(outcomes, "predicted")
        return mean_over_groups(outcomes, concat_field(outcomes, "gold") > 0, scores)


_register_ranking_metric("map", lambda ranks: float(np.mean(np.arange(1, len(ranks) + 1) / ranks)))
_register_ranking_metric("mrr", lambda ranks: 1 / ranks[0])
