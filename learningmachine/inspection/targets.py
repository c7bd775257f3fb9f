"""Guess from a target column's cells what kind of problem it poses."""

import math
import re
from collections import Counter
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from learningmachine.data.formats.annotations import is_doccano
from learningmachine.data.tables.cells import (
    LISTS,
    as_answer,
    as_items,
    as_labels,
    is_multi_hot,
    multi_hot_indices,
)
from learningmachine.data.tables.span_cells import (
    UNITS,
    Span,
    Unit,
    as_spans,
    boundary_fit,
    has_surrogates_in_utf16,
    shift_spans,
)
from learningmachine.data.tables.table import fold
from learningmachine.errors import UserError, counted, quoted
from learningmachine.inspection.columns import Column
from learningmachine.inspection.leaks import Answers
from learningmachine.problems import tag_schemes
from learningmachine.problems.labels import read_or_fault
from learningmachine.problems.mrc import unpack_squad_cell

_FEW_NUMBERS = 10
_SEPARATORS = (",", ";", "|", "#", " ")
_ROWS_SAMPLED = 300
_SHIFTS = [(0, 0), (0, 1), (-1, 0), (-1, -1)]  # of starts and ends, as people miscount them
_SHIFT_PENALTY = 0.15  # how much better shifted offsets must fit


@dataclass
class Guess:
    """A target's problem, the reason for it, its options, and the inputs that it must read.

    `answers` holds the target's values, for the test of whether other columns give them away.
    """

    problem: str
    reason: str
    options: dict[str, Any] = field(default_factory=dict)
    reads: dict[Column, dict[str, Any]] = field(default_factory=dict)
    answers: Answers | None = None


def guess_problem(target: Column, others: list[Column], requested: str | None) -> Guess:
    """Return the first problem that fits a target, or the `requested` one with fitting options."""
    name, target = quoted(target.name), _as_whole_answers(target) or target
    if len(target.counts) < 2 and not any(target.structures):
        raise UserError(
            f"column {name} holds {counted(len(target.counts), 'different value')}, so there is"
            " nothing to learn. Choose another target."
        )
    example = target.formatted_number if len(target.counts) > _FEW_NUMBERS else None
    if example and requested in (None, "regression"):
        raise UserError(
            f"column {name} holds numbers like {quoted(example)}. Write them like 1234.5, with no"
            " unit or mark for thousands, or choose another --problem."
        )
    if requested == "regression" and not target.mostly_numeric:
        raise UserError(f"column {name} holds no numbers. Choose another --problem.")
    if requested in (None, "tagging") and _has_one_tag_per_row(target, others):
        raise UserError(
            f"column {name} tags a word a row, but no column tells the sentences apart. Add one,"
            " and name it in data.sentence_column. If blank lines part them, pass"
            " `--set data.format=conll`, with tabs or spaces between the fields."
        )
    guessers = (
        _guess_spans,
        _guess_tagging,
        _guess_regression,
        _guess_mrc,
        _guess_multi_label,
        _guess_classification,
        _guess_seq2seq,
    )
    guesses = (guess for guesser in guessers if (guess := guesser(target, others)))
    guess = next((guess for guess in guesses if requested in (None, guess.problem)), None)
    if requested:
        return replace(guess or _default_guess(requested, target, others), reason="As you asked.")
    if guess:
        return guess
    if target.structure:
        raise UserError(
            f"column {name} holds {target.structure} in each row, such as"
            f" {quoted(next(filter(None, target.structures)))}, which no problem takes. A target"
            " holds labels, a number, a text, a tag for each token, or spans with their offsets."
        )
    raise UserError(
        f"column {name} holds {counted(len(target.counts), 'different value')} in"
        f" {counted(len(target.filled), 'row')}, such as {quoted(target.filled[0])}: too few rows"
        " for each to be a class, and nothing in the other columns spells them. Add rows for each,"
        " or pass --problem classification or --problem seq2seq."
    )


