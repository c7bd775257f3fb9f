"""From a head's scores to the spans of tokens that are predicted.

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


class Found(NamedTuple):
    """The spans of each row, and the probability of each."""

    spans: Ragged
    confidences: Array


def overlap_of(one: Sequence[int], other: Sequence[int]) -> Overlap | None:
    """How two spans overlap, if they do."""
    if one[0] >= other[1] or other[0] >= one[1]:
        return None
    if one[0] == other[0] and one[1] == other[1]:
        return "same"
    return "nested" if (one[0] - other[0]) * (one[1] - other[1]) <= 0 else "crossing"


def clashes(ranked: list[list[int]], allowed: Collection[Overlap]) -> Iterator[Overlap | None]:
    """Take the spans in turn. For each: None, or its overlap with a taken one that rules it out."""
    at_token: dict[int, list[list[int]]] = {}
    for span in ranked:
        tokens = range(span[0], span[1])
        kinds = (overlap_of(span, other) for token in tokens for other in at_token.get(token, ()))
        clash = next((kind for kind in kinds if kind not in allowed), None)
        for token in () if clash else tokens:
            at_token.setdefault(token, []).append(span)
        yield clash


def longest_first(spans: Array) -> Array:
    """The order in which spans have a claim to their tokens."""
    return spans[np.argsort(spans[:, 0] - spans[:, 1], kind="stable")]


def bio_ids(spans: Ragged, lengths: Array) -> Ragged:
    """BIO ids for each token. Of spans that overlap, the longest is kept."""
    tags = Ragged.from_lengths(np.zeros(lengths.sum(), np.int64), lengths)
    for own, row in zip(spans, tags, strict=True):
        for start, stop, label in longest_first(own).tolist():
            if not row[start:stop].any():
                row[start], row[start + 1 : stop] = 2 * label + 1, 2 * label + 2
    return tags


def spans_of_bio_ids(tags: Ragged) -> Ragged:
    """The spans of valid BIO ids."""
    ids = tags.values
    edges = np.append(np.flatnonzero((ids == 0) | (ids % 2 == 1)), len(ids))
    opens = np.flatnonzero(ids[edges[:-1]] > 0)
    firsts, starts = edges[opens], tags.positions[edges[opens]]
    spans = np.column_stack([starts, starts + edges[opens + 1] - firsts, ids[firsts] // 2])
    return grouped(spans, tags.owners[firsts], len(tags))


def grouped(values: Array, owners: Array, rows: int) -> Ragged:
    """Values that are in the order of their rows already."""
    return Ragged.from_lengths(values, np.bincount(owners, minlength=rows))


@dataclass(frozen=True)
class Tagged:
    """The answer of a CRF."""

    lattice: Lattice

    def spans(self, recall_bias: float) -> Ragged:
        """Those of the best tags."""
        return spans_of_bio_ids(self.lattice.best_tags(recall_bias))

    def found(self, recall_bias: float) -> tuple[Found, Array]:
        """With each row's confidence. Each is that of the least certain tag."""
        tags = self.lattice.best_tags(recall_bias)
        spans, rows = spans_of_bio_ids(tags), list(self.lattice.confidences(tags))
        places = zip(spans.owners.tolist(), spans.values.tolist(), strict=True)
        confidences = np.array([rows[row][start:stop].min() for row, (start, stop, _) in places])
        return Found(spans, confidences), np.array([row.min(initial=1) for row in rows])


@dataclass(frozen=True)
class Scored:
    """The answer of a head that scores each span: the candidates of each row, best first."""

    candidates: Ragged
    scores: Array
    overlaps: Collection[Overlap]

    def spans(self, recall_bias: float) -> Ragged:
        """Those that are likely enough, unless a better one overlaps as none did in training."""
        return self.found(recall_bias)[0].spans

    def found(self, recall_bias: float) -> tuple[Found, Array]:
        """With each row's confidence: that of the least certain choice for or against a span."""
        taken, owners = self.scores + recall_bias > _THRESHOLD, self.candidates.owners
        rows = len(self.candidates)
        likely = grouped(self.candidates.values[taken], owners[taken], rows)
        taken[taken] = [not kind for own in likely for kind in clashes(own.tolist(), self.overlaps)]
        probabilities = np.minimum(sigmoid(self.scores) / (1 - SMOOTHING), 1)
        certainty = np.ones(rows)
        np.minimum.at(certainty, owners, np.where(taken, probabilities, 1 - probabilities))
        spans = grouped(self.candidates.values[taken], owners[taken], rows)
        return Found(spans, probabilities[taken]), certainty


def candidates_in(outputs: Arrays) -> dict[str, Ragged]:
    """For each example of `[batch, first token, further tokens, label]` scores: the best spans."""
    scores, lengths = outputs["scores"], outputs["mask"].sum(axis=1)
    examples, starts, further, labels = places = np.nonzero(scores > LOWEST_SCORE)
    order = np.lexsort((-scores[places], examples))
    ranks = grouped(order, examples, len(lengths)).positions
    kept = order[ranks < _CANDIDATES_PER_TOKEN * lengths[examples]]
    spans = np.column_stack([starts, starts + further + 1, labels])[kept]
    candidates = grouped(spans, examples[kept], len(lengths))
    return {"candidates": candidates, "scores": candidates.with_values(scores[places][kept])}


def merged(
    candidates: Ragged, scores: Array, windows: Windows, name: str, rows: int
) -> tuple[Ragged, Array]:
    """Each row's candidates, best first. A span counts in the window where it is most central."""
    starts, stops, own = windows.starts[name], windows.stops[name], candidates.owners
    spans = candidates.values + starts[own, None] * np.array([1, 1, 0])

    def context(window: Array) -> Array:
        return np.minimum(spans[:, 0] - starts[window], stops[window] - spans[:, 1])

    kept = np.ones(len(spans), dtype=bool)
    for step, worse in ((-1, np.less_equal), (1, np.less)):
        beside = (own + step).clip(0, len(windows) - 1)
        rival = (beside != own) & (windows.rows[beside] == windows.rows[own])
        kept &= ~(rival & worse(context(own), context(beside)))
    spans, scores, owners = spans[kept], scores[kept], windows.rows[own[kept]]
    order = np.lexsort((-scores, owners))
    return grouped(spans[order], owners[order], rows), scores[order]
