"""Regression: one number for each row."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from learningmachine.data.arrays import Array, Arrays, Columns, Moments, weighted_sum
from learningmachine.data.rows import Rows, Windows
from learningmachine.errors import quoted
from learningmachine.problems.capabilities import (
    Auditable,
    Blendable,
    Checked,
    Distillable,
    Explainable,
    Reported,
)
from learningmachine.problems.problem import Outcome, PredictOptions, Target
from learningmachine.registry import PROBLEMS

_DIGITS_OF_THE_SPREAD, _SPREAD_OF_A_FACTOR = 6, 0.3
_MIN_ROWS_FOR_OUTLIERS, _SWAMPING_SHARE = 20, 0.9


@PROBLEMS.register("regression")
class Regression(Checked, Auditable, Blendable, Distillable, Explainable, Reported):
    """Predict a number for each row."""

    kind = "regression"
    default_head = "Regressor"
    predict_options = ("explain",)

    def __init__(self, target: Target, /) -> None:
        super().__init__(target)
        self._moments = Moments.of(np.empty(0))
        self._inherited: dict[str, Any] = {}

    def default_metrics(self) -> list[str]:
        return ["rmse", "pearson"]

    def inherit(self, state: dict[str, Any]) -> None:
        self._inherited = state  # the weights were learnt at this scale

    def faults(self, rows: Rows) -> dict[int, str]:
        return rows.table.numbers(self.column)[1]

    def labelled(self, rows: Rows) -> Array:
        return ~np.isnan(rows.table.numbers(self.column)[0])

    def outliers(self, rows: Rows) -> dict[int, str]:
        values = self.gold(rows)
        if np.count_nonzero(~np.isnan(values)) < _MIN_ROWS_FOR_OUTLIERS:
            return {}
        squares = np.nan_to_num(values - np.nanmedian(values)) ** 2
        return {
            row: f"column {quoted(self.column)} holds {values[row]:g}, which outweighs all other"
            " rows together. If it is a slip, correct it."
            for row in np.flatnonzero(squares > _SWAMPING_SHARE * squares.sum()).tolist()
        }

    def observe(self, rows: Rows) -> None:
        values = self.gold(rows)
        self._moments += Moments.of(values[~np.isnan(values)])

    def fit(self) -> dict[str, Any]:
        return self._inherited or self._moments.scaling()

    def gold(self, rows: Rows) -> Array:
        return rows.table.numbers(self.column)[0]

    def encode(self, gold: Array, rows: Rows, windows: Windows) -> Columns:
        known = ~np.isnan(gold[windows.rows])
        values = np.where(known, gold[windows.rows], self.state["mean"])
        return {"gold": values, "weight": known.astype(np.float32)}

    def soft_labels(self, decoded: Array) -> tuple[list[Any], list[Any]]:
        return decoded.tolist(), decoded.tolist()

    def encode_soft(self, answers: list[Any], rows: Rows, windows: Windows) -> Array:
        return np.array(answers, dtype=np.float64)[windows.rows]

    def batch_outcome(self, outputs: Arrays, labels: Arrays) -> Outcome:
        known = labels["weight"] > 0
        return Outcome(labels["gold"][known], outputs["value"][known])

    def decode(self, collected: Columns, rows: Rows, windows: Windows) -> Array:
        return windows.mean_by_row(collected["value"])

    def pooled(self, answers: Sequence[Array], weights: Sequence[float]) -> Array:
        return weighted_sum(answers, weights)

    def sharpness(self, held_out: Sequence[tuple[Array, Array]]) -> float:
        """Return the factor on the answers' distance from the mean that gives the least error."""
        gold, answers = (
            np.concatenate(s) - self.state["mean"] for s in zip(*held_out, strict=True)
        )
        gold, answers = gold[~np.isnan(gold)], answers[~np.isnan(gold)]
        # The prior keeps it near 1 where rows are few, or where the answers tell little.
        prior = (
            np.mean((gold - answers) ** 2) if len(gold) else 0
        ) / _SPREAD_OF_A_FACTOR**2 + 1e-30
        return float(
            np.clip((gold @ answers + prior) / (answers @ answers + prior), 0.5, 2).round(2)
        )

    def losses(self, gold: Array, decoded: Array) -> Array:
        return ((gold - decoded)[~np.isnan(gold)] / self.state["spread"]) ** 2

    def outcome(self, gold: Array, decoded: Array) -> Outcome:
        known = ~np.isnan(gold)
        return Outcome(gold[known], decoded[known])

    def suspicions(self, gold: Array, decoded: Array) -> Array:
        return abs(gold - decoded)

    def rescale_suspicions(self, suspicions: Array) -> Array:
        """Map absolute errors to 0..1, where three times the typical error gives 0.5."""
        # 1.48 times the median absolute error estimates the standard deviation.
        typical = 1.48 * np.nanmedian(suspicions) + 1e-9 * np.nanmax(suspicions) + 1e-30
        return suspicions**2 / (suspicions**2 + (3 * typical) ** 2)

    def render(self, decoded: Array, rows: Rows, options: PredictOptions) -> dict[str, list[Any]]:
        digits = _DIGITS_OF_THE_SPREAD - int(np.ceil(np.log10(self.state["spread"])))
        return {"prediction": [round(value, digits) for value in decoded.tolist()]}

    def support(self, decoded: Array, of: Array, rows: Array) -> Array:
        return decoded

    def baselines(self, outcome: Outcome, rows: Rows) -> dict[str, Outcome]:
        return {"the mean of train": Outcome(outcome.gold, np.full(len(rows), self.state["mean"]))}
