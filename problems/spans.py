"""Span extraction: labelled stretches of raw text, such as entities (NER), which may overlap."""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np

from learningmachine import limits
from learningmachine.data.arrays import Array, Arrays, Columns, Ragged
from learningmachine.data.rows import Rows, Windows
from learningmachine.data.tables.span_cells import (
    Span,
    Unit,
    as_spans,
    fits_crlf_as_one,
    has_surrogates_in_utf16,
    may_be_utf16,
    place_spans,
    place_spans_if_unambiguous,
    shift_spans,
    with_crlf_as_one,
)
from learningmachine.data.text.tokenizers import token_offsets
from learningmachine.errors import UserError, counted, quoted
from learningmachine.options import Name
from learningmachine.problems import crf, span_search, tag_schemes
from learningmachine.problems.capabilities import (
    Auditable,
    Calibrated,
    Checked,
    Labelled,
    Mark,
    Reported,
    Windowed,
)
from learningmachine.problems.labels import (
    FixedLabels,
    Labels,
    LabelsOption,
    faults_among,
    read_or_fault,
    rounded,
)
from learningmachine.problems.metrics.classes import best_recall_bias, offset_tally
from learningmachine.problems.problem import Outcome, PredictOptions, Target
from learningmachine.problems.span_search import Overlap, ScoredSpans, TagLattice, group_by_row
from learningmachine.registry import PROBLEMS

log = logging.getLogger(__name__)

_RECALL_BIASES = (0.0, -0.5, -1.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0)
_SLIPS = 0.005  # overlaps in a smaller share of the spans are taken for slips of the annotators
_SPARE_WIDTH = 4
_KINDS: set[Overlap] = {"nested", "crossing", "same"}
_OFF_BY_ONE_ADVICE = (
    " Offsets count from 0. If an end is a span's last character, give the target"
    " `inclusive_end: true`."
)


class Gold(NamedTuple):
    """Each row's spans as start, end and label id, and whether the row is labelled at all."""

    spans: Ragged
    known: Array


class Decoded(NamedTuple):
    """A head's answer, and where each token of each row starts and ends."""

    answer: TagLattice | ScoredSpans
    offsets: Ragged

    def in_characters(self, spans: Ragged) -> Ragged:
        """Convert spans of tokens to spans of characters."""
        first, stop, labels = spans.values.T
        base, edges = self.offsets.offsets[spans.owners], self.offsets.values
        starts, ends = edges[base + first, 0], edges[base + stop - 1, 1]
        return spans.with_values(np.column_stack([starts, ends, labels]))


