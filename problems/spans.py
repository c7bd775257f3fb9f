"""Labelled stretches of raw text, such as named entities (NER), which may nest and overlap."""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from learningmachine import limits
from learningmachine.data.arrays import Array, Arrays, Columns, Ragged
from learningmachine.data.rows import Rows, Windows
from learningmachine.data.tables.span_cells import (
    Span,
    Unit,
    as_spans,
    has_surrogates_in_utf16,
    may_be_utf16,
    placed,
    placed_if_clear,
    shifted,
)
from learningmachine.data.text.tokenizers import token_offsets
from learningmachine.errors import UserError, counted, quoted
from learningmachine.options import Name
from learningmachine.problems import crf, schemes, span_search
from learningmachine.problems.capabilities import (
    Auditable,
    Calibrated,
    Checked,
    Labelled,
    Mark,
    Reported,
    Windowed,
)
from learningmachine.problems.labels import Labels, faults_among, or_fault, rounded
from learningmachine.problems.metrics.classes import best_recall_bias, offset_tally
from learningmachine.problems.problem import Outcome, PredictOptions, Target
from learningmachine.problems.span_search import Overlap, Scored, Tagged, grouped
from learningmachine.registry import PROBLEMS

log = logging.getLogger(__name__)

_RECALL_BIASES = (0.0, -0.5, -1.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0)
_SLIPS = 0.005  # overlaps in a smaller share of the spans are taken for slips of the annotators
_SPARE_WIDTH = 4
_IF_OFF_BY_ONE = (
    " Offsets count from 0. If an end is a span's last character, give the target"
    " `inclusive_end: true`."
)


class Gold(NamedTuple):
    """Each row's spans as start, end and label id, and whether the row is labelled at all."""

    spans: Ragged
    known: Array


class Decoded(NamedTuple):
    """A head's answer, and where each token of each row starts and ends."""

    answer: Tagged | Scored
    offsets: Ragged

    def in_characters(self, spans: Ragged) -> Ragged:
        """From spans of tokens."""
        first, stop, labels = spans.values.T
        base, edges = self.offsets.offsets[spans.owners], self.offsets.values
        starts, ends = edges[base + first, 0], edges[base + stop - 1, 1]
        return spans.with_values(np.column_stack([starts, ends, labels]))