def guess_from_class_names(
    target: Column, names: list[str], others: list[Column], requested: str | None
) -> Guess:
    """Guess for a column of ids whose file names their classes, and pass the names on."""
    if requested not in (None, "classification", "tagging"):
        return guess_problem(target, others, requested)

    def named(cell: Any) -> Any:
        if isinstance(cell, list):
            return list(map(named, cell))
        return names[cell] if type(cell) is int and 0 <= cell < len(names) else cell

    target = Column(target.name, list(map(named, target.cells)))
    default = None if target.structures else "classification"
    guess = guess_problem(target, others, requested or default)
    if guess.problem not in ("classification", "tagging"):
        return guess
    reason = guess.reason
    if not (requested or target.structures):
        reason = f"{quoted(target.name)} holds classes."
    options = guess.options | {"names": names}
    return replace(guess, reason=f"{reason} The names are the file's.", options=options)


def _as_whole_answers(target: Column) -> Column | None:
    """Return the texts of a column that has each written answer in a list, as doccano's has."""
    lists = [cell for cell in target.cells if isinstance(cell, LISTS) and len(cell)]
    if not lists or not all(isinstance(item, str) for cell in lists for item in cell):
        return None
    if np.mean([len(cell) == 1 for cell in lists]) < 0.8:
        return None
    answers = Column(target.name, list(map(as_answer, target.cells)))
    return None if _guess_classification(answers, []) else answers


def _has_one_tag_per_row(target: Column, others: list[Column]) -> bool:
    is_tag = all(map(tag_schemes.is_span_tag, target.counts)) and target.mean_length < 1.2
    return is_tag and "O" in target.counts and all(column.mean_length < 1.5 for column in others)


def _default_guess(problem: str, target: Column, others: list[Column]) -> Guess:
    """Return a guess for a requested problem that the cells do not suggest."""
    if problem == "seq2seq":
        return _seq2seq_from(target, _longest_text(others) or next(iter(others), None))
    if problem == "classification":
        return Guess(problem, "", answers=_class_answers(target))
    return Guess(problem, "", answers=target.numbers if problem == "regression" else None)


def _guess_spans(target: Column, others: list[Column]) -> Guess | None:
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
        (text, unit, shift): _offset_fit(readings[shift], text, unit)
        for text in texts
        for unit in units
        for shift in _SHIFTS
    }

    def merit(choice: tuple[Column, Unit, tuple[int, int]]) -> tuple[float, bool]:
        text, _, shift = choice
        return math.prod(fits[choice]) - (_SHIFT_PENALTY if any(shift) else 0), text.is_text

    text, unit, shift = best = max(fits, key=merit)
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
    if shift[1]:
        options["inclusive_end"] = True
        reason += " Each end seems to be a part of its span."
    placed, between_words = fits[best]
    cut_words = placed > 0.5 and between_words < 0.9
    if cut_words:
        reason += " Many cut through a word, so each character is a token."
    return Guess("spans", reason, options, {text: {"tokenizer": "characters"} if cut_words else {}})


def _offset_fit(rows: dict[int, list[Span]], text: Column, unit: Unit) -> tuple[float, float]:
    """Return the share of rows whose spans fit the text, and of their edges between words."""
    # Rows with an emoji tell most, and come first.
    ranked = sorted(rows, key=lambda row: not has_surrogates_in_utf16(text.texts[row]))
    fits = {
        row: boundary_fit(rows[row], text.unstripped(row), unit) for row in ranked[:_ROWS_SAMPLED]
    }
    placed = [row for row, fit in fits.items() if fit >= 0]
    edges = sum(2 * len(rows[row]) for row in placed)
    return len(placed) / len(fits), sum(map(fits.__getitem__, placed)) / max(edges, 1)


def _guess_tagging(target: Column, others: list[Column]) -> Guess | None:
    texts = [column for column in others if target.is_aligned_with(column) and not column.structure]
    if not texts or len(target.tokens) > min(1000, target.tokens.total() / 4):
        return None
    text = max(texts, key=lambda column: len(column.tokens))
    reason = f"{quoted(target.name)} has a tag for each token of {quoted(text.name)}."
    if tag_schemes.are_bare_types(target.tokens):
        reason += " With no B- or I-, each run of a tag is a span. If not, write `scheme: plain`."
        return Guess("tagging", reason, {"scheme": "IO"}, {text: {}})
    if advice := tag_schemes.advice_on_plain_tags(target.tokens):
        reason += f" But {advice}"
    return Guess("tagging", reason, reads={text: {}})