@PROBLEMS.register("spans")
class Spans(Labelled, Auditable, Checked, Windowed, Calibrated, Reported):
    """Find labelled spans in raw text, by their offsets. They may nest and overlap.

    Args:
        input: The text that the spans lie in. By default, the first.
        labels: The whole set of labels: a list, or a mapping to descriptions for an LLM to read. A
            row with another is a bad row.
        offsets: What the offsets of the labels count: `characters`, which are code points and the
            default; `utf16` units, as in JavaScript; or the `tokens` of a list.
        inclusive_end: A label's `end` is its last character or token, and not the one after.
        crlf_as_one: Whether the offsets of the labels count a CRLF as one character. Unless this
            says so, offsets that only fit the words that way are refused.
        recall_bias: Added to the score of every span when they are chosen. More finds more spans,
            and more wrong ones. `auto` takes the best for F1 on the validation rows.
    """

    kind = "spans"
    default_head = "SpanFinder"
    calibrated_key = "recall_bias"
    advice_on_empty = " If they have no span, write [] in them."
    scheme: tag_schemes.Scheme = "BIO"
    """The tag scheme in which a CRF head learns the spans."""

    def __init__(
        self,
        target: Target,
        /,
        *,
        input: Name | None = None,
        labels: LabelsOption | None = None,
        offsets: Unit | None = None,
        inclusive_end: bool = False,
        crlf_as_one: bool | None = None,
        recall_bias: float | Literal["auto"] = "auto",
    ) -> None:
        super().__init__(target)
        self.input, self.fixed = target.text(input), FixedLabels(labels)
        cfg = target.inputs[self.input]
        if cfg.truncate or cfg.stop_words or cfg.clean:
            raise UserError(
                f"offsets count the whole of {quoted(self.input)}, as it is given. Remove that"
                " input's `truncate`, `stop_words` and `clean`."
            )
        self._unit, self._inclusive_end, self._given_bias = offsets, inclusive_end, recall_bias
        self._crlf_as_one = crlf_as_one
        self._label_counts: Counter[str] = Counter()
        self._overlaps: Counter[Overlap] = Counter()
        self._inherited: dict[str, Any] = {}
        self._widest = self._token_count = self._misaligned = 0
        self._ambiguous_place = ""

    @property
    def tags(self) -> list[str]:
        """The tags that a CRF head scores at each token."""
        return tag_schemes.bio_tags(self.labels.keys)

    def default_metrics(self) -> list[str]:
        return ["span_f1", "span_precision", "span_recall"]

    def inherit(self, state: dict[str, Any]) -> None:
        self._inherited = state

    def faults(self, rows: Rows) -> dict[int, str]:
        return faults_among(self._parse_rows(rows))

    def labelled(self, rows: Rows) -> Array:
        return np.array([isinstance(spans, list) for spans in self._parse_rows(rows)], dtype=bool)

    def labels_in(self, rows: Rows) -> list[list[Any]]:
        return [[span.label for span in spans] for spans in self._spans(rows)]

    def observe(self, rows: Rows) -> None:
        for spans, offsets in zip(self._spans(rows), self._token_offsets(rows), strict=True):
            self._label_counts.update(span.label for span in spans)
            edges = np.array([span[:2] for span in spans], np.int64).reshape(-1, 2)
            tokens = _to_token_spans(edges, offsets)
            self._misaligned += int(_cuts_a_token(edges, offsets).sum())
            self._widest = max(self._widest, int(np.diff(tokens).max(initial=0)))
            ranked = span_search.longest_first(tokens).tolist()
            for kind in _KINDS:
                self._overlaps[kind] += sum(map(bool, span_search.clashes(ranked, _KINDS - {kind})))
        self._ambiguous_place = self._ambiguous_place or next(self._ambiguous_rows(rows), "")
        self._token_count += int(rows.lengths(self.input).sum())
        if len(self._label_counts) > limits.TAGS // 2:
            raise UserError(
                f"the spans of column {quoted(self.column)} have more than {limits.TAGS // 2}"
                " different labels, which is the limit. Merge some."
            )

    def fit(self) -> dict[str, Any]:
        if not (count := self._label_counts.total()):
            raise UserError(f"column {quoted(self.column)} holds no span. Label some.")
        overlaps = {kind for kind, times in self._overlaps.items() if times > _SLIPS * count}
        if self._misaligned:
            log.warning(
                "Column %s: %s of %s cut through a token, and cannot be predicted exactly. `check`"
                " names them.%s",
                *(quoted(self.column), f"{self._misaligned:,}", counted(count, "span")),
                _OFF_BY_ONE_ADVICE if self._misaligned > count / 2 else "",
            )
        if self._ambiguous_place:
            log.warning(
                "Column %s: after an emoji, as in %s, UTF-16 units would fit as well as characters."
                " Say which the offsets count: `offsets: utf16`, or `offsets: characters`.",
                *(quoted(self.column), self._ambiguous_place),
            )
        seen = self._label_counts + Counter(self._inherited.get("labels", []))
        widest = min(self._widest + _SPARE_WIDTH, limits.SPAN_TOKENS)
        return {
            "labels": self.fixed.or_from_counts(seen, self.column, exact=False).names,
            "overlaps": sorted({*overlaps, *self._inherited.get("overlaps", [])}),
            "widest": max(widest, self._inherited.get("widest", 0)),
            "spans_per_token": count / self._token_count,
            "recall_bias": 0.0 if self._given_bias == "auto" else self._given_bias,
        }

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        self.labels = Labels(state["labels"])

    def label_warnings(self, rows: Rows, windows: Windows) -> dict[int, str]:
        warnings, cfg = {}, rows.inputs[self.input]
        parts = (self.gold(rows).spans, self._token_offsets(rows), rows.texts(self.input))
        for row, (spans, offsets, text) in enumerate(zip(*parts, strict=True)):
            spans = span_search.longest_first(spans)
            tokens = _to_token_spans(spans, offsets)
            clashes = span_search.clashes(tokens.tolist(), self.state["overlaps"])
            faults = []
            for (start, end, _), (first, stop), clash in zip(spans, tokens, clashes, strict=True):
                name = quoted(text[start:end])
                whole = text[offsets[first, 0] : offsets[stop - 1, 1]]
                if len(whole) != end - start:
                    faults.append(
                        f"{name} cuts through a token, and is learnt as {quoted(whole)}. Correct"
                        " it, or give the input `tokenizer: characters`. If every end is one short,"
                        " give the target `inclusive_end: true`."
                    )
                elif clash:
                    faults.append(
                        f"{name} overlaps another span. Too few training spans overlap in this way,"
                        " so only one of the two can be predicted. Correct it, or add such rows."
                    )
                elif self.state["overlaps"] and stop - first > self.state["widest"]:
                    faults.append(f"{name} is wider than the model can predict. Split it.")
                elif self.state["overlaps"] and not _fits_a_window(
                    row, first, stop, windows, self.input
                ):
                    faults.append(
                        f"{name} lies in no one window. Raise the input's `max_length`, which is"
                        f" {cfg.max_length}."
                    )
            if faults:
                more = f" ({len(faults) - 1} more here.)" if len(faults) > 1 else ""
                warnings[row] = faults[0] + more
        return warnings

    def gold(self, rows: Rows) -> Gold:
        read = list(self._parse_rows(rows))
        known = np.array([isinstance(spans, list) for spans in read], dtype=bool)
        by_row = [
            sorted({(span.start, span.end, self.labels.id_of(span.label)) for span in spans})
            for spans in (cell if isinstance(cell, list) else [] for cell in read)
        ]
        values = np.array([span for spans in by_row for span in spans], np.int64).reshape(-1, 3)
        return Gold(Ragged.from_lengths(values, list(map(len, by_row))), known)

    def encode(self, gold: Gold, rows: Rows, windows: Windows) -> Columns:
        """Give each window the `spans` that lie wholly in it, and `gold` BIO tags for a CRF."""
        by_row = []
        for edges, offsets in zip(gold.spans, self._token_offsets(rows), strict=True):
            in_tokens = np.column_stack([_to_token_spans(edges, offsets), edges[:, 2]])
            by_row.append(in_tokens[edges[:, 2] < len(self.labels.names)])
        spans = _stack_rows(by_row)
        tags = windows.cut(self.input, span_search.bio_ids(spans, rows.lengths(self.input)))
        places = (windows.rows, windows.starts[self.input], windows.stops[self.input])
        within = [_window_spans(by_row[row], a, b) for row, a, b in zip(*places, strict=True)]
        return {
            "gold": tag_schemes.reopen_cut_spans(tags),
            "spans": _stack_rows(within),
            "weight": gold.known[windows.rows].astype(np.float32),
        }

    def batch_outcome(self, outputs: Arrays, labels: Arrays) -> Outcome:
        collected, known = self.collect(outputs), np.flatnonzero(labels["weight"] > 0)
        scores = collected["scores"]
        answer: TagLattice | ScoredSpans
        if "moves" in collected:
            answer = TagLattice(crf.Lattice(scores, outputs["moves"]))
        else:
            answer = ScoredSpans(collected["candidates"], scores.values, self.state["overlaps"])
        gold = Ragged.from_padded(labels["spans"], (labels["spans"][..., 0] >= 0).sum(axis=1))
        return Outcome(gold[known], answer.spans(0)[known])

    def collect(self, outputs: Arrays) -> Columns:
        if "moves" in outputs:
            return crf.collect_scores(outputs)
        return span_search.best_candidates(outputs)

    def decode(self, collected: Columns, rows: Rows, windows: Windows) -> Decoded:
        if "moves" in collected:
            lattice = crf.lattice_of(collected, rows, windows, self.input)
            return Decoded(TagLattice(lattice), self._token_offsets(rows))
        candidates, scores = span_search.merge_windows(
            collected["candidates"], collected["scores"].values, windows, self.input, len(rows)
        )
        answer = ScoredSpans(candidates, scores, self.state["overlaps"])
        return Decoded(answer, self._token_offsets(rows))

    def calibrate(self, held_out: Sequence[tuple[Gold, Decoded]]) -> dict[str, Any]:
        if self._given_bias != "auto":
            return {}

        def tallies(bias: float) -> list[Any]:
            return [offset_tally(_outcome_at(gold, decoded, bias)) for gold, decoded in held_out]

        return {"recall_bias": best_recall_bias(tallies, _RECALL_BIASES)}

    def outcome(self, gold: Gold, decoded: Decoded) -> Outcome:
        return _outcome_at(gold, decoded, self.state["recall_bias"])

    def suspicions(self, gold: Gold, decoded: Decoded) -> Array:
        """Score each row by its surest extra span, or by its confidence if it misses a span."""
        best, certainty = decoded.answer.spans_with_confidences(self.state["recall_bias"])
        predicted, suspicions = decoded.in_characters(best.spans), []
        rows = zip(gold.spans, predicted, predicted.with_values(best.confidences), strict=True)
        for (labels, spans, confidences), sureness in zip(rows, certainty.tolist(), strict=True):
            gold_spans = set(map(tuple, labels.tolist()))
            confidence_of = dict(zip(map(tuple, spans.tolist()), confidences.tolist(), strict=True))
            against = [confidence_of[span] for span in confidence_of.keys() - gold_spans]
            if gold_spans - confidence_of.keys():
                against.append(sureness)
            suspicions.append((1 + max(against, default=-sureness)) / 2)
        return np.array(suspicions)

    def spell(self, answers: Ragged) -> list[Any]:
        name_of = self.labels.name_of
        return [sorted((a, b, name_of(label)) for a, b, label in row.tolist()) for row in answers]

    def render(self, decoded: Decoded, rows: Rows, options: PredictOptions) -> dict[str, list[Any]]:
        best, certainty = decoded.answer.spans_with_confidences(self.state["recall_bias"])
        spans, texts = decoded.in_characters(best.spans), rows.texts(self.input)
        predictions: list[list[dict[str, Any]]] = [[] for _ in texts]
        parts = (spans.owners.tolist(), spans.values.tolist(), rounded(best.confidences))
        for row, (start, end, label), confidence in zip(*parts, strict=True):
            span = {"start": start, "end": end, "label": self.labels.names[label]}
            span |= {"text": texts[row][start:end], "confidence": confidence}
            predictions[row].append(span)
        for text, row_spans in zip(texts, predictions, strict=True):
            row_spans.sort(key=lambda span: (span["start"], -span["end"], span["label"]))
            if row_spans and self._unit == "tokens":
                edges = np.array([[span["start"], span["end"]] for span in row_spans])
                offsets = np.array(token_offsets(text, "whitespace"))
                tokens = _to_token_spans(edges, offsets).tolist()
                for span, (first, stop) in zip(row_spans, tokens, strict=True):
                    span |= {"token_start": first, "token_end": stop}
        return {"prediction": predictions, "confidence": rounded(certainty)}

    def baselines(self, outcome: Outcome, rows: Rows) -> dict[str, Outcome]:
        gold = outcome.gold
        no_spans = group_by_row(gold.values[:0], gold.owners[:0], len(gold))
        return {"no span at all": Outcome(gold, no_spans)}

    def labels_predicted(self, cells: list[Any]) -> Iterator[str]:
        return (span["label"] for spans in cells for span in spans)

    def parts(self, answer: list[Mark]) -> dict[Any, str]:
        parts: dict[Any, str] = {}
        for start, end, label in answer:
            parts[(start, end, label) if (start, end) in parts else (start, end)] = label
        return parts

    def marks(self, answer: Any, row: Rows, rendered: dict[str, Any]) -> dict[str, list[Mark]]:
        return {self.input: answer}

    def _token_offsets(self, rows: Rows) -> Ragged:
        edges = [edge for offsets in rows.offsets(self.input) for edge in offsets]
        values = np.array(edges, np.int64).reshape(-1, 2)
        return Ragged.from_lengths(values, rows.lengths(self.input))

    def _spans(self, rows: Rows) -> Iterator[list[Span]]:
        return (spans if isinstance(spans, list) else [] for spans in self._parse_rows(rows))

    def _parse_rows(self, rows: Rows) -> Iterator[list[Span] | UserError | None]:
        def read(text: str, cell: Any) -> list[Span] | None:
            if not (spans := as_spans(cell)):
                return spans
            for span in spans:
                self.fixed.checked(span.label)
            spans = shift_spans(spans, 0, self._inclusive_end)
            place = partial(place_spans_if_unambiguous, spans)
            if self._unit:
                place = partial(place_spans, spans, unit=self._unit)
            if self._crlf_as_one:
                return with_crlf_as_one(place, text)
            if self._crlf_as_one is None and fits_crlf_as_one(
                spans, text, self._unit or "characters"
            ):
                raise UserError(
                    "these offsets fit the words only if a CRLF counts as one character. Give the"
                    " target `crlf_as_one: true`, or `crlf_as_one: false`."
                )
            return place(text)

        return read_or_fault(read, rows.texts(self.input), rows.table.cells(self.column))

    def _ambiguous_rows(self, rows: Rows) -> Iterator[str]:
        """Yield the place of each row whose offsets may count characters or UTF-16 units."""
        if self._unit:
            return
        parts = (rows.texts(self.input), rows.table.cells(self.column), rows.table.places())
        for text, cell, place in zip(*parts, strict=True):
            spans = as_spans(cell) if has_surrogates_in_utf16(text) else None
            if spans and may_be_utf16(shift_spans(spans, 0, self._inclusive_end), text):
                yield place