@PROBLEMS.register("spans")
class Spans(Labelled, Auditable, Checked, Windowed, Calibrated, Reported):
    """Find labelled spans in raw text, by their offsets. They may nest and overlap.

    Args:
        input: The text that the spans lie in. By default, the first.
        offsets: What the offsets of the labels count: `characters`, which are code points and the
            default; `utf16` units, as in JavaScript; or the `tokens` of a list.
        inclusive_end: A label's `end` is its last character or token, and not the one after.
        recall_bias: Added to the score of every span when they are chosen. More finds more spans,
            and more wrong ones. `auto` takes the best for F1 on the validation rows.
    """

    kind = "spans"
    default_head = "SpanFinder"
    calibrated_key = "recall_bias"
    advice_on_empty = " If they have no span, write [] in them."
    scheme: schemes.Scheme = "BIO"
    """How a CRF learns them."""

    def __init__(
        self,
        target: Target,
        /,
        *,
        input: Name | None = None,
        offsets: Unit | None = None,
        inclusive_end: bool = False,
        recall_bias: float | Literal["auto"] = "auto",
    ) -> None:
        super().__init__(target)
        self.input = target.text(input)
        cfg = target.inputs[self.input]
        if cfg.truncate or cfg.stop_words or cfg.clean:
            raise UserError(
                f"offsets count the whole of {quoted(self.input)}, as it is given. Remove that"
                " input's `truncate`, `stop_words` and `clean`."
            )
        self._unit, self._inclusive_end, self._given_bias = offsets, inclusive_end, recall_bias
        self._seen: Counter[str] = Counter()
        self._overlaps: Counter[Overlap] = Counter()
        self._earlier: dict[str, Any] = {}
        self._widest = self._tokens = self._off_the_tokens = 0
        self._after_an_emoji = ""

    @property
    def tags(self) -> list[str]:
        """What a CRF scores at each token."""
        return schemes.bio_tags(self.labels.keys)

    def default_metrics(self) -> list[str]:
        return ["span_f1", "span_precision", "span_recall"]

    def inherit(self, state: dict[str, Any]) -> None:
        self._earlier = state

    def faults(self, rows: Rows) -> dict[int, str]:
        return faults_among(self._read(rows))

    def labelled(self, rows: Rows) -> Array:
        return np.array([isinstance(spans, list) for spans in self._read(rows)], dtype=bool)

    def labels_in(self, rows: Rows) -> list[list[Any]]:
        return [[span.label for span in own] for own in self._spans(rows)]

    def observe(self, rows: Rows) -> None:
        for spans, offsets in zip(self._spans(rows), self._offsets(rows), strict=True):
            self._seen.update(span.label for span in spans)
            edges = np.array([span[:2] for span in spans], np.int64).reshape(-1, 2)
            tokens = _covering(edges, offsets)
            self._off_the_tokens += int(_cuts_a_token(edges, offsets).sum())
            self._widest = max(self._widest, int(np.diff(tokens).max(initial=0)))
            ranked = span_search.longest_first(tokens).tolist()
            for kind in _KINDS:
                self._overlaps[kind] += sum(map(bool, span_search.clashes(ranked, _KINDS - {kind})))
        self._after_an_emoji = self._after_an_emoji or next(self._ambiguous(rows), "")
        self._tokens += int(rows.lengths(self.input).sum())
        if len(self._seen) > limits.TAGS // 2:
            raise UserError(
                f"the spans of column {quoted(self.column)} have more than {limits.TAGS // 2}"
                " different labels, which is the limit. Merge some."
            )

    def fit(self) -> dict[str, Any]:
        if not (count := self._seen.total()):
            raise UserError(f"column {quoted(self.column)} holds no span. Label some.")
        overlaps = {kind for kind, times in self._overlaps.items() if times > _SLIPS * count}
        if self._off_the_tokens:
            log.warning(
                "Column %s: %s of %s cut through a token, and cannot be predicted exactly. `check`"
                " names them.%s",
                *(quoted(self.column), f"{self._off_the_tokens:,}", counted(count, "span")),
                _IF_OFF_BY_ONE * (self._off_the_tokens > count / 2),
            )
        if self._after_an_emoji:
            log.warning(
                "Column %s: after an emoji, as in %s, UTF-16 units would fit as well as characters."
                " Say which the offsets count: `offsets: utf16`, or `offsets: characters`.",
                *(quoted(self.column), self._after_an_emoji),
            )
        seen = self._seen + Counter(self._earlier.get("labels", []))
        widest = min(self._widest + _SPARE_WIDTH, limits.SPAN_TOKENS)
        return {
            "labels": Labels.from_counts(seen, self.column, exact=False).names,
            "overlaps": sorted({*overlaps, *self._earlier.get("overlaps", [])}),
            "widest": max(widest, self._earlier.get("widest", 0)),
            "spans_per_token": count / self._tokens,
            "recall_bias": 0.0 if self._given_bias == "auto" else self._given_bias,
        }

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        self.labels = Labels(state["labels"])

    def label_warnings(self, rows: Rows, windows: Windows) -> dict[int, str]:
        warnings, cfg = {}, rows.inputs[self.input]
        parts = (self.gold(rows).spans, self._offsets(rows), rows.texts(self.input))
        for row, (spans, offsets, text) in enumerate(zip(*parts, strict=True)):
            spans = span_search.longest_first(spans)
            tokens = _covering(spans, offsets)
            clashes = span_search.clashes(tokens.tolist(), self.state["overlaps"])
            faults = []
            for (start, end, _), (first, stop), clash in zip(spans, tokens, clashes, strict=True):
                name, whole = (
                    quoted(text[start:end]),
                    text[offsets[first, 0] : offsets[stop - 1, 1]],
                )
                if len(whole) != end - start:
                    faults.append(
                        f"{name} cuts through a token, and is learnt as {quoted(whole)}. Correct"
                        " it, or give the input `tokenizer: characters`. If every end is one short,"
                        " give the target `inclusive_end: true`."
                    )
                elif clash:
                    faults.append(
                        f"{name} overlaps another span as too few in train do, so only one of them"
                        " can be predicted. Correct it, or add such rows."
                    )
                elif self.state["overlaps"] and stop - first > self.state["widest"]:
                    faults.append(f"{name} is wider than the model can predict. Split it.")
                elif self.state["overlaps"] and not _in_a_window(
                    row, first, stop, windows, self.input
                ):
                    faults.append(
                        f"{name} lies in no one window. Raise the input's `max_length`, which is"
                        f" {cfg.max_length}."
                    )
            if faults:
                warnings[row] = faults[0] + f" ({len(faults) - 1} more here.)" * bool(faults[1:])
        return warnings

    def gold(self, rows: Rows) -> Gold:
        read = list(self._read(rows))
        known = np.array([isinstance(spans, list) for spans in read], dtype=bool)
        spans = [
            sorted({(span.start, span.end, self.labels.id_of(span.label)) for span in own})
            for own in (own if isinstance(own, list) else [] for own in read)
        ]
        values = np.array([span for own in spans for span in own], np.int64).reshape(-1, 3)
        return Gold(Ragged.from_lengths(values, list(map(len, spans))), known)

    def encode(self, gold: Gold, rows: Rows, windows: Windows) -> Columns:
        """A window has the `spans` that lie whole in it, and for a CRF the `gold` tags."""
        by_row = [
            np.column_stack([_covering(spans, offsets), spans[:, 2]])[
                spans[:, 2] < len(self.labels.names)
            ]
            for spans, offsets in zip(gold.spans, self._offsets(rows), strict=True)
        ]
        spans = _stacked(by_row)
        tags = windows.cut(self.input, span_search.bio_ids(spans, rows.lengths(self.input)))
        places = (windows.rows, windows.starts[self.input], windows.stops[self.input])
        within = [
            _within(by_row[row], start, stop) for row, start, stop in zip(*places, strict=True)
        ]
        return {
            "gold": schemes.reopened(tags),
            "spans": _stacked(within),
            "weight": gold.known[windows.rows].astype(np.float32),
        }

    def batch_outcome(self, outputs: Arrays, labels: Arrays) -> Outcome:
        collected, known = self.collect(outputs), np.flatnonzero(labels["weight"] > 0)
        scores = collected["scores"]
        answer: Tagged | Scored
        if "moves" in collected:
            answer = Tagged(crf.Lattice(scores, outputs["moves"]))
        else:
            answer = Scored(collected["candidates"], scores.values, self.state["overlaps"])
        gold = Ragged.from_padded(labels["spans"], (labels["spans"][..., 0] >= 0).sum(axis=1))
        return Outcome(gold[known], answer.spans(0)[known])

    def collect(self, outputs: Arrays) -> Columns:
        return crf.collected(outputs) if "moves" in outputs else span_search.candidates_in(outputs)

    def decode(self, collected: Columns, rows: Rows, windows: Windows) -> Decoded:
        if "moves" in collected:
            return Decoded(
                Tagged(crf.lattice_of(collected, rows, windows, self.input)), self._offsets(rows)
            )
        candidates, scores = span_search.merged(
            collected["candidates"], collected["scores"].values, windows, self.input, len(rows)
        )
        return Decoded(Scored(candidates, scores, self.state["overlaps"]), self._offsets(rows))

    def calibrate(self, held_out: Sequence[tuple[Gold, Decoded]]) -> dict[str, Any]:
        if self._given_bias != "auto":
            return {}

        def tallies(bias: float) -> list[Any]:
            return [offset_tally(_paired(gold, decoded, bias)) for gold, decoded in held_out]

        return {"recall_bias": best_recall_bias(tallies, _RECALL_BIASES)}

    def outcome(self, gold: Gold, decoded: Decoded) -> Outcome:
        return _paired(gold, decoded, self.state["recall_bias"])

    def suspicions(self, gold: Gold, decoded: Decoded) -> Array:
        """By the surest span that the label lacks, or if one is missed, by the row's confidence."""
        found, certainty = decoded.answer.found(self.state["recall_bias"])
        predicted, suspicions = decoded.in_characters(found.spans), []
        rows = zip(gold.spans, predicted, predicted.with_values(found.confidences), strict=True)
        for (given, spans, confidences), sureness in zip(rows, certainty.tolist(), strict=True):
            theirs = set(map(tuple, given.tolist()))
            ours = dict(zip(map(tuple, spans.tolist()), confidences.tolist(), strict=True))
            against = [ours[span] for span in ours.keys() - theirs]
            against += [sureness] * bool(theirs - ours.keys())
            suspicions.append((1 + max(against, default=-sureness)) / 2)
        return np.array(suspicions)

    def spell(self, answers: Ragged) -> list[Any]:
        name_of = self.labels.name_of
        return [sorted((a, b, name_of(label)) for a, b, label in own.tolist()) for own in answers]

    def render(self, decoded: Decoded, rows: Rows, options: PredictOptions) -> dict[str, list[Any]]:
        found, certainty = decoded.answer.found(self.state["recall_bias"])
        spans, texts = decoded.in_characters(found.spans), rows.texts(self.input)
        predictions: list[list[dict[str, Any]]] = [[] for _ in texts]
        parts = (spans.owners.tolist(), spans.values.tolist(), rounded(found.confidences))
        for row, (start, end, label), confidence in zip(*parts, strict=True):
            span = {"start": start, "end": end, "label": self.labels.names[label]}
            predictions[row].append(
                span | {"text": texts[row][start:end], "confidence": confidence}
            )
        for text, own in zip(texts, predictions, strict=True):
            own.sort(key=lambda span: (span["start"], -span["end"], span["label"]))
            if own and self._unit == "tokens":
                edges = np.array([[span["start"], span["end"]] for span in own])
                tokens = _covering(edges, np.array(token_offsets(text, "whitespace"))).tolist()
                for span, (first, stop) in zip(own, tokens, strict=True):
                    span |= {"token_start": first, "token_end": stop}
        return {"prediction": predictions, "confidence": rounded(certainty)}

    def baselines(self, outcome: Outcome, rows: Rows) -> dict[str, Outcome]:
        gold = outcome.gold
        return {
            "no span at all": Outcome(gold, grouped(gold.values[:0], gold.owners[:0], len(gold)))
        }

    def parts(self, answer: list[Mark]) -> dict[Any, str]:
        parts: dict[Any, str] = {}
        for start, end, label in answer:
            parts[(start, end, label) if (start, end) in parts else (start, end)] = label
        return parts

    def marks(self, answer: Any, row: Rows, rendered: dict[str, Any]) -> dict[str, list[Mark]]:
        return {self.input: answer}

    def _offsets(self, rows: Rows) -> Ragged:
        edges = [edge for offsets in rows.offsets(self.input) for edge in offsets]
        values = np.array(edges, np.int64).reshape(-1, 2)
        return Ragged.from_lengths(values, rows.lengths(self.input))

    def _spans(self, rows: Rows) -> Iterator[list[Span]]:
        return (spans if isinstance(spans, list) else [] for spans in self._read(rows))

    def _read(self, rows: Rows) -> Iterator[list[Span] | UserError | None]:
        def read(text: str, cell: Any) -> list[Span] | None:
            if not (spans := as_spans(cell)):
                return spans
            spans = shifted(spans, 0, self._inclusive_end)
            return placed(spans, text, self._unit) if self._unit else placed_if_clear(spans, text)

        return or_fault(read, rows.texts(self.input), rows.table.cells(self.column))

    def _ambiguous(self, rows: Rows) -> Iterator[str]:
        parts = (rows.texts(self.input), rows.table.cells(self.column), rows.table.places())
        for text, cell, place in () if self._unit else zip(*parts, strict=True):
            spans = as_spans(cell) if has_surrogates_in_utf16(text) else None
            if spans and may_be_utf16(shifted(spans, 0, self._inclusive_end), text):
                yield place


