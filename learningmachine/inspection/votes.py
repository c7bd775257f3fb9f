"""Guess whether several people have labelled each row, and where their votes are."""

import re
from collections import defaultdict
from typing import Any, NamedTuple

from learningmachine.data.tables.cells import as_name, is_multi_hot
from learningmachine.data.tables.table import fold, fold_text
from learningmachine.data.tables.votes import RATER_KEYS, as_votes
from learningmachine.errors import UserError, listed, quoted
from learningmachine.inspection.columns import Column
from learningmachine.problems.classes.raters import majority
from learningmachine.problems.labels import read_or_fault

_RATER_NAME = re.compile(
    r"(annotator|rater|worker|coder|labell?er|judge|completed.?by)(.?(id|name))?$"
)
_VOTES_NAME = re.compile(r"votes|ratings|raters|annotat|judge?ments|responses")
_MOST_LABELS, _LEAST_SHARE = 100, 0.05


class Rated(NamedTuple):
    """The target's `raters`, the reason, each row's majority, and the columns that it takes."""

    options: dict[str, Any]
    reason: str
    majority: Column
    used: list[Column]


def is_named_as_rater(column: Column) -> bool:
    """Return whether a column's name says that it holds who gave each label."""
    return bool(_RATER_NAME.search(fold(column.name)))


def rater_columns(target: str, header: list[str]) -> list[str]:
    """Return the columns that have a target's name, beside a number or a rater's name."""
    name = re.escape(fold(target))
    pattern = re.compile(rf"{name}(?:[\W_]*\d+|[\W_]+\w+)|(?:annotator|rater)[\W_]*\w+[\W_]+{name}")
    columns = [title.strip() for title in header if pattern.fullmatch(fold(title))]
    return columns if len(columns) > 1 else []


def from_rater_columns(target: str, columns: list[Column]) -> Rated | None:
    """Return the votes of a column for each rater, if they share a few labels."""
    kinds = [{fold(text).removesuffix(".0") for text in column.counts} for column in columns]
    if not set.intersection(*kinds) or len(set.union(*kinds)) > _MOST_LABELS:
        return None
    rows = zip(*(column.texts for column in columns), strict=True)
    votes = Column(target, [majority(list(filter(None, row))).removesuffix(".0") for row in rows])
    names = [column.name for column in columns]
    return Rated({"raters": names}, f"{listed(names)} look like raters.", votes, columns)


def find_raters(target: Column, others: list[Column]) -> Rated | None:
    """Return the votes that a target's cells list, or that repeated rows hold."""
    return _from_lists(target) or _from_repeated_rows(target, others)


def _from_lists(target: Column) -> Rated | None:
    is_named = bool(_VOTES_NAME.search(fold(target.name)))
    for separator in (",", ";", "|"):
        parsed = list(read_or_fault(lambda cell: as_votes(cell, separator), target.cells))  # noqa: B023
        if any(isinstance(votes, UserError) for votes in parsed):
            return None
        rows = [votes for votes in parsed if isinstance(votes, list)]
        if any(isinstance(vote.label, list | dict) for votes in rows for vote in votes):
            return None
        labels = [[as_name(vote.label) for vote in votes] for votes in rows]
        several = [row for row in labels if len(row) > 1]
        if not several or len({label for row in labels for label in row}) > _MOST_LABELS:
            continue
        is_signed = any(vote.rater for votes in rows for vote in votes) and _names_raters(target)
        repeats = sum(len(set(row)) < len(row) for row in several) > len(several) / 2
        is_short = len(set(map(len, several))) <= 3 and any(len(set(row)) == 1 for row in several)
        if is_signed or (
            repeats and (is_named or (is_short and not all(map(is_multi_hot, several))))
        ):
            options = {"raters": True} | ({"separator": separator} if separator != "," else {})
            reason = f"A cell of {quoted(target.name)} holds the votes of several raters."
            return Rated(options, reason, Column(target.name, list(map(majority, labels))), [])
    return None


def _names_raters(target: Column) -> bool:
    first = next(filter(None, target.structures), None)
    if isinstance(first, dict):  # its keys may be anything, unless its values are alike
        values = [
            set(
                map(
                    as_name, (cell.get(key) for cell in target.structures if isinstance(cell, dict))
                )
            )
            for key in first
        ]
        return len(values) > 1 and len(set.intersection(*values) - {""}) > 1
    return (
        isinstance(first, list)
        and isinstance(first[0], dict)
        and not first[0].keys().isdisjoint(RATER_KEYS)
    )


def _from_repeated_rows(target: Column, others: list[Column]) -> Rated | None:
    rater = next(filter(is_named_as_rater, others), None)
    texts = [column.texts for column in others if column.is_text]
    if not rater or not texts or target.structures or len(target.counts) > _MOST_LABELS:
        return None
    raters_of: dict[tuple[str, ...], set[str]] = defaultdict(set)
    for name, *cells in zip(rater.texts, *texts, strict=True):
        raters_of[tuple(map(fold_text, cells))].add(name)
    if sum(len(names) > 1 for names in raters_of.values()) < _LEAST_SHARE * len(raters_of):
        return None
    reason = f"A text has a row for each {quoted(rater.name)}, so its rows are votes."
    return Rated({"raters": rater.name}, reason, target, [rater])
