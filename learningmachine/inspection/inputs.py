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
from learningmachine.inspection.guess import Guess
from learningmachine.inspection.leaks import LeakTest, leaks_by_token
from learningmachine.problems.mrc import START_COLUMN
from learningmachine.problems.tag_schemes import is_span_tag

_MOST_TEXTS, _FEW_NUMBERS, _ROWS_SAMPLED = 2, 10, 200
_STEM = re.compile(r"(\w{1,4})\w*")
_TITLE = re.compile(r"title|subject|headline|summary")

AUDIT_COLUMNS = ("file", "line", "suggested", "suspicion", "conflicts_with")

Options = dict[str, Any]


@dataclass
class InputChoice:
    """The inputs taken, the columns offered to the user with a reason, and notes on the rest."""

    taken: dict[Column, Options] = field(default_factory=dict)
    offered: dict[Column, tuple[Options, str]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def leave_out(self, column: Column, why: str) -> None:
        """Note a column that is of no use as it is."""
        self.notes.append(f"Left out {quoted(column.name)}: {why}.")

    def changed_to(self, columns: list[Column]) -> "InputChoice":
        """Return the choice that a user has made in place of this one."""
        known = self.taken | {column: options for column, (options, _) in self.offered.items()}
        return InputChoice(
            {c: known.get(c, {} if c.is_text else _input_options(c)) for c in columns}
        )


def choose_inputs(others: list[Column], guesses: dict[Column, Guess]) -> InputChoice:
    """Choose the inputs for the guessed targets from among the `others` columns.

    Beside a text, only a helpful amount is taken, since a category may well be another label.
    """
    choice = InputChoice({c: cfg for guess in guesses.values() for c, cfg in guess.reads.items()})
    tests = [LeakTest(t.name, g.answers) for t, g in guesses.items() if g.answers is not None]
    rest = _keep_usable([c for c in others if c not in choice.taken], guesses, choice)
    has_prose = bool(choice.taken) or any(column.is_text for column in rest)
    texts = [column for column in rest if column.is_text]
    leaking_texts = _find_leaks(texts, guesses, tests, has_prose) if len(texts) > 1 else {}
    candidates = [column for column in texts if column not in leaking_texts] or rest
    main = None if choice.taken else max(candidates, key=_main_input_rank, default=None)
    leaks = _find_leaks([c for c in rest if c is not main], guesses, tests, has_prose)
    for column, reason in leaks.items():
        choice.leave_out(column, f"it {reason}")
    rest = [column for column in rest if column not in leaks]
    if choice.taken:
        _offer_rest(rest, guesses, choice)
    elif has_prose:
        _take_texts([column for column in rest if column.is_text], choice)
        # Where numbers leak, those beside them may be more of the same.
        in_doubt = sum(column.is_numeric for column in leaks) > 1
        for column in (column for column in rest if not column.is_text):
            helps = any(test.is_useful(column) for test in tests)
            if helps and not in_doubt and not any(_may_be_a_label(column, t) for t in guesses):
                choice.taken[column] = _input_options(column)
                choice.notes.append(f"{quoted(column.name)} helps. Remove it if it comes too late.")
            else:
                why = "it helps, unless it is another label" if helps else "it tells little alone"
                choice.offered[column] = _input_options(column), why
        _take_conflict_settlers(guesses, choice)
    else:
        choice.taken = {c: _input_options(c) if c.is_numeric else {} for c in rest}
    return choice


def _take_conflict_settlers(guesses: dict[Column, Guess], choice: InputChoice) -> None:
    """Take each offered column that explains why copies of a text have different labels."""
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


def _main_input_rank(column: Column) -> tuple[bool, float]:
    """Return a sort key that prefers the text with most words, and then the most varied names."""
    if column.is_text:
        return True, column.mean_words * len(column.filled)
    return False, 0 if column.is_numeric else len(column.counts)


def _keep_usable(
    columns: list[Column], guesses: dict[Column, Guess], choice: InputChoice
) -> list[Column]:
    """Return the columns that could be inputs, and note in `choice` why the others cannot."""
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
    if fold(column.name) in AUDIT_COLUMNS and AUDIT_COLUMNS[-1] in names:
        return "`audit` has added it"
    if re.fullmatch(r"(prediction|confidence)([_@].*)?", column.name) and "prediction" in names:
        return "`predict` has added it"
    if column.name == "typicality" and column.is_numeric:
        return "`themes` has added it"
    if len(names) <= 1:
        return None
    if example := column.formatted_number:
        return f"it has numbers like {quoted(example)}. Write them like 1234.5 to use it"
    if column.is_link:
        return "it holds addresses"
    if column.is_id:
        return "it looks like an id or a time"
    if column.mostly_numeric and column.first_non_number:
        return f"among its numbers is {quoted(column.first_non_number)}. Empty such cells to use it"
    if column.mean_length > 1.5 and all(map(is_span_tag, column.tokens)):
        return "it marks spans, as a target does"
    return None


def _find_leaks(
    columns: list[Column], guesses: dict[Column, Guess], tests: list[LeakTest], has_prose: bool
) -> dict[Column, str]:
    """Return the columns that give a target away, each with the reason."""
    leaks: dict[Column, str] = {}
    for test in tests:
        # With no text to learn from, the columns together should tell the target.
        leaks |= test.leaks(columns, together=has_prose)
    for target, guess in guesses.items():
        if guess.problem == "tagging":
            leaks |= leaks_by_token(columns, target)
        elif has_prose and len(target.counts) > 2:  # with few rows a class, no test can tell
            twins = (column for column in columns if column.names_each_value_of(target))
            leaks = dict.fromkeys(twins, f"is another name for {quoted(target.name)}") | leaks
    return leaks


def _offer_rest(columns: list[Column], guesses: dict[Column, Guess], choice: InputChoice) -> None:
    """Offer the remaining columns, where the problem has already named the text that it reads."""
    source = next(iter(choice.taken))
    problems = {guess.problem for guess in guesses.values()}
    for column in columns:
        if "tagging" in problems and np.mean(column.lengths == source.lengths) > 0.9:
            why = "it has a feature for each token, which new text will need too"
            choice.offered[column] = {"aligned_with": source.name}, why
        elif "seq2seq" in problems and source.mean_length < 1.5 and column.variety <= 0.3:
            # A word alone does not say which of its forms is meant.
            choice.taken[column] = _input_options(column)
        else:
            choice.offered[column] = _input_options(column), f"{quoted(source.name)} may be enough"


def _take_texts(texts: list[Column], choice: InputChoice) -> None:
    """Take the one or two richest texts, and offer those that are short, sparse or repeated."""
    why: dict[Column, str] = {}
    for part, whole in permutations(reversed(texts), 2):
        if part not in why and whole not in why and _is_part_of(part, whole):
            why[part] = f"its words are in {quoted(whole.name)} too"
    ranked = sorted((c for c in texts if c not in why), key=_main_input_rank, reverse=True)
    for rank, column in enumerate(ranked[1:], 1):
        is_short = column.mean_words < min(3, ranked[0].mean_words / 2)
        is_short |= (
            column.is_name and not ranked[0].is_name and not _TITLE.search(fold(column.name))
        )
        if rank >= _MOST_TEXTS or is_short or len(column.filled) < len(column.cells) / 2:
            why[column] = f"{quoted(ranked[0].name)} has more to learn from"
    choice.taken |= {column: {} for column in texts if column not in why}
    choice.offered |= {column: ({}, why[column]) for column in texts if column in why}


def _is_part_of(part: Column, whole: Column) -> bool:
    """Return whether nearly every cell of `part` has only words of `whole`, in their order.

    Words are compared by their first letters, so a stemmed copy counts too.
    """

    def holds(shorter: str, longer: str) -> bool:
        remaining = iter(_STEM.findall(longer.casefold()))
        return all(word in remaining for word in _STEM.findall(shorter.casefold()))

    step = max(1, len(part.texts) // _ROWS_SAMPLED)
    pairs = zip(part.texts[::step], whole.texts[::step], strict=True)
    return bool(np.mean([holds(*pair) for pair in pairs if pair[0]] or [False]) > 0.9)


def _may_be_a_label(column: Column, target: Column) -> bool:
    """Return whether a column is a category or rating, or shares the target's name or scale."""
    if not column.is_amount or len(column.counts) <= _FEW_NUMBERS:
        return True
    if fold(target.name) in re.split(r"[\W_]+", fold(column.name)):
        return True
    if not target.is_numeric:
        return False
    column_range, target_range = (np.nanpercentile(c.numbers, [1, 99]) for c in (column, target))
    return bool(abs(column_range - target_range).max() <= np.ptp(target_range) / 2)


def _input_options(column: Column) -> Options:
    if column.is_amount:
        return {"type": "number"}
    return {} if column.is_text or column.variety > 0.3 else {"type": "category"}
