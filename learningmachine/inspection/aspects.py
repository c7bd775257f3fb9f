"""Tell a column that names what a label is about, such as an aspect, from one of annotators.

Both differ between the copies of a text that have different labels. Only the first is an input.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from learningmachine.data.tables.table import fold, fold_text
from learningmachine.inspection.columns import Column
from learningmachine.inspection.leaks import Answers

_NAMES_AN_ANNOTATOR = re.compile(
    r"an+ota|label+er|reviewer|worker|turker|judge|author|expert|assessor|evaluator|participant"
    r"|respondent|session|(?<![a-z])(rater|coder|grader|tagger|user|who|by|round|pass|batch|run)"
    r"(?![a-z])"
)
_NAMES_A_SUBJECT = re.compile(r"aspe[ck]t|target|entity|topic|facet|attribute|criteri|question")
_FEWEST_CONFLICTS, _LEAST_SHARE = 5, 0.02
_MOSTLY, _OFTEN = 0.8, 0.2


def settles_conflicts(column: Column, inputs: Sequence[Column], answers: Answers) -> bool:
    """Return whether rows with the same inputs have other labels because this column differs."""
    pairs = _pairs_of_copies(inputs, answers)
    distances = np.array([_label_distance(answers, *pair) for pair in pairs])
    if np.count_nonzero(distances) < max(_FEWEST_CONFLICTS, _LEAST_SHARE * len(answers)):
        return False
    differs = np.array([column.texts[first] != column.texts[second] for first, second in pairs])
    # A column that differs only where the label does is another label.
    tells_all_apart = differs.mean() > _MOSTLY and differs[distances > 0].mean() > _MOSTLY
    if not tells_all_apart or _NAMES_AN_ANNOTATOR.search(fold(column.name)):
        return False
    rows = sorted({row for pair in pairs for row in pair})
    if _NAMES_A_SUBJECT.search(fold(column.name)):
        return True
    if column.is_numeric or column.is_coded:
        return False
    if np.mean([_is_mentioned(column, inputs, row) for row in rows]) > _OFTEN:
        return True
    # Annotators agree with each other far more often than two random rows do.
    random_pairs = pairwise(np.random.default_rng(0).permutation(rows).tolist())
    by_chance = np.mean([_label_distance(answers, *pair) for pair in random_pairs])
    return bool(column.variety < 0.3 and distances.mean() > _MOSTLY * by_chance)


def _pairs_of_copies(inputs: Sequence[Column], answers: Answers) -> list[tuple[int, int]]:
    """Return each labelled row with the next one that has the same inputs."""
    if isinstance(answers, np.ndarray):
        labelled = np.flatnonzero(~np.isnan(answers)).tolist()
    else:
        labelled = [row for row, labels in enumerate(answers) if labels]
    copies = defaultdict(list)
    for row in labelled:
        copies[tuple(fold_text(column.texts[row]) for column in inputs)].append(row)
    return [pair for key, rows in copies.items() if any(key) for pair in pairwise(rows)]


def _label_distance(answers: Answers, first: int, second: int) -> float:
    """Return the gap between two rows' numbers, or for labels 1 if they differ and 0 if not."""
    if isinstance(answers, np.ndarray):
        return abs(float(answers[first]) - float(answers[second]))
    return float(set(answers[first]) != set(answers[second]))


def _is_mentioned(column: Column, inputs: Sequence[Column], row: int) -> bool:
    """Return whether a row's value in `column` occurs in one of its input texts."""
    value = fold_text(column.texts[row])
    is_a_word = len(value) > 2 or not value.isascii()  # annotators are often A and B
    return is_a_word and any(value in fold_text(text.texts[row]) for text in inputs)
