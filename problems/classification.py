"""Classification: one class for each row."""

import functools
import json
import logging
import re
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Annotated, Any

import numpy as np

from learningmachine.data.arrays import Array, Arrays, Columns, weighted_sum
from learningmachine.data.rows import Rows, Windows
from learningmachine.data.tables.cells import (
    as_labels,
    as_name,
    as_text,
    is_multi_hot,
    multi_hot_indices,
    parse_cell,
)
from learningmachine.data.tables.table import fold
from learningmachine.errors import UserError, counted, listed, quoted
from learningmachine.options import Name, Rule
from learningmachine.problems import capabilities
from learningmachine.problems.labels import (
    NO_LABEL,
    FixedLabels,
    Labels,
    Names,
    apply_temperature,
    check_label_count,
    class_columns,
    faults_among,
    label_counts,
    logarithm,
    read_or_fault,
    rounded,
    sigmoid,
    softmax,
    typed_labels,
)
from learningmachine.problems.multi_label import MultiLabel
from learningmachine.problems.problem import Outcome, PredictOptions, Problem, Target
from learningmachine.registry import PROBLEMS

log = logging.getLogger(__name__)

_TEMPERATURES = np.exp(np.linspace(-2, 2, 81)).round(3).tolist()
_BLEND_TEMPERATURES = (0.6, 0.72, 0.85, 1.0, 1.2)  # near 1, since the members are calibrated
_Declared = (
    Annotated[list[Name | float | bool], Rule(minItems=1)]
    | Annotated[dict[str, str | None], Rule(minProperties=1)]
)
_SCORES_TO_CALIBRATE_ON = 200_000
_PAIRS = [("0", "1"), ("false", "true"), ("no", "yes"), ("negative", "positive"), ("neg", "pos")]
_POSITIVE_OF_PAIR = {frozenset(pair): pair[1] for pair in _PAIRS}


