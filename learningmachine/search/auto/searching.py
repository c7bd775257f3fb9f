"""The search itself: try the candidates in turn, and keep the best so far in the run's folder."""

import hashlib
import json
import logging
import math
import tempfile
import time
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, NamedTuple

from learningmachine.config.blends import spelt_out, without_template
from learningmachine.config.config import Config, as_plain
from learningmachine.config.document import as_overrides, document_from
from learningmachine.config.formatting import config_text
from learningmachine.console import log_held_back
from learningmachine.data.tables.reading import files_of
from learningmachine.errors import UserError, first_line, is_lack_of_memory
from learningmachine.files import digest_of, remove
from learningmachine.pipeline.corpus import read_labelled
from learningmachine.pipeline.plan import plan_of
from learningmachine.problems.metrics.metric import metrics_of
from learningmachine.search.auto import budgeting, portfolio
from learningmachine.search.auto.choosing import Weights, choose
from learningmachine.search.auto.clock import Clock, OutOfTime, Stopper, at_most
from learningmachine.search.auto.leaderboard import (
    DONE,
    FAILED,
    RUNNING,
    SKIPPED,
    Entry,
    Leaderboard,
    heading,
)
from learningmachine.search.auto.portfolio import Candidate, Skipped
from learningmachine.search.auto.survey import Survey
from learningmachine.storage import before_refit
from learningmachine.storage.manifest import not_ours
from learningmachine.storage.model_folder import load_model, megabytes_of
from learningmachine.storage.run_folder import BEST, RunFolder
from learningmachine.training import run
from learningmachine.training.fit import Fit, blended
from learningmachine.training.preparation import prepare, set_up

log = logging.getLogger(__name__)

_SHARE_TO_READ = 0.25
_SECONDS_TO_END, _READINGS_TO_REPORT = 0.8, 6
_CAUTION, _GRACE = 1.15, 0.02
_FEWEST_SECONDS = 1.0
_BLEND = "blend"


class _Trained(NamedTuple):
    config: Config
    """It gives the same model again."""
    fit: Fit


