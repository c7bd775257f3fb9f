"""How a metric is declared, and the collection that accumulates a target's metrics."""

import copy
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar, cast

import numpy as np

from learningmachine.data.arrays import Array
from learningmachine.errors import UserError, import_extra, listed, located, quoted, suggest
from learningmachine.problems.capabilities import Labelled, Selective
from learningmachine.problems.problem import Outcome, Problem
from learningmachine.registry import METRICS

Statistic = Callable[[Outcome], Any]
Score = TypeVar("Score", bound=Callable[..., Any])

ABSTENTION_METRICS = ("coverage", "accepted_precision", "path_coverage", "path_precision")


@dataclass(frozen=True)
class Metric:
    """A statistic of an outcome, which adds up with `+`, and the `score` computed from it."""

    statistic: Statistic
    score: Callable[..., Any]
    higher_is_better: bool = True
    of_one_class: bool = False
    """Whether `score` also takes a class id: the positive one, or that of `name@LABEL`."""
    takes_problem: bool = False
    by_group: bool = False
    streams: bool = True
    """Whether the metric is reported for the batches of training too."""
    needs: tuple[str, str] | None = None
    """An optional package, and the extra that installs it."""
    cases: Callable[..., Any] | None = None
    """For a share from 0 to 1: takes what `score` takes, and counts what it is a share of."""
    bounds: tuple[float, float] = (-math.inf, math.inf)
    """The range of a score that is not a share."""
    is_biased: bool = False
    """Whether noise can only raise the score, which then gets no confidence interval."""
    check: Callable[[Any], None] | None = None
    """Takes the fitted problem, and raises if the metric does not suit its labels."""

    @property
    def bounded(self) -> bool:
        """Whether the metric streams in memory that does not grow with the rows."""
        return self.streams and self.statistic is not kept


def every_row(*_: Any) -> float:
    """Return infinity, as the `cases` of a share that counts every row."""
    return math.inf


def metric(
    name: str, kinds: Sequence[str], statistic: Statistic, **traits: Any
) -> Callable[[Score], Score]:
    """Register the decorated function as the score of a metric, for some kinds of problem."""

    def register(score: Score) -> Score:
        for kind in kinds:
            METRICS.register(f"{kind}/{name}")(Metric(statistic, score, **traits))
        return score

    return register


def metrics_for_kind(kind: str) -> dict[str, Metric]:
    """Return all metrics for a kind of problem, by name."""
    prefix = f"{kind}/"
    return {key.removeprefix(prefix): METRICS[key] for key in METRICS if key.startswith(prefix)}


def find_metric(name: str, kind: str) -> Metric:
    """Return the metric of this name for a kind of problem, or raise with the choices."""
    metrics, (base, at, _) = metrics_for_kind(kind), name.partition("@")
    if base not in metrics:
        kinds = [key.partition("/")[0] for key in METRICS if key.partition("/")[2] == base]
        # A metric of another problem is no typo, nor is one like `balanced_accuracy`.
        fix = f"Choose from {listed(metrics, 40)}."
        if kinds:
            fix = f"It is for {' and '.join(kinds)}. {fix}"
        elif not any(base.endswith(f"_{known}") for known in metrics):
            fix = suggest(base, metrics)
        raise UserError(f"{quoted(base)} is no metric for {kind}. {fix}")
    if needs := metrics[base].needs:
        import_extra(*needs, f"The metric {base}")
    if at and not metrics[base].of_one_class:
        raise UserError(f"{quoted(base)} is not about one class. Remove the @ and the label.")
    return metrics[base]


def reported_metrics(problem: Problem) -> dict[str, Metric]:
    """Return the metrics that a problem's target reports, by name."""
    cfg = problem.target.cfg
    with located(problem.target.metrics_place):
        names = cfg.metrics or problem.default_metrics()
        of_abstention = problem.abstention_metrics if isinstance(problem, Selective) else []
        metrics = {name: find_metric(name, problem.kind) for name in [*names, *of_abstention]}
        for name in (n for n in names if n in ABSTENTION_METRICS and n not in of_abstention):
            needed = "`levels` and " if name.startswith("path") else ""
            raise UserError(
                f"{name} is about accepted rows. Give the target {needed}a `min_precision`."
            )
        for name, spec in metrics.items():
            if spec.by_group and not cfg.group_by:
                raise UserError(
                    f"{name} ranks the rows of each group. Name the column that groups them,"
                    f" as in `target: {{column: {cfg.column}, group_by: question}}`."
                )
    return metrics


def first_metric(problem: Problem) -> tuple[str, Metric]:
    """Return the name and the metric by which a problem's models are chosen and compared."""
    return next(iter(reported_metrics(problem).items()))


def kept(outcome: Outcome) -> list[Outcome]:
    """Keep the whole outcome, as the statistic of a metric that must rank all rows."""
    return [outcome]


def concat_field(outcomes: list[Outcome], field: str) -> Array:
    """Concatenate one field, such as `gold`, of several outcomes."""
    return np.concatenate([getattr(outcome, field) for outcome in outcomes])


def ratio(numerator: Any, denominator: Any) -> Any:
    """Divide, giving 0 where the denominator is 0."""
    return np.where(denominator == 0, 0.0, numerator / np.where(denominator == 0, 1, denominator))


class MetricCollection:
    """Accumulates some metrics of one target. No result depends on how rows were batched."""

    def __init__(self, problem: Problem, metrics: dict[str, Metric]) -> None:
        self.metrics = metrics
        self._arguments: dict[str, tuple[Any, ...]] = {}
        for name, spec in metrics.items():
            self._arguments[name] = (problem,) if spec.takes_problem else ()
            if not (spec.check or spec.of_one_class):
                continue
            with located(problem.target.metrics_place), located(name):
                if spec.check:
                    spec.check(problem)
                if spec.of_one_class:
                    label = name.partition("@")[2] or None
                    self._arguments[name] = (cast(Labelled, problem).class_id(label),)
        self._statistics = list(dict.fromkeys(spec.statistic for spec in self.metrics.values()))
        self.totals: list[Any] = []

    def update(self, outcome: Outcome, known: dict[Any, Any] | None = None) -> None:
        """Add the outcome of some rows. `known` caches its statistics for other collections."""
        if len(outcome.gold):
            known = {} if known is None else known
            known |= {count: count(outcome) for count in self._statistics if count not in known}
            self.merge([known[count] for count in self._statistics])

    def merge(self, totals: list[Any]) -> None:
        """Add the totals of another collection of the same metrics."""
        if not self.totals:
            self.totals = list(map(copy.copy, totals))
            return
        for number, statistic in enumerate(totals):
            self.totals[number] += statistic

    def compute(self) -> dict[str, float]:
        """Return the scores so far, by name. A score that is undefined for these rows is NaN."""
        if not self.totals:
            return dict.fromkeys(self.metrics, math.nan)
        return {name: self._apply(spec.score, name) for name, spec in self.metrics.items()}

    def cases(self) -> dict[str, float]:
        """Return the number of cases behind each metric that is a share, by name."""
        return {n: self._apply(spec.cases, n) for n, spec in self.metrics.items() if spec.cases}

    def _apply(self, function: Callable[..., Any], name: str) -> float:
        total = self.totals[self._statistics.index(self.metrics[name].statistic)]
        with np.errstate(divide="ignore", invalid="ignore"):
            return float(function(total, *self._arguments[name]))


def score_outcomes(outcomes: Iterable[Outcome], collection: MetricCollection) -> float:
    """Return the score of the outcomes, given an empty collection of one metric."""
    for outcome in outcomes:
        collection.update(outcome)
    return next(iter(collection.compute().values()))
