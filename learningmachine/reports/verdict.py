"""Judge whether a model is worth using, by its baseline, its intervals and its missing labels."""

import functools
import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from learningmachine.errors import counted, listed
from learningmachine.model.scores import Predictions, Scores
from learningmachine.problems.capabilities import Labelled, Reported
from learningmachine.problems.classification import Classification
from learningmachine.problems.metrics.metric import (
    Metric,
    MetricCollection,
    concat_field,
    kept,
    reported_metrics,
    score_outcomes,
)
from learningmachine.problems.problem import Outcome
from learningmachine.reports.classes import can_take_a_threshold, class_in_focus
from learningmachine.reports.significance import margins

# On fewer rows, a sound model misses a label by chance.
_ROWS_FOR_EACH_LABEL, _ROWS_OF_THE_LABEL = 20, 5


class Verdict:
    """A target's answers on labelled rows, beside those of the best rule that needs no model."""

    def __init__(self, scored: Predictions, target: str) -> None:
        self._problem = problem = scored.processor.problems[target]
        self._metrics = reported_metrics(problem)
        self._the = f"For {listed([target])}, the" if len(scored.processor.problems) > 1 else "The"
        self.outcomes: list[Outcome] = []
        rule_metrics: dict[str, MetricCollection]
        rule_metrics = defaultdict(lambda: MetricCollection(problem, self._metrics))
        counts: Counter[str] = Counter()
        self.row_groups = [numbers for numbers in scored.groups(target) if len(numbers)]
        for answered in scored.chunks:
            rows = answered.rows()
            labelled = np.flatnonzero(problem.labelled(rows))
            if not len(labelled):
                continue
            outcome = answered.outcome(problem)
            self.outcomes.append(outcome)
            if isinstance(problem, Reported):
                for rule, guessed in problem.baselines(outcome, rows[labelled]).items():
                    rule_metrics[rule].update(replace(guessed, groups=outcome.groups))
                    counts[rule] += len(labelled)
        self.rows = sum(len(outcome.gold) for outcome in self.outcomes)
        by_rule = {
            rule: rule_metrics[rule].compute() for rule in counts if counts[rule] == self.rows
        }
        first = next(iter(self._metrics))
        self.rule = max(
            by_rule, key=lambda rule: self._signed_score(first, by_rule[rule][first]), default=""
        )
        self.baseline: Scores = by_rule.get(self.rule, {})

    @functools.cached_property
    def margins(self) -> dict[str, list[float]]:
        """How far each metric's interval reaches below and above its score."""
        if not self.outcomes:
            return {}
        new_metrics = functools.partial(MetricCollection, self._problem, self._quick_metrics())
        return margins(self.outcomes, self.row_groups, new_metrics)

    @property
    def groups(self) -> int:
        """The number of independent groups among its rows."""
        return len(np.unique(np.concatenate(self.row_groups))) if self.row_groups else 0

    def warnings(self, rows: str, steps: int | None = None) -> list[str]:
        """Return, in plain words, what speaks against the model.

        `rows` names the scored set, such as "test". `steps` is given if training was too short.
        """
        on_rows = f"on {counted(self.rows, f'{rows} row')}"
        advice = None
        if steps:
            advice = (
                f"It was still learning after {counted(steps, 'step')}, so train longer: raise"
                " `training.epochs`, or any `max_steps`, `max_seconds` or time for `auto`."
            )
        return [
            *self._baseline_warnings(on_rows, advice),
            *self._label_warnings(on_rows, advice),
            *self._rare_class_warnings(on_rows),
            *(self._promise_warnings(on_rows) if rows == "test" else ()),
        ]

    def _promise_warnings(self, on_rows: str) -> Iterator[str]:
        """Yield a warning for each promised share that the rows miss by more than chance."""
        for key, name in (("min_recall", "recall"), ("min_precision", "accepted_precision")):
            wanted = getattr(self._problem, key, None)
            if not (wanted and name in self._metrics and name in self.margins):
                continue
            metrics = MetricCollection(self._problem, {name: self._metrics[name]})
            score = score_outcomes(self.outcomes, metrics)
            if score + max(self.margins[name]) < wanted:
                yield (
                    f"{self._the} model misses its `{key}` of {wanted:g}: {on_rows}, its {name} is"
                    f" {score:.3f}. Those rows differ from the validation rows. Name rows like them"
                    " in `data.valid`."
                )

    def _rare_class_warnings(self, on_rows: str) -> Iterator[str]:
        """Yield a warning if most rows of a rare class are accepted as another class."""
        problem = self._problem
        if not (isinstance(problem, Classification) and problem.abstains and self.outcomes):
            return
        if (number := class_in_focus(problem)) is None:
            return
        gold, predicted, accepted = (
            concat_field(self.outcomes, field) for field in ("gold", "predicted", "accepted")
        )
        rare, missed = (
            (gold == number).sum(),
            (accepted & (gold == number) & (predicted != number)).sum(),
        )
        fix = " To catch such rows, add a `min_recall`." if can_take_a_threshold(problem) else ""
        if 2 * missed > rare >= _ROWS_OF_THE_LABEL:
            yield (
                f"{self._the} model accepts {missed:,} of the {rare:,} rows of"
                f" {listed([problem.labels.names[number]])} as another class, {on_rows}."
                f" `min_precision` is about all answers together.{fix}"
            )

    def _baseline_warnings(self, on_rows: str, fix: str | None) -> Iterator[str]:
        """Yield a warning if the model does not clearly beat the trivial baseline."""
        # A constant has no correlation, and is well calibrated.
        fair = (n for n, score in self.baseline.items() if not math.isnan(score) and n != "ece")
        name = next(fair, None)
        if not name:
            return
        score = score_outcomes(
            self.outcomes, MetricCollection(self._problem, {name: self._metrics[name]})
        )
        baseline = self.baseline[name]
        figures = f"{on_rows}, its {name} is {score:.4g}, against {baseline:.4g} for {self.rule}"
        if self._signed_score(name, score) <= self._signed_score(name, baseline):
            fix = fix or "Check that the inputs tell the target, or add rows."
            yield f"{self._the} model is not worth using: {figures}. {fix}"
        elif any(
            self._signed_score(name, score + margin) <= self._signed_score(name, baseline)
            for margin in self.margins.get(name, [])
        ):
            yield (
                f"{self._the} model may not be worth using: {figures}, and so small a lead can be"
                f" luck. {fix or 'More labelled rows would tell.'}"
            )

    def _label_warnings(self, on_rows: str, fix: str | None) -> Iterator[str]:
        """Yield a warning if the model never predicts some labels that occur in the rows."""
        problem = self._problem
        if not isinstance(problem, Labelled):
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
        never = [
            label
            for label, count in gold.most_common()
            if label in learnt and not predicted[label] and (enough or count >= _ROWS_OF_THE_LABEL)
        ]
        if never:
            if can_take_a_threshold(problem):
                fix = fix or "Add such rows to train, or give the target a `min_recall`."
            fix = fix or "Add such rows to train, or give them more weight."
            yield (
                f"{self._the} model never predicts {listed(never, 5)} {on_rows}, although"
                f" {'they occur' if len(never) > 1 else 'it occurs'} there. {fix}"
            )

    def _quick_metrics(self) -> dict[str, Metric]:
        """Return the metrics that are quick to jackknife: not those of whole groups or corpora."""
        return {n: m for n, m in self._metrics.items() if m.streams or m.statistic is not kept}

    def _signed_score(self, name: str, score: float) -> float:
        """Return a score with the sign that makes higher better. NaN is the worst."""
        if math.isnan(score):
            return -math.inf
        return score if self._metrics[name].higher_is_better else -score
