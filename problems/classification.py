"""Classification: one class for each row."""

import functools
import json
import logging
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from learningmachine.data.arrays import Array, Arrays, Columns, Ragged, weighted_sum
from learningmachine.data.rows import Rows, Windows
from learningmachine.data.tables.cells import as_text
from learningmachine.data.tables.table import fold
from learningmachine.data.tables.votes import Vote
from learningmachine.errors import UserError, counted, listed, quoted
from learningmachine.problems import capabilities
from learningmachine.problems.classes import calibration
from learningmachine.problems.classes.decision import Decision
from learningmachine.problems.classes.hierarchy import Hierarchy
from learningmachine.problems.classes.order import Order
from learningmachine.problems.classes.raters import majority
from learningmachine.problems.classes.reading import NONE, ClassReader
from learningmachine.problems.classes.threshold import POSITIVE, Threshold
from learningmachine.problems.labels import (
    NO_LABEL,
    FixedLabels,
    Labels,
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
from learningmachine.problems.problem import Outcome, PredictOptions, Target

log = logging.getLogger(__name__)

_BLEND_TEMPERATURES = (0.6, 0.72, 0.85, 1.0, 1.2)  # near 1, since the members are calibrated
_SHIFTS = "shifts"
_PAIRS = [("0", "1"), ("0.0", "1.0"), ("false", "true"), ("no", "yes"), ("neg", "pos")]
_POSITIVE_OF_PAIR = {frozenset(pair): pair[1] for pair in [*_PAIRS, ("negative", "positive")]}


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
    """Predicts one class for each row. A `reader` reads its labels, and a `decision` picks one."""

    kind = "classification"
    default_head = "Classifier"
    calibrated_key = "temperature"
    predict_options = ("probabilities", "top_k", "explain")

    def __init__(
        self,
        target: Target,
        reader: ClassReader,
        decision: Decision,
        fixed: FixedLabels,
        positive_label: object | None,
        min_precision: float | None,
        reject_label: object | None,
    ) -> None:
        super().__init__(target)
        self._reader, self.decision, self.fixed = reader, decision, fixed
        self._positive_label, self._reject_label = positive_label, reject_label
        self.min_precision = min_precision
        self._label_counts: Counter[str] = Counter()
        self._outvoted: set[str] = set()
        self._floats: set[float] = set()
        self._has_typed_cells = False

    @property
    def label_values(self) -> list[Any]:
        """The value that a prediction shows for each class: its name, number or boolean."""
        return self.state.get("label_values", self.labels.names)

    @property
    def has_raters(self) -> bool:
        """Whether each row has the votes of several people."""
        return self._reader.has_raters

    @property
    def is_ordered(self) -> bool:
        """Whether the classes are a scale, along which their ids rise."""
        return isinstance(self.decision, Order)

    @property
    def min_recall(self) -> float | None:
        """The share of the positive rows that it must find."""
        return self.decision.recall_to_keep

    @property
    def abstains(self) -> bool:
        return super().abstains or self._reject_label is not None

    @property
    def abstention_metrics(self) -> list[str]:
        of_paths = ["path_coverage", "path_precision"] if self._falls_back else []
        return [*super().abstention_metrics, *of_paths]

    @property
    def calibrated_keys(self) -> tuple[str, ...]:
        return (
            *super().calibrated_keys,
            _SHIFTS,
            capabilities.ANSWER_COUNTS,
            *self.decision.calibrated_keys,
        )

    def positive_among(self, names: Sequence[str]) -> object | None:
        """Return the positive label that the config names or that these classes imply, if any."""
        if self._positive_label is not None:
            return self._reader.names.resolve(self._positive_label)
        if self._reader.empty_means_none and len(names) == 2 and NONE in names:
            return names[1 - names.index(NONE)]
        return _POSITIVE_OF_PAIR.get(frozenset(map(fold, names)), self._reader.names.positive)

    def class_id(self, label: object | None) -> int:
        if label is None and (label := self.positive_among(self.labels.names)) is None:
            raise UserError(
                "this metric is about one class. Set positive_label to one of"
                f" {listed(self.labels.names)}, or choose a metric over all classes, such as"
                " macro_f1."
            )
        label = self._reader.names.resolve(label)
        return self.labels.known_id(
            label if self.labels.knows(label) else self.decision.checked(label)
        )

    def places(self, ids: Iterable[int]) -> Array:
        """Return where classes lie on the scale of the labels. One that has no place gives NaN."""
        return np.array(self.decision.places(list(map(self.labels.name_of, ids))))

    def default_metrics(self) -> list[str]:
        return self.decision.default_metrics(self.labels.names)

    def inherit(self, state: dict[str, Any]) -> None:
        self._label_counts.update(state["labels"])
        self.labels = Labels(state["labels"], exact=self._reader.exact)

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
        if self.has_raters:
            cells = [vote.label for votes in self._votes_in(rows) for vote in votes]
            self._outvoted.update(map(as_text, cells))
        self._floats.update(cell for cell in cells if isinstance(cell, float))
        self._has_typed_cells |= any(isinstance(cell, int | float) for cell in cells)
        check_label_count(self._label_counts, self.column)

    def observed_classes(self) -> tuple[Labels, list[int]]:
        """Return the classes of the rows that it has observed, sorted by name, and their counts."""
        # A label that never has the majority is a class all the same.
        spellings = self._label_counts + Counter(self._outvoted - self._label_counts.keys())
        twins = set(map(str, self._floats))  # the numbers 1 and 1.0 are one class
        if self.has_raters or self.is_ordered:  # and so are such texts, among votes or on a scale
            twins.update(spellings)
        merged = Counter[str]()
        for spelling, count in spellings.items():
            whole = spelling.removesuffix(".0")
            merged[whole if spelling in twins and whole in spellings else spelling] += count
        labels = self.fixed.or_from_counts(merged, self.column, exact=self._reader.exact)
        return labels, label_counts(labels, merged)

    def fit(self) -> dict[str, Any]:
        found, by_name = self.observed_classes()
        names = self.decision.arranged(found.names)
        self.labels = Labels(names, exact=self._reader.exact)
        if len(names) < 2:
            raise UserError(
                f"column {quoted(self.column)} holds {counted(len(names), 'label')}"
                f" ({listed(names)}), and a classifier needs two. Add rows of another class."
            )
        counts = [by_name[found.id_of(name)] for name in names]
        for label in (self._positive_label, self._reject_label):
            if label is not None:
                _refuse_if_ambiguous(label, self.labels.names)
                self.class_id(label)
        if not (self.fixed or self.is_ordered) and (
            advice := _advice_on_labels(names, sum(counts))
        ):
            column = quoted(self.column)
            log.warning("Column %s has %s different labels. %s", column, len(names), advice)
        state: dict[str, Any] = {"labels": names, "counts": counts, "temperature": 1.0}
        if self._has_typed_cells and (values := typed_labels(names)):
            state["label_values"] = values
        if isinstance(self.decision, Threshold):
            if self.positive_among(names) is None:
                raise UserError(
                    "a threshold is about one class. Give the target a `positive_label`, one of"
                    f" {listed(names)}."
                )
            state[POSITIVE] = self.class_id(None)
        return state

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        self.labels = Labels(state["labels"], exact=self._reader.exact)

    def labels_in(self, rows: Rows) -> list[list[Any]]:
        return self._map_labels(
            rows, lambda label: [] if self._id_of(label) == NO_LABEL else [label]
        )

    def cell_of(self, label: str) -> str:
        return label

    def gold(self, rows: Rows) -> Array:
        return np.array(self._map_labels(rows, self._id_of), dtype=np.int64)

    def votes(self, rows: Rows) -> list[list[tuple[str, int]]]:
        """Return each row's votes: the rater, which may be "", and the id of the label."""
        id_of = functools.cache(self.labels.id_of)
        return [[(rater, id_of(label)) for rater, label in row] for row in self._votes_in(rows)]

    def encode(self, gold: Array, rows: Rows, windows: Windows) -> Columns:
        ids, known = gold[windows.rows], self._is_learnt(gold[windows.rows])
        columns: Columns = {"gold": np.where(known, ids, NO_LABEL), "weight": known.astype("f")}
        if self.has_raters:
            votes = [[n for _, n in row if n < len(self.labels.names)] for row in self.votes(rows)]
            columns["votes"] = Ragged.from_lists(votes)[windows.rows]
        return columns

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
        """Choose the temperature that makes the gold labels likeliest, and the decision's cuts."""
        gold, decoded = (np.concatenate(side) for side in zip(*held_out, strict=True))
        gold, decoded = gold[self._is_learnt(gold)], decoded[self._is_learnt(gold)]
        if not self.decision.needs_true_shares:
            return {"temperature": calibration.best_temperature(gold, decoded)}
        temperature, shifts = calibration.best_temperature_and_shifts(gold, decoded)
        probabilities = softmax(calibration.calibrated_logits(decoded, temperature, shifts))
        of_decision = self.decision.calibrate(gold, probabilities, self.state)
        return {"temperature": temperature, _SHIFTS: shifts} | of_decision

    def pooled(self, answers: Sequence[Array], weights: Sequence[float]) -> Array:
        return softmax(weighted_sum(map(logarithm, answers), weights))

    def as_calibrated(self, decoded: Array) -> Array:
        return softmax(self._logits(decoded))

    def losses(self, gold: Array, decoded: Array) -> Array:
        return calibration.log_losses(gold[self._is_learnt(gold)], decoded[self._is_learnt(gold)])

    def calibrated_losses(self, gold: Array, decoded: Array) -> Array:
        tempered = (calibration.calibrated_logits(decoded, t) for t in _BLEND_TEMPERATURES)
        return min((self.losses(gold, softmax(logits)) for logits in tempered), key=np.sum)

    def outcome(self, gold: Array, decoded: Array, *, validates: bool = False) -> Outcome:
        """With `validates`, these are the rows that the decision was calibrated on."""
        gold, probabilities = gold[gold != NO_LABEL], self.as_calibrated(decoded[gold != NO_LABEL])
        choose = self.decision.choose_in_validation if validates else self.decision.choose
        outcome = self._outcome_of(gold, probabilities, choose(probabilities, self.state))
        accepted, levels = self._accepted(probabilities, outcome.predicted)
        return replace(outcome, accepted=accepted, accepted_levels=levels)

    def suspicions(self, gold: Array, decoded: Array) -> Array:
        logs = self._logits(decoded.astype(float))
        is_gold = np.arange(decoded.shape[1]) == gold[:, None]
        lead = np.where(is_gold, -np.inf, logs).max(axis=1) - (logs * is_gold).sum(axis=1)
        # No other row has a label that is new to this model, so no more can be said of it.
        return np.where(is_gold.any(axis=1), sigmoid(lead), 0.5)

    def spell(self, answers: Array) -> list[Any]:
        return list(map(functools.cache(self.labels.name_of), answers.tolist()))

    def render(self, decoded: Array, rows: Rows, options: PredictOptions) -> dict[str, list[Any]]:
        decoded, values = self.as_calibrated(decoded), self.label_values
        chosen, names = self.decision.choose(decoded, self.state), self.labels.names
        columns = {
            "prediction": [values[number] for number in chosen.tolist()],
            "confidence": rounded(decoded[np.arange(len(chosen)), chosen]),
        }
        accepted, levels = self._accepted(decoded, chosen)
        if accepted is not None:
            columns["accepted"] = accepted.tolist()
        if levels is not None and isinstance(self.decision, Hierarchy):
            paths = map(names.__getitem__, chosen)
            columns["accepted_label"] = list(map(self.decision.start_of, paths, levels))
        return columns | class_columns(
            decoded, names, options.top_k, options.probabilities, 2, values, chosen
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
        answers = self.decision.choose(self.as_calibrated(of), self.state)
        chosen = np.arange(decoded.shape[1]) == answers[rows, None]
        odds = logarithm(decoded[chosen]) - logarithm((decoded * ~chosen).sum(axis=1))
        return odds / self.state["temperature"]

    def baselines(self, outcome: Outcome, rows: Rows) -> dict[str, Outcome]:
        counts = np.array(self.state["counts"])
        if not counts.any():  # it has learnt from no row
            counts = np.bincount(outcome.gold, minlength=len(counts))[: len(counts)] + 1e-9
        shares = np.tile(counts / counts.sum(), (len(outcome.gold), 1))
        rules = {"the commonest class": shares}
        if (self.target.cfg.metrics or self.default_metrics())[0] != "accuracy":
            # Other metrics can be gamed better.
            noise = np.random.default_rng(0).gumbel(size=shares.shape)
            rules["a random guess"] = softmax(logarithm(shares) + noise)
            with suppress(UserError):
                positive = self.class_id(None)
                always = np.broadcast_to(np.eye(1, len(counts), positive), shares.shape)
                rules[f"always answering {quoted(self.labels.names[positive])}"] = always
        return {
            rule: self._outcome_of(outcome.gold, p, p.argmax(axis=1)) for rule, p in rules.items()
        }

    def labels_predicted(self, cells: list[Any]) -> Iterable[str]:
        return map(dict(zip(self.label_values, self.labels.names, strict=True)).__getitem__, cells)

    def parts(self, answer: str) -> dict[Any, str]:
        return {0: answer}

    @property
    def _falls_back(self) -> bool:
        """Whether an answer that is not accepted may be so up to one of its parents."""
        return isinstance(self.decision, Hierarchy) and self.min_precision is not None

    def _is_learnt(self, ids: Array) -> Array:
        return (ids != NO_LABEL) & (ids < len(self.labels.names))

    def _logits(self, decoded: Array) -> Array:
        state = self.state
        return calibration.calibrated_logits(decoded, state["temperature"], state.get(_SHIFTS))

    def _outcome_of(self, gold: Array, probabilities: Array, chosen: Array) -> Outcome:
        confidences = probabilities[np.arange(len(chosen)), chosen]
        levels = self.decision.right_levels(gold, chosen, self.labels.name_of)
        return Outcome(gold, chosen, probabilities, confidences=confidences, right_levels=levels)

    def _accepted(self, probabilities: Array, chosen: Array) -> tuple[Array | None, Array | None]:
        """Return which answers are accepted and how many levels of each, where that applies."""
        if not self.abstains:
            return None, None
        rejected = NO_LABEL if self._reject_label is None else self.class_id(self._reject_label)
        is_confident = self.reaches_min_confidence(probabilities[np.arange(len(chosen)), chosen])
        accepted = is_confident & (chosen != rejected)
        if not (self._falls_back and isinstance(self.decision, Hierarchy)):
            return accepted, None
        levels = self.decision.accepted_levels(probabilities, accepted, self.state)
        return accepted, np.where(chosen == rejected, 0, levels)

    def _votes_in(self, rows: Rows) -> list[list[Vote]]:
        read = functools.partial(self._reader.votes, fixed=self.fixed, is_class=self._is_class)
        cells = read_or_fault(read, rows.table.cells(self.column))
        return [[] if isinstance(votes, UserError) else votes for votes in cells]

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
        if not self.has_raters:
            return self._reader.label(cell, self.fixed, self._is_class)
        labels = [label for _, label in self._reader.votes(cell, self.fixed, self._is_class)]
        return majority(labels, self.decision.break_tie)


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
