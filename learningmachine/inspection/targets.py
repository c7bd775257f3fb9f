"""Tell from a column's cells what kind of problem it poses."""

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
    switched_on,
)
from learningmachine.data.tables.span_cells import (
    UNITS,
    Span,
    Unit,
    as_spans,
    fit_of,
    has_surrogates_in_utf16,
    shifted,
)
from learningmachine.data.tables.table import fold
from learningmachine.errors import UserError, counted, quoted
from learningmachine.inspection.columns import Column
from learningmachine.inspection.leaks import Answers
from learningmachine.problems import schemes
from learningmachine.problems.labels import or_fault
from learningmachine.problems.mrc import unpacked

_FEW_NUMBERS = 10
_SEPARATORS = (",", ";", "|", "#", " ")
_ROWS_SAMPLED = 300
_SHIFTS = [(0, 0), (0, 1), (-1, 0), (-1, -1)]  # of starts and ends, as people miscount them
_TO_SHIFT = 0.15  # how much better the offsets must fit for it


@dataclass
class Guess:
    """A target's problem, the reason for it, its options, and the inputs that it must read.

    `answers` are those that other columns could give away.
    """

    problem: str
    reason: str
    options: dict[str, Any] = field(default_factory=dict)
    reads: dict[Column, dict[str, Any]] = field(default_factory=dict)
    answers: Answers | None = None


def guess_problem(target: Column, others: list[Column], given: str | None) -> Guess:
    """The first kind that fits. A problem that is `given` is taken, with whatever options fit."""
    name, target = quoted(target.name), _as_whole_answers(target) or target
    if len(target.counts) < 2 and not any(target.structures):
        raise UserError(
            f"column {name} holds {counted(len(target.counts), 'different value')}, so there is"
            " nothing to learn. Choose another target."
        )
    example = len(target.counts) > _FEW_NUMBERS and target.dressed_number
    if example and given in (None, "regression"):
        raise UserError(
            f"column {name} holds numbers like {quoted(example)}. Write them like 1234.5, with no"
            " unit or mark for thousands, or choose another --problem."
        )
    if given == "regression" and not target.mostly_numeric:
        raise UserError(f"column {name} holds no numbers. Choose another --problem.")
    if given in (None, "tagging") and _has_a_tag_a_row(target, others):
        raise UserError(
            f"column {name} tags a word a row, but no column tells the sentences apart. Add one,"
            " and name it in data.sentence_column. If blank lines part them, pass"
            " `--set data.format=conll`, with tabs or spaces between the fields."
        )
    kinds = (_spans, _tagging, _regression, _mrc, _several_labels, _classification, _seq2seq)
    guesses = (guess for kind in kinds if (guess := kind(target, others)))
    guess = next((guess for guess in guesses if given in (None, guess.problem)), None)
    if given:
        return replace(guess or _as_asked(given, target, others), reason="As you asked.")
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
    target: Column, names: list[str], others: list[Column], given: str | None
) -> Guess:
    """Guess for a column of ids whose file names their classes, and pass the names on."""
    if given not in (None, "classification", "tagging"):
        return guess_problem(target, others, given)

    def named(cell: Any) -> Any:
        if isinstance(cell, list):
            return list(map(named, cell))
        return names[cell] if type(cell) is int and 0 <= cell < len(names) else cell

    target = Column(target.name, list(map(named, target.cells)))
    guess = guess_problem(target, others, given if target.structures else given or "classification")
    if guess.problem not in ("classification", "tagging"):
        return guess
    reason = guess.reason if given or target.structures else f"{quoted(target.name)} holds classes."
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
    return None if _classification(answers, []) else answers


def _has_a_tag_a_row(target: Column, others: list[Column]) -> bool:
    is_tag = all(map(schemes.is_span_tag, target.counts)) and target.spaced < 1.2
    return is_tag and "O" in target.counts and all(column.spaced < 1.5 for column in others)


def _as_asked(problem: str, target: Column, others: list[Column]) -> Guess:
    if problem == "seq2seq":
        return _writing(target, _longest_text(others) or next(iter(others), None))
    answers: dict[str, Answers] = {"regression": target.numbers, "classification": _classes(target)}
    return Guess(problem, "", answers=answers.get(problem))


