"""Tell from a column's cells what kind of problem it poses."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from learningmachine.data.tables.table import fold
from learningmachine.errors import UserError, counted, quoted
from learningmachine.inspection.columns import Column

_FEW_NUMBERS = 10
_SEPARATORS = (",", ";", "|")


@dataclass
class Guess:
    """A target's problem, the reason for it, its options, and the texts that it must read."""

    problem: str
    reason: str
    options: dict[str, Any] = field(default_factory=dict)
    reads: list[Column] = field(default_factory=list)


def guess_problem(target: Column, others: list[Column], given: str | None) -> Guess:
    """The first kind that fits. A problem that is `given` is taken, with whatever options fit."""
    if len(target.counts) < 2:
        raise UserError(
            f"column {quoted(target.name)} holds {counted(len(target.counts), 'different value')},"
            " so there is nothing to learn. Choose another target."
        )
    example = len(target.counts) > _FEW_NUMBERS and target.dressed_number
    if example and given in (None, "regression"):
        raise UserError(
            f"column {quoted(target.name)} holds numbers like {quoted(example)}. Write them like"
            " 1234.5, with no unit or mark for thousands, or choose another --problem."
        )
    kinds = (_tagging, _regression, _multi_label, _mrc, _classification)
    guesses = [guess for kind in kinds if (guess := kind(target, others))] + [_seq2seq(target)]
    fitting = (guess for guess in guesses if given in (None, guess.problem))
    if given == "regression" and not target.mostly_numeric:
        raise UserError(f"column {quoted(target.name)} holds no numbers. Choose another --problem.")
    guess = next(fitting, Guess(str(given), ""))
    return replace(guess, reason="As you asked.") if given else guess


def _tagging(target: Column, others: list[Column]) -> Guess | None:
    texts = [column for column in others if target.follows(column)]
    if not texts or len(target.tokens) > min(1000, target.tokens.total() / 4):
        return None
    text = max(texts, key=lambda column: len(column.tokens))
    reason = f"{quoted(target.name)} has a tag for each token of {quoted(text.name)}."
    return Guess("tagging", reason, reads=[text])


def _regression(target: Column, others: list[Column]) -> Guess | None:
    if not target.mostly_numeric:
        return None
    values = np.unique(target.numbers[~np.isnan(target.numbers)])
    if not (values % 1).any():
        # Class ids run from 0 or 1 with few gaps, and each has many rows.
        like_ids = values[0] in (0, 1) and values[-1] < 1.1 * len(values)
        counts = np.array(list(target.counts.values()))
        if len(values) <= _FEW_NUMBERS or (
            like_ids and np.median(counts) >= 10 and counts.min() > 1
        ):
            return None
    return Guess(
        "regression", f"{quoted(target.name)} holds numbers from {values[0]:g} to {values[-1]:g}."
    )


def _multi_label(target: Column, others: list[Column]) -> Guess | None:
    for separator in _SEPARATORS:
        rows = target.items(separator)
        labels = {label for row in rows for label in row}
        alone = {row[0] for row in rows if len(row) == 1}
        several = [row for row in rows if len(set(row)) > 1]
        shared = sum(label in alone for row in several for label in row) >= len(several)
        fewer = len(labels) < len({tuple(row) for row in rows})
        if several and fewer and len(labels) < len(target.filled) / 4 and (shared or not alone):
            options: dict[str, Any] = {"multi_label": True}
            options |= {"separator": separator} if separator != "," else {}
            reason = f"A row of {quoted(target.name)} can have several of {len(labels)} labels."
            return Guess("classification", reason, options)
    return None


def _mrc(target: Column, others: list[Column]) -> Guess | None:
    texts = sorted((c for c in others if c.words > 2), key=lambda column: -column.words)
    if len(texts) < 2:
        return None
    cells = [c.get("text") if isinstance(c, dict) else c for c in target.cells]
    answers = Column(target.name, cells, False).items(None)
    inside = [own[0] in text for own, text in zip(answers, texts[0].texts, strict=True) if own]
    if (
        not inside
        or np.mean(inside) < 0.9
        or len({own[0] for own in answers if own}) <= _FEW_NUMBERS
    ):
        return None
    asking = [column for column in texts[1:] if "question" in fold(column.name)]
    reason = f"{quoted(target.name)} is a part of {quoted(texts[0].name)}."
    return Guess("mrc", reason, reads=[(asking or texts[1:])[0], texts[0]])


def _classification(target: Column, others: list[Column]) -> Guess | None:
    if (
        target.variety > (0.75 if target.spaced < 1.5 else 0.5 if target.spaced < 4 else 0.2)
        and len(target.counts) > _FEW_NUMBERS
    ):
        return None
    reason = f"{quoted(target.name)} holds {len(set(map(fold, target.counts)))} different labels."
    if target.is_numeric and len(target.counts) > 2:
        reason += " If they are amounts, write regression."
    return Guess("classification", reason)


def _seq2seq(target: Column) -> Guess:
    reason = (
        f"{quoted(target.name)} holds free text, too varied for classes. If not, use --problem."
    )
    return Guess("seq2seq", reason, {"tokenizer": "characters"} if target.spaced < 1.5 else {})
