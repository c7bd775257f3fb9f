"""A model's predictions on labelled rows, and the scores that are computed from them."""

import copy
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from learningmachine.data.arrays import Array, Arrays
from learningmachine.data.row_keys import linked_groups
from learningmachine.data.rows import Rows
from learningmachine.model.corpus import link_keys
from learningmachine.model.processor import Processor
from learningmachine.problems.capabilities import (
    Labelled,
)
from learningmachine.problems.classification import Classification
from learningmachine.problems.metrics.metric import (
    ABSTENTION_METRICS,
    Metric,
    MetricCollection,
    reported_metrics,
)
from learningmachine.problems.problem import Outcome, Problem

Scores = dict[str, float]
Calibration = Mapping[str, Mapping[str, Any]]
"""For each target, its temperature, thresholds or the like. They override its problem's state."""


class Answered(NamedTuple):
    """A predicted chunk of rows. By target: the right answers, the model's, groups and losses."""

    rows: Callable[[], Rows]
    """Returns the rows, which it may have to read again."""
    gold: dict[str, Any]
    decoded: dict[str, Any]
    groups: dict[str, Array | None]
    losses: dict[str, Array]
    familiar: Mapping[str, Array] = {}
    """Where a target abstains, which of its labelled rows are not too novel to be accepted."""
    validates: bool = False
    """Whether these are the rows that the model's thresholds are chosen on."""

    def without_vectors(self) -> "Answered":
        """Return only what scoring needs, which takes far less memory."""
        return self._replace(decoded={name: self.decoded[name] for name in self.gold})

    def outcome(self, problem: Problem) -> Outcome:
        """Return the outcome that a target's metrics are computed on."""
        name = problem.name
        if self.validates and isinstance(problem, Classification):
            outcome = problem.outcome(self.gold[name], self.decoded[name], validates=True)
        else:
            outcome = problem.outcome(self.gold[name], self.decoded[name])
        if name in self.familiar:
            outcome = replace(outcome, accepted=outcome.accepted & self.familiar[name])
            if outcome.accepted_levels is not None:
                levels = np.where(self.familiar[name], outcome.accepted_levels, 0)
                outcome = replace(outcome, accepted_levels=levels)
        return replace(outcome, groups=self.groups[name])


@dataclass(frozen=True)
class Predictions:
    """A model's answers on labelled rows, before any calibration."""

    processor: Processor
    """A copy of the model's, which also numbers the labels that only these rows have."""
    chunks: Iterable[Answered]

    def kept(self) -> "Predictions":
        """Return these predictions in memory, so that they can be read more than once."""
        return replace(self, chunks=list(self.chunks))

    def for_validation(self) -> "Predictions":
        """Return these predictions in memory, as those that the model is calibrated on."""
        return replace(self, chunks=[answered._replace(validates=True) for answered in self.chunks])

    def without_vectors(self) -> "Predictions":
        """Return these predictions in memory, with only what scoring needs."""
        return replace(self, chunks=[answered.without_vectors() for answered in self.chunks])

    def groups(self, target: str) -> list[Array]:
        """Return, for each kept chunk, the `Split`'s group of each row that has a label.

        Rows of one group tend to be right or wrong together, so they count as one trial.
        """
        problem, links, labelled = self.processor.problems[target], [], []
        for rows in (answered.rows() for answered in self.chunks):
            links.append(link_keys(rows, self.processor))
            labelled.append(problem.labelled(rows))
        if not links:
            return []
        edges = np.cumsum(list(map(len, links)))[:-1]
        groups = np.split(linked_groups(np.concatenate(links)), edges)
        return [numbers[has_label] for numbers, has_label in zip(groups, labelled, strict=True)]


def calibrated(processor: Processor, calibration: Calibration) -> Processor:
    """Return a copy of the processor whose problems apply a calibration."""
    problems = {name: copy.copy(problem) for name, problem in processor.problems.items()}
    for name, values in calibration.items():
        problem, original = problems[name], processor.problems[name]
        problem.restore({**original.state, **values})
        if isinstance(problem, Labelled) and isinstance(original, Labelled):
            problem.labels = original.labels  # which may have numbered new ones
    return replace(processor, problems=problems)


def score(predictions: Predictions, calibration: Calibration, *, keep_nan: bool = True) -> Scores:
    """Return the metrics and losses. An undefined loss is NaN, or without `keep_nan` left out."""
    processor = calibrated(predictions.processor, calibration)
    card = Scorecard(processor)
    for answered in predictions.chunks:
        for name, problem in processor.problems.items():
            card.metrics[name].update(answered.outcome(problem))
            card.losses[name] += answered.losses[name]
    return card.compute() if keep_nan else without_undefined_losses(card.compute())


def summed_loss(outputs: Arrays) -> Array:
    """Return a batch's summed loss and its weight. Both are 0 with no labels, or in an export."""
    return np.array([np.sum(outputs.get(key, 0), dtype=float) for key in ("loss", "loss_weight")])


class Scorecard:
    """The metrics and losses of all targets, as sums that no batching changes."""

    def __init__(
        self, processor: Processor, wanted: Callable[[Metric], bool] = lambda _: True
    ) -> None:
        self._processor = processor
        self.losses = {name: np.zeros(2) for name in processor.problems}
        self.metrics = {
            name: MetricCollection(p, {k: m for k, m in reported_metrics(p).items() if wanted(m)})
            for name, p in processor.problems.items()
        }

    @property
    def totals(self) -> dict[str, list[Any]]:
        """The sums that have been counted for each target."""
        return {
            name: [self.losses[name], *metrics.totals] for name, metrics in self.metrics.items()
        }

    def merge(self, totals: dict[str, list[Any]]) -> None:
        """Add the `totals` of another scorecard to this one."""
        for target, (losses, *statistics) in totals.items():
            self.metrics[target].merge(statistics)
            self.losses[target] += losses

    def compute(self) -> Scores:
        """Return each metric and the loss. For several targets, the loss is a weighted sum."""
        scores: Scores = {}
        losses = []
        for target, problem in self._processor.problems.items():
            total, weight = self.losses[target].tolist()
            loss = total / weight if weight else math.nan
            values = self.metrics[target].compute() | {"loss": loss}
            scores |= {self._processor.key(target, name): value for name, value in values.items()}
            if weight:
                losses.append(loss * problem.target.cfg.weight)
        return scores | {"loss": sum(losses) if losses else math.nan}


def without_undefined_losses(scores: Scores) -> Scores:
    """Drop the NaN losses: those of an export, a linear model, or labels that are all new."""
    return {n: s for n, s in scores.items() if n.split(".")[-1] != "loss" or not math.isnan(s)}


def without_abstention_metrics(scores: Scores, keeping: str = "") -> Scores:
    """Drop the metrics of abstention, which change once the novelty detector is fitted."""
    final_only = {name for name in scores if name.split(".")[-1] in ABSTENTION_METRICS} - {keeping}
    return {name: value for name, value in scores.items() if name not in final_only}


def describe_scores(scores: Scores) -> str:
    """Return the scores as text, such as `accuracy 0.9132  loss 0.3104`."""
    return "  ".join(f"{n} {value:.4f}" for n, value in without_undefined_losses(scores).items())
