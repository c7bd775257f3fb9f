"""Multi-label classification: any number of labels for each row."""

import operator
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from learningmachine.data.arrays import Array, Arrays, Columns, Ragged, weighted_sum
from learningmachine.data.rows import Rows, Windows
from learningmachine.data.tables.cells import as_labels, is_multi_hot, multi_hot_indices
from learningmachine.errors import UserError, listed, quoted
from learningmachine.problems.capabilities import (
    ANSWER_COUNTS,
    Auditable,
    Blendable,
    Calibrated,
    Checked,
    Described,
    Distillable,
    Explainable,
    Reported,
)
from learningmachine.problems.labels import (
    FixedLabels,
    Labels,
    Names,
    check_label_count,
    class_columns,
    faults_among,
    label_counts,
    logarithm,
    read_or_fault,
    rounded,
    sigmoid,
)
from learningmachine.problems.problem import Outcome, PredictOptions, Target

_LOG_ODDS = np.linspace(-6, 4, 81)
_THRESHOLDS = 1 / (1 + np.exp(-_LOG_ODDS))
_SMOOTHING = 0.4  # in log-odds: the best of a jagged curve is partly luck
_ROWS_OF_THE_PRIOR = 10
_COST_OF_A_SHIFT = 0.3  # the F1 that a step in log-odds must gain, multiplied by the rows
_FACTORS: list[float] = np.exp(np.linspace(-1.2, 1.2, 25)).round(3).tolist()
_SHIFTS = np.linspace(-4, 4, 81).round(1)
_SCORES_TO_SHARPEN_ON, _ROWS_TO_SCALE_ON = 100_000, 2000
_CONFIDENCE_SCALE = "confidence_scale"
_MAX_LOG_ODDS, _NEWTON_STEPS = 15, 4
_EPSILON = 1e-7  # about the least that float32 tells from 1


class LabelSets(NamedTuple):
    """Each row's label ids, and whether the row is labelled at all."""

    ids: Ragged
    known: Array

    def matrix(self, width: int) -> Array:
        """Return a multi-hot matrix of `width` columns, or more if there are unseen labels."""
        width = max(width, self.ids.values.max(initial=0) + 1)
        matrix = np.zeros((len(self.ids), width), dtype=bool)
        matrix[self.ids.owners, self.ids.values] = True
        return matrix


class _Counts(NamedTuple):
    """The counts behind each label's F1. `hits` and `chosen` are `[thresholds, labels]`."""

    hits: Array
    chosen: Array
    gold: Array
    rows: int

    @staticmethod
    def of(gold: Array, probabilities: Array) -> "_Counts":
        """Count `[rows, labels]` answers at every threshold."""
        hits = np.stack([(gold & (probabilities >= t)).sum(axis=0) for t in _THRESHOLDS])
        chosen = np.stack([(probabilities >= t).sum(axis=0) for t in _THRESHOLDS])
        return _Counts(hits, chosen, gold.sum(axis=0), len(gold))

    def best_thresholds(self) -> list[float]:
        """Return each label's threshold for the best F1. Rare labels lean on the mean F1."""
        kernel = np.exp(-(((_LOG_ODDS[:, None] - _LOG_ODDS) / _SMOOTHING) ** 2))
        kernel /= kernel.sum(axis=1, keepdims=True)
        f1 = kernel @ (2 * self.hits / np.maximum(self.chosen + self.gold, 1))
        merits = f1 * self.gold + _ROWS_OF_THE_PRIOR * f1.mean(axis=1, keepdims=True)
        merits /= self.gold + _ROWS_OF_THE_PRIOR
        # A handful of rows is served well by giving every label to each, and new rows are not.
        costs = _COST_OF_A_SHIFT / max(self.rows, 1) * abs(_LOG_ODDS)
        return _THRESHOLDS[(merits.T - costs).argmax(axis=1)].round(4).tolist()


