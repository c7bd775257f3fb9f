"""Choose the fewest inputs that make sense, and say why each other column is left out."""

import re
from dataclasses import dataclass, field
from itertools import permutations, product
from typing import Any

import numpy as np

from learningmachine.data.formats.annotations import is_prodigy
from learningmachine.data.tables.table import fold
from learningmachine.errors import quoted
from learningmachine.inspection.aspects import settles_conflicts
from learningmachine.inspection.columns import Column
from learningmachine.inspection.leaks import LeakTest, leaks_by_token
from learningmachine.inspection.targets import Guess
from learningmachine.problems.mrc import START_COLUMN
from learningmachine.problems.schemes import is_span_tag

_MOST_TEXTS, _FEW_NUMBERS, _ROWS_SAMPLED = 2, 10, 200

Options = dict[str, Any]


@dataclass
class Choice:
    """The inputs with their options, those that the user may add and why, and notes on the rest."""

    taken: dict[Column, Options] = field(default_factory=dict)
    offered: dict[Column, tuple[Options, str]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def leave_out(self, column: Column, why: str) -> None:
        """Note a column that is of no use as it is."""
        self.notes.append(f"Left out {quoted(column.name)}: {why}.")


def choose_inputs(others: list[Column], guesses: dict[Column, Guess]) -> Choice:
    """Beside a text, only an amount that helps is taken: a category may well be another label."""
    choice = Choice({c: own for guess in guesses.values() for c, own in guess.reads.items()})
    tests = [LeakTest(t.name, g.answers) for t, g in guesses.items() if g.answers is not None]
    rest = _usable([column for column in others if column not in choice.taken], guesses, choice)
    has_prose = bool(choice.taken) or any(column.is_text for column in rest)
    texts = [column for column in rest if column.is_text]
    telling = _leaks(texts, guesses, tests, has_prose) if texts[1:] else {}
    sound = [column for column in texts if column not in telling] or rest
    main = None if choice.taken else max(sound, key=_as_main_input, default=None)
    leaks = _leaks([column for column in rest if column is not main], guesses, tests, has_prose)
    for column, reason in leaks.items():
        choice.leave_out(column, f"it {reason}")
    rest = [column for column in rest if column not in leaks]
    if choice.taken:
        _offer_all(rest, guesses, choice)
    elif has_prose:
        _take_texts([column for column in rest if column.is_text], choice)
        # Where numbers leak, those beside them may be more of the same.
        in_doubt = sum(column.is_numeric for column in leaks) > 1
        for column in (column for column in rest if not column.is_text):
            helps = any(test.is_useful(column) for test in tests)
            if helps and not in_doubt and not any(_may_be_a_label(column, t) for t in guesses):
                choice.taken[column] = _options(column)
                choice.notes.append(f"{quoted(column.name)} helps. Remove it if it comes too late.")
            else:
                why = "it helps, unless it is another label" if helps else "it tells little alone"
                choice.offered[column] = _options(column), why
        _take_what_settles_conflicts(guesses, choice)
    else:
        choice.taken = {c: _options(c) if c.is_numeric else {} for c in rest}
    return choice


def _take_what_settles_conflicts(guesses: dict[Column, Guess], choice: Choice) -> None:
    for (target, guess), column in product(guesses.items(), list(choice.offered)):
        if guess.answers is None or column not in choice.offered:
            continue
        if settles_conflicts(column, list(choice.taken), guess.answers):
            options, _ = choice.offered.pop(column)
            is_a_code = column.is_numeric and column.variety <= 0.3
            choice.taken[column] = {"type": "category"} if is_a_code else options
            choice.notes.append(
                f"{quoted(column.name)} tells apart the copies of a text that differ in"
                f" {quoted(target.name)}."
            )


def _as_main_input(column: Column) -> tuple[bool, float]:
    if column.is_text:
        return True, column.words * len(column.filled)
    return False, 0 if column.is_numeric else len(column.counts)


def _usable(columns: list[Column], guesses: dict[Column, Guess], choice: Choice) -> list[Column]:
    names = [fold(column.name) for column in [*columns, *choice.taken]]
    answers_questions = any(guess.problem == "mrc" for guess in guesses.values())
    has_a_full_text = any(c.is_text and not c.is_lacking for c in [*columns, *choice.taken])
    usable = []
    for column in columns:
        if answers_questions and fold(column.name) == START_COLUMN:
            choice.notes.append(f"{quoted(column.name)} places the answer.")
        elif why := _why_unusable(column, names):
            choice.leave_out(column, why)
        elif column.is_lacking and (has_a_full_text or not column.is_text):
            choice.leave_out(column, "some rows lack this key")
        elif answers_questions:
            choice.leave_out(column, "only the question and the passage are read")
        else:
            usable.append(column)
    return usable


def _why_unusable(column: Column, names: list[str]) -> str | None:
    if len(column.counts) < 2 and len(column.filled) in (0, len(column.cells)):
        return "it is the same in every row"
    if names.count(fold(column.name)) > 1:
        return "another column has the same name"
    if column.structure:
        return f"it holds {column.structure}, which no input takes"
    if is_prodigy(names) and "text" in names and re.fullmatch(r"html|_.*", column.name):
        return "Prodigy keeps it to show or to track the task"
    if not names[1:]:
        return None
    if example := column.dressed_number:
        return f"it has numbers like {quoted(example)}. Write them like 1234.5 to use it"
    if column.is_id:
        return "it looks like an id or a time"
    if column.mostly_numeric and column.first_stray:
        return f"among its numbers is {quoted(column.first_stray)}. Empty such cells to use it"
    if column.spaced > 1.5 and all(map(is_span_tag, column.tokens)):
        return "it marks spans, as a target does"
    return None


def _leaks(
    columns: list[Column], guesses: dict[Column, Guess], tests: list[LeakTest], has_prose: bool
) -> dict[Column, str]:
    """With no text to learn from, the columns together should tell the target."""
    found: dict[Column, str] = {}
    for test in tests if columns else []:
        found |= test.leaks(columns, together=has_prose)
    for target, guess in guesses.items():
        found |= leaks_by_token(columns, target) if guess.problem == "tagging" else {}
    return found


def _offer_all(columns: list[Column], guesses: dict[Column, Guess], choice: Choice) -> None:
    """A tagger, or a writer, has its one text."""
    source = next(iter(choice.taken))
    problems = {guess.problem for guess in guesses.values()}
    for column in columns:
        if "tagging" in problems and np.mean(column.lengths == source.lengths) > 0.9:
            why = "it has a feature for each token, which new text will need too"
            choice.offered[column] = {"aligned_with": source.name}, why
        elif "seq2seq" in problems and source.spaced < 1.5 and column.variety <= 0.3:
            choice.taken[column] = _options(column)  # a word alone does not say which form is meant
        else:
            choice.offered[column] = _options(column), f"{quoted(source.name)} may be enough"


def _take_texts(texts: list[Column], choice: Choice) -> None:
    why: dict[Column, str] = {}
    for part, whole in permutations(reversed(texts), 2):
        if part not in why and whole not in why and _is_part_of(part, whole):
            why[part] = f"its words are in {quoted(whole.name)} too"
    ranked = sorted((c for c in texts if c not in why), key=_as_main_input, reverse=True)
    for rank, column in enumerate(ranked[1:], 1):
        is_short = column.words < min(3, ranked[0].words / 2)
        if rank >= _MOST_TEXTS or is_short or len(column.filled) < len(column.cells) / 2:
            why[column] = f"{quoted(ranked[0].name)} has more to learn from"
    choice.taken |= {column: {} for column in texts if column not in why}
    choice.offered |= {column: ({}, why[column]) for column in texts if column in why}


def _is_part_of(part: Column, whole: Column) -> bool:
    """Whether nearly every cell has only words of the other's, in their order."""

    def holds(few: str, many: str) -> bool:
        words = iter(re.findall(r"\w+", many.casefold()))
        return all(word in words for word in re.findall(r"\w+", few.casefold()))

    step = max(1, len(part.texts) // _ROWS_SAMPLED)
    pairs = zip(part.texts[::step], whole.texts[::step], strict=True)
    return bool(np.mean([holds(*pair) for pair in pairs if pair[0]] or [False]) > 0.9)


def _may_be_a_label(column: Column, target: Column) -> bool:
    """As a category may, or a rating, a number named after the target, or one on its scale."""
    if not column.is_amount or len(column.counts) <= _FEW_NUMBERS:
        return True
    if fold(target.name) in re.split(r"[\W_]+", fold(column.name)):
        return True
    if not target.is_numeric:
        return False
    own, theirs = (np.nanpercentile(side.numbers, [1, 99]) for side in (column, target))
    return bool(abs(own - theirs).max() <= np.ptp(theirs) / 2)


def _options(column: Column) -> Options:
    if column.is_amount:
        return {"type": "number"}
    return {} if column.is_text or column.variety > 0.3 else {"type": "category"}
