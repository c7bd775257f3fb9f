"""One class for each row."""

import logging
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from learningmachine.data.arrays.ragged import Array, Arrays, Columns
from learningmachine.data.rows import Rows, Windows
from learningmachine.data.tables.table import fold
from learningmachine.errors import UserError, counted, listed, quoted
from learningmachine.problems.labels import NO_LABEL, Labels, refuse_too_many
from learningmachine.problems.probabilities import logarithm, rounded, softmax, tempered
from learningmachine.problems.problem import Outcome, Problem, Rendering, Target

log = logging.getLogger(__name__)

_TEMPERATURES = np.exp(np.linspace(-2, 2, 81)).round(3).tolist()
_SCORES_TO_TUNE_ON = 200_000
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


class Classification(Problem):
    """Predicts one class for each row."""

    kind = "classification"
    default_head = "Classifier"
    renders = ("probabilities", "top_k", "explain")
    tunes = teachable = True

    def __init__(self, target: Target, positive_label: object | None, exact_labels: bool) -> None:
        super().__init__(target)
        self._positive_label, self._exact = positive_label, exact_labels
        self._seen: Counter[str] = Counter()
        self._keys = target.keys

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
        return ["accuracy", "macro_f1", "ece"]

    def inherit(self, state: dict[str, Any]) -> None:
        self._seen.update(state["labels"])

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
        if doubt := _doubt(names, int(counts.sum())):
            log.warning(
                "Column %s has %s different labels. %s", quoted(self.column), len(names), doubt
            )
        return {"labels": names, "counts": counts.tolist(), "temperature": 1.0}

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        self.labels = Labels(state["labels"], exact=self._exact)

    def labels_in(self, rows: Rows) -> list[list[Any]]:
        return [
            [] if self.labels.id_of(c) == NO_LABEL else [c] for c in rows.table.cells(self.column)
        ]

    def gold(self, rows: Rows) -> Array:
        return np.array(list(map(self.labels.id_of, rows.table.cells(self.column))), dtype=np.int64)

    def encode(self, gold: Array, rows: Rows, windows: Windows) -> Columns:
        ids = gold[windows.rows]
        known = (ids != NO_LABEL) & (ids < len(self.labels.names))
        return {"gold": np.where(known, ids, NO_LABEL), "weight": known.astype(np.float32)}

    def teach(self, decoded: Array) -> tuple[list[Any], list[Any]]:
        calibrated = tempered(decoded, self.state["temperature"])
        return self.spell(decoded.argmax(axis=1)), self.labels.named(calibrated)

    def encode_soft(self, answers: list[Any], rows: Rows, windows: Windows) -> Array:
        return self.labels.matrix(answers)[windows.rows]

    def preview(self, outputs: Arrays, labels: Arrays) -> Outcome:
        return self.outcome(labels["gold"], softmax(outputs["scores"]))

    def decode(self, collected: Columns, rows: Rows, windows: Windows) -> Array:
        return windows.mean_by_row(softmax(collected["scores"]))

    def tune(self, validation: Sequence[tuple[Array, Array]]) -> dict[str, Any]:
        """Choose the temperature at which the gold labels are likeliest."""
        gold, decoded = (np.concatenate(side) for side in zip(*validation, strict=True))
        rows = np.flatnonzero((gold != NO_LABEL) & (gold < len(self.classes)))
        rows = rows[:: max(1, len(rows) * len(self.classes) // _SCORES_TO_TUNE_ON)]
        gold, decoded = gold[rows, None], decoded[rows]
        # The prior keeps it finite where every row is right, and near 1 where rows are few.
        costs = [
            np.log(t) ** 2 - logarithm(np.take_along_axis(tempered(decoded, t), gold, 1)).sum()
            for t in _TEMPERATURES
        ]
        return {"temperature": float(_TEMPERATURES[np.argmin(costs)])}

    def outcome(self, gold: Array, decoded: Array) -> Outcome:
        probabilities = tempered(decoded[gold != NO_LABEL], self.state["temperature"])
        return Outcome(gold[gold != NO_LABEL], probabilities.argmax(axis=1), probabilities)

    def spell(self, answers: Array) -> list[Any]:
        return list(map(self.labels.name_of, answers.tolist()))

    def render(self, decoded: Array, rows: Rows, rendering: Rendering) -> dict[str, list[Any]]:
        decoded = tempered(decoded, self.state["temperature"])
        columns = {
            "prediction": self.spell(decoded.argmax(axis=1)),
            "confidence": rounded(decoded.max(axis=1)),
        }
        return columns | class_columns(decoded, self.classes, rendering, first_rank=2)

    def ranking_scores(self, decoded: Array) -> list[float] | None:
        metrics = (name.partition("@") for name in self._keys.metrics or [])
        named = [label or None for base, _, label in metrics if base in ("map", "mrr")]
        with suppress(UserError):  # groups may be there only to be held out together
            if self._keys.group_by:
                relevant = self.class_id(named[0] if named else None)
                # Unrounded, or the surest rows would tie.
                return tempered(decoded, self.state["temperature"])[:, relevant].tolist()
        return None

    def support(self, decoded: Array, of: Array, rows: Array) -> Array:
        chosen = np.arange(decoded.shape[1]) == of.argmax(axis=1)[rows, None]
        odds = logarithm(decoded[chosen]) - logarithm((decoded * ~chosen).sum(axis=1))
        return odds / self.state["temperature"]

    def baselines(self, outcome: Outcome, rows: Rows) -> dict[str, Outcome]:
        counts = np.array(self.state["counts"])
        shares = np.tile(counts / counts.sum(), (len(outcome.gold), 1))
        return {"the commonest class": Outcome(outcome.gold, shares.argmax(axis=1), shares)}

    def parts(self, answer: str) -> dict[Any, str]:
        return {0: answer}


def _doubt(names: list[str], rows: int) -> str | None:
    """Why these labels may not be classes."""
    if sum("," in name and name.partition(",")[0] in names for name in names) > 1:
        return "If a row can have several, give the target `multi_label: true`."
    if sum(bool(re.fullmatch(r"-?[0-9]+\.[0-9]+", name)) for name in names) > 10:
        return "For numbers, write `problem: regression`."
    if len(names) > max(20, rows / 4):
        return "That leaves few rows for each. Is it the right column, and the right problem?"
    return None


def class_columns(
    probabilities: Array, classes: list[str], rendering: Rendering, first_rank: int
) -> dict[str, list[Any]]:
    """The likeliest classes from a rank on, and every class's probability, as they are asked."""
    columns = {}
    if rendering.top_k:
        ranked = np.argsort(-probabilities, axis=1, kind="stable")
        for rank, ids in enumerate(ranked[:, first_rank - 1 : rendering.top_k].T, first_rank):
            columns[f"prediction_{rank}"] = [classes[number] for number in ids.tolist()]
            columns[f"confidence_{rank}"] = rounded(probabilities[np.arange(len(ids)), ids])
    if rendering.probabilities:
        for name, column in zip(classes, probabilities.T, strict=True):
            columns[f"confidence@{name}"] = rounded(column)
    return columns
