"""Guess from a target column's cells what kind of problem it poses."""

import re
from collections import Counter
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from learningmachine.config.writer import as_line
from learningmachine.data.tables.cells import (
    LISTS,
    as_answer,
    as_items,
    as_labels,
    is_multi_hot,
    multi_hot_indices,
)
from learningmachine.data.tables.gathering import texts_in
from learningmachine.data.tables.table import fold
from learningmachine.errors import UserError, counted, quoted
from learningmachine.inspection.columns import Column
from learningmachine.inspection.guess import Guess
from learningmachine.inspection.scales import structure_of
from learningmachine.inspection.span_targets import guess_spans
from learningmachine.inspection.votes import Rated
from learningmachine.problems import tag_schemes
from learningmachine.problems.labels import read_or_fault
from learningmachine.problems.mrc import unpack_squad_cell

_FEW_NUMBERS = 10
_SEPARATORS = (",", ";", "|", "#", " ")
_ROWS_SAMPLED = 300
_POSITIVE_NAME = re.compile(r"pos(itives?)?([\W_]\w+)?")
_NEGATIVE_NAME = re.compile(r"(hard[\W_])?neg(atives?)?([\W_]\w+)?")


def guess_problem(target: Column, others: list[Column], requested: str | None) -> Guess:
    """Return the first problem that fits a target, or the `requested` one with fitting options."""
    if requested in (None, "retrieval") and (guess := _guess_retrieval(target, others, requested)):
        return guess
    if requested in (None, "classification") and target.is_tick:
        return _guess_ticks(target, others)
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
        guess_spans,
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
            f" To pick a part of it, pass `--set data.paths.{target.name}={target.name}.KEY`."
        )
    raise UserError(
        f"column {name} holds {counted(len(target.counts), 'different value')} in"
        f" {counted(len(target.filled), 'row')}, such as {quoted(target.filled[0])}: too few rows"
        " for each to be a class, and nothing in the other columns spells them. Add rows for each,"
        " or pass --problem classification or --problem seq2seq."
    )


def guess_from_votes(rated: Rated, others: list[Column]) -> Guess:
    """Guess for a target that several people have labelled."""
    labels = rated.majority
    structure, why = structure_of(labels, others)
    reason = f"{rated.reason} They give {len(set(map(fold, labels.counts)))} different labels.{why}"
    options = rated.options | structure
    return Guess("classification", reason, options, answers=_class_answers(labels), uses=rated.used)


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


def _guess_ticks(target: Column, others: list[Column]) -> Guess:
    """Guess for a column that is ticked or empty. Those like it may be further labels."""
    reason = f"{quoted(target.name)} is ticked or empty, and an empty cell is the class `none`."
    if siblings := [column for column in others if column.is_tick]:
        columns = as_line("from_columns", [column.name for column in (target, *siblings)])
        reason += f" For all such columns as one target, write {{column: labels, {columns}}}."
    answers = [[str(bool(text))] for text in target.texts]
    return Guess("classification", reason, {"empty_means_none": True}, {}, answers, siblings)


def _guess_retrieval(target: Column, others: list[Column], requested: str | None) -> Guess | None:
    """Guess retrieval from triplets: a question, its right answer, and a wrong one."""

    def has_texts(column: Column) -> bool:
        cells = [(texts_in(cell) or [cell])[0] for cell in column.cells[:_ROWS_SAMPLED]]
        return Column(column.name, cells).is_text

    wrong = [c for c in others if _NEGATIVE_NAME.fullmatch(fold(c.name)) and has_texts(c)]
    is_right = _POSITIVE_NAME.fullmatch(fold(target.name)) and has_texts(target)
    questions = [c for c in others if c not in wrong and c.is_text and not c.structures]
    if not questions or not (is_right or (wrong and requested)):
        return None
    reason = f"{quoted(target.name)} holds the right answers to {quoted(questions[0].name)}"
    reason += f", and {quoted(wrong[0].name)} wrong ones." if wrong else "."
    options = {"negatives": wrong[0].name} if wrong else {}
    return Guess("retrieval", reason, options, {questions[0]: {}}, uses=wrong)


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
        if any(column.names_each_value_of(target) for column in others):
            return None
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
    options, why = structure_of(target, others)
    if target.is_numeric and len(target.counts) > 2 and not options:
        why = (
            " If they are ratings, give the target `ordered: true`. For amounts, write regression."
        )
    return Guess("classification", reason + why, options, answers=_class_answers(target))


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
