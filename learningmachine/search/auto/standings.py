"""The candidates that are trained, the winner among them, and what the run's folder says of it."""

import logging
import math
import time
from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from learningmachine.config.blends import as_blend_item, without_template
from learningmachine.config.config import Config
from learningmachine.config.writer import config_text
from learningmachine.dataset.split import Split
from learningmachine.events import BestChanged, Listener
from learningmachine.fitters.fit import Fit, blend
from learningmachine.problems.metrics.metric import first_metric
from learningmachine.runs.run import Run
from learningmachine.search.auto.clock import Clock
from learningmachine.search.auto.leaderboard import DONE, Entry
from learningmachine.search.auto.portfolio import own_members
from learningmachine.search.auto.selection import Weights, choose
from learningmachine.search.auto.survey import Survey
from learningmachine.search.auto.trials import Trained
from learningmachine.storage.model_folder import megabytes_of
from learningmachine.storage.run_folder import BEST

log = logging.getLogger(__name__)

_SECONDS_TO_END, _READINGS_TO_REPORT, _CAUTION = 0.5, 6, 1.15
_SHARE_FOR_A_WHOLE_TEST = 0.15


class Standings:
    """`weights` are those of the winner's members, the slowest to train first."""

    def __init__(
        self,
        task: Config,
        survey: Survey,
        entries: dict[str, Entry],
        run: Run,
        clock: Clock,
        events: Listener,
    ) -> None:
        assert task.auto
        self._task, self._limits, self._survey = task, task.auto, survey
        self._entries, self._run, self._clock, self._events = entries, run, clock, events
        target, problem = next(iter(survey.processor.problems.items()))
        name, metric = first_metric(problem)
        self.metric = survey.processor.key(target, name)
        self._sign = 1 if metric.higher_is_better else -1
        self.trained: dict[str, Trained] = {}
        self._own = {config.name: weight for config, weight in own_members(task)}
        self.weights: Weights = {}
        self.best: Fit | None = None
        self._seconds_to_choose = 0.0

    def measure(self, entry: Entry, fit: Fit, folder: Path, words_per_second: float) -> None:
        """Fill in an entry that is done."""
        entry.status, entry.score = DONE, fit.scores[self.metric]
        entry.megabytes = megabytes_of(folder)
        entry.rows_per_second = round(words_per_second * self._survey.rows / self._survey.train, 1)

    @property
    def time_left(self) -> float:
        """The seconds for candidates, less those to choose again and to end with the winner."""
        ending = self._seconds_to_end(self.weights) + 2 * self._seconds_to_choose
        # If the next candidate has to be killed, a new worker must test the winner.
        restart = max((self.trained[name].seconds_to_restart for name in self.weights), default=0)
        return self._clock.left - _CAUTION * ending - restart

    @property
    def test_ends_at(self) -> float:
        """When the test must be done, by `time.monotonic`."""
        return time.monotonic() + self._clock.left - _SECONDS_TO_END

    @property
    def seconds_a_test_row(self) -> float:
        """What the winner takes to score a test row and to report on it."""
        survey = self._survey
        return self._seconds_a_word(self.weights) * survey.all_test / survey.test_rows

    @property
    def split(self) -> Split | None:
        """That of the first candidate that was done. All others must hold out the same rows."""
        return next((trained.fit.split for trained in self.trained.values()), None)

    @property
    def needs_torch(self) -> bool:
        """Whether any member of the winner does."""
        return any(self.trained[name].fit.model.fitter.needs_torch for name in self.weights)

    @property
    def teacher(self) -> Path | None:
        """The folder of the best candidate, if it is past a limit."""
        for name in list(self._ranked())[:1]:
            if self.excess([self._entries[name]]) > 1:
                return self.trained[name].folder
        return None

    def excess(self, members: list[Entry]) -> float:
        """How far they are past the size or the speed, together. Up to 1, they keep to both."""
        size = sum(own.megabytes or 0 for own in members) / (self._limits.megabytes or math.inf)
        return max(size, _seconds_a_row(members) * (self._limits.rows_per_second or 0))

    def keep_best(self) -> None:
        """Choose among all that are trained, and store the choice."""
        began, ranked, entries = time.monotonic(), self._ranked(), self._entries
        if fitting := {name: fit for name, fit in ranked.items() if self._allows({name: 1})}:
            weights = choose(fitting, self._own, self._allows)
        elif ranked:
            weights = {min(ranked, key=lambda name: self.excess([entries[name]])): 1}
        else:
            return
        if weights != self.weights:
            names = sorted(weights, key=lambda name: -(entries[name].seconds or 0))
            self._store({name: weights[name] for name in names})
        self._seconds_to_choose = time.monotonic() - began

    @property
    def recipe(self) -> str:
        """The winner, in words."""
        members = sorted(map(self._entries.__getitem__, self.weights), key=lambda own: -own.weight)
        return " + ".join(f"{own.weight:.0%} " * bool(members[1:]) + own.name for own in members)

    @property
    def own_model_wins(self) -> bool:
        """Whether the winner is what the config gives without `auto`."""
        return self.weights == self._own

    def winner(self, timed_speed: Callable[[], float]) -> Entry:
        """Return the winner's entry. A blend gets one here, timed whole if its speed is limited."""
        members = [self._entries[name] for name in self.weights]
        if not (self.best and members[1:]):
            return members[0]
        seconds = round(sum(own.seconds or 0 for own in members), 1)
        entry, survey = Entry("blend", DONE, self.recipe, seconds=seconds, weight=1), self._survey
        speed = survey.train / survey.rows / _seconds_a_row(members)
        speed = timed_speed() if self._limits.rows_per_second else speed
        self.measure(entry, self.best, self._run.model, speed)
        return entry

    def in_order(self, *others: Entry) -> list[Entry]:
        """The entries with any others, from the best on."""
        entries = {own.name: own for own in (*others, *self._entries.values())}
        return sorted(entries.values(), key=self._merit, reverse=True)

    def leaderboard(self, *others: Entry) -> dict[str, Any]:
        """As `metrics.json` has it."""
        entries = self.in_order(*others)
        return {"leaderboard": [asdict(own) | {"metric": self.metric} for own in entries]}

    def write_config(self) -> None:
        """Write best.yaml."""
        (first, weight), *others = ((self.trained[n].config, w) for n, w in self.weights.items())
        output = self._task.output.absolute()
        keys = without_template(first) | {"output": output.with_name(f"{output.name}-best")}
        if others:
            keys["blend"] = [as_blend_item(own, share / weight) for own, share in others]
        text = config_text(keys, output / BEST, {(): [f"The winner of `auto`: {self.recipe}."]})
        self._run.manifest.write_text(BEST, text)

    def _merit(self, entry: Entry) -> float:
        known = entry.score is not None and not math.isnan(entry.score)
        return self._sign * (entry.score or 0) if known else -math.inf

    def _ranked(self) -> dict[str, Fit]:
        return {e.name: self.trained[e.name].fit for e in self.in_order() if e.name in self.trained}

    def _seconds_a_word(self, weights: Weights) -> float:
        """Return what some members together take to score a word, and to report on it."""
        survey, members = self._survey, [self._entries[name] for name in weights]
        scoring = _seconds_a_row(members) * survey.rows / survey.train
        return scoring + _READINGS_TO_REPORT * survey.seconds_a_word

    def _seconds_to_end(self, weights: Weights) -> float:
        """Return the time to test and report. A large test set gets only a share of the budget."""
        survey = self._survey
        if not survey.test_rows:
            return _SECONDS_TO_END + _READINGS_TO_REPORT * survey.seconds_a_word * survey.valid
        a_word = self._seconds_a_word(weights)
        whole = min(a_word * survey.all_test, _SHARE_FOR_A_WHOLE_TEST * self._clock.seconds)
        loading = sum(self.trained[name].seconds_to_load for name in weights)
        return _SECONDS_TO_END + loading + max(a_word * survey.test, whole)

    def _allows(self, weights: Weights) -> bool:
        """One model is never turned down for the time that its test takes, but a blend is."""
        if self.excess([self._entries[name] for name in weights]) > 1:
            return False
        settings = [self.trained[name].config.training for name in weights]
        shared = all(own.teacher == self._task.training.teacher for own in settings)
        alone = max(self._seconds_to_end({name: 1}) for name in weights)
        return len(weights) == 1 or (
            shared
            and not any(own.init_from for own in settings)
            and self._seconds_to_end(weights) < max(self._clock.left, 1.05 * alone)
        )

    def _store(self, weights: Weights) -> None:
        fits = [self.trained[name].fit for name in weights]
        best = blend(fits, list(weights.values()), list(weights)) if len(fits) > 1 else fits[0]
        for name, entry in self._entries.items():
            entry.weight = round(weights.get(name, 0) / sum(weights.values()), 3)
        self._run.save(replace(best, further_metrics=self.leaderboard()))
        self.weights, self.best = weights, best
        score = best.scores[self.metric]
        log.info("    best after %.0f s: %.4f, %s", self._clock.spent, score, self.recipe)
        self._events(BestChanged(self.recipe, score))
        if not self._run.is_replacing:
            self.write_config()


def _seconds_a_row(members: list[Entry]) -> float:
    return sum(1 / (own.rows_per_second or math.inf) for own in members)
