"""Guess whether a target holds spans, in which text, and how their offsets count."""

import math
from typing import Any

from learningmachine.data.formats.annotations import is_doccano
from learningmachine.data.tables.span_cells import (
    UNITS,
    Span,
    Unit,
    as_spans,
    boundary_fit,
    has_surrogates_in_utf16,
    shift_spans,
)
from learningmachine.errors import UserError, quoted
from learningmachine.inspection.columns import Column
from learningmachine.inspection.guess import Guess
from learningmachine.problems.labels import read_or_fault

_ROWS_SAMPLED = 300
_SHIFTS = [(0, 0), (0, 1), (-1, 0), (-1, -1)]  # of starts and ends, as people miscount them
_SHIFT_PENALTY = 0.15  # how much better shifted offsets must fit


def guess_spans(target: Column, others: list[Column]) -> Guess | None:
    """Guess spans, with the text, the unit and the shift under which their offsets fit best."""
    parsed = list(read_or_fault(as_spans, target.cells)) if target.structure else []
    rows = {row: spans for row, spans in enumerate(parsed) if spans and isinstance(spans, list)}
    texts = [column for column in others if not column.structure and not column.is_numeric]
    if not texts or len(rows) <= 9 * sum(isinstance(cell, UserError) for cell in parsed):
        return None
    likeliest: Unit = "utf16" if is_doccano([c.name for c in others]) else "characters"
    units = sorted(UNITS, key=lambda unit: unit != likeliest)
    readings = {
        shift: {row: shift_spans(spans, *shift) for row, spans in rows.items()} for shift in _SHIFTS
    }
    fits = {
        (text, as_one, unit, shift): _offset_fit(readings[shift], text, as_one, unit)
        for text in texts
        for as_one in dict.fromkeys([False, any("\r\n" in cell for cell in text.filled)])
        for unit in units
        for shift in _SHIFTS
    }

    def merit(choice: tuple[Column, bool, Unit, tuple[int, int]]) -> tuple[float, bool]:
        text, *_, shift = choice
        return math.prod(fits[choice]) - (_SHIFT_PENALTY if any(shift) else 0), text.is_text

    text, crlf_as_one, unit, shift = best = max(fits, key=merit)
    if shift[0]:
        raise UserError(
            f"the offsets of column {quoted(target.name)} fit the words of {quoted(text.name)} only"
            " if they count from 1. Count from 0, and end each span after its last part."
        )
    has_emoji = any(map(has_surrogates_in_utf16, text.filled))
    options: dict[str, Any] = {"offsets": unit} if has_emoji or unit == "tokens" else {}
    reason = f"{quoted(target.name)} holds spans of {quoted(text.name)}."
    if options:
        reason += f" Their offsets fit best as {UNITS[unit]}."
    if any("\r\n" in cell for cell in text.filled) and unit != "tokens":
        options["crlf_as_one"] = crlf_as_one
        reason += f" A CRLF seems to count as {'one character' if crlf_as_one else 'two'}."
    if shift[1]:
        options["inclusive_end"] = True
        reason += " Each end seems to be a part of its span."
    placed, between_words = fits[best]
    cut_words = placed > 0.5 and between_words < 0.9
    if cut_words:
        reason += " Many cut through a word, so each character is a token."
    return Guess("spans", reason, options, {text: {"tokenizer": "characters"} if cut_words else {}})


def _offset_fit(
    rows: dict[int, list[Span]], text: Column, crlf_as_one: bool, unit: Unit
) -> tuple[float, float]:
    """Return the share of rows whose spans fit the text, and of their edges between words."""
    # Rows with an emoji tell most, and come first.
    ranked = sorted(rows, key=lambda row: not has_surrogates_in_utf16(text.texts[row]))
    fits = {}
    for row in ranked[:_ROWS_SAMPLED]:
        counted = text.unstripped(row).replace("\r\n", "\n" if crlf_as_one else "\r\n")
        fits[row] = boundary_fit(rows[row], counted, unit)
    placed = [row for row, fit in fits.items() if fit >= 0]
    edges = sum(2 * len(rows[row]) for row in placed)
    return len(placed) / len(fits), sum(map(fits.__getitem__, placed)) / max(edges, 1)
