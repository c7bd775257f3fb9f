"""The featurizers of categories and numbers beside the text."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import numpy as np

from learningmachine.config.sections import InputSection
from learningmachine.data.arrays import Array, Columns, Moments
from learningmachine.data.featurizers.featurizer import Featurizer
from learningmachine.data.rows import Rows
from learningmachine.data.text.rare_words import PROTECTED, WordCounter, is_protected, text_marks
from learningmachine.data.text.tokens import Tokens
from learningmachine.data.text.vocabulary import Vocabulary, commonest
from learningmachine.registry import FEATURIZER_OF, FEATURIZERS

_MAX_DEVIATION = 10  # in standard deviations, so that one wild value cannot swamp the text


@FEATURIZERS.register("categories")
@dataclass(eq=False)
class CategoryIds(Featurizer):
    """Encodes categories as `ids`, one for each column. A missing value is a category too."""

    padded = False

    columns: int

    def __post_init__(self) -> None:
        self._seen = [WordCounter() for _ in range(self.columns)]
        self.restore({"counts": [{}] * self.columns})

    def inherit(self, state: dict[str, Any]) -> None:
        for seen, counts in zip(self._seen, state["counts"], strict=False):
            seen.inherit(counts, protected=is_protected(state))

    def observe_rows(self, rows: Rows, inputs: Sequence[str]) -> None:
        texts = [field for field in rows.fields.values() if isinstance(field, Tokens)]
        marks = text_marks(*texts) if texts else None
        self.observe(*(rows.fields[name] for name in inputs), marks=marks)

    def observe(self, *fields: Array, marks: Array | None = None) -> None:
        """Count the values. Without the `marks` of the rows' texts, every value counts as rare."""
        ones = np.ones(len(fields[0]), np.uint64)
        for seen, field in zip(self._seen, fields, strict=True):
            seen.add(field.tolist(), ones, ones if marks is None else marks)

    def fit(self, inputs: Sequence[InputSection]) -> dict[str, Any]:
        counts = [
            {name: seen[name] for name in commonest(seen, cfg.min_count, cfg.max_vocab)}
            for seen, cfg in zip(map(WordCounter.stored_counts, self._seen), inputs, strict=False)
        ]
        return {"counts": counts} | PROTECTED

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        self.vocabularies = list(map(Vocabulary, state["counts"]))
        *firsts, self.size = accumulate(map(len, self.vocabularies), initial=0)
        self.firsts = np.array(firsts)
        """Where each column's ids start, when all columns are numbered in one sequence."""

    def encode(self, *fields: Array) -> Columns:
        ids = [known.ids(f.tolist()) for known, f in zip(self.vocabularies, fields, strict=True)]
        return {"ids": np.stack(ids, axis=1).astype(np.int64)}


@FEATURIZERS.register("numbers")
@dataclass(eq=False)
class ScaledNumbers(Featurizer):
    """Encodes numbers as `features`: each column standardised, then whether it is missing."""

    padded = False

    columns: int

    def __post_init__(self) -> None:
        self._seen = [Moments.of(np.empty(0))] * self.columns
        self._inherited: list[dict[str, float]] = []

    @property
    def size(self) -> int:
        """The number of features."""
        return 2 * self.columns

    def inherit(self, state: dict[str, Any]) -> None:
        if len(state["scalings"]) == self.columns:
            self._inherited = state["scalings"]

    def observe(self, *fields: Array) -> None:
        for column, values in enumerate(fields):
            self._seen[column] += Moments.of(values[~np.isnan(values)])

    def fit(self, inputs: Sequence[InputSection]) -> dict[str, Any]:
        return {"scalings": self._inherited or [seen.scaling() for seen in self._seen]}

    def encode(self, *fields: Array) -> Columns:
        pairs = zip(fields, self.state["scalings"], strict=True)
        scaled = np.stack([(values - by["mean"]) / by["spread"] for values, by in pairs], axis=1)
        features = [np.nan_to_num(scaled).clip(-_MAX_DEVIATION, _MAX_DEVIATION), np.isnan(scaled)]
        return {"features": np.concatenate(features, axis=1).astype(np.float32)}


FEATURIZER_OF.register("Categories")(lambda inputs, options: CategoryIds(inputs))
FEATURIZER_OF.register("OneHot")(lambda inputs, options: CategoryIds(inputs))
FEATURIZER_OF.register("Numbers")(lambda inputs, options: ScaledNumbers(inputs))
