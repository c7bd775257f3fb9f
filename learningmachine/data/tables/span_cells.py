"""The spans in a cell, as annotation tools write them, and their places in a text."""

from collections.abc import Callable
from itertools import accumulate
from typing import Any, Literal, NamedTuple

from learningmachine.data.tables.cells import as_name, typed
from learningmachine.data.text.tokenizers import token_offsets
from learningmachine.errors import UserError, quoted

Unit = Literal["characters", "utf16", "tokens"]
UNITS: dict[Unit, str] = {
    "characters": "characters",
    "utf16": "UTF-16 units",
    "tokens": "tokens",
}

SPAN_KEYS = (
    ("start", "start_offset", "startOffset", "begin"),
    ("end", "end_offset", "endOffset"),
    ("label", "labels", "entity", "entity_type", "type", "tag"),
)


class Span(NamedTuple):
    """What stands from `start` up to `end` has this label. A tool may have noted its `text`."""

    start: int
    end: int
    label: str
    text: str | None = None


def as_spans(cell: Any) -> list[Span] | None:
    """A cell's spans, in the unit that they were written in. None if the cell is empty."""
    items = typed(cell)
    if isinstance(items, dict):
        items = _listed(items)
    if not isinstance(items, list):
        if not as_name(items):
            return None
        raise UserError(_no_span(cell))
    return [span for item in items for span in _spans_of(item)]


def _listed(mapping: dict[str, Any]) -> Any:
    """spaCy has the list under one key, and Arrow may have a list under each key of a span."""
    columns = list(mapping.values())
    if not all(isinstance(column, list) for column in columns):
        return [mapping]
    if len(columns) == 1:
        return columns[0]
    if len(set(map(len, columns))) > 1:
        return [mapping]
    return [dict(zip(mapping, values, strict=True)) for values in zip(*columns, strict=True)]


def _spans_of(item: Any) -> list[Span]:
    parts, text = item, None
    if isinstance(item, dict):
        parts = [next((item[key] for key in keys if key in item), None) for keys in SPAN_KEYS]
        text = item["text"] if isinstance(item.get("text"), str) else None
    if not isinstance(parts, list) or len(parts) != 3:
        raise UserError(_no_span(item))
    edges = [as_name(edge) for edge in parts[:2]]
    labels = list(map(as_name, parts[2] if isinstance(parts[2], list) else parts[2:]))
    if not all(e.removeprefix("-").isdecimal() and len(e) < 20 for e in edges) or not all(labels):
        raise UserError(_no_span(item))
    return [Span(int(edges[0]), int(edges[1]), label, text) for label in labels]


def _no_span(item: Any) -> str:
    return (
        f"{quoted(item)} is no span. Write the cell like"
        ' [{"start": 0, "end": 3, "label": "PER"}] or [[0, 3, "PER"]], and as [] if it has none.'
    )


def shifted(spans: list[Span], start: int, end: int) -> list[Span]:
    """With so much added to each start and end."""
    return [span._replace(start=span.start + start, end=span.end + end) for span in spans]


def placed(spans: list[Span], text: str, unit: Unit) -> list[Span]:
    """The spans by code points, without any whitespace at their edges."""
    starts, ends, length = _places(text, unit)
    found = []
    for span in spans:
        name = f"the span {quoted(span.label)} from {span.start} to {span.end}"
        if span.end <= span.start:
            inclusive = ", or give the target `inclusive_end: true`" * (span.end == span.start)
            raise UserError(f"{name} covers nothing. End after its last part{inclusive}.")
        if span.start < 0 or span.end > length:
            raise UserError(
                f"{name} does not lie within the text, which has {length} {UNITS[unit]}. Count"
                " from 0, and end after the last one."
            )
        start, end = starts(span.start), ends(span.end)
        if start is None or end is None:
            raise UserError(f"{name} cuts a character in two. Correct its offsets.")
        covered = text[start:end]
        if span.text is not None and _bare(span.text, unit) != _bare(covered, unit):
            raise UserError(
                f"{name} covers {quoted(covered)}, but its own text is {quoted(span.text)}."
                " Correct its offsets."
            )
        if not (kept := covered.strip()):
            raise UserError(f"{name} covers only whitespace. Remove it.")
        start += covered.index(kept)
        found.append(Span(start, start + len(kept), span.label))
    return found


def _bare(text: str, unit: Unit) -> str:
    """Tools write a line break within a span as a space or as \\n, and join tokens as they like."""
    return ("" if unit == "tokens" else " ").join(text.replace("\\n", " ").split())


_Place = Callable[[int], int | None]


def _places(text: str, unit: Unit) -> tuple[_Place, _Place, int]:
    """The code point of a start, that of an end, and the text's length in the unit."""
    if unit == "tokens":
        offsets = token_offsets(text, "whitespace")
        return lambda n: offsets[n][0], lambda n: offsets[n - 1][1], len(offsets)
    if unit == "utf16":
        edges = list(accumulate((1 + (c > "\uffff") for c in text), initial=0))
        points = {edge: point for point, edge in enumerate(edges)}
        return points.get, points.get, edges[-1]
    return int, int, len(text)


def fit_of(spans: list[Span], text: str, unit: Unit) -> int:
    """How many edges of the spans fall between words if they count this unit, or -1 if none can."""
    try:
        found = placed(spans, text, unit)
    except UserError:
        return -1
    offsets = token_offsets(text, "fine")
    starts, ends = {start for start, _ in offsets}, {end for _, end in offsets}
    return sum((span.start in starts) + (span.end in ends) for span in found)


def placed_if_clear(spans: list[Span], text: str) -> list[Span]:
    """By characters, where no unit is named. Spans that read better in another are refused."""
    try:
        found = placed(spans, text, "characters")
    except UserError as fault:
        unit = next((unit for unit in UNITS if fit_of(spans, text, unit) >= 0), None)
        fix = f" If they count {UNITS[unit]}, give the target `offsets: {unit}`." if unit else ""
        raise UserError(f"{fault}{fix}") from None
    if has_surrogates_in_utf16(text) and _lead_of_utf16(spans, text) > 0:
        raise UserError(
            "after an emoji, these offsets fit the words better as UTF-16 units than as"
            " characters. Give the target `offsets: utf16`, or `offsets: characters`."
        )
    return found


def may_be_utf16(spans: list[Span], text: str) -> bool:
    """Whether UTF-16 units would read them otherwise than characters do, and just as well."""
    differs = any(has_surrogates_in_utf16(text[: span.end]) for span in spans)
    return differs and _lead_of_utf16(spans, text) == 0


def has_surrogates_in_utf16(text: str) -> bool:
    """Whether it has a character that counts twice there, such as an emoji."""
    return max(text, default="") > "\uffff"


def _lead_of_utf16(spans: list[Span], text: str) -> int:
    return fit_of(spans, text, "utf16") - fit_of(spans, text, "characters")
