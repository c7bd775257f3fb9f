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
from learningmachine.model.fitter_choice import choose_fitter
from learningmachine.problems.capabilities import Generative
from learningmachine.problems.metrics.metric import first_metric
from learningmachine.runs.run import RunWriter
from learningmachine.search.auto.clock import Clock
from learningmachine.search.auto.leaderboard import DONE, Entry
from learningmachine.search.auto.portfolio import configured_members
from learningmachine.search.auto.selection import Weights, choose
from learningmachine.search.auto.survey import Survey
from learningmachine.search.auto.trials import Trained, needs_torch
from learningmachine.storage.model_folder import megabytes_of
from learningmachine.storage.run_folder import BEST

log = logging.getLogger(__name__)

_SECONDS_TO_END, _READINGS_TO_REPORT, _CAUTION = 0.3, 6, 1.1
_MOST_SECONDS_TO_START = 3.0
_SHARE_TO_SPARE = 0.08  # for the scores of generated texts, which are slow


class Standings:
    """Ranks the trained candidates, and stores the winner. `weights` are its members' shares."""

    def __init__(
        self,
        task: Config,
        survey: Survey,
        entries: dict[str, Entry],
        run: RunWriter,
        clock: Clock,
        events: Listener,
        seconds_to_start: float,
    ) -> None:
        assert task.auto
        self._task, self._limits, self._survey = task, task.auto, survey
        self._entries, self._run, self._clock, self._events = entries, run, clock, events
        target, problem = next(iter(survey.processor.problems.items()))
        name, metric = first_metric(problem)
        self.metric = survey.processor.key(target, name)
        self._sign = 1 if metric.higher_is_better else -1
        self._is_generative = isinstance(problem, Generative)
        self.trained: dict[str, Trained] = {}
        self._default_weights = {config.name: weight for config, weight in configured_members(task)}
        self.weights: Weights = {}
        self.best: Fit | None = None
        self._seconds_to_choose = 0.0
        # On a busy machine, the report and the exit are as much slower as the start was.
        self._seconds_to_close = _SECONDS_TO_END + min(seconds_to_start, _MOST_SECONDS_TO_START)

    def measure(self, entry: Entry, fit: Fit, folder: Path, words_per_second: float) -> None:
        """Mark an entry as done, and fill in its score, size and speed."""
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
        spare = _SHARE_TO_SPARE * self._clock.seconds if self._is_generative else 0
        return time.monotonic() + self._clock.left - self._seconds_to_close - spare

    @property
    def seconds_to_report_a_row(self) -> float:
        """The seconds that a test row takes once it is predicted."""
        survey = self._survey
        return _READINGS_TO_REPORT * survey.seconds_a_word * survey.all_test / survey.test_rows

    @property
    def split(self) -> Split | None:
        """The split of the first candidate that has learnt rows. All others must keep it."""
        fits = (trained.fit for trained in self.trained.values())
        return next((fit.split for fit in fits if fit.model.fitter.learns_rows), None)

    @property
    def needs_torch(self) -> bool:
        """Whether any member of the winner needs torch."""
        return any(needs_torch(self.trained[name].fit.model.config) for name in self.weights)

    @property
    def teacher(self) -> Path | None:
        """The folder of the best candidate, if it is past a limit."""
        best = next(iter(self._ranked()), None)
        if best is not None and self.excess([self._entries[best]]) > 1:
            return self.trained[best].folder
        return None

    def beats(self, name: str, other: str) -> bool:
        """Return whether one trained candidate has scored better than another."""
        return self._merit(self._entries[name]) > self._merit(self._entries[other])

    def excess(self, members: list[Entry]) -> float:
        """Return the members' size or slowness as a multiple of its limit. Up to 1 is allowed."""
        size = sum(entry.megabytes or 0 for entry in members) / (self._limits.megabytes or math.inf)
        return max(size, _seconds_a_row(members) * (self._limits.rows_per_second or 0))

    def keep_best(self) -> None:
        """Choose the best model or blend among the trained candidates, and store it."""
        began, ranked, entries = time.monotonic(), self._ranked(), self._entries
        if fitting := {name: fit for name, fit in ranked.items() if self._allows({name: 1})}:
            weights = choose(fitting, self._default_weights, self._allows)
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
        members = sorted((self._entries[name] for name in self.weights), key=lambda e: -e.weight)
        if len(members) == 1:
            return members[0].name
        return " + ".join(f"{entry.weight:.0%} {entry.name}" for entry in members)

    @property
    def own_model_wins(self) -> bool:
        """Whether the winner is what the config gives without `auto`."""
        return self.weights == self._default_weights

    def winner(self, timed_speed: Callable[[], float]) -> Entry:
        """Return the winner's entry. A blend gets one here, timed whole if its speed is limited."""
        members = [self._entries[name] for name in self.weights]
        if not self.best or len(members) == 1:
            return members[0]
        seconds = round(sum(member.seconds or 0 for member in members), 1)
        entry, survey = Entry("blend", DONE, self.recipe, seconds=seconds, weight=1), self._survey
        speed = survey.train / survey.rows / _seconds_a_row(members)
        speed = timed_speed() if self._limits.rows_per_second else speed
        self.measure(entry, self.best, self._run.model, speed)
        return entry

    def in_order(self, *others: Entry) -> list[Entry]:
        """Return the entries, with any `others`, best first."""
        entries = {entry.name: entry for entry in (*others, *self._entries.values())}
        return sorted(entries.values(), key=self._merit, reverse=True)

    def leaderboard(self, *others: Entry) -> dict[str, Any]:
        """Return the leaderboard as `metrics.json` has it."""
        entries = self.in_order(*others)
        return {"leaderboard": [asdict(entry) | {"metric": self.metric} for entry in entries]}

    def write_config(self) -> None:
        """Write best.yaml."""
        (first, weight), *others = ((self.trained[n].config, w) for n, w in self.weights.items())
        output = self._task.output.absolute()
        keys = without_template(first) | {"output": output.with_name(f"{output.name}-best")}
        if others:
            keys["blend"] = [as_blend_item(config, share / weight) for config, share in others]
        text = config_text(keys, output / BEST, {(): [f"The winner of `auto`: {self.recipe}."]})
        self._run.manifest.write_text(BEST, text)

    def _merit(self, entry: Entry) -> float:
        known = entry.score is not None and not math.isnan(entry.score)
        return self._sign * ((entry.score or 0) + self._offset(entry.name)) if known else -math.inf

    def _offset(self, name: str) -> float:
        """Return what makes a tuned retriever's score comparable with that of an index.

        An index is scored on all pairs, and a tuned encoder on those that it has not learnt. Before
        its first step, it was scored on them as the index that it started from.
        """
        trained = self.trained.get(name)
        if not (self._survey.candidates and trained and trained.fit.history[0]["step"] == 0):
            return 0.0
        same = [
            n for n, other in self.trained.items() if _indexes_with(other.config, trained.config)
        ]
        untuned = trained.fit.history[0]["valid"][self.metric]
        return (self._entries[same[0]].score or 0) - untuned if same and same[0] != name else 0.0

    def _ranked(self) -> dict[str, Fit]:
        return {e.name: self.trained[e.name].fit for e in self.in_order() if e.name in self.trained}

    def _seconds_a_word(self, weights: Weights) -> float:
        """Return the seconds that these members take to score a word, and to report on it."""
        survey, members = self._survey, [self._entries[name] for name in weights]
        scoring = _seconds_a_row(members) * survey.rows / survey.train
        return scoring + _READINGS_TO_REPORT * survey.seconds_a_word

    def _seconds_to_end(self, weights: Weights) -> float:
        """Return the time to test and report. A large test set gets only a share of the budget."""
        survey = self._survey
        if not survey.test_rows:
            return (
                self._seconds_to_close + _READINGS_TO_REPORT * survey.seconds_a_word * survey.valid
            )
        a_word = self._seconds_a_word(weights)
        loading = sum(self.trained[name].seconds_to_load for name in weights)
        return self._seconds_to_close + loading + a_word * survey.words_to_test(a_word)

    def _allows(self, weights: Weights) -> bool:
        """Return whether members keep to the limits and, if a blend, can be tested in time."""
        if self.excess([self._entries[name] for name in weights]) > 1:
            return False
        settings = [self.trained[name].config.training for name in weights]
        shared = all(cfg.teacher == self._task.training.teacher for cfg in settings)
        alone = max(self._seconds_to_end({name: 1}) for name in weights)
        is_blendable = shared and not any(cfg.init_from for cfg in settings)
        ends_in_time = self._seconds_to_end(weights) < max(self._clock.left, 1.05 * alone)
        return len(weights) == 1 or (is_blendable and ends_in_time)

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
    return sum(1 / (entry.rows_per_second or math.inf) for entry in members)


def _indexes_with(config: Config, tuned: Config) -> bool:
    """Return whether a config only indexes, with the encoder that another one tunes."""
    models = [[entry.options.get("model") for entry in c.architecture] for c in (config, tuned)]
    return not choose_fitter(config).learns_rows and models[0] == models[1]