def _guess_regression(target: Column, others: list[Column]) -> Guess | None:
    if not target.mostly_numeric or target.structures:
        return None
    values, counts = np.unique(target.numbers[~np.isnan(target.numbers)], return_counts=True)
    if _are_codes(target, len(values)):
        return None
    if not (values % 1).any():
        # Class ids run from 0 or 1 with few gaps, and each has many rows.
        like_ids = values[0] in (0, 1) and values[-1] < 1.1 * len(values)
        well_filled = np.median(counts) >= 10 and counts.min() > 1
        if len(values) <= _FEW_NUMBERS or target.is_named_as_id or (like_ids and well_filled):
            return None
    reason = f"{quoted(target.name)} holds numbers from {values[0]:g} to {values[-1]:g}."
    return Guess("regression", reason, answers=target.numbers)


def _are_codes(target: Column, n_values: int) -> bool:
    """Return whether numbers are repeating codes, such as 021, or 1.1 beside 1.10."""
    fractions = {text for text in target.counts if re.fullmatch(r"\d+\.\d*[1-9]\d*", text)}
    has_twins = n_values <= _FEW_NUMBERS and len(set(map(float, fractions))) < len(fractions)
    return target.variety < 0.5 and (has_twins or target.has_leading_zeros)


def _guess_mrc(target: Column, others: list[Column]) -> Guess | None:
    """Guess reading comprehension, if the answers are parts of the longest of several texts."""
    texts = [column for column in others if column.mean_words > 2 and not column.structure]
    texts.sort(key=lambda column: -column.mean_words)
    if len(texts) < 2:
        return None
    answers = [as_items(unpack_squad_cell(cell, None)[0], None) for cell in target.cells]
    pairs = [(items[0], text) for items, text in zip(answers, texts[0].texts, strict=True) if items]
    inside = ["".join(answer.split()) in "".join(text.split()) for answer, text in pairs]
    if len({answer for answer, _ in pairs}) <= _FEW_NUMBERS or np.mean(inside) < 0.9:
        return None
    questions = [column for column in texts[1:] if "question" in fold(column.name)]
    reason = f"{quoted(target.name)} is a part of {quoted(texts[0].name)}."
    return Guess("mrc", reason, reads={(questions or texts[1:])[0]: {}, texts[0]: {}})


def _guess_multi_label(target: Column, others: list[Column]) -> Guess | None:
    """Guess classification from cells that hold lists of labels, trying each separator."""
    name = quoted(target.name)
    for separator in _SEPARATORS:
        parsed = list(read_or_fault(partial(as_labels, separator=separator), target.cells))
        rows = [list(map(str.strip, cell)) if isinstance(cell, list) else [] for cell in parsed]
        if sum(map(bool, rows)) <= 9 * sum(isinstance(cell, UserError) for cell in parsed):
            return None
        options: dict[str, Any] = {"multi_label": True}
        if separator != ",":
            options["separator"] = separator
        if all(map(is_multi_hot, filter(None, rows))):
            reason = (
                f"{name} has a 0 or a 1 for each of {max(map(len, rows))} labels. To name them,"
                " give the target `names: [...]`."
            )
            answers = [list(map(str, multi_hot_indices(row))) for row in rows]
            return Guess("classification", reason, options, answers=answers)
        labels = Counter(label for row in rows for label in row)
        if target.structures and all(len(set(row)) < 2 for row in rows):
            if [] not in parsed:
                reason = f"Each row of {name} has one of {len(labels)} labels."
                return Guess("classification", reason, answers=rows)
        elif target.structures:
            in_order = sum(len(set(row)) < len(row) for row in rows) > len(rows) / 20
            if in_order or len(labels) > labels.total() / 2 > _FEW_NUMBERS:
                return None  # such lists are sequences
        elif not _are_label_sets(rows) or (separator == " " and not _all_stand_alone(rows)):
            continue
        reason = f"A row of {name} can have several of {len(labels)} labels."
        return Guess("classification", reason, options, answers=rows)
    return None