class MultiLabel(
    Described, Auditable, Checked, Calibrated, Blendable, Distillable, Explainable, Reported
):
    """Predicts each label whose probability reaches that label's threshold."""

    kind = "multi_label"
    default_head = "Classifier"
    calibrated_key = "thresholds"
    predict_options = ("probabilities", "top_k", "explain")
    advice_on_empty = " If no label applies to them, give the target `empty_means_none: true`."

    def __init__(
        self,
        target: Target,
        separator: str,
        exact: bool,
        empty_means_none: bool,
        names: Names,
        fixed: FixedLabels,
    ) -> None:
        super().__init__(target)
        self.fixed = fixed
        self._separator, self._exact, self._empty_means_none = separator, exact, empty_means_none
        self._label_counts: Counter[str] = Counter()
        self._names = names
        # Until every row is seen, [0, 1] may be two labels, or a switch for each of two.
        self._cell_counts: Counter[tuple[str, ...]] = Counter()
        self._items_seen: set[str] = set()

    @property
    def calibrated_keys(self) -> tuple[str, ...]:
        return self.calibrated_key, _CONFIDENCE_SCALE, ANSWER_COUNTS

    def class_id(self, label: object | None) -> int:
        if label is None:
            raise UserError(f"name one of {listed(self.labels.names)} after an @, as in f1@LABEL.")
        return self.labels.known_id(self._names.resolve(label))

    def default_metrics(self) -> list[str]:
        return ["micro_f1", "macro_f1"]

    def inherit(self, state: dict[str, Any]) -> None:
        self._label_counts.update(state["labels"])

    def faults(self, rows: Rows) -> dict[int, str]:
        parse = self._read_labels if self.state else self._label_names_unless_multi_hot
        return faults_among(read_or_fault(parse, rows.table.cells(self.column)))

    def labelled(self, rows: Rows) -> Array:
        cells = read_or_fault(self._items, rows.table.cells(self.column))
        return np.array([isinstance(items, list) for items in cells], dtype=bool)

    def observe(self, rows: Rows) -> None:
        parsed = read_or_fault(self._items, rows.table.cells(self.column))
        cells = Counter(tuple(items) for items in parsed if isinstance(items, list))
        self._cell_counts.update(cells)
        self._items_seen.update(*cells)
        check_label_count(self._items_seen, self.column)

    def fit(self) -> dict[str, Any]:
        positions, at_least_one = self._multi_hot_width(), True
        for items, count in self._cell_counts.items():
            names = self._label_names(items, positions)
            self._label_counts.update(dict.fromkeys(names, count))
            at_least_one &= bool(names)
        if not (self._label_counts or self.fixed):
            raise UserError(f"column {quoted(self.column)} holds no label. Fill in the labels.")
        labels = self.fixed.or_from_counts(self._label_counts, self.column, exact=self._exact)
        counts = label_counts(labels, self._label_counts)
        return {
            "labels": labels.names,
            "counts": counts,
            "rows": self._cell_counts.total(),
            "positions": positions,
            "at_least_one": at_least_one,
            "thresholds": [0.5] * len(counts),
            _CONFIDENCE_SCALE: [1.0, 0.0],
        }

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        self.labels = Labels(state["labels"], exact=self._exact)

    def labels_in(self, rows: Rows) -> list[list[Any]]:
        parsed = read_or_fault(self._read_labels, rows.table.cells(self.column))
        return [names if isinstance(names, list) else [] for names in parsed]

    def cell_of(self, label: str) -> list[str]:
        return [label]

    def as_prediction(self, labels: Sequence[str]) -> str:
        """Return the cell in which a prediction shows these labels."""
        return self._separator.join(labels)

    def labels_predicted(self, cells: list[Any]) -> Iterable[str]:
        # A label may hold the separator, so a cell is searched for each and not split.
        edge = self._separator
        for cell, count in Counter(cells).items():
            for name in self.labels.names:
                yield from [name] * count if f"{edge}{name}{edge}" in f"{edge}{cell}{edge}" else ()

    def gold(self, rows: Rows) -> LabelSets:
        ids = [list(map(self.labels.id_of, names)) for names in self.labels_in(rows)]
        return LabelSets(Ragged.from_lists(ids), self.labelled(rows))

    def encode(self, gold: LabelSets, rows: Rows, windows: Windows) -> Columns:
        weights = gold.known[windows.rows].astype(np.float32)
        return {"gold": gold.ids[windows.rows], "weight": weights}

    def soft_labels(self, decoded: Array) -> tuple[list[Any], list[Any]]:
        return self.spell(self._choose_labels(decoded)), self.labels.to_dicts(decoded)

    def encode_soft(self, answers: list[Any], rows: Rows, windows: Windows) -> Array:
        return self.labels.matrix(answers)[windows.rows]

    def batch_outcome(self, outputs: Arrays, labels: Arrays) -> Outcome:
        known = labels["weight"] > 0
        probabilities = sigmoid(outputs["scores"][known])
        gold = (labels["gold"][known, :, None] == np.arange(probabilities.shape[1])).any(axis=1)
        return Outcome(gold, self._choose_labels(probabilities), probabilities)

    def decode(self, collected: Columns, rows: Rows, windows: Windows) -> Array:
        return windows.mean_by_row(sigmoid(collected["scores"]))

    def calibrate(self, held_out: Sequence[tuple[LabelSets, Array]]) -> dict[str, Any]:
        """Choose each label's threshold, and the scale of the confidence."""
        gold, probabilities = self._stack_chunks(held_out)
        if not gold.any():
            return {}
        halves = [(gold[start::2], probabilities[start::2]) for start in (0, 1)]
        counts = [_Counts.of(*half) for half in halves]
        odds, right = [], []
        # Thresholds flatter the rows that chose them, so each half uses those of the other half.
        for (labels, scores), other_counts in zip(halves, reversed(counts), strict=True):
            chosen = self._choose_labels(scores, other_counts.best_thresholds())
            odds.append(self._log_odds_of_sets(scores, chosen))
            right.append((chosen == labels).all(axis=1))
        return {
            "thresholds": _Counts(*map(operator.add, *counts)).best_thresholds(),
            _CONFIDENCE_SCALE: _platt_scale(np.concatenate(odds), np.concatenate(right)),
        }

    def sharpness(self, held_out: Sequence[tuple[LabelSets, Array]]) -> float:
        """Return the factor on the log-odds that makes the gold labels likeliest."""
        gold, probabilities = self._stack_chunks(held_out)
        margins = _log_odds(probabilities) * (2 * gold - 1)
        margins = margins[:: max(1, margins.size // _SCORES_TO_SHARPEN_ON)]
        # The prior keeps it finite where every row is right.
        costs = [np.log(f) ** 2 + np.logaddexp(0, -f * margins).sum() for f in _FACTORS]
        return _FACTORS[int(np.argmin(costs))]

    def pooled(self, answers: Sequence[Array], weights: Sequence[float]) -> Array:
        # In float32 a sure label has the probability 1, and would outvote every other member.
        odds = (_log_odds(member).clip(-_MAX_LOG_ODDS, _MAX_LOG_ODDS) for member in answers)
        return sigmoid(weighted_sum(odds, weights))

    def losses(self, gold: LabelSets, decoded: Array) -> Array:
        matrix, probabilities = self._stack_chunks([(gold, decoded)])
        return -logarithm(np.where(matrix, probabilities, 1 - probabilities)).mean(axis=1)

    def calibrated_losses(self, gold: LabelSets, decoded: Array) -> Array:
        """Return each row's loss with each label's log-odds shifted, as its threshold will do."""
        matrix, odds = gold.matrix(decoded.shape[1])[:, : decoded.shape[1]], _log_odds(decoded)
        for _ in range(_NEWTON_STEPS):
            probabilities = sigmoid(odds[gold.known])
            errors = (probabilities - matrix[gold.known]).sum(0)
            curvatures = (probabilities * (1 - probabilities)).sum(0)
            odds = odds - (errors / (curvatures + 1)).clip(-2, 2)
        return self.losses(gold, sigmoid(odds))

    def outcome(self, gold: LabelSets, decoded: Array) -> Outcome:
        matrix, probabilities = gold.matrix(len(self.labels.names))[gold.known], decoded[gold.known]
        padding = [(0, 0), (0, matrix.shape[1] - len(self.labels.names))]
        return Outcome(matrix, np.pad(self._choose_labels(probabilities), padding), probabilities)

    def suspicions(self, gold: LabelSets, decoded: Array) -> Array:
        """Score each row by the label that is farthest on the wrong side of its threshold."""
        leads = _log_odds(decoded) - _log_odds(np.array(self.state["thresholds"]))
        is_gold = gold.matrix(decoded.shape[1])[:, : decoded.shape[1]]
        return sigmoid(np.where(is_gold, -leads, leads).max(axis=1))

    def spell(self, answers: Array) -> list[Any]:
        return [list(map(self.labels.name_of, np.flatnonzero(row).tolist())) for row in answers]

    def render(self, decoded: Array, rows: Rows, options: PredictOptions) -> dict[str, list[Any]]:
        chosen = self._choose_labels(decoded)
        columns = {
            "prediction": list(map(self.as_prediction, self.spell(chosen))),
            "confidence": rounded(self._confidences(decoded, chosen)),
        }
        return columns | class_columns(
            decoded, self.labels.names, options.top_k, options.probabilities, first_rank=1
        )

    def support(self, decoded: Array, of: Array, rows: Array) -> Array:
        return (_log_odds(decoded) * self._choose_labels(of)[rows]).sum(axis=1)

    def baselines(self, outcome: Outcome, rows: Rows) -> dict[str, Outcome]:
        counts, total = np.array(self.state["counts"]), self.state["rows"]
        frequencies = counts / total if total else outcome.gold[:, : len(counts)].mean(axis=0)
        shares = np.tile(frequencies, (len(outcome.gold), 1))
        chosen = np.arange(outcome.gold.shape[1]) == shares.argmax(axis=1)[:, None]
        return {
            "the commonest label": Outcome(outcome.gold, chosen, shares),
            "every label on every row": Outcome(outcome.gold, np.ones_like(chosen), shares),
        }

    def parts(self, answer: list[str]) -> dict[Any, str]:
        return {name: name for name in answer}

    def _stack_chunks(self, held_out: Sequence[tuple[LabelSets, Array]]) -> tuple[Array, Array]:
        """Return the multi-hot gold labels and the probabilities of all labelled rows."""
        size = len(self.labels.names)
        gold = np.concatenate([sets.matrix(size)[sets.known, :size] for sets, _ in held_out])
        return gold, np.concatenate([decoded[sets.known] for sets, decoded in held_out])

    def _items(self, cell: Any) -> list[str] | None:
        """Split a cell into its items, or return None if the row is unlabelled."""
        if (items := as_labels(cell, self._separator)) is None:
            return [] if self._empty_means_none else None
        return list(map(str.strip, items))

    def _label_names_unless_multi_hot(self, cell: Any) -> list[str]:
        items = self._items(cell) or []
        return items if is_multi_hot(items) else self._label_names(items, None)

    def _read_labels(self, cell: Any) -> list[str]:
        return self._label_names(self._items(cell) or [], self.state.get("positions"))

    def _label_names(self, items: Sequence[str], positions: int | None) -> list[str]:
        if not positions or not is_multi_hot(items):
            return [self.fixed.checked(self._names.of(item)) for item in items]
        if len(items) != positions:
            raise UserError(
                f"this row has a 0 or a 1 for {len(items)} labels, and training for {positions}."
                " Give it one for each."
            )
        return [self.fixed.checked(self._names.at(place)) for place in multi_hot_indices(items)]

    def _multi_hot_width(self) -> int | None:
        """Return the length of the cells if they are multi-hot, or else None."""
        counts = self._cell_counts
        multi_hot = {items for items in counts if is_multi_hot(items)}
        others = [items for items in counts if items and items not in multi_hot]
        repeating = sum(counts[items] for items in multi_hot if len(set(items)) < len(items))
        if not multi_hot or (others and repeating <= sum(counts[items] for items in others)):
            return None
        lengths = sorted(set(map(len, multi_hot)))
        if len(lengths) > 1 or others:
            mismatch = f"for {lengths[-1]}" if len(lengths) > 1 else f"holds {listed(others[0])}"
            raise UserError(
                f"column {quoted(self.column)} has a 0 or a 1 for {lengths[0]} labels in some rows,"
                f" and {mismatch} in others. Give every row one for each label."
            )
        return lengths[0]

    def _choose_labels(self, probabilities: Array, thresholds: list[float] | None = None) -> Array:
        """Return a `[rows, labels]` mask of the labels that reach their thresholds."""
        margins = probabilities / np.array(thresholds or self.state["thresholds"])
        chosen = margins >= 1
        if self.state["at_least_one"]:
            chosen[np.arange(len(chosen)), margins.argmax(axis=1)] = True
        return chosen

    def _confidences(self, probabilities: Array, chosen: Array) -> Array:
        """Return the probability that each row's chosen labels are exactly its right ones."""
        if _CONFIDENCE_SCALE not in self.state:  # a model of format 3 or before
            weakest = np.where(chosen, probabilities, 1).min(axis=1)
            return np.where(chosen.any(axis=1), weakest, 1 - probabilities.max(axis=1))
        factor, shift = self.state[_CONFIDENCE_SCALE]
        return sigmoid(factor * self._log_odds_of_sets(probabilities, chosen) + shift)

    def _log_odds_of_sets(self, probabilities: Array, chosen: Array) -> Array:
        """Return the log-odds of each row's chosen set, if its labels were independent."""
        present = probabilities.astype(float).clip(_EPSILON, 1 - _EPSILON)
        chances = np.where(chosen, present, 1 - present).prod(axis=1)
        if self.state["at_least_one"]:
            chances /= 1 - (1 - present).prod(axis=1)
        return _log_odds(chances.clip(_EPSILON, 1 - _EPSILON))


def _platt_scale(odds: Array, right: Array) -> list[float]:
    """Return the factor and the shift of the log-odds that best tell which answers are right."""
    step = -(-len(odds) // _ROWS_TO_SCALE_ON)
    odds, signs = odds[::step, None], np.where(right[::step, None], 1, -1)
    costs = np.stack([np.logaddexp(0, -signs * (f * odds + _SHIFTS)).sum(axis=0) for f in _FACTORS])
    # The prior keeps both near neutral where rows are few.
    costs += np.log(_FACTORS)[:, None] ** 2 + _SHIFTS**2
    factor, shift = divmod(int(costs.argmin()), len(_SHIFTS))
    return [_FACTORS[factor], float(_SHIFTS[shift])]


def _log_odds(probabilities: Array) -> Array:
    return logarithm(probabilities) - logarithm(1 - probabilities)