class Classification(
    capabilities.Described,
    capabilities.Stratified,
    capabilities.Selective,
    capabilities.Auditable,
    capabilities.Blendable,
    capabilities.Distillable,
    capabilities.Explainable,
    capabilities.Ranking,
    capabilities.Reported,
):
    """Predicts one class for each row."""

    kind = "classification"
    default_head = "Classifier"
    calibrated_key = "temperature"
    predict_options = ("probabilities", "top_k", "explain")

    def __init__(
        self,
        target: Target,
        positive_label: object | None,
        exact_labels: bool,
        names: Names,
        fixed: FixedLabels,
        min_precision: float | None,
        reject_label: object | None,
    ) -> None:
        super().__init__(target)
        self.fixed, self.min_precision, self._reject_label = fixed, min_precision, reject_label
        self._positive_label, self._exact, self._names = positive_label, exact_labels, names
        self._label_counts: Counter[str] = Counter()
        self._floats: set[float] = set()
        self._has_typed_cells = False

    @property
    def label_values(self) -> list[Any]:
        """The value that a prediction shows for each class: its name, number or boolean."""
        return self.state.get("label_values", self.labels.names)

    @property
    def abstains(self) -> bool:
        return super().abstains or self._reject_label is not None

    def class_id(self, label: object | None) -> int:
        if label is None:
            label = self._positive_label
        if label is None:
            label = _POSITIVE_OF_PAIR.get(frozenset(map(fold, self.labels.names)))
        if label is None:
            label = self._names.positive
        if label is None:
            raise UserError(
                "this metric is about one class. Set positive_label to one of"
                f" {listed(self.labels.names)}, or choose a metric over all classes, such as"
                " macro_f1."
            )
        return self.labels.known_id(self._names.resolve(label))

    def default_metrics(self) -> list[str]:
        return ["accuracy", "macro_f1", "ece"]

    def inherit(self, state: dict[str, Any]) -> None:
        self._label_counts.update(state["labels"])
        self.labels = Labels(state["labels"], exact=self._exact)

    def faults(self, rows: Rows) -> dict[int, str]:
        return faults_among(self._map_labels(rows, lambda label: label))

    def labelled(self, rows: Rows) -> Array:
        has_label = self._map_labels(rows, lambda label: bool(_label_text(label).strip()))
        return np.array(has_label, dtype=bool)

    def strata(self, rows: Rows) -> list[str] | None:
        return self._map_labels(rows, lambda label: fold(_label_text(label)))

    def observe(self, rows: Rows) -> None:
        self._label_counts.update(filter(str.strip, self._map_labels(rows, _label_text)))
        cells = rows.table.cells(self.column)
        self._floats.update(cell for cell in cells if isinstance(cell, float))
        self._has_typed_cells |= any(isinstance(cell, int | float) for cell in cells)
        check_label_count(self._label_counts, self.column)

    def fit(self) -> dict[str, Any]:
        for number in self._floats:  # the numbers 1 and 1.0 are one class
            whole = as_name(number)
            if whole != str(number) and whole in self._label_counts:
                self._label_counts[whole] += self._label_counts.pop(str(number))
        self.labels = self.fixed.or_from_counts(self._label_counts, self.column, exact=self._exact)
        names = self.labels.names
        if len(names) < 2:
            raise UserError(
                f"column {quoted(self.column)} holds {counted(len(names), 'label')}"
                f" ({listed(names)}), and a classifier needs two. Add rows of another class."
            )
        counts = label_counts(self.labels, self._label_counts)
        for label in (self._positive_label, self._reject_label):
            if label is not None:
                _refuse_if_ambiguous(label, self.labels.names)
                self.class_id(label)
        if not self.fixed and (advice := _advice_on_labels(names, sum(counts))):
            column = quoted(self.column)
            log.warning("Column %s has %s different labels. %s", column, len(names), advice)
        state: dict[str, Any] = {"labels": names, "counts": counts, "temperature": 1.0}
        if self._has_typed_cells and (values := typed_labels(names)):
            state["label_values"] = values
        return state

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        self.labels = Labels(state["labels"], exact=self._exact)

    def labels_in(self, rows: Rows) -> list[list[Any]]:
        return self._map_labels(
            rows, lambda label: [] if self._id_of(label) == NO_LABEL else [label]
        )

    def cell_of(self, label: str) -> str:
        return label

    def gold(self, rows: Rows) -> Array:
        return np.array(self._map_labels(rows, self._id_of), dtype=np.int64)

    def encode(self, gold: Array, rows: Rows, windows: Windows) -> Columns:
        ids = gold[windows.rows]
        known = (ids != NO_LABEL) & (ids < len(self.labels.names))
        return {"gold": np.where(known, ids, NO_LABEL), "weight": known.astype(np.float32)}

    def soft_labels(self, decoded: Array) -> tuple[list[Any], list[Any]]:
        cells = self.spell(decoded.argmax(axis=1))
        if "label_values" in self.state:  # the student gets the type, and the same names: 1.0 stays
            cells = list(map(json.loads, cells))
        return cells, self.labels.to_dicts(self.as_calibrated(decoded))

    def encode_soft(self, answers: list[Any], rows: Rows, windows: Windows) -> Array:
        return self.labels.matrix(answers)[windows.rows]

    def batch_outcome(self, outputs: Arrays, labels: Arrays) -> Outcome:
        return self.outcome(labels["gold"], softmax(outputs["scores"]))

    def decode(self, collected: Columns, rows: Rows, windows: Windows) -> Array:
        return windows.mean_by_row(softmax(collected["scores"]))

    def calibrate(self, held_out: Sequence[tuple[Array, Array]]) -> dict[str, Any]:
        """Choose the temperature at which the gold labels are likeliest."""
        gold, decoded = (np.concatenate(side) for side in zip(*held_out, strict=True))
        rows = np.flatnonzero((gold != NO_LABEL) & (gold < len(self.labels.names)))
        rows = rows[:: max(1, len(rows) * len(self.labels.names) // _SCORES_TO_CALIBRATE_ON)]
        gold, decoded = gold[rows], decoded[rows]
        # The prior keeps it finite where every row is right, and near 1 where rows are few.
        costs = [np.log(t) ** 2 + self._losses_at(t, gold, decoded).sum() for t in _TEMPERATURES]
        return {"temperature": float(_TEMPERATURES[np.argmin(costs)])}

    def pooled(self, answers: Sequence[Array], weights: Sequence[float]) -> Array:
        return softmax(weighted_sum(map(logarithm, answers), weights))

    def as_calibrated(self, decoded: Array) -> Array:
        return apply_temperature(decoded, self.state["temperature"])

    def losses(self, gold: Array, decoded: Array) -> Array:
        rows = np.flatnonzero((gold != NO_LABEL) & (gold < len(self.labels.names)))
        return -logarithm(decoded[rows, gold[rows]])

    def calibrated_losses(self, gold: Array, decoded: Array) -> Array:
        return min((self._losses_at(t, gold, decoded) for t in _BLEND_TEMPERATURES), key=np.sum)

    def _losses_at(self, temperature: float, gold: Array, decoded: Array) -> Array:
        return self.losses(gold, apply_temperature(decoded, temperature))

    def outcome(self, gold: Array, decoded: Array) -> Outcome:
        probabilities = self.as_calibrated(decoded[gold != NO_LABEL])
        predicted, accepted = probabilities.argmax(axis=1), self._accepted(probabilities)
        return Outcome(gold[gold != NO_LABEL], predicted, probabilities, accepted=accepted)

    def suspicions(self, gold: Array, decoded: Array) -> Array:
        logs = logarithm(decoded).astype(float) / self.state["temperature"]
        is_gold = np.arange(decoded.shape[1]) == gold[:, None]
        lead = np.where(is_gold, -np.inf, logs).max(axis=1) - (logs * is_gold).sum(axis=1)
        # No other row has a label that is new to this model, so no more can be said of it.
        return np.where(is_gold.any(axis=1), sigmoid(lead), 0.5)

    def spell(self, answers: Array) -> list[Any]:
        return list(map(functools.cache(self.labels.name_of), answers.tolist()))

    def render(self, decoded: Array, rows: Rows, options: PredictOptions) -> dict[str, list[Any]]:
        decoded, values = self.as_calibrated(decoded), self.label_values
        columns = {
            "prediction": [values[number] for number in decoded.argmax(axis=1).tolist()],
            "confidence": rounded(decoded.max(axis=1)),
        }
        if (accepted := self._accepted(decoded)) is not None:
            columns["accepted"] = accepted.tolist()
        top_k, names = options.top_k, self.labels.names
        return columns | class_columns(
            decoded, names, top_k, options.probabilities, first_rank=2, values=values
        )

    def ranking_scores(self, decoded: Array) -> list[float] | None:
        metrics = (name.partition("@") for name in self.target.cfg.metrics or [])
        named = [label or None for base, _, label in metrics if base in ("map", "mrr")]
        with suppress(UserError):  # groups may be there only to be held out together
            if self.target.cfg.group_by:
                relevant = self.class_id(named[0] if named else None)
                # Unrounded, or the surest rows would tie.
                return self.as_calibrated(decoded)[:, relevant].tolist()
        return None

    def support(self, decoded: Array, of: Array, rows: Array) -> Array:
        chosen = np.arange(decoded.shape[1]) == of.argmax(axis=1)[rows, None]
        odds = logarithm(decoded[chosen]) - logarithm((decoded * ~chosen).sum(axis=1))
        return odds / self.state["temperature"]

    def baselines(self, outcome: Outcome, rows: Rows) -> dict[str, Outcome]:
        counts = np.array(self.state["counts"])
        if not counts.any():  # it has learnt from no row
            counts = np.bincount(outcome.gold, minlength=len(counts))[: len(counts)] + 1e-9
        shares = np.tile(counts / counts.sum(), (len(outcome.gold), 1))
        rules = {"the commonest class": shares}
        if (self.target.cfg.metrics or ["accuracy"])[0] != "accuracy":  # others can be gamed better
            noise = np.random.default_rng(0).gumbel(size=shares.shape)
            rules["a random guess"] = softmax(logarithm(shares) + noise)
            with suppress(UserError):
                positive = self.class_id(None)
                always = np.broadcast_to(np.eye(1, len(counts), positive), shares.shape)
                rules[f"always answering {quoted(self.labels.names[positive])}"] = always
        return {rule: Outcome(outcome.gold, p.argmax(axis=1), p) for rule, p in rules.items()}

    def parts(self, answer: str) -> dict[Any, str]:
        return {0: answer}

    def _accepted(self, probabilities: Array) -> Array | None:
        """Return a mask of the accepted answers, or None if the model never abstains."""
        if not self.abstains:
            return None
        rejected = NO_LABEL if self._reject_label is None else self.class_id(self._reject_label)
        is_confident = self.reaches_min_confidence(probabilities.max(axis=1))
        return is_confident & (probabilities.argmax(1) != rejected)

    def _map_labels(self, rows: Rows, function: Callable[[Any], Any]) -> list[Any]:
        """Apply a function to each row's label, or to its error. Equal texts are read once."""
        cells = rows.table.cells(self.column)
        if set(map(type, cells)) != {str}:  # 1, 1.0 and True are one key; lists are unhashable
            return list(map(function, read_or_fault(self._read_label, cells)))
        texts = list(dict.fromkeys(cells))
        labels = read_or_fault(self._read_label, texts)
        results = dict(zip(texts, map(function, labels), strict=True))
        return list(map(results.__getitem__, cells))

    def _is_class(self, cell: Any) -> bool:
        return self.labels.knows(cell) or self.fixed.labels.knows(cell)

    def _id_of(self, label: Any) -> int:
        return NO_LABEL if isinstance(label, UserError) else self.labels.id_of(label)

    def _read_label(self, cell: Any) -> Any:
        """Read a cell's label. A list or mapping stands for its one item, unless it is a class."""
        is_name = isinstance(cell, str) and (self._exact or cell.lstrip()[:1] not in ("[", "{"))
        if not is_name and isinstance(parse_cell(cell), list | dict) and not self._is_class(cell):
            labels = as_labels(cell, None) or []
            if is_multi_hot(labels):
                labels = list(map(self._names.at, multi_hot_indices(labels)))
            if len(set(labels)) > 1:
                raise UserError(
                    f"this row has several labels: {listed(labels)}. Keep one, or give the target"
                    " `multi_label: true`. If the cell is one name, give it `exact_labels: true`."
                )
            cell = "".join(labels[:1])
        return self.fixed.checked(self._names.of(as_name(cell)) if self._names else cell)


def _label_text(label: Any) -> str:
    """Return a label as text. A cell that could not be read stands as its error, and gives ""."""
    return "" if isinstance(label, UserError) else as_text(label)


def _advice_on_labels(names: list[str], rows: int) -> str | None:
    """Return advice if the labels look like something other than classes, or else None."""
    if sum("," in name and name.partition(",")[0] in names for name in names) > 1:
        return "If a row can have several, give the target `multi_label: true`."
    if sum(bool(re.fullmatch(r"-?[0-9]+\.[0-9]+", name)) for name in names) > 10:
        return "For numbers, write `problem: regression`."
    if twins := [name for name in names if name.isdecimal() and f"{name}.0" in names]:
        return f"{twins[0]} and {twins[0]}.0 are two of them. If they are one, spell them alike."
    if len(names) > max(20, rows / 4):
        return "That leaves few rows for each. Is it the right column, and the right problem?"
    return None


@PROBLEMS.register("classification")
def classification(
    target: Target,
    /,
    *,
    positive_label: str | float | bool | None = None,
    exact_labels: bool = False,
    multi_label: bool = False,
    separator: Name | None = None,
    empty_means_none: bool = False,
    names: list[Name] | None = None,
    labels: _Declared | None = None,
    min_precision: capabilities.Precision | None = None,
    reject_label: str | float | bool | None = None,
) -> Problem:
    """Predict a class for each row, or several.

    Args:
        positive_label: The class that `f1`, `precision`, `recall`, `auc`, `map` and `mrr` are
            about. It is implied for the labels 0/1, false/true, no/yes, neg/pos and
            negative/positive. Of two other `names`, it is the second.
        exact_labels: Keep labels apart that differ only in case or outer spaces, and take a text
            such as `[18, 25]` for one name.
        multi_label: A row can have any number of labels.
        separator: With `multi_label`, what stands between labels. By default, a comma.
        empty_means_none: With `multi_label`, an empty cell says that no label applies.
        names: The names of the labels 0, 1, 2 and so on, or of the positions in `[1, 0, 0]`.
            Any key that names a label may then give its number instead.
        labels: The whole set of labels: a list, or a mapping to their descriptions. A row with
            another is a bad row. `few_shot` learns from these texts too.
        min_precision: Accept only the most confident answers, so that this share of them is right.
        reject_label: A class, such as `other`, whose answers are never accepted.
    """
    fixed = FixedLabels(labels, Names(names), exact=exact_labels)
    if fixed and not multi_label and len(fixed.descriptions) < 2:
        raise UserError("a classifier needs two `labels` or more. Add another.")
    if not multi_label:
        if separator or empty_means_none:
            raise UserError("`separator` and `empty_means_none` need `multi_label: true`. Add it.")
        return Classification(
            target, positive_label, exact_labels, Names(names), fixed, min_precision, reject_label
        )
    if min_precision or reject_label is not None:
        raise UserError(
            "`min_precision` and `reject_label` are for one class a row, and not for `multi_label`."
            " Remove them."
        )
    if positive_label is not None:
        raise UserError(
            "with `multi_label`, a metric names its label, as in f1@LABEL. Remove `positive_label`."
        )
    return MultiLabel(target, separator or ",", exact_labels, empty_means_none, Names(names), fixed)


def _refuse_if_ambiguous(label: object, names: list[str]) -> None:
    """Raise if a number in the config matches several labels, as 1.10 matches "1.1" and "1.10"."""
    if not isinstance(label, float):
        return
    alike = []
    for name in names:
        with suppress(ValueError):
            if float(name) == label:
                alike.append(name)
    if len(alike) > 1:
        raise UserError(f"the number {label} may mean {listed(alike)}. Write the label in quotes.")
