"""Detection of the columns that group a table's rows, such as a document's or customer's id.

Rows of one group resemble each other, so a score on held-out rows holds for new groups only if
whole groups are held out. A column of categories must not be taken for such a column, since new
data has the same categories again. So a column needs a telling name, or else many small groups
within which the labels agree.
"""

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from learningmachine.config.sections import DataSection, InputSection, text_inputs
from learningmachine.console import log_held_back
from learningmachine.data.arrays import Array
from learningmachine.data.formats.conll import DOCUMENT
from learningmachine.data.row_keys import NEARLY_ALL, NO_KEY, linked_groups
from learningmachine.data.tables.cells import LISTS, as_name
from learningmachine.data.tables.reader import read_tables
from learningmachine.data.tables.table import Table, fold, fold_text
from learningmachine.model.processor import Processor
from learningmachine.problems.problem import Problem

_GROUP_NAME = re.compile(
    r"(\w+ )?(account|article|author|book|call|case|chapter|chat|client|context|conv|conversation"
    r"|customer|dialog|dialogue|doc|document|file|interview|meeting|page|para|paragraph|passage"
    r"|patient|post|reviewer|session|speaker|story|thread|ticket|user)"
    r" ?(id|idx|index|key|name|no|nr|num|number|title|url|uuid)?"
)
_ID_NAME = re.compile(r"(\w+ )*(id|uid|uuid|guid|key|url)")
_LABEL_NAME = re.compile(
    r"\b(sub)?(label|class|categor|intent|topic|tag|type|rating|score|annotator|rater|worker)"
)
_MOST_CANDIDATES = 8
_FEWEST_NAMED_GROUPS, _FEWEST_GROUPS, _FEWEST_TEXT_GROUPS = 5, 20, 50
_LARGEST_SHARE, _LEAST_MERGED, _MOST_CONFINED = 0.5, 0.02, 0.2
_LEAST_KAPPA, _LEAST_KAPPA_OF_AN_ID, _LEAST_Z = 0.3, 0.05, 3
_SHORTEST_TEXT = 15  # in bytes: a shorter input is a name or a category


@dataclass(frozen=True)
class _Candidate:
    """A column that may group the rows, and what its name and its first cells say."""

    column: str
    is_named_as_group: bool = False
    is_named_as_id: bool = False
    has_digits: bool = False
    is_coded: bool = False
    """Whether its cells are such as `file-17`, and not bare numbers."""
    is_title: bool = False
    """Whether it is an input with phrases, which are no further labels."""
    is_longest_text: bool = False


def find_group_columns(
    settings: DataSection, processor: Processor, *, labelled: bool = True
) -> list[str]:
    """Return the columns of `data.train` whose equal rows should be held out together.

    Unless `labelled` is set, the file may lack the target's column.
    """
    assert settings.train
    wanted = processor.wanted(labels=labelled)
    problem = next(iter(processor.problems.values()))
    with log_held_back():  # training reads the rows again, and says the same
        reading = replace(wanted, optional=[*wanted.optional, DOCUMENT])
        tables = filter(len, read_tables(settings.train, settings, reading))
        if (first := next(tables, None)) is None:
            return []
        in_use = {fold(name) for name in (*wanted.inputs, *wanted.labels, *wanted.optional)}
        candidates = _unused_columns(first, in_use, problem)
        candidates += _text_inputs(first, processor)
        if not candidates:
            return []
        columns = [candidate.column for candidate in candidates]
        chunks = [_row_keys(table, columns, processor, problem) for table in chain([first], tables)]
    labels, texts, *keys = np.concatenate(chunks).T
    if problem.kind == "regression":
        labels = labels.view(float) > np.median(labels.view(float))
    links, group_columns = [texts], []
    groups = linked_groups(texts[:, None])
    for candidate, column_keys in zip(candidates, keys, strict=True):
        sizes = np.unique(column_keys[column_keys != NO_KEY], return_counts=True)[1]
        if sizes.max(initial=0) > _LARGEST_SHARE * len(texts):
            continue
        merged = linked_groups(np.stack([*links, column_keys], axis=1))
        if _can_be_split(merged, groups, labels, problem) and _is_a_group(
            candidate, merged, column_keys, labels, problem
        ):
            links.append(column_keys)
            group_columns.append(candidate.column)
            groups = merged
    return group_columns


def is_named_as_group(column: str) -> bool:
    """Return whether a column's name says that it holds documents, customers or the like."""
    return column == DOCUMENT or bool(_GROUP_NAME.fullmatch(_words_of(column)))


def _words_of(name: str) -> str:
    """Return `doc id` for `docId` and `DOC_ID`."""
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))).casefold()


def _unused_columns(table: Table, in_use: set[str], problem: Problem) -> list[_Candidate]:
    """Return the unused columns that could name things, those with the most telling names first."""
    names, candidates = list(map(fold, table.header)), []
    for column, cells in zip(table.header, table.columns, strict=False):
        words = _words_of(column)
        if fold(column) in in_use or not words or names.count(fold(column)) > 1:
            continue
        is_group = is_named_as_group(column)
        is_label = _LABEL_NAME.search(words) or _words_of(problem.column) in words.split()
        if (is_label and not is_group) or any(isinstance(c, (*LISTS, dict)) for c in cells):
            continue
        values = set(map(as_name, cells)) - {""}
        if not is_group and any(re.fullmatch(r"-?\d+[.,]\d*[1-9]\d*", value) for value in values):
            continue  # amounts
        has_digits = all(re.fullmatch(r"\S*\d\S*", value) for value in values)
        is_coded = has_digits and all(re.search(r"[^\W\d]", value) for value in values)
        is_id = bool(_ID_NAME.fullmatch(words))
        candidates.append(_Candidate(column.strip(), is_group, is_id, has_digits, is_coded))
    candidates.sort(key=lambda c: (not c.is_named_as_group, not c.is_named_as_id))
    return candidates[:_MOST_CANDIDATES]