_KINDS: set[Overlap] = {"nested", "crossing", "same"}


def _covering(spans: Array, offsets: Array) -> Array:
    """For spans of characters: the first token that each touches, and the one after its last."""
    firsts = np.searchsorted(offsets[:, 1], spans[:, 0], side="right")
    return np.column_stack([firsts, np.searchsorted(offsets[:, 0], spans[:, 1])])


def _cuts_a_token(spans: Array, offsets: Array) -> Array:
    firsts, stops = _covering(spans, offsets).T
    return (offsets[firsts, 0] != spans[:, 0]) | (offsets[stops - 1, 1] != spans[:, 1])


def _within(spans: Array, start: int, stop: int) -> Array:
    """Those of a row's spans, which are in order, that lie whole in a window, counted from it."""
    near = spans[slice(*np.searchsorted(spans[:, 0], [start, stop]))]
    return near[near[:, 1] <= stop] - [start, start, 0]


def _in_a_window(row: int, first: int, stop: int, windows: Windows, name: str) -> bool:
    own = slice(*np.searchsorted(windows.rows, [row, row + 1]))
    return bool(((windows.starts[name][own] <= first) & (stop <= windows.stops[name][own])).any())


def _stacked(rows: list[Array]) -> Ragged:
    values = np.concatenate([np.empty((0, 3), np.int64), *rows])
    return Ragged.from_lengths(values, list(map(len, rows)))


def _paired(gold: Gold, decoded: Decoded, recall_bias: float) -> Outcome:
    known = np.flatnonzero(gold.known)
    return Outcome(
        gold.spans[known], decoded.in_characters(decoded.answer.spans(recall_bias))[known]
    )
