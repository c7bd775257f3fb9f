"""Choosing the predicted spans of tokens from a head's scores.

A span is a row of its first token, the token after its last, and its label's id.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from learningmachine.data.arrays import Array, Arrays, Ragged
from learningmachine.data.rows import Windows
from learningmachine.problems.crf import Lattice
from learningmachine.problems.labels import sigmoid

Overlap = Literal["nested", "crossing", "same"]

LOWEST_SCORE = -6.0
"""In log-odds. No recall bias brings back a span that scores less."""
SMOOTHING = 0.2
"""The share of a span's label that training gives to its neighbours."""
_THRESHOLD = -1.0  # F1 gains from a span whose probability is over half of that F1
_CANDIDATES_PER_TOKEN = 4  # an untrained head would offer every span there is


class PredictedSpans(NamedTuple):
    """The predicted spans of each row, and the probability of each span."""

    spans: Ragged
    confidences: Array


def overlap_of(span: Sequence[int], other: Sequence[int]) -> Overlap | None:
    """Return the kind of overlap between two spans, or None if they are disjoint."""
    if span[0] >= other[1] or other[0] >= span[1]:
        return None
    if span[0] == other[0] and span[1] == other[1]:
        return "same"
    return "nested" if (span[0] - other[0]) * (span[1] - other[1]) <= 0 else "crossing"


def clashes(ranked: list[list[int]], allowed: Collection[Overlap]) -> Iterator[Overlap | None]:
    """Accept spans greedily. Yield None for each accepted, or the overlap that rules it out."""
    at_token: dict[int, list[list[int]]] = {}
    for span in ranked:
        tokens = range(span[0], span[1])
        kinds = (overlap_of(span, other) for token in tokens for other in at_token.get(token, ()))
        clash = next((kind for kind in kinds if kind not in allowed), None)
        if clash is None:
            for token in tokens:
                at_token.setdefault(token, []).append(span)
        yield clash


def longest_first(spans: Array) -> Array:
    """Sort spans by falling length, which is their priority where they overlap."""
    return spans[np.argsort(spans[:, 0] - spans[:, 1], kind="stable")]


def bio_ids(spans: Ragged, lengths: Array) -> Ragged:
    """Convert spans to a BIO id for each token. Of spans that overlap, the longest is kept."""
    tags = Ragged.from_lengths(np.zeros(lengths.sum(), np.int64), lengths)
    for row_spans, row_tags in zip(spans, tags, strict=True):
        for start, stop, label in longest_first(row_spans).tolist():
            if not row_tags[start:stop].any():
                row_tags[start], row_tags[start + 1 : stop] = 2 * label + 1, 2 * label + 2
    return tags


def spans_of_bio_ids(tags: Ragged) -> Ragged:
    """Convert valid BIO ids to spans."""
    ids = tags.values
    edges = np.append(np.flatnonzero((ids == 0) | (ids % 2 == 1)), len(ids))
    opens = np.flatnonzero(ids[edges[:-1]] > 0)
    firsts, starts = edges[opens], tags.positions[edges[opens]]
    spans = np.column_stack([starts, starts + edges[opens + 1] - firsts, ids[firsts] // 2])
    return group_by_row(spans, tags.owners[firsts], len(tags))


def group_by_row(values: Array, owners: Array, rows: int) -> Ragged:
    """Group values by row. `owners` has each value's row number, and must be sorted."""
    return Ragged.from_lengths(values, np.bincount(owners, minlength=rows))


@dataclass(frozen=True)
class TagLattice:
    """The answer of a CRF head: a lattice of BIO tags."""

    lattice: Lattice

    def spans(self, recall_bias: float) -> Ragged:
        """Return the spans that the best tags mark."""
        return spans_of_bio_ids(self.lattice.best_tags(recall_bias))

    def spans_with_confidences(self, recall_bias: float) -> tuple[PredictedSpans, Array]:
        """Return the best spans, and each row's confidence. Both go by the least certain tag."""
        tags = self.lattice.best_tags(recall_bias)
        spans, rows = spans_of_bio_ids(tags), list(self.lattice.confidences(tags))
        places = zip(spans.owners.tolist(), spans.values.tolist(), strict=True)
        confidences = np.array([rows[row][start:stop].min() for row, (start, stop, _) in places])
        return PredictedSpans(spans, confidences), np.array([row.min(initial=1) for row in rows])


@dataclass(frozen=True)
class ScoredSpans:
    """The answer of a head that scores each span: the candidates of each row, best first."""

    candidates: Ragged
    scores: Array
    overlaps: Collection[Overlap]

    def spans(self, recall_bias: float) -> Ragged:
        """Return the likely spans, but none that overlaps a better one in a forbidden way."""
        return self.spans_with_confidences(recall_bias)[0].spans

    def spans_with_confidences(self, recall_bias: float) -> tuple[PredictedSpans, Array]:
        """Return the likely spans, and each row's confidence: that of its least sure decision."""
        taken, owners = self.scores + recall_bias > _THRESHOLD, self.candidates.owners
        rows = len(self.candidates)
        likely = group_by_row(self.candidates.values[taken], owners[taken], rows)
        taken[taken] = [not kind for row in likely for kind in clashes(row.tolist(), self.overlaps)]
        probabilities = np.minimum(sigmoid(self.scores) / (1 - SMOOTHING), 1)
        certainty = np.ones(rows)
        np.minimum.at(certainty, owners, np.where(taken, probabilities, 1 - probabilities))
        spans = group_by_row(self.candidates.values[taken], owners[taken], rows)
        return PredictedSpans(spans, probabilities[taken]), certainty


def best_candidates(outputs: Arrays) -> dict[str, Ragged]:
    """Return each example's best spans, from `[batch, first token, further tokens, label]`."""
    scores, lengths = outputs["scores"], outputs["mask"].sum(axis=1)
    examples, starts, further, labels = places = np.nonzero(scores > LOWEST_SCORE)
    order = np.lexsort((-scores[places], examples))
    ranks = group_by_row(order, examples, len(lengths)).positions
    kept = order[ranks < _CANDIDATES_PER_TOKEN * lengths[examples]]
    spans = np.column_stack([starts, starts + further + 1, labels])[kept]
    candidates = group_by_row(spans, examples[kept], len(lengths))
    return {"candidates": candidates, "scores": candidates.with_values(scores[places][kept])}


def merge_windows(
    candidates: Ragged, scores: Array, windows: Windows, name: str, rows: int
) -> tuple[Ragged, Array]:
    """Merge windows' candidates by row, best first. A span counts where it is most central."""
    starts, stops, home = windows.starts[name], windows.stops[name], candidates.owners
    spans = candidates.values + starts[home, None] * np.array([1, 1, 0])

    def margin(window: Array) -> Array:
        return np.minimum(spans[:, 0] - starts[window], stops[window] - spans[:, 1])

    kept = np.ones(len(spans), dtype=bool)
    for step, worse in ((-1, np.less_equal), (1, np.less)):
        neighbour = (home + step).clip(0, len(windows) - 1)
        rival = (neighbour != home) & (windows.rows[neighbour] == windows.rows[home])
        kept &= ~(rival & worse(margin(home), margin(neighbour)))
    spans, scores, owners = spans[kept], scores[kept], windows.rows[home[kept]]
    order = np.lexsort((-scores, owners))
    return group_by_row(spans[order], owners[order], rows), scores[order]
