"""Target leakage: whether other columns give the target away, singly or together.

A column is judged by what a decision tree makes of it on rows that the tree never saw.
"""

import re
import warnings
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from learningmachine.data.arrays import Array
from learningmachine.errors import listed, quoted
from learningmachine.inspection.columns import Column

_ROWS_TO_JUDGE, _ERRORS_TO_JUDGE = 20, 8
_MOST_ROWS, _MOST_LABELS, _MOST_TOGETHER, _FOLDS = 3000, 100, 40, 5
# Each is the share of the errors of a constant answer that the columns leave.
_ERRORS_LEFT = {"numbers": 0.05, "labels": 0.1, "one label": 0.03, "a useful column": 0.97}
_LARGE_CLASS = 0.1

Answers = Array | Sequence[Sequence[str]]
"""A number for each row, with NaN where it is missing; or each row's labels."""


class LeakTest:
    """A test of whether columns give a target away. `per_label` also tests each large class."""

    def __init__(self, target: str, answers: Answers, *, per_label: bool = True) -> None:
        self._target, self._per_label = quoted(target), per_label
        self._labels: list[str] = []
        if isinstance(answers, np.ndarray):
            self._rows = _sample_rows(np.flatnonzero(~np.isnan(answers)))
            self._gold = answers[self._rows, None]
        else:
            counts = Counter(label for labels in answers for label in labels)
            self._labels = [label for label, _ in counts.most_common(_MOST_LABELS)]
            kept = set(self._labels)
            self._rows = _sample_rows(np.flatnonzero([not kept.isdisjoint(row) for row in answers]))
            hot = [[label in answers[row] for label in self._labels] for row in self._rows]
            self._gold = np.array(hot, dtype=float).reshape(len(hot), len(self._labels))
        self._exclusive = bool(self._labels) and bool((self._gold.sum(axis=1) == 1).all())
        self._encoded: dict[Column, Array] = {}

    def leaks(self, columns: Sequence[Column], *, together: bool = True) -> dict[Column, str]:
        """Return each column that leaks, with a reason such as `gives "label" away`."""
        if len(self._rows) < _ROWS_TO_JUDGE:
            return {}
        rest = [column for column in columns if not column.is_text]
        reasons = {c: f"gives {self._target} away" for c in rest if self._give_target_away([c])}
        rest = [column for column in rest if column not in reasons][:_MOST_TOGETHER]
        while together and len(rest) > 1 and self._give_target_away(rest):
            culprits = rest
            for column in rest:  # backward elimination
                fewer = [other for other in culprits if other is not column]
                if fewer and self._give_target_away(fewer):
                    culprits = fewer
            for column in culprits:
                others = listed(other.name for other in culprits if other is not column)
                reasons[column] = f"gives {self._target} away, together with {others}"
            rest = [column for column in rest if column not in culprits]
        if self._labels and self._per_label:
            for column in columns:
                if column not in reasons and (reason := self._single_label_leak(column)):
                    reasons[column] = reason
        return reasons

    def is_useful(self, column: Column) -> bool:
        """Return whether a small tree does better with the column than a constant answer does."""
        if len(self._rows) < _ROWS_TO_JUDGE:
            return False
        predicted = self._tree_predictions([column], max_leaf_nodes=4, min_samples_leaf=8)
        return self._squared_errors_left(predicted) < _ERRORS_LEFT["a useful column"]

    def _give_target_away(self, columns: list[Column]) -> bool:
        numbers = [column for column in columns if column.is_numeric]
        if self._is_nearly_exact(self._tree_predictions(columns)):
            return True
        # A tree is slow to learn a sum, or which of several counts is the largest.
        is_linear = len(numbers) > 1 and (self._exclusive or not self._labels)
        return is_linear and self._is_nearly_exact(self._linear_predictions(numbers))

    def _is_nearly_exact(self, predicted: Array) -> bool:
        """Return whether predictions leave only a small share of a constant answer's errors."""
        if not self._labels:
            return self._squared_errors_left(predicted) < _ERRORS_LEFT["numbers"]
        errors, positives = self._errors_per_label(predicted).sum(), self._gold.sum(axis=0)
        if self._exclusive:
            errors, constant_errors = errors / 2, len(self._rows) - positives.max()
        else:
            constant_errors = np.minimum(positives, len(self._rows) - positives).sum()
        can_judge = constant_errors >= _ERRORS_TO_JUDGE
        return can_judge and errors < _ERRORS_LEFT["labels"] * constant_errors

    def _single_label_leak(self, column: Column) -> str | None:
        """Return how a column gives away at least one label, or None if it does not."""
        filled = np.array([bool(column.texts[row]) for row in self._rows])
        shares, rows = self._gold.mean(axis=0), len(self._rows)
        if _ERRORS_TO_JUDGE <= filled.sum() <= rows - _ERRORS_TO_JUDGE:
            alone = self._gold[filled].mean(axis=0) > 0.98
            for label in np.flatnonzero(alone & (shares < 0.9) & (shares ** filled.sum() < 1e-4)):
                return f"is filled only where {self._target} is {quoted(self._labels[label])}"
        if column.is_text:
            texts = [column.texts[row] for row in self._rows]
            names = [self._labels[label] for label in self._gold.argmax(axis=1)]
            return f"spells {self._target} out" if _spells_out(texts, names) else None
        minority = np.minimum(shares, 1 - shares) * rows
        judged = minority >= max(_ERRORS_TO_JUDGE, _LARGE_CLASS * rows)
        errors = self._errors_per_label(self._tree_predictions([column]))
        is_predicted = errors < _ERRORS_LEFT["one label"] * minority
        for label in np.flatnonzero(judged & is_predicted):
            return f"gives away where {self._target} is {quoted(self._labels[label])}"
        return None

    def _errors_per_label(self, predicted: Array) -> Array:
        """Count for each label the rows that are given it wrongly, or wrongly lack it."""
        best = np.arange(len(self._labels)) == predicted.argmax(axis=1)[:, None]
        return ((best if self._exclusive else predicted > 0.5) != self._gold).sum(axis=0)

    def _squared_errors_left(self, predicted: Array) -> float:
        spread = ((self._gold - self._gold.mean(axis=0)) ** 2).sum()
        return float(((self._gold - predicted) ** 2).sum() / spread) if spread else 1.0

    def _tree_predictions(self, columns: list[Column], **size: int) -> Array:
        from sklearn.tree import DecisionTreeRegressor  # slow to import, and often not needed

        tree = DecisionTreeRegressor(random_state=0, **({"min_samples_leaf": 2} | size))
        ranks = [np.unique(self._as_numbers(c), return_inverse=True)[1] for c in columns]
        return _out_of_fold(tree, np.column_stack(ranks), self._gold).reshape(self._gold.shape)

    def _linear_predictions(self, columns: list[Column]) -> Array:
        from sklearn.linear_model import LinearRegression, LogisticRegression
        from sklearn.preprocessing import maxabs_scale, scale

        values = np.nan_to_num(np.column_stack(list(map(self._as_numbers, columns))))
        with warnings.catch_warnings(action="ignore"):  # of classes too small, and of convergence
            values = scale(maxabs_scale(values))
            if not self._labels:
                return _out_of_fold(LinearRegression(), values, self._gold)
            ids = _out_of_fold(LogisticRegression(C=100), values, self._gold.argmax(axis=1))
        return np.eye(len(self._labels))[ids]

    def _as_numbers(self, column: Column) -> Array:
        """Return a column as numbers. Names get random ones, as the file may be sorted by label."""
        if column.is_numeric:
            return column.numbers[self._rows]
        if column not in self._encoded:
            names = [name for name, count in sorted(column.counts.items()) if count > 1]
            ids = dict(zip(names, np.random.default_rng(0).permutation(len(names)), strict=True))
            texts = (column.texts[row] for row in self._rows)
            self._encoded[column] = np.array([ids.get(t, -1 if t else -2) for t in texts])
        return self._encoded[column]