def _to_token_spans(spans: Array, offsets: Array) -> Array:
    """Convert spans of characters to the spans of the tokens that they touch."""
    firsts = np.searchsorted(offsets[:, 1], spans[:, 0], side="right")
    return np.column_stack([firsts, np.searchsorted(offsets[:, 0], spans[:, 1])])


def _cuts_a_token(spans: Array, offsets: Array) -> Array:
    firsts, stops = _to_token_spans(spans, offsets).T
    return (offsets[firsts, 0] != spans[:, 0]) | (offsets[stops - 1, 1] != spans[:, 1])


def _window_spans(spans: Array, start: int, stop: int) -> Array:
    """Return the sorted spans that lie wholly in a window, with positions counted from it."""
    near = spans[slice(*np.searchsorted(spans[:, 0], [start, stop]))]
    return near[near[:, 1] <= stop] - [start, start, 0]


def _fits_a_window(row: int, first: int, stop: int, windows: Windows, name: str) -> bool:
    of_row = slice(*np.searchsorted(windows.rows, [row, row + 1]))
    starts, stops = windows.starts[name][of_row], windows.stops[name][of_row]
    return bool(((starts <= first) & (stop <= stops)).any())


def _stack_rows(rows: list[Array]) -> Ragged:
    values = np.concatenate([np.empty((0, 3), np.int64), *rows])
    return Ragged.from_lengths(values, list(map(len, rows)))


def _outcome_at(gold: Gold, decoded: Decoded, recall_bias: float) -> Outcome:
    known = np.flatnonzero(gold.known)
    predicted = decoded.in_characters(decoded.answer.spans(recall_bias))
    return Outcome(gold.spans[known], predicted[known])
