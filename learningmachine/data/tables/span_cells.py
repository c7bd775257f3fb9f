"""The spans in a cell, as annotation tools write them, and their places in a text."""

import re
from bisect import bisect_left
from collections.abc import Callable
from itertools import accumulate
from typing import Any, Literal, NamedTuple

from learningmachine.data.tables.cells import as_name, parse_cell
from learningmachine.data.text.tokenizers import token_offsets
from learningmachine.errors import UserError, quoted

Unit = Literal["characters", "utf16", "tokens"]
UNITS: dict[Unit, str] = {"characters": "characters", "utf16": "UTF-16 units", "tokens": "tokens"}

SPAN_KEYS = (
    ("start", "start_offset", "startOffset", "begin"),
    ("end", "end_offset", "endOffset"),
    ("label", "labels", "entity", "entity_type", "type", "tag"),
)
_PAIR_KEYS = ("span", "offsets", "offset", "position", "range", "indices")


class Span(NamedTuple):
    """A labelled range from `start` up to `end`, with its `text` if a tool recorded that."""

    start: int
    end: int
    label: str
    text: str | None = None


def as_spans(cell: Any) -> list[Span] | None:
    """Return a cell's spans in the unit that they were written in, or None if the cell is empty."""
    items = parse_cell(cell)
    if isinstance(items, dict):
        items = _mapping_to_list(items)
    if not isinstance(items, list):
        if not as_name(items):
            return None
        raise UserError(_not_a_span_message(cell))
    return [span for item in items for span in _parse_span(item)]


def _mapping_to_list(mapping: dict[str, Any]) -> Any:
    """List a mapping's spans. spaCy has them under one key, and Arrow has a list per field."""
    columns = list(mapping.values())
    if not all(isinstance(column, list) for column in columns):
        return [mapping]
    if len(columns) == 1:
        return columns[0]
    if len(set(map(len, columns))) > 1:
        return [mapping]
    return [dict(zip(mapping, values, strict=True)) for values in zip(*columns, strict=True)]


def _parse_span(item: Any) -> list[Span]:
    """Parse one written span into a `Span` for each of its labels."""
    parts, text = item, None
    if isinstance(item, dict):
        parts = [next((item[key] for key in keys if key in item), None) for keys in SPAN_KEYS]
        if pair := next((item[key] for key in _PAIR_KEYS if isinstance(item.get(key), list)), None):
            parts = [pair, parts[2]] if parts[0] is None else parts
        text = item["text"] if isinstance(item.get("text"), str) else None
    if isinstance(parts, list) and len(parts) == 2 and isinstance(parts[0], list):
        parts = [*parts[0], parts[1]]
    if not isinstance(parts, list) or len(parts) != 3:
        raise UserError(_not_a_span_message(item))
    edges = [as_name(edge) for edge in parts[:2]]
    labels = list(map(as_name, parts[2] if isinstance(parts[2], list) else parts[2:]))
    if not all(e.removeprefix("-").isdecimal() and len(e) < 20 for e in edges) or not all(labels):
        raise UserError(_not_a_span_message(item))
    return [Span(int(edges[0]), int(edges[1]), label, text) for label in labels]


def _not_a_span_message(item: Any) -> str:
    return (
        f"{quoted(item)} is no span. Write the cell like"
        ' [{"start": 0, "end": 3, "label": "PER"}] or [[0, 3, "PER"]], and as [] if it has none.'
    )


def shift_spans(spans: list[Span], start: int, end: int) -> list[Span]:
    """Return the spans with `start` added to each start, and `end` to each end."""
    return [span._replace(start=span.start + start, end=span.end + end) for span in spans]


def place_spans(spans: list[Span], text: str, unit: Unit) -> list[Span]:
    """Check the spans and convert them to character offsets, without whitespace at their edges."""
    start_of, end_of, length = _offset_converters(text, unit)
    converted = []
    for span in spans:
        name = f"the span {quoted(span.label)} from {span.start} to {span.end}"
        if span.end <= span.start:
            hint = ", or give the target `inclusive_end: true`" if span.end == span.start else ""
            raise UserError(f"{name} covers nothing. End after its last part{hint}.")
        if span.start < 0 or span.end > length:
            raise UserError(
                f"{name} does not lie within the text, which has {length} {UNITS[unit]}. Count"
                " from 0, and end after the last one."
            )
        start, end = start_of(span.start), end_of(span.end)
        if start is None or end is None:
            raise UserError(f"{name} cuts a character in two. Correct its offsets.")
        covered = text[start:end]
        if span.text is not None and _respaced(span.text, unit) != _respaced(covered, unit):
            raise UserError(
                f"{name} covers {quoted(covered)}, but its own text is {quoted(span.text)}."
                " Correct its offsets."
            )
        if not (stripped := covered.strip()):
            raise UserError(f"{name} covers only whitespace. Remove it.")
        start += covered.index(stripped)
        converted.append(Span(start, start + len(stripped), span.label))
    return converted


