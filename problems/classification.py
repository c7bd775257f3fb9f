"""One class for each row."""

from collections import Counter
from typing import Any

import numpy as np

from learningmachine.data.ragged import Array, Arrays, Columns
from learningmachine.data.rows import Rows, Windows
from learningmachine.data.table import fold
from learningmachine.errors import UserError, counted, listed, quoted
from learningmachine.problems.labels import NO_LABEL, Labels, refuse_too_many
from learningmachine.problems.problem import Outcome, Problem, Rendering, Target, rounded, softmax
from learningmachine.registry import PROBLEMS

_POSITIVE_OF_PAIR = {
    frozenset(pair): pair[1]
    for pair in [
        ("0", "1"),
        ("false", "true"),
        ("no", "yes"),
        ("negative", "positive"),
        ("neg", "pos"),
    ]
}


@PROBLEMS.register("classification")
class Classification(Problem):
    """Predict a class for each row.

    Args:
        positive_label: The class that `f1`, `precision`, `recall` and `auc` are about. It is
            implied for the labels 0/1, false/true, no/yes, neg/pos and negative/positive.
        exact_labels: Keep labels apart that differ only in case or outer spaces.
    """

    kind = "classification"
    default_head = "Classifier"

    def __init__(
        self,
        target: Target,
        /,
        *,
        positive_label: str | float | bool | None = None,
        exact_labels: bool = False,
    ) -> None:
        super().__init__(target)
        self._positive_label, self._exact = positive_label, exact_labels
        self._seen: Counter[str] = Counter()
        self.labels = Labels()

    def class_id(self, label: object | None) -> int:
        if label is None:
            label = self._positive_label
        if label is None:
            label = _POSITIVE_OF_PAIR.get(frozenset(map(fold, self.classes)))
        if label is None:
            raise UserError(
                "this metric is about one class. Set positive_label to one of"
                f" {listed(self.classes)}, or choose a metric over all classes, such as macro_f1."
            )
        return self.labels.known_id(label)

    def default_metrics(self) -> list[str]:
        return ["accuracy", "macro_f1"]

    def strata(self, rows: Rows) -> list[str] | None:
        return list(map(fold, rows.table.texts(self.column)))

    def observe(self, rows: Rows) -> None:
        self._seen.update(filter(str.strip, rows.table.texts(self.column)))
        refuse_too_many(self._seen, self.column)

    def fit(self) -> dict[str, Any]:
        self.labels = Labels.from_counts(self._seen, self.column, exact=self._exact)
        names = self.labels.names
        if len(names) < 2:
            raise UserError(
                f"column {quoted(self.column)} holds {counted(len(names), 'label')}"
                f" ({listed(names)}), and a classifier needs two. Add rows of another class."
            )
        ids = [self.labels.id_of(spelling) for spelling in self._seen]
        counts = np.bincount(ids, list(self._seen.values())).astype(int)
        if self._positive_label is not None:
            self.labels.known_id(self._positive_label)
        return {"labels": names, "counts": counts.tolist()}

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        self.labels = Labels(state["labels"], exact=self._exact)

    def unseen(self, rows: Rows) -> set[str]:
        return self.labels.unseen(rows.table.cells(self.column))

    def gold(self, rows: Rows) -> Array:
        return np.array(list(map(self.labels.id_of, rows.table.cells(self.column))), dtype=np.int64)

    def encode(self, gold: Array, rows: Rows, windows: Windows) -> Columns:
        ids = gold[windows.rows]
        known = (ids != NO_LABEL) & (ids < len(self.labels.names))
        return {"gold": np.where(known, ids, NO_LABEL), "weight": known.astype(np.float32)}

    def preview(self, outputs: Arrays, labels: Arrays) -> Outcome:
        return self.outcome(labels["gold"], softmax(outputs["scores"]))

    def decode(self, collected: Columns, rows: Rows, windows: Windows) -> Array:
        return windows.mean_by_row(softmax(collected["scores"]))

    def outcome(self, gold: Array, decoded: Array) -> Outcome:
        probabilities = decoded[gold != NO_LABEL]
        return Outcome(gold[gold != NO_LABEL], probabilities.argmax(axis=1), probabilities)

    def render(self, decoded: Array, rows: Rows, rendering: Rendering) -> dict[str, list[Any]]:
        names = np.array(self.classes, dtype=object)
        columns = {
            "prediction": names[decoded.argmax(axis=1)].tolist(),
            "confidence": rounded(decoded.max(axis=1)),
        }
        if rendering.top_k:
            ranked = np.argsort(-decoded, axis=1, kind="stable")[:, 1 : rendering.top_k]
            for rank, ids in enumerate(ranked.T, 2):
                columns[f"prediction_{rank}"] = names[ids].tolist()
                columns[f"confidence_{rank}"] = rounded(decoded[np.arange(len(ids)), ids])
        if rendering.probabilities:
            columns |= {
                f"confidence@{n}": rounded(p) for n, p in zip(names, decoded.T, strict=True)
            }
        return columns
