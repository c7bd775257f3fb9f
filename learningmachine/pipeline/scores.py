"""From a model's predictions on labelled rows to its scores, and to its calibration."""

import copy
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from learningmachine.data.arrays import Array, Arrays
from learningmachine.data.rows import Rows
from learningmachine.pipeline.processor import Processor
from learningmachine.problems.abstention import Trials
from learningmachine.problems.capabilities import (
    MIN_CONFIDENCE,
    Calibrated,
    Labelled,
    Searching,
    Selective,
)
from learningmachine.problems.labels import rounded
from learningmachine.problems.metrics.metric import Metric, MetricCollection, metrics_of
from learningmachine.problems.problem import Outcome, Problem

Scores = dict[str, float]
Calibration = Mapping[str, Mapping[str, Any]]
"""For each target, its temperature, thresholds or the like. They override its problem's state."""


class Answered(NamedTuple):
    """By target, for one chunk: the right answers, the model's, the groups and the summed loss."""

    gold: dict[str, Any]
    decoded: dict[str, Any]
    groups: dict[str, Array | None]
    losses: dict[str, Array]
    familiar: Mapping[str, Array] = {}
    """Where a target abstains, which of its labelled rows are not too novel to be accepted."""

    def outcome(self, problem: Problem) -> Outcome:
        """What a target's metrics are computed on."""
        name = problem.name
        outcome = problem.outcome(self.gold[name], self.decoded[name])
        accepted = (
            outcome.accepted & self.familiar[name] if name in self.familiar else outcome.accepted
        )
        return replace(outcome, groups=self.groups[name], accepted=accepted)


@dataclass(frozen=True)
class Predictions:
    """A model's answers on labelled rows, before any calibration."""

    processor: Processor
    """A copy of the model's, which also numbers the labels that only these rows have."""
    chunks: Iterable[Answered]
    sample: list[tuple[Rows, Answered]] = field(default_factory=list)
    """The first chunks with their rows, for the report. It fills as `chunks` is read."""

    def kept(self) -> "Predictions":
        """The same in memory, to be read more than once."""
        return replace(self, chunks=list(self.chunks))


def calibrate(held_out: Predictions) -> Calibration:
    """Fit temperatures and thresholds. The weights must never have seen these rows."""
    calibration = {
        name: problem.calibrate([(own.gold[name], own.decoded[name]) for own in held_out.chunks])
        for name, problem in held_out.processor.problems.items()
        if isinstance(problem, Calibrated)
    }
    for name, problem in held_out.processor.problems.items():
        if isinstance(problem, Selective) and problem.min_precision:
            least = trials_of(held_out, calibration, name).threshold(problem.min_precision)
            calibration[name] |= {MIN_CONFIDENCE: least}
    return calibration


def trials_of(held_out: Predictions, calibration: Calibration, target: str) -> Trials:
    """The answers that some threshold would accept. A question with several answers is one."""
    lowest = {target: {**calibration.get(target, {}), MIN_CONFIDENCE: 0}}
    problem = calibrated(held_out.processor, lowest).problems[target]
    confidences: list[float] = []
    right: list[bool] = []
    for outcome in (own.outcome(problem) for own in held_out.chunks):
        rows = np.flatnonzero(outcome.accepted)
        if isinstance(problem, Searching):
            rows = rows[np.unique(outcome.groups[rows], return_index=True)[1]]
        confidences += rounded(outcome.probabilities[rows].max(axis=1))
        right += (outcome.gold == outcome.predicted)[rows].tolist()
    return Trials.of(np.array(confidences), np.array(right, bool))


def calibrated(processor: Processor, calibration: Calibration) -> Processor:
    """A processor whose problems answer under a calibration."""
    problems = {name: copy.copy(problem) for name, problem in processor.problems.items()}
    for name, values in calibration.items():
        problem, own = problems[name], processor.problems[name]
        problem.restore({**own.state, **values})
        if isinstance(problem, Labelled) and isinstance(own, Labelled):
            problem.labels = own.labels  # which may have numbered new ones
    return replace(processor, problems=problems)


def score(predictions: Predictions, calibration: Calibration, *, keep_nan: bool = True) -> Scores:
    """Each metric, and the loss. One that is undefined is NaN, or is left out."""
    card = Scorecard(processor := calibrated(predictions.processor, calibration))
    for answered in predictions.chunks:
        for name, problem in processor.problems.items():
            card.metrics[name].update(answered.outcome(problem))
            card.losses[name] += answered.losses[name]
    return card.compute() if keep_nan else without_undefined_losses(card.compute())


def summed_loss(outputs: Arrays) -> Array:
    """A batch's loss and what it is to be divided by. With no labels, or in an export, zeros."""
    return np.array([np.sum(outputs.get(key, 0), dtype=float) for key in ("loss", "loss_weight")])


class Scorecard:
    """The metrics and losses of all targets, as sums that no batching changes."""

    def __init__(
        self, processor: Processor, wanted: Callable[[Metric], bool] = lambda _: True
    ) -> None:
        self._processor = processor
        self.losses = {name: np.zeros(2) for name in processor.problems}
        self.metrics = {
            name: MetricCollection(own, {k: m for k, m in metrics_of(own).items() if wanted(m)})
            for name, own in processor.problems.items()
        }

    @property
    def totals(self) -> dict[str, list[Any]]:
        """What has been counted for each target."""
        return {name: [self.losses[name], *own.totals] for name, own in self.metrics.items()}

    def merge(self, totals: dict[str, list[Any]]) -> None:
        """Count the totals of another scorecard too."""
        for target, (losses, *statistics) in totals.items():
            self.metrics[target].merge(statistics)
            self.losses[target] += losses

    def compute(self) -> Scores:
        """Each metric, then the loss: with several targets, each one's and their weighted sum."""
        scores: Scores = {}
        losses = []
        for target, problem in self._processor.problems.items():
            total, weight = self.losses[target].tolist()
            own = self.metrics[target].compute() | {"loss": total / weight if weight else math.nan}
            scores |= {self._processor.key(target, name): value for name, value in own.items()}
            if weight:
                losses.append(own["loss"] * problem.target.cfg.weight)
        return scores | {"loss": sum(losses) if losses else math.nan}


def without_undefined_losses(scores: Scores) -> Scores:
    """An export or a linear model has no loss, nor have labels that are all new."""
    return {n: s for n, s in scores.items() if n.split(".")[-1] != "loss" or not math.isnan(s)}


def describe_scores(scores: Scores) -> str:
    """`accuracy 0.9132  loss 0.3104`."""
    return "  ".join(f"{n} {value:.4f}" for n, value in without_undefined_losses(scores).items())
