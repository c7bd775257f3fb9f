"""Whether a model is worth using: its baseline, its intervals and what speaks against it."""

import functools
import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from learningmachine.errors import counted, listed
from learningmachine.pipeline.scores import Predictions, Scores
from learningmachine.problems.capabilities import Labelled, Reported
from learningmachine.problems.metrics.metric import (
    Metric,
    MetricCollection,
    kept,
    metrics_of,
    score_of,
)
from learningmachine.problems.problem import Outcome
from learningmachine.reports.significance import margins

# On fewer rows, a sound model misses a label by chance.
_ROWS_FOR_EACH_LABEL, _ROWS_OF_THE_LABEL = 20, 5


class Verdict:
    """A target's answers on labelled rows, beside those of the best rule that needs no model."""

    def __init__(self, scored: Predictions, target: str) -> None:
        self._problem = problem = scored.processor.problems[target]
        self._metrics = metrics_of(problem)
        self._of = f"For {listed([target])}, the" if len(scored.processor.problems) > 1 else "The"
        self.outcomes: list[Outcome] = []
        boards: dict[str, MetricCollection] = {}
        counts: Counter[str] = Counter()
        self._groups = [numbers for numbers in scored.groups(target) if len(numbers)]
        for answered in scored.chunks:
            rows = answered.rows()
            if len(labelled := np.flatnonzero(problem.labelled(rows))):
                self.outcomes.append(outcome := answered.outcome(problem))
                rules = (
                    problem.baselines(outcome, rows[labelled])
                    if isinstance(problem, Reported)
                    else {}
                )
                for rule, guessed in rules.items():
                    board = boards.setdefault(rule, MetricCollection(problem, self._metrics))
                    board.update(replace(guessed, groups=outcome.groups))
                    counts[rule] += len(labelled)
        self.rows = sum(len(outcome.gold) for outcome in self.outcomes)
        by_rule = {
            rule: board.compute() for rule, board in boards.items() if counts[rule] == self.rows
        }
        first = next(iter(self._metrics))
        self.rule = max(
            by_rule, key=lambda rule: self._merit(first, by_rule[rule][first]), default=""
        )
        self.baseline: Scores = by_rule.get(self.rule, {})

    @functools.cached_property
    def margins(self) -> dict[str, list[float]]:
        """How far each metric's interval reaches below and above its score."""
        if not self.outcomes:
            return {}
        board = functools.partial(MetricCollection, self._problem, self._quick())
        return margins(self.outcomes, self._groups, board)

    @property
    def groups(self) -> int:
        """The number of independent groups among its rows."""
        return len(np.unique(np.concatenate(self._groups))) if self._groups else 0

    def warnings(self, rows: str, steps: int | None = None) -> list[str]:
        """Return, in plain words, what speaks against the model.

        `rows` names those that scored it. `steps` is given if training was too short.
        """
        on = f"on {counted(self.rows, f'{rows} row')}"
        longer = None
        if steps:
            longer = (
                f"It was still learning after {counted(steps, 'step')}, so train longer: raise"
                " `training.epochs`, or any `max_steps` or `max_seconds`."
            )
        return [*self._against_the_baseline(on, longer), *self._of_missing_labels(on, longer)]

    def _against_the_baseline(self, on: str, fix: str | None) -> Iterator[str]:
        # A constant has no correlation, and is well calibrated.
        fair = (n for n, score in self.baseline.items() if not math.isnan(score) and n != "ece")
        if not (name := next(fair, None)):
            return
        score = score_of(
            self.outcomes, MetricCollection(self._problem, {name: self._metrics[name]})
        )
        baseline = self.baseline[name]
        figures = f"{on}, its {name} is {score:.4g}, against {baseline:.4g} for {self.rule}"
        if self._merit(name, score) <= self._merit(name, baseline):
            fix = fix or "Check that the inputs tell the target, or add rows."
            yield f"{self._of} model is not worth using: {figures}. {fix}"
        elif any(
            self._merit(name, score + m) <= self._merit(name, baseline)
            for m in self.margins.get(name, [])
        ):
            yield (
                f"{self._of} model may not be worth using: {figures}, and so small a lead can be"
                f" luck. {fix or 'More labelled rows would tell.'}"
            )

    def _of_missing_labels(self, on: str, fix: str | None) -> Iterator[str]:
        if not isinstance(problem := self._problem, Labelled):
            return
        if next(iter(self._metrics.values())).by_group:  # a ranker is used by its scores
            return
        gold, predicted = Counter[str](), Counter[str]()
        for outcome in self.outcomes:
            for counts, side in ((gold, outcome.gold), (predicted, outcome.predicted)):
                counts.update(
                    n for answer in problem.spell(side) for n in problem.parts(answer).values()
                )
        enough = self.rows >= _ROWS_FOR_EACH_LABEL * len(gold)
        learnt = {name for label in problem.labels.names for name in (label, label[2:])}
        if never := [
            label
            for label, count in gold.most_common()
            if label in learnt and not predicted[label] and (enough or count >= _ROWS_OF_THE_LABEL)
        ]:
            fix = fix or "Add such rows to train, or give them more weight."
            yield (
                f"{self._of} model never predicts {listed(never, 5)} {on}, although"
                f" {'they occur' if never[1:] else 'it occurs'} there. {fix}"
            )

    def _quick(self) -> dict[str, Metric]:
        """The others rank whole groups or score whole corpora, and would take minutes."""
        return {
            n: own for n, own in self._metrics.items() if own.streams or own.statistic is not kept
        }

    def _merit(self, name: str, score: float) -> float:
        if math.isnan(score):
            return -math.inf
        return score if self._metrics[name].higher_is_better else -score