def _spans(target: Column, others: list[Column]) -> Guess | None:
    read = list(or_fault(as_spans, target.cells)) if target.structure else []
    rows = {row: spans for row, spans in enumerate(read) if spans and isinstance(spans, list)}
    texts = [column for column in others if not column.structure and not column.is_numeric]
    if not texts or len(rows) <= 9 * sum(isinstance(own, UserError) for own in read):
        return None
    likeliest: Unit = "utf16" if is_doccano([c.name for c in others]) else "characters"
    units = sorted(UNITS, key=lambda unit: unit != likeliest)
    readings = {
        shift: {row: shifted(own, *shift) for row, own in rows.items()} for shift in _SHIFTS
    }
    fits = {
        (text, unit, shift): _fit(readings[shift], text, unit)
        for text in texts
        for unit in units
        for shift in _SHIFTS
    }

    def merit(choice: tuple[Column, Unit, tuple[int, int]]) -> tuple[float, bool]:
        return math.prod(fits[choice]) - _TO_SHIFT * any(choice[2]), choice[0].is_text

    text, unit, shift = best = max(fits, key=merit)
    if shift[0]:
        raise UserError(
            f"the offsets of column {quoted(target.name)} fit the words of {quoted(text.name)} only"
            " if they count from 1. Count from 0, and end each span after its last part."
        )
    has_emoji = any(map(has_surrogates_in_utf16, text.filled))
    options: dict[str, Any] = {"offsets": unit} if has_emoji or unit == "tokens" else {}
    reason = f"{quoted(target.name)} holds spans of {quoted(text.name)}."
    reason += f" Their offsets fit best as {UNITS[unit]}." * bool(options)
    if shift[1]:
        options["inclusive_end"] = True
        reason += " Each end seems to be a part of its span."
    placed, between_words = fits[best]
    cut_words = placed > 0.5 and between_words < 0.9
    reason += " Many cut through a word, so each character is a token." * cut_words
    return Guess("spans", reason, options, {text: {"tokenizer": "characters"} if cut_words else {}})


def _fit(rows: dict[int, list[Span]], text: Column, unit: Unit) -> tuple[float, float]:
    """The share of rows that can be placed, and that of their edges which fall between words."""
    # Rows with an emoji tell most, and come first.
    ranked = sorted(rows, key=lambda row: not has_surrogates_in_utf16(text.texts[row]))
    fits = {row: fit_of(rows[row], text.as_given(row), unit) for row in ranked[:_ROWS_SAMPLED]}
    placed = [row for row, fit in fits.items() if fit >= 0]
    edges = sum(2 * len(rows[row]) for row in placed)
    return len(placed) / len(fits), sum(map(fits.__getitem__, placed)) / max(edges, 1)


def _tagging(target: Column, others: list[Column]) -> Guess | None:
    texts = [column for column in others if target.follows(column) and not column.structure]
    if not texts or len(target.tokens) > min(1000, target.tokens.total() / 4):
        return None
    text = max(texts, key=lambda column: len(column.tokens))
    reason = f"{quoted(target.name)} has a tag for each token of {quoted(text.name)}."
    if schemes.are_bare_types(target.tokens):
        reason += " With no B- or I-, each run of a tag is a span. If not, write `scheme: plain`."
        return Guess("tagging", reason, {"scheme": "IO"}, {text: {}})
    if advice := schemes.advice_on_plain(target.tokens):
        reason += f" But {advice}"
    return Guess("tagging", reason, reads={text: {}})


def _regression(target: Column, others: list[Column]) -> Guess | None:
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


def _are_codes(target: Column, numbers: int) -> bool:
    """Such as 021, or 1.1 beside 1.10. Their values repeat, and are no amounts."""
    fractions = {text for text in target.counts if re.fullmatch(r"\d+\.\d*[1-9]\d*", text)}
    has_twins = numbers <= _FEW_NUMBERS and len(set(map(float, fractions))) < len(fractions)
    return target.variety < 0.5 and (has_twins or target.has_leading_zeros)


def _mrc(target: Column, others: list[Column]) -> Guess | None:
    texts = sorted((c for c in others if c.words > 2 and not c.structure), key=lambda c: -c.words)
    if len(texts) < 2:
        return None
    answers = [as_items(unpacked(cell, None)[0], None) for cell in target.cells]
    pairs = [(own[0], text) for own, text in zip(answers, texts[0].texts, strict=True) if own]
    inside = ["".join(answer.split()) in "".join(text.split()) for answer, text in pairs]
    if len({answer for answer, _ in pairs}) <= _FEW_NUMBERS or np.mean(inside) < 0.9:
        return None
    asking = [column for column in texts[1:] if "question" in fold(column.name)]
    reason = f"{quoted(target.name)} is a part of {quoted(texts[0].name)}."
    return Guess("mrc", reason, reads={(asking or texts[1:])[0]: {}, texts[0]: {}})