class Search:
    """One command's search. After a `crash`, it records the candidate that was under way."""

    def __init__(
        self, task: Config, start: run.Start, clock: Clock, crash: str | None = None
    ) -> None:
        assert task.auto
        self._task, self._limits, self._start, self._clock = task, task.auto, start, clock
        self._folder, self._crash = RunFolder(task.output, start.log), crash
        self._candidates = task.output / "candidates"
        self._file = self._candidates / "leaderboard.json"
        self._trained: dict[str, _Trained] = {}
        self._weights: Weights = {}
        self._best: Fit | None = None
        self._seconds_to_choose = 0.0

    def run(self) -> dict[str, Any]:
        """Search, score the winner on the test rows, and return what `metrics.json` holds."""
        with self._folder.claimed():
            self._begin()
            try:
                self._keep_best()
                for candidate in portfolio.candidates(self._task, self._survey.facts(self._task)):
                    self._consider(candidate)
            except (KeyboardInterrupt, SystemExit):
                kept = f"The best model so far is in {self._folder.model}. " * bool(self._best)
                log.info("%sThe same command with --resume goes on.", kept)
                raise
            return self._conclude()

    def _begin(self) -> None:
        folder, resumed = self._folder, self._start.resume or self._crash
        if not (self._start.force or resumed):
            folder.refuse_if_used(
                "Pass --resume to go on with it or --force to replace it, or choose another folder"
                " with --output."
            )
        if self._candidates.exists() and not self._file.exists():
            raise not_ours(self._candidates)
        if resumed and not self._file.exists():
            raise UserError(f"{folder.path}: there is no search to resume. Start one with --force.")
        self._survey = self._surveyed()
        self._board = Leaderboard.read(self._file) if resumed else Leaderboard(self._settled())
        if resumed and self._board.settled != self._settled():
            raise UserError(
                f"{folder.path}: this search was of other rows, models or limits, so it cannot be"
                " resumed. Change them back, or start afresh with --force."
            )
        target, problem = next(iter(self._survey.processor.problems.items()))
        name, metric = next(iter(metrics_of(problem).items()))
        self._metric = self._survey.processor.key(target, name)
        self._sign = 1 if metric.higher_is_better else -1
        if resumed:
            folder.reopen()
        else:
            folder.start(None, [])
            remove(self._candidates)
            self._board.write(self._file)
        log.info("Trying models for %g s. Scores are on the validation rows.", self._clock.seconds)
        log.info("%s", heading(self._metric))
        self._take_up()

    def _surveyed(self) -> Survey:
        try:
            with at_most(_SHARE_TO_READ * self._clock.seconds if not self._crash else 1e6):
                return Survey.of(self._task)
        except OutOfTime:
            raise UserError(
                f"{self._task.where('auto', 'seconds')}: a quarter of this time has passed, and the"
                " data is not yet read once. Allow more time, or train on fewer rows."
            ) from None

    def _settled(self) -> str:
        task, data = (
            self._task,
            replace(self._task.data, cache=None, predict=None, test=None, monitor=None),
        )
        files = [files_of(own) for own in (data.train, data.valid, data.unlabelled) if own]
        models = [own.as_json() | {"data": None} for own, _ in portfolio.own_members(task)]
        limits = self._limits.megabytes, self._limits.rows_per_second
        settled = [as_plain(data), list(map(digest_of, files)), models, limits]
        return hashlib.sha256(json.dumps(settled).encode()).hexdigest()

    def _take_up(self) -> None:
        """Open what an earlier command trained. The others get another turn."""
        for name, entry in list(self._board.entries.items()):
            if entry.status == RUNNING and self._crash:
                entry.status, entry.note = FAILED, self._crash
            elif entry.status == DONE:
                self._trained[name] = self._reopened(name)
            elif not (entry.status == FAILED and self._crash):
                del self._board.entries[name]
                continue
            log.info("%s", entry.line())

    def _reopened(self, name: str) -> _Trained:
        stored, folder = self._board.trained[name], RunFolder(self._candidates / name).model
        config = portfolio.config_of(self._task, stored["member"], stored["changes"])
        trial = self._as_trial(config, name)
        assert trial.data.cache
        with log_held_back(), tempfile.TemporaryDirectory() as scratch:
            tables = prepare(set_up(plan_of(trial)), trial.data.cache).valid.tables()
            model = scored = load_model(folder, config)
            if config.refits:
                if not before_refit.restore(trial.data.cache, folder, Path(scratch)):
                    raise UserError(f"{trial.data.cache}: this cache has lost files. Pass --force.")
                scored = load_model(Path(scratch), config)
            valid = scored.predictions_on(tables).kept()
        metrics = stored["metrics"]
        metrics["valid"] = {n: math.nan if s is None else s for n, s in metrics["valid"].items()}
        return _Trained(config, Fit(model, metrics, valid, stored["outlines"], folder))

    def _consider(self, candidate: Candidate) -> None:
        name, board = candidate.name, self._board
        unwanted = candidate.megaflops and not self._limits.pretrained
        if name in board.entries or unwanted or (candidate.taught and not self._teacher()):
            return
        entry = board.entries[name] = Entry(name, RUNNING)
        board.write(self._file)
        try:
            self._try(candidate, entry)
        except Skipped as reason:
            entry.status, entry.note = SKIPPED, str(reason)
        except OutOfTime:
            entry.status, entry.note = SKIPPED, "the time ran out before it had ended"
        except ModuleNotFoundError as error:
            entry.status, entry.note = SKIPPED, f"it needs `pip install {error.name}`"
        except run.FAILURES as error:
            why = "memory ran out" if is_lack_of_memory(error) else first_line(error)
            entry.status, entry.note = FAILED, why
        if entry.status != DONE:
            remove(self._candidates / name)
        board.write(self._file)
        log.info("%s", entry.line())
        if entry.status == DONE:
            self._keep_best()

    def _try(self, candidate: Candidate, entry: Entry) -> None:
        name, changes, survey = candidate.name, self._changes_for(candidate), self._survey

        def config() -> Config:
            return portfolio.config_of(self._task, candidate.member, changes)

        if self._time_left() < _FEWEST_SECONDS and self._trained:
            raise Skipped(budgeting.NO_TIME)
        if candidate.megaflops and not portfolio.has_extra():
            raise Skipped("it needs `pip install 'learningmachine[transformers]'`")
        began, seconds = self._clock.spent, candidate.seconds_of(self._time_left())
        if candidate.megaflops and self._is_limited():
            seconds = min(seconds, self._time_left() / 2)  # the rest is for its student
        with at_most(self._time_left()):
            budget = budgeting.at_a_glance(candidate, config(), survey, seconds)
        changes += budget.changes

        def left() -> float:
            return min(began + seconds - self._clock.spent, self._time_left())

        with portfolio.fetched(candidate.encoders, self._clock), at_most(self._time_left()):
            if config().training.scheduler:
                with log_held_back():
                    budget = budgeting.by_its_pace(self._as_trial(config(), name), survey, left)
                changes += budget.changes
            stopper = Stopper(left() - budget.test, budget.validation)
            fit = run.trial(self._as_trial(config(), name), [stopper])
            speed = survey.speed_of(fit.model)
        if "validated_on" in fit.metrics:
            raise UserError(
                "no row can be held out to compare models on. Add rows, or `data.valid`."
            )
        if stopper.stopped_at:
            changes.append(f"training.max_steps={stopper.stopped_at}")
        self._trained[name] = _Trained(final := config(), fit)
        stored = {"member": document_from(candidate.member, "").value, "changes": changes}
        self._board.trained[name] = (
            stored
            | {"taught": candidate.taught}
            | {"metrics": fit.metrics, "outlines": fit.outlines}
        )
        self._measure(entry, fit, speed)
        entry.seconds, entry.note = round(self._clock.spent - began, 1), _note_on(final)

    def _changes_for(self, candidate: Candidate) -> list[str]:
        keys: dict[str, Any] = {}
        if not candidate.megaflops:  # pruning takes nothing from an encoder
            keys["training.megabytes"] = self._limits.megabytes
        if candidate.member["training"].get("solver") is not None:
            keys["training.solver.refit"] = not self._is_limited()
        if candidate.taught:
            keys["training.teacher.model"] = self._trained[self._teacher()].fit.folder
        taught = candidate.taught or self._task.training.teacher
        return as_overrides(keys) + ["data.unlabelled=null"] * bool(
            self._task.data.unlabelled and not taught
        )

    def _is_limited(self) -> bool:
        return bool(self._limits.megabytes or self._limits.rows_per_second)

    def _as_trial(self, config: Config, name: str) -> Config:
        return run.as_trial(config, self._candidates / name, self._folder.cache)

    def _measure(self, entry: Entry, fit: Fit, words_per_second: float) -> None:
        survey, entry.status = self._survey, DONE
        entry.score, entry.megabytes = fit.metrics["valid"][self._metric], megabytes_of(fit.folder)
        entry.rows_per_second = round(words_per_second * survey.rows / survey.train, 1)

    def _teacher(self) -> str:
        """The best candidate, if it is past a limit."""
        best = next(iter(self._ranked()), "")
        return best if best and not self._within_limits({best: 1}) else ""

    def _ranked(self) -> dict[str, Fit]:
        def merit(name: str) -> float:
            score = self._board.entries[name].score
            return -math.inf if score is None or math.isnan(score) else self._sign * score

        return {n: self._trained[n].fit for n in sorted(self._trained, key=merit, reverse=True)}

    def _cost_of(self, weights: Weights) -> tuple[float, float]:
        """The megabytes of some members together, and their seconds for a row."""
        entries = [self._board.entries[name] for name in weights]
        seconds = sum(1 / (own.rows_per_second or math.inf) for own in entries)
        return sum(own.megabytes or 0 for own in entries), seconds

    def _excess(self, megabytes: float, seconds: float) -> float:
        """Up to 1, the limits are kept."""
        limits = self._limits
        return max(
            megabytes / (limits.megabytes or math.inf), seconds * (limits.rows_per_second or 0)
        )

    def _within_limits(self, weights: Weights) -> bool:
        return self._excess(*self._cost_of(weights)) <= 1

    def _seconds_to_end(self, weights: Weights) -> float:
        """To choose once more, to score the test rows with some members, and to report."""
        survey = self._survey
        testing = self._cost_of(weights)[1] * survey.rows * survey.test / survey.train
        reporting = (
            _READINGS_TO_REPORT * survey.seconds * (survey.test or survey.valid) / survey.train
        )
        return _SECONDS_TO_END + testing + reporting

    def _time_left(self) -> float:
        ending = self._seconds_to_end(self._weights) + 2 * self._seconds_to_choose
        return self._clock.left - _CAUTION * ending

    def _allows(self, weights: Weights) -> bool:
        in_time = self._seconds_to_end(weights) < self._clock.left + _GRACE * self._clock.seconds
        alone = len(weights) == 1 or not any(self._board.trained[n].get("taught") for n in weights)
        return in_time and alone and self._within_limits(weights)

    def _keep_best(self) -> None:
        """Choose among all that are trained, and store the choice."""
        began, ranked = time.monotonic(), self._ranked()
        if fitting := {name: fit for name, fit in ranked.items() if self._allows({name: 1})}:
            own = {config.name: weight for config, weight in portfolio.own_members(self._task)}
            weights = choose(fitting, own, self._allows)
        elif ranked:  # the nearest to the limits, and of equals the quickest
            costs = {name: self._cost_of({name: 1}) for name in ranked}
            weights = {min(costs, key=lambda n: (max(1, self._excess(*costs[n])), costs[n][1])): 1}
        else:
            return
        if weights != self._weights:
            entries = self._board.entries
            names = sorted(weights, key=lambda name: -(entries[name].seconds or 0))
            self._store({name: weights[name] for name in names})
        self._seconds_to_choose = time.monotonic() - began

    def _store(self, weights: Weights) -> None:
        fits, folder = [self._trained[name].fit for name in weights], self._folder
        best = blended(fits, list(weights.values()), list(weights)) if fits[1:] else fits[0]
        folder.assemble_model(best.model, [own.folder for own in fits])
        folder.write_history(RunFolder(fits[0].folder.parent).history())
        self._weights, self._best = weights, best._replace(folder=folder.model)
        for name, entry in self._board.entries.items():
            entry.weight = round(weights.get(name, 0) / sum(weights.values()), 3)
        score = best.metrics["valid"][self._metric]
        log.info("    best after %.0f s: %.4f, %s", self._clock.spent, score, _recipe(self._board))
        if not folder.is_replacing:
            folder.write_metrics(
                best.metrics | self._leaderboard(list(self._board.entries.values()))
            )
            self._write_config()

    def _leaderboard(self, entries: list[Entry]) -> dict[str, Any]:
        def place(entry: Entry) -> float:
            known = entry.score is not None and not math.isnan(entry.score)
            return -self._sign * (entry.score or 0) if known else math.inf

        entries.sort(key=place)
        return {"leaderboard": [asdict(own) | {"metric": self._metric} for own in entries]}

    def _write_config(self) -> None:
        (first, weight), *others = ((self._trained[n].config, w) for n, w in self._weights.items())
        output = self._task.output.absolute()
        keys = without_template(first) | {"output": output.with_name(f"{output.name}-best")}
        keys |= (
            {"blend": [spelt_out(own, share / weight) for own, share in others]} if others else {}
        )
        note = f"The winner of `auto`: {_recipe(self._board)}."
        self._folder.manifest.write_text(BEST, config_text(keys, output / BEST, {(): [note]}))

    def _conclude(self) -> dict[str, Any]:
        task, folder, entries = self._task, self._folder, list(self._board.entries.values())
        if not (best := self._best):
            failed = next((own for own in entries if own.status == FAILED), None)
            raise UserError(
                f"No model could be trained. The first to fail was {failed.name}: {failed.note}"
                if failed
                else f"{task.where('auto', 'seconds')}: no model was done in this time. Allow more."
            )
        winner = self._board.entries[next(iter(self._weights))]
        if len(self._weights) > 1:
            seconds = sum(self._board.entries[name].seconds or 0 for name in self._weights)
            entries.append(
                winner := Entry(
                    _BLEND, DONE, _recipe(self._board), seconds=round(seconds, 1), weight=1
                )
            )
            speed = self._survey.train / self._survey.rows / self._cost_of(self._weights)[1]
            timed = self._limits.rows_per_second
            self._measure(winner, best, self._survey.speed_of(best.model) if timed else speed)
        folder.finish()
        self._write_config()
        best = best._replace(metrics=best.metrics | self._leaderboard(entries))
        done = [own.line() for own in entries if own.status == DONE]
        log.info("The leaderboard:\n%s", "\n".join([heading(self._metric), *done]))
        log.info("The winner is %s. %s trains it again.", _recipe(self._board), folder.path / BEST)
        tables = {
            key: (rows.table for rows in read_labelled(files, task.data, best.model.processor))
            for key, files in task.data.labelled_sets.items()
        }
        with log_held_back():  # the survey has said what there is to say of these rows
            best = run.monitored(best, {key[1]: own for key, own in tables.items() if key[1:]})
            test = best.model.predictions_on(tables["test",]).kept() if task.data.test else None
        best, scored = run.tested(best, test)
        run.conclude(best, scored, task, folder)
        if self._excess(winner.megabytes or 0, 1 / (winner.rows_per_second or math.inf)) > 1:
            log.warning(
                "%s: no model keeps to these limits. The nearest was kept: it takes %.3g MB, and"
                " predicts %.0f rows a second.",
                *(task.where("auto"), winner.megabytes, winner.rows_per_second),
            )
        return best.metrics


def _recipe(board: Leaderboard) -> str:
    members = sorted((own for own in board.entries.values() if own.weight), key=lambda e: -e.weight)
    return " + ".join(f"{own.weight:.0%} " * bool(members[1:]) + own.name for own in members)


def _note_on(config: Config) -> str:
    cfg = config.training
    notes = [f"{cfg.sample:.0%} of the rows"] * (cfg.sample < 1)
    return ", ".join(notes + ([f"{cfg.max_steps:,} steps"] if cfg.max_steps else []))
