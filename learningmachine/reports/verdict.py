"""Whether a model is worth using, by its answers on the rows that scored it."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from learningmachine.errors import counted, listed
from learningmachine.pipeline.model import Answered, Model
from learningmachine.pipeline.scores import Scores
from learningmachine.problems.metrics.metric import Metric, Scoreboard, kept
from learningmachine.problems.problem import Outcome
from learningmachine.reports.intervals import margins

# On fewer rows, a sound model misses a label by chance.
_ROWS_FOR_EACH_LABEL, _ROWS_OF_THE_LABEL = 20, 5


class Trial:
    """A target's answers on labelled rows, beside those of the best rule that needs no model."""

    def __init__(self, model: Model, target: str, answers: list[Answered]) -> None:
        self._problem, self._metrics = model.codec.problems[target], model.codec.metrics(target)
        self._of = f"For {listed([target])}, the" if len(model.codec.problems) > 1 else "The"
        self.outcomes: list[Outcome] = []
        boards: dict[str, Scoreboard] = {}
        counts: Counter[str] = Counter()
        for rows, gold, decoded in answers:
            if len(labelled := np.flatnonzero(self._problem.labelled(rows))):
                groups = model.groups(target, rows)
                outcome = self._problem.outcome(gold[target], decoded[target])
                self.outcomes.append(replace(outcome, groups=groups))
                for rule, guessed in self._problem.baselines(outcome, rows[labelled]).items():
                    board = boards.setdefault(rule, Scoreboard(self._problem, self._metrics))
                    board.update(replace(guessed, groups=groups))
                    counts[rule] += len(labelled)
        self.rows = sum(len(outcome.gold) for outcome in self.outcomes)
        scored = {
            rule: board.compute() for rule, board in boards.items() if counts[rule] == self.rows
        }
        first = next(iter(self._metrics))
        self.rule = max(
            scored, key=lambda rule: self._merit(first, scored[rule][first]), default=""
        )
        self.baseline: Scores = scored.get(self.rule, {})
        self.margins = margins(self.outcomes, lambda: Scoreboard(self._problem, self._quick()))

    def warnings(self, rows: str) -> list[str]:
        """In plain words, what speaks against the model. `rows` names those that scored it."""
        on = f"on {counted(self.rows, f'{rows} row')}"
        return [*self._against_the_baseline(on), *self._of_missing_labels(on)]

    def _against_the_baseline(self, on: str) -> Iterator[str]:
        # A constant has no correlation, and is well calibrated.
        fair = (n for n, score in self.baseline.items() if not math.isnan(score) and n != "ece")
        if not (name := next(fair, None)):
            return
        board = Scoreboard(self._problem, {name: self._metrics[name]})
        for outcome in self.outcomes:
            board.update(outcome)
        score, baseline = board.compute()[name], self.baseline[name]
        worst = min(self._merit(name, score + margin) for margin in self.margins.get(name, [0]))
        figures = f"{on}, its {name} is {score:.4g}, against {baseline:.4g} for {self.rule}"
        if self._merit(name, score) <= self._merit(name, baseline):
            yield (
                f"{self._of} model is not worth using: {figures}. Check that the inputs tell the"
                " target, add rows, or train for longer."
            )
        elif worst <= self._merit(name, baseline):
            yield (
                f"{self._of} model may not be worth using: {figures}, and so small a lead can be"
                " luck. More labelled rows would tell."
            )

    def _of_missing_labels(self, on: str) -> Iterator[str]:
        problem = self._problem
        gold, predicted = Counter[str](), Counter[str]()
        for outcome in self.outcomes if problem.classes else []:
            for counts, side in ((gold, outcome.gold), (predicted, outcome.predicted)):
                counts.update(
                    n for answer in problem.spell(side) for n in problem.parts(answer).values()
                )
        enough = self.rows >= _ROWS_FOR_EACH_LABEL * len(gold)
        learnt = {name for label in problem.classes for name in (label, label[2:])}
        if never := [
            label
            for label, count in gold.most_common()
            if label in learnt and not predicted[label] and (enough or count >= _ROWS_OF_THE_LABEL)
        ]:
            yield (
                f"{self._of} model never predicts {listed(never, 5)} {on}, although"
                f" {'they occur' if never[1:] else 'it occurs'} there. Add such rows to train, or"
                " give them more weight."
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