def leaks_by_token(columns: Sequence[Column], tags: Column) -> dict[Column, str]:
    """Return the columns whose feature for each token gives the tags away, with the reasons."""
    aligned = [column for column in columns if np.mean(column.lengths == tags.lengths) > 0.9]
    if not aligned:
        return {}
    rows = np.flatnonzero(np.all([column.lengths == tags.lengths for column in aligned], axis=0))
    rows = _sample_rows(rows)[: _MOST_ROWS // 3]
    test = LeakTest(tags.name, [[tag] for tag in tags.by_token(rows).texts], per_label=False)
    originals = {column.by_token(rows): column for column in aligned}
    return {originals[column]: reason for column, reason in test.leaks(list(originals)).items()}


def _sample_rows(rows: Array) -> Array:
    return np.random.default_rng(0).permutation(rows)[:_MOST_ROWS]


def _out_of_fold(model: Any, values: Array, gold: Array) -> Array:
    """Return each row's prediction by a model that was fitted on the other folds."""
    predicted = np.empty_like(gold)
    for fold in range(_FOLDS):
        held = np.arange(len(gold)) % _FOLDS == fold
        if (gold[~held] == gold[~held][0]).all():
            predicted[held] = gold[~held][0]
        else:
            answers = model.fit(values[~held], gold[~held]).predict(values[held])
            predicted[held] = answers.reshape(predicted[held].shape)
    return predicted


def _spells_out(texts: Sequence[str], labels: Sequence[str]) -> bool:
    """Return whether nearly every text holds its label as a word, and seldom another row's."""

    def holds(text: str, label: str) -> bool:
        text, label = text.casefold(), label.casefold()
        return label in text and bool(re.search(rf"(?<!\w){re.escape(label)}(?!\w)", text))

    if np.mean(list(map(holds, texts, labels))) < 0.95:
        return False
    pairs = zip(texts, labels, labels[1:], strict=False)  # the rows are shuffled
    holds_other = [holds(text, other) for text, label, other in pairs if other != label]
    return bool(holds_other and np.mean(holds_other) < 0.5)
