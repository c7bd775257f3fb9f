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

OF_ABSTAINING = ("coverage", "accepted_precision")


@dataclass(frozen=True)
class Metric:
    """`score` of a statistic. The statistics of two outcomes are merged by `+`."""

    statistic: Statistic
    score: Callable[..., Any]
    higher_is_better: bool = True
    of_one_class: bool = False
    """Whether `score` also takes a class id: the positive one, or that of `name@LABEL`."""
    takes_problem: bool = False
    by_group: bool = False
    streams: bool = True
    """Whether it is reported for the batches of training too."""
    needs: tuple[str, str] | None = None
    """An optional package, and the extra that installs it."""
    cases: Callable[..., Any] | None = None
    """For a share from 0 to 1: takes what `score` takes, and counts what it is a share of."""
    bounds: tuple[float, float] = (-math.inf, math.inf)
    """The range of any other score."""
    is_biased: bool = False
    """Whether noise only ever adds to it, so that it gets no interval."""

    @property
    def bounded(self) -> bool:
        """Whether it streams in memory that does not grow with the rows."""
        return self.streams and self.statistic is not kept


def every_row(*_: Any) -> float:
    """Stand for the `cases` of a share to which every row adds."""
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


def metrics_for(kind: str) -> dict[str, Metric]:
    """The metrics of a kind of problem, by name."""
    prefix = f"{kind}/"
    return {key.removeprefix(prefix): METRICS[key] for key in METRICS if key.startswith(prefix)}


def find_metric(name: str, kind: str) -> Metric:
    """Look a metric up, or say which there are."""
    metrics, (base, at, _) = metrics_for(kind), name.partition("@")
    if base not in metrics:
        kinds = [key.partition("/")[0] for key in METRICS if key.partition("/")[2] == base]
        # A metric of another problem is no slip of the pen.
        fix = f"It is for {' and '.join(kinds)}. Choose from {listed(metrics, 40)}."
        raise UserError(
            f"{quoted(base)} is no metric for {kind}. {fix if kinds else suggest(base, metrics)}"
        )
    if needs := metrics[base].needs:
        import_extra(*needs, f"The metric {base}")
    if at and not metrics[base].of_one_class:
        raise UserError(f"{quoted(base)} is not about one class. Remove the @ and the label.")
    return metrics[base]


def metrics_of(problem: Problem) -> dict[str, Metric]:
    """Those that a target reports."""
    cfg = problem.target.cfg
    with located(problem.target.metrics_place):
        names = cfg.metrics or problem.default_metrics()
        abstains = isinstance(problem, Selective) and problem.abstains
        metrics = {n: find_metric(n, problem.kind) for n in [*names, *OF_ABSTAINING * abstains]}
        for name in () if abstains else set(names).intersection(OF_ABSTAINING):
            raise UserError(f"{name} is about accepted rows. Give the target a `min_precision`.")
        for name, found in metrics.items():
            if found.by_group and not cfg.group_by:
                raise UserError(
                    f"{name} ranks the rows of each group. Name the column that groups them,"
                    f" as in `target: {{column: {cfg.column}, group_by: question}}`."
                )
    return metrics


def first_metric(problem: Problem) -> tuple[str, Metric]:
    """The one by which models are chosen and compared, and its name."""
    return next(iter(metrics_of(problem).items()))


def kept(outcome: Outcome) -> list[Outcome]:
    """The statistic of metrics that rank rows, and so must keep them."""
    return [outcome]


def joined(outcomes: list[Outcome], part: str) -> Array:
    """One part of the outcomes that were `kept`, for all their rows."""
    return np.concatenate([getattr(outcome, part) for outcome in outcomes])


def ratio(numerator: Any, denominator: Any) -> Any:
    """A quotient that is 0 where the denominator is."""
    return np.where(denominator == 0, 0.0, numerator / np.where(denominator == 0, 1, denominator))


class MetricCollection:
    """Accumulates some metrics of one target. No result depends on how rows were batched."""

    def __init__(self, problem: Problem, metrics: dict[str, Metric]) -> None:
        self.metrics = metrics
        self._arguments: dict[str, tuple[Any, ...]] = {
            name: (problem,) if found.takes_problem else () for name, found in metrics.items()
        }
        for name, found in self.metrics.items():
            if found.of_one_class:
                with located(problem.target.metrics_place), located(name):
                    self._arguments[name] = (
                        cast(Labelled, problem).class_id(name.partition("@")[2] or None),
                    )
        self._statistics = list(dict.fromkeys(found.statistic for found in self.metrics.values()))
        self.totals: list[Any] = []

    def update(self, outcome: Outcome, known: dict[Any, Any] | None = None) -> None:
        """Count the outcome of some rows. Collections can share its statistics in `known`."""
        if len(outcome.gold):
            known = {} if known is None else known
            known |= {find: find(outcome) for find in self._statistics if find not in known}
            self.merge([known[find] for find in self._statistics])

    def merge(self, totals: list[Any]) -> None:
        """Count the totals of another collection of the same metrics too."""
        if not self.totals:
            self.totals = list(map(copy.copy, totals))
            return
        for number, statistic in enumerate(totals):
            self.totals[number] += statistic

    def compute(self) -> dict[str, float]:
        """The scores so far. One that is undefined for these rows is NaN."""
        if not self.totals:
            return dict.fromkeys(self.metrics, math.nan)
        return {name: self._apply(found.score, name) for name, found in self.metrics.items()}

    def cases(self) -> dict[str, float]:
        """Return, for each metric that is a share, how many things it is a share of."""
        return {n: self._apply(found.cases, n) for n, found in self.metrics.items() if found.cases}

    def _apply(self, function: Callable[..., Any], name: str) -> float:
        total = self.totals[self._statistics.index(self.metrics[name].statistic)]
        with np.errstate(divide="ignore", invalid="ignore"):
            return float(function(total, *self._arguments[name]))


def score_of(outcomes: Iterable[Outcome], board: MetricCollection) -> float:
    """By an empty collection of one metric."""
    for outcome in outcomes:
        board.update(outcome)
    return next(iter(board.compute().values()))