def _text_inputs(table: Table, processor: Processor) -> Iterator[_Candidate]:
    """Yield those of several texts that could recur: a premise, or the subject of a thread."""
    columns = _text_columns(processor.inputs)
    if len(columns) < 2 or any(problem.kind == "mrc" for problem in processor.problems.values()):
        return  # the split knows of MRC's passages
    sizes = {c: [len(text.encode(errors="replace")) for text in table.inputs(c)] for c in columns}
    lengths = {column: np.mean(sizes[column]) for column in columns}
    longest = max(lengths, key=lengths.__getitem__)
    for column in columns:
        is_group = is_named_as_group(column)
        if is_group or lengths[column] >= _SHORTEST_TEXT:
            yield _Candidate(column, is_group, is_title=True, is_longest_text=column == longest)


def _text_columns(inputs: Mapping[str, InputSection]) -> list[str]:
    return list(dict.fromkeys(inputs[name].column for name in text_inputs(inputs)))


def _row_keys(table: Table, columns: list[str], processor: Processor, problem: Problem) -> Array:
    """Return `[rows, 2 + columns]` keys: of the label, of the texts, and of each column.

    They never leave this process, so Python's quick `hash` will do. It gives "" no key.
    """

    def keys_of(column: str) -> Array:
        names = table.texts(column) if table.has(column) else [""] * len(table)
        return np.array([hash((column, name)) if name.strip() else NO_KEY for name in names])

    text_columns = _text_columns(processor.inputs)
    texts = [list(map(fold_text, table.inputs(column))) for column in text_columns]
    joined = ["".join(row) for row in zip(*texts, strict=True)] or [""] * len(table)
    if problem.kind == "regression" and table.has(problem.column):
        labels = np.nan_to_num(table.numbers(problem.column)[0]).view(np.int64)
    else:
        labels = keys_of(problem.column)
    return np.stack([labels, np.array(list(map(hash, joined))), *map(keys_of, columns)], axis=1)


def _can_be_split(groups: Array, before: Array, labels: Array, problem: Problem) -> bool:
    """Return whether the groups are fewer than `before`, and still leave rows to hold out."""
    sizes = np.bincount(groups)
    if len(sizes) > (1 - _LEAST_MERGED) * (before.max() + 1):
        return False
    if sizes.max() > NEARLY_ALL * len(groups):
        return False
    if problem.kind != "classification":
        return True
    # If a class lies within one group, the column is only another name for the classes.
    _, first_rows, classes = np.unique(labels, return_index=True, return_inverse=True)
    is_spread = np.bincount(classes, groups != groups[first_rows][classes]) > 0
    return bool(1 - is_spread[classes].mean() <= _MOST_CONFINED)


def _is_a_group(
    candidate: _Candidate, groups: Array, keys: Array, labels: Array, problem: Problem
) -> bool:
    """Return whether new data will bring new values of a column, as far as the rows tell."""
    count = groups.max() + 1
    if candidate.is_named_as_group:
        return bool(count >= _FEWEST_NAMED_GROUPS)
    if candidate.is_longest_text:
        return bool(count >= _FEWEST_TEXT_GROUPS)
    has_small_groups = count >= math.sqrt(len(groups))
    if count < _FEWEST_GROUPS or not (
        candidate.is_named_as_id or candidate.is_coded or has_small_groups
    ):
        return False
    runs, values = 1 + np.count_nonzero(keys[1:] != keys[:-1]), len(np.unique(keys))
    # Where few values recur, there are few more runs than values, wherever the repeats stand.
    comes_in_runs = runs - values <= 0.1 * min(values, len(keys) - values)
    if problem.kind not in ("classification", "multi_label", "regression"):
        # Tags and texts cannot be compared, but the rows of a document follow each other.
        return candidate.is_named_as_id or bool(comes_in_runs)
    if not (
        candidate.is_named_as_id or candidate.has_digits or candidate.is_title or comes_in_runs
    ):
        return False  # words that recur all over the file are more likely further labels
    least = _LEAST_KAPPA_OF_AN_ID if candidate.is_named_as_id else _LEAST_KAPPA
    return _agree_within_groups(labels, keys, least)


def _agree_within_groups(labels: Array, keys: Array, least_kappa: float) -> bool:
    """Return whether two random rows of a group share their label more often than by chance."""
    order = np.random.default_rng(0).permutation(np.flatnonzero(keys != NO_KEY))
    order = order[np.argsort(keys[order], kind="stable")]
    is_pair = keys[order[1:]] == keys[order[:-1]]
    agrees = (labels[order[1:]] == labels[order[:-1]])[is_pair]
    chance = float(((np.unique(labels, return_counts=True)[1] / len(labels)) ** 2).sum())
    if not len(agrees) or chance == 1:
        return False
    excess = agrees.mean() - chance
    noise = math.sqrt(chance * (1 - chance) / len(agrees))
    return bool(excess >= max(least_kappa * (1 - chance), _LEAST_Z * noise))