def _several_labels(target: Column, others: list[Column]) -> Guess | None:
    name = quoted(target.name)
    for separator in _SEPARATORS:
        read = list(or_fault(partial(as_labels, separator=separator), target.cells))
        rows = [list(map(str.strip, own)) if isinstance(own, list) else [] for own in read]
        if sum(map(bool, rows)) <= 9 * sum(isinstance(own, UserError) for own in read):
            return None
        options: dict[str, Any] = {"multi_label": True}
        options |= {"separator": separator} if separator != "," else {}
        if all(map(is_multi_hot, filter(None, rows))):
            reason = (
                f"{name} has a 0 or a 1 for each of {max(map(len, rows))} labels. To name them,"
                " give the target `names: [...]`."
            )
            answers = [list(map(str, switched_on(row))) for row in rows]
            return Guess("classification", reason, options, answers=answers)
        labels = Counter(label for row in rows for label in row)
        if target.structures and all(len(set(row)) < 2 for row in rows):
            if [] not in read:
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
    """Whether the parts of cells recur, and also stand alone."""
    labels = {label for row in rows for label in row}
    alone = {row[0] for row in rows if len(row) == 1}
    several = [row for row in rows if len(set(row)) > 1]
    shared = sum(label in alone for row in several for label in row) >= len(several)
    fewer = len(labels) < min(len({tuple(row) for row in rows}), sum(map(bool, rows)) / 4)
    return bool(several and fewer and (shared or not alone))


def _all_stand_alone(rows: list[list[str]]) -> bool:
    """Unlike the words of names such as `very good`."""
    alone = {row[0] for row in rows if len(row) == 1}
    return all(map(alone.issuperset, rows)) and len({tuple(row) for row in rows if row[1:]}) > 1


def _classification(target: Column, others: list[Column]) -> Guess | None:
    is_name = target.spaced < 1.5 or target.is_coded
    most = 0.75 if is_name else 0.5 if target.spaced < 4 else 0.2
    if target.structures or (target.variety > most and len(target.counts) > _FEW_NUMBERS):
        return None
    reason = f"{quoted(target.name)} holds {len(set(map(fold, target.counts)))} different labels."
    if target.is_numeric and len(target.counts) > 2:
        reason += " If they are amounts, write regression."
    return Guess("classification", reason, answers=_classes(target))


def _classes(target: Column) -> list[list[str]]:
    return [[fold(text)] if text else [] for text in target.texts]


def _seq2seq(target: Column, others: list[Column]) -> Guess | None:
    """Only for prose, or for words that are seen to be made from another column's."""
    if target.structure or target.is_named_as_id:
        return None
    words = [column for column in others if not column.structure and not column.is_numeric]
    has_no_spaces = target.words >= 2 and not all(map(str.isascii, target.counts))
    if (target.spaced >= 1.5 and not target.is_coded) or has_no_spaces:
        source = _longest_text(others) or max(words, key=lambda c: c.variety, default=None)
        return _writing(target, source)
    likeness = {column: _likeness(target, column) for column in words}
    source = max(likeness, key=likeness.__getitem__, default=None)
    return _writing(target, source) if source and likeness[source] > 0.25 else None


def _longest_text(columns: list[Column]) -> Column | None:
    """Of those that are about as long, the first."""
    texts = [column for column in columns if column.is_text and column.variety > 0.1]
    return next((c for c in texts if c.words >= 0.7 * max(t.words for t in texts)), None)


def _likeness(target: Column, source: Column) -> float:
    """How far a cell follows its own row's source, in its length or in its characters."""
    pairs = [pair for pair in zip(target.texts, source.texts, strict=True) if all(pair)]
    pairs = [pairs[n] for n in np.random.default_rng(0).permutation(len(pairs))[:_ROWS_SAMPLED]]
    if len(pairs) < _FEW_NUMBERS:
        return 0.0

    def shared(written: str, read: str) -> float:
        return (Counter(written) & Counter(read)).total() / len(written)

    written, read = zip(*pairs, strict=True)
    lengths = np.array([list(map(len, side)) for side in (written, read)])
    own, strange = (np.mean(list(map(shared, written, side))) for side in (read, read[1:]))
    correlation = np.min(np.corrcoef(lengths)) if lengths.std(axis=1).all() else 0.0
    return float(max((own - strange) / max(1 - strange, 0.01), correlation - 0.25))


def _writing(target: Column, source: Column | None) -> Guess:
    def cut(column: Column) -> dict[str, Any]:
        return {"tokenizer": "characters"} if column.spaced < 1.5 else {}

    reason = f"{quoted(target.name)} is too varied for classes, and is written"
    reason += f" from {quoted(source.name)}." if source else " anew."
    return Guess("seq2seq", reason, cut(target), {source: cut(source)} if source else {})