def with_crlf_as_one(place: Callable[[str], list[Span]], text: str) -> list[Span]:
    """Place spans whose offsets count a CRLF as one character, as an editor in a browser does."""
    breaks = [match.start() - n for n, match in enumerate(re.finditer("\r\n", text))]
    return [
        span._replace(
            start=span.start + bisect_left(breaks, span.start),
            end=span.end + bisect_left(breaks, span.end),
        )
        for span in place(text.replace("\r\n", "\n"))
    ]


def fits_crlf_as_one(spans: list[Span], text: str, unit: Unit) -> bool:
    """Return whether spans meet the edges of words only if each CRLF counts as one character."""
    if "\r\n" not in text or unit == "tokens":
        return False
    as_one, as_two = (boundary_fit(spans, t, unit) for t in (text.replace("\r\n", "\n"), text))
    return as_two < as_one == 2 * len(spans)


def _respaced(text: str, unit: Unit) -> str:
    """Normalise whitespace. Tools write a line break as a space or \\n, and join tokens freely."""
    return ("" if unit == "tokens" else " ").join(text.replace("\\n", " ").split())


_Converter = Callable[[int], int | None]


def _offset_converters(text: str, unit: Unit) -> tuple[_Converter, _Converter, int]:
    """Return converters of a start and an end to code points, and the text's length in `unit`."""
    if unit == "tokens":
        offsets = token_offsets(text, "whitespace")
        return lambda n: offsets[n][0], lambda n: offsets[n - 1][1], len(offsets)
    if unit == "utf16":
        edges = list(accumulate((1 + (c > "\uffff") for c in text), initial=0))
        points = {edge: point for point, edge in enumerate(edges)}
        return points.get, points.get, edges[-1]
    return int, int, len(text)


def boundary_fit(spans: list[Span], text: str, unit: Unit) -> int:
    """Count the span edges that fall between words when read in `unit`. -1 if any is invalid."""
    try:
        converted = place_spans(spans, text, unit)
    except UserError:
        return -1
    offsets = token_offsets(text, "fine")
    starts, ends = {start for start, _ in offsets}, {end for _, end in offsets}
    return sum((span.start in starts) + (span.end in ends) for span in converted)


def place_spans_if_unambiguous(spans: list[Span], text: str) -> list[Span]:
    """Read spans of no stated unit as characters, and refuse those that fit another unit better."""
    try:
        converted = place_spans(spans, text, "characters")
    except UserError as fault:
        unit = next((unit for unit in UNITS if boundary_fit(spans, text, unit) >= 0), None)
        fix = f" If they count {UNITS[unit]}, give the target `offsets: {unit}`." if unit else ""
        raise UserError(f"{fault}{fix}") from None
    if has_surrogates_in_utf16(text) and _utf16_fit_advantage(spans, text) > 0:
        raise UserError(
            "after an emoji, these offsets fit the words better as UTF-16 units than as"
            " characters. Give the target `offsets: utf16`, or `offsets: characters`."
        )
    return converted


def may_be_utf16(spans: list[Span], text: str) -> bool:
    """Return whether the spans read differently as UTF-16 units, and fit the words as well."""
    differs = any(has_surrogates_in_utf16(text[: span.end]) for span in spans)
    return differs and _utf16_fit_advantage(spans, text) == 0


def has_surrogates_in_utf16(text: str) -> bool:
    """Return whether a text has a character that counts twice in UTF-16, such as an emoji."""
    return max(text, default="") > "\uffff"


def _utf16_fit_advantage(spans: list[Span], text: str) -> int:
    return boundary_fit(spans, text, "utf16") - boundary_fit(spans, text, "characters")