def _are_label_sets(rows: list[list[str]]) -> bool:
    """Return whether the parts of cells look like labels: they recur, and also stand alone."""
    labels = {label for row in rows for label in row}
    alone = {row[0] for row in rows if len(row) == 1}
    several = [row for row in rows if len(set(row)) > 1]
    shared = sum(label in alone for row in several for label in row) >= len(several)
    fewer = len(labels) < min(len({tuple(row) for row in rows}), sum(map(bool, rows)) / 4)
    return bool(several and fewer and (shared or not alone))


def _all_stand_alone(rows: list[list[str]]) -> bool:
    """Return whether each part also occurs alone, unlike the words of names like `very good`."""
    alone = {row[0] for row in rows if len(row) == 1}
    return all(map(alone.issuperset, rows)) and len({tuple(row) for row in rows if row[1:]}) > 1


def _guess_classification(target: Column, others: list[Column]) -> Guess | None:
    is_name = target.mean_length < 1.5 or target.is_coded
    max_variety = 0.75 if is_name else 0.5 if target.mean_length < 4 else 0.2
    if target.structures or (target.variety > max_variety and len(target.counts) > _FEW_NUMBERS):
        return None
    reason = f"{quoted(target.name)} holds {len(set(map(fold, target.counts)))} different labels."
    if target.is_numeric and len(target.counts) > 2:
        reason += " If they are amounts, write regression."
    return Guess("classification", reason, answers=_class_answers(target))


def _class_answers(target: Column) -> list[list[str]]:
    return [[fold(text)] if text else [] for text in target.texts]


def _guess_seq2seq(target: Column, others: list[Column]) -> Guess | None:
    """Guess seq2seq, if the target is prose or its words derive from another column's."""
    if target.structure or target.is_named_as_id:
        return None
    sources = [column for column in others if not column.structure and not column.is_numeric]
    has_no_spaces = target.mean_words >= 2 and not all(map(str.isascii, target.counts))
    if (target.mean_length >= 1.5 and not target.is_coded) or has_no_spaces:
        source = _longest_text(others) or max(sources, key=lambda c: c.variety, default=None)
        return _seq2seq_from(target, source)
    likeness = {column: _likeness(target, column) for column in sources}
    source = max(likeness, key=likeness.__getitem__, default=None)
    return _seq2seq_from(target, source) if source and likeness[source] > 0.25 else None


def _longest_text(columns: list[Column]) -> Column | None:
    """Return the first text column that is about as long as the longest."""
    texts = [column for column in columns if column.is_text and column.variety > 0.1]
    return next((c for c in texts if c.mean_words >= 0.7 * max(t.mean_words for t in texts)), None)


def _likeness(target: Column, source: Column) -> float:
    """Return how much a target's cell resembles its row's source, in characters or length."""
    pairs = [pair for pair in zip(target.texts, source.texts, strict=True) if all(pair)]
    pairs = [pairs[n] for n in np.random.default_rng(0).permutation(len(pairs))[:_ROWS_SAMPLED]]
    if len(pairs) < _FEW_NUMBERS:
        return 0.0

    def shared(written: str, read: str) -> float:
        return (Counter(written) & Counter(read)).total() / len(written)

    written, read = zip(*pairs, strict=True)
    lengths = np.array([list(map(len, side)) for side in (written, read)])
    same_row, other_row = (np.mean(list(map(shared, written, side))) for side in (read, read[1:]))
    correlation = np.min(np.corrcoef(lengths)) if lengths.std(axis=1).all() else 0.0
    return float(max((same_row - other_row) / max(1 - other_row, 0.01), correlation - 0.25))


def _seq2seq_from(target: Column, source: Column | None) -> Guess:
    """Return a seq2seq guess that reads `source`. Single words are cut into characters."""

    def tokenizer_options(column: Column) -> dict[str, Any]:
        return {"tokenizer": "characters"} if column.mean_length < 1.5 else {}

    reason = f"{quoted(target.name)} is too varied for classes, and is written"
    reason += f" from {quoted(source.name)}." if source else " anew."
    reads = {source: tokenizer_options(source)} if source else {}
    return Guess("seq2seq", reason, tokenizer_options(target), reads)
