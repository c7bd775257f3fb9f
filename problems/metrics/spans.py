"""Precision, recall and F1 of whole spans, as conlleval counts them."""

import numpy as np

from learningmachine.data.arrays.ragged import Array, Ragged
from learningmachine.problems.metrics.classes import RATES, Tally
from learningmachine.problems.metrics.metric import metric
from learningmachine.problems.problem import Outcome


def span_tally(outcome: Outcome) -> Tally:
    """Count the spans of sentences of valid BIO ids."""
    gold, predicted = _span_lengths(outcome.gold), _span_lengths(outcome.predicted)
    hits = (gold > 0) & (gold == predicted) & (outcome.gold.values == outcome.predicted.values)
    return Tally(*(np.count_nonzero(spans, keepdims=True) for spans in (hits, gold, predicted)))


def _span_lengths(tags: Ragged) -> Array:
    """At each `B`, the length of its span, and 0 elsewhere."""
    ids = tags.values
    boundaries = np.flatnonzero((ids == 0) | (ids % 2 == 1))
    lengths = np.zeros(len(ids), dtype=np.int64)
    lengths[boundaries] = np.diff(boundaries, append=len(ids))
    return lengths * (ids > 0)


for _name, _rate in RATES.items():
    metric(f"span_{_name}", ["tagging"], span_tally)(
        lambda counts, rate=_rate: rate(counts.pooled())
    )
