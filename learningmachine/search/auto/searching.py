"""The search itself: try the candidates in turn, and keep the best so far in the run's folder."""

import hashlib
import json
import logging
import math
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

from learningmachine.config.config import Config, as_plain
from learningmachine.config.document import as_overrides, document_from
from learningmachine.console import log_held_back
from learningmachine.data.tables.reading import files_of
from learningmachine.errors import UserError, first_line, is_lack_of_memory
from learningmachine.files import digest_of, remove
from learningmachine.pipeline.corpus import read_labelled
from learningmachine.pipeline.plan import plan_of
from learningmachine.pipeline.scores import Predictions
from learningmachine.search.auto import budgeting, portfolio
from learningmachine.search.auto.clock import Clock, OutOfTime, Stopper, at_most
from learningmachine.search.auto.downloading import fetched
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
from learningmachine.search.auto.standings import Standings, Trained
from learningmachine.search.auto.survey import Survey
from learningmachine.storage import before_refit
from learningmachine.storage.manifest import MANIFEST
from learningmachine.storage.model_folder import load_model
from learningmachine.storage.run_folder import BEST, RunFolder
from learningmachine.training import concluding, run
from learningmachine.training.fit import Fit
from learningmachine.training.preparation import prepare, set_up

log = logging.getLogger(__name__)

_SHARE_TO_READ, _GRACE = 0.25, 0.03
_FEWEST_SECONDS, _WORTH_A_REPEAT = 1.0, 1.5


class PortfolioSearch:
    """One command's search. After a `crash`, it records the candidate that was under way."""

    def __init__(
        self, task: Config, start: run.Start, clock: Clock, crash: str | None = None
    ) -> None:
        assert task.auto
        self._task, self._limits, self._start, self._clock = task, task.auto, start, clock
        self._folder, self._crash = RunFolder(task.output, start.log), crash

    def run(self) -> dict[str, Any]:
        """Search, score the winner on the test rows, and return what `metrics.json` holds."""
        with self._folder.claimed():
            self._begin()
            try:
                self._take_up()
                for candidate in portfolio.candidates(self._task, self._survey.facts(self._task)):
                    self._consider(candidate)
            except KeyboardInterrupt:
                kept = f"The best model so far is in {self._folder.model}"
                log.info(
                    "%s. The same command with --resume, and no --force, goes on.",
                    kept if self._standings.best else "No model is done yet",
                )
                raise
            return self._conclude()

    def _begin(self) -> None:
        folder, resumed = self._folder, self._start.resume or self._crash
        if not (self._start.force or resumed):
            folder.refuse_if_used(
                "Pass --resume to go on with it or --force to replace it, or choose another folder"
                " with --output."
            )
        earlier = Leaderboard.read(folder) if resumed else None
        if resumed and not earlier:
            raise UserError(f"{folder.path}: there is no search to resume. Start one with --force.")
        self._survey, settled = self._surveyed(), self._settled()
        if earlier and earlier.settled != settled:
            raise UserError(
                f"{folder.path}: this search was of other rows, models or limits, so it cannot be"
                " resumed. Change them back, or start afresh with --force."
            )
        if earlier:
            folder.reopen(replacing=earlier.replacing)
        else:
            folder.start(None, [])
            for candidate in folder.candidates.glob("*"):
                self._discard(candidate.name)
        self._board = earlier or Leaderboard(settled, folder.is_replacing)
        entries = self._board.entries
        self._standings = Standings(self._task, self._survey, entries, folder, self._clock)
        self._write_board()
        log.info("Trying models for %g s. Scores are on the validation rows.", self._clock.seconds)
        log.info("%s", heading(self._standings.metric))

    def _surveyed(self) -> Survey:
        try:
            with at_most(_SHARE_TO_READ * self._clock.seconds):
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
        files = [
            files_of(own) for own in (data.train, data.valid, data.unlabelled, data.exclude) if own
        ]
        models = [own.as_json() | {"data": None} for own, _ in portfolio.own_members(task)]
        limits = self._limits.megabytes, self._limits.rows_per_second
        settled = [as_plain(data), list(map(digest_of, files)), models, limits]
        return hashlib.sha256(json.dumps(settled).encode()).hexdigest()

    def _write_board(self) -> None:
        self._board.began, self._board.replacing = self._clock.began, self._folder.is_replacing
        self._board.write(self._folder)

    def _discard(self, name: str) -> None:
        if (self._folder.candidates / name / MANIFEST).exists():  # or else no run wrote it
            remove(self._folder.candidates / name)

    def _take_up(self) -> None:
        """Open what an earlier command trained. The others get another turn."""
        for name, entry in list(self._board.entries.items()):
            if entry.status == RUNNING and self._crash:
                entry.status, entry.note = FAILED, self._crash
            elif entry.status == DONE:
                self._standings.trained[name] = self._reopened(name)
            elif not (entry.status == FAILED and self._crash):
                del self._board.entries[name]
                continue
            log.info("%s", entry.line())
        self._standings.keep_best()

    def _reopened(self, name: str) -> Trained:
        stored, folder = self._board.trained[name], RunFolder(self._folder.candidates / name).model
        config = portfolio.config_of(self._task, stored["member"], stored["changes"])
        trial, model = self._as_trial(config, name), load_model(folder, config)
        cache = trial.data.cache or self._folder.cache
        if not (scored := before_refit.load(cache, folder, config) if config.refits else model):
            raise UserError(f"{cache}: this cache has lost files. Start afresh with --force.")
        with log_held_back():
            tables = prepare(set_up(plan_of(trial)), cache).valid.tables()
        metrics, valid = stored["metrics"], scored.predictions_on(tables).kept()
        metrics["valid"] = {n: math.nan if s is None else s for n, s in metrics["valid"].items()}
        return Trained(config, Fit(model, metrics, valid, stored["outlines"], folder))

    def _consider(self, candidate: Candidate) -> None:
        entries, seconds = self._board.entries, candidate.seconds_of(self._standings.time_left)
        # One that an earlier command cut short is trained again, if it now gets far more time.
        while (earlier := entries.get(candidate.name)) and earlier.status == DONE and earlier.note:
            if seconds < _WORTH_A_REPEAT * (earlier.seconds or 0) or candidate.seconds == seconds:
                break
            candidate = replace(candidate, name=f"{candidate.name}_again")
        name = candidate.name
        unwanted = candidate.megaflops and not self._limits.pretrained
        if name in entries or unwanted or (candidate.taught and not self._standings.teacher):
            return
        entry = entries[name] = Entry(name, RUNNING)
        self._write_board()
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
        self._write_board()
        log.info("%s", entry.line())
        if entry.status == DONE:
            self._standings.keep_best()
        else:
            self._discard(name)

    def _try(self, candidate: Candidate, entry: Entry) -> None:
        name, survey, standings = candidate.name, self._survey, self._standings
        if standings.time_left < _FEWEST_SECONDS and standings.trained:
            raise Skipped(budgeting.NO_TIME)
        if candidate.megaflops and not portfolio.has_extra():
            raise Skipped("it needs `pip install 'learningmachine[transformers]'`")
        changes = self._changes_for(candidate)
        began, seconds = self._clock.spent, candidate.seconds_of(standings.time_left)
        if candidate.megaflops and self._limits.is_limited:
            seconds = min(seconds, standings.time_left / 2)  # the rest is for its student

        def config() -> Config:
            return portfolio.config_of(self._task, candidate.member, changes)

        def left() -> float:
            return min(began + seconds - self._clock.spent, standings.time_left)

        with at_most(standings.time_left):
            changes += budgeting.at_a_glance(candidate, config(), survey, seconds)
        with fetched(candidate, self._clock), at_most(standings.time_left):
            if budgeting.spans_the_run(config()):
                with log_held_back():
                    trial = self._as_trial(config(), name)
                    changes += budgeting.by_its_pace(trial, survey, left, own=bool(candidate.own))
            stopper = Stopper(left(), standings.time_left, budgeting.scoring_of(config(), survey))
            fit = run.trial(self._as_trial(config(), name), [stopper])
        speed = survey.speed_of(fit.model)
        if "validated_on" in fit.metrics:
            raise UserError(
                "no row can be held out to compare models on. Add rows, or `data.valid`."
            )
        if stopper.has_stopped or (stopper.steps and config().training.max_seconds):
            changes += [f"training.max_steps={stopper.steps}", "training.max_seconds=null"]
        standings.trained[name] = Trained(final := config(), fit)
        stored = {"member": document_from(candidate.member, "").value, "changes": changes}
        self._board.trained[name] = stored | {"metrics": fit.metrics, "outlines": fit.outlines}
        standings.measure(entry, fit, speed)
        entry.seconds, entry.note = round(self._clock.spent - began, 1), _note_on(final)

    def _changes_for(self, candidate: Candidate) -> list[str]:
        keys: dict[str, Any] = {}
        if not candidate.megaflops:  # pruning takes nothing from an encoder
            keys["training.megabytes"] = self._limits.megabytes
        solves = candidate.member["training"].get("solver") is not None
        if solves and (
            self._limits.is_limited or not candidate.own
        ):  # a teacher must not know valid
            keys["training.solver.refit"] = not self._limits.is_limited
        if candidate.taught and (teacher := self._standings.teacher):
            keys["training.teacher.model"] = teacher.folder.absolute()
        taught = candidate.taught or self._task.training.teacher
        is_few_shot = solves and candidate.member["training"]["solver"].get("few_shot")
        unused = self._task.data.unlabelled and not (
            taught or (is_few_shot and self._fits_unlabelled(candidate))
        )
        return as_overrides(keys) + ["data.unlabelled=null"] * bool(unused)

    def _fits_unlabelled(self, candidate: Candidate) -> bool:
        seconds = candidate.seconds_of(self._standings.time_left)
        return budgeting.seconds_for_unlabelled(candidate, self._task, self._survey) < 0.7 * seconds

    def _as_trial(self, config: Config, name: str) -> Config:
        return run.as_trial(config, self._folder.candidates / name, self._folder.cache)

    def _conclude(self) -> dict[str, Any]:
        task, folder, standings = self._task, self._folder, self._standings
        if not (best := standings.best):
            failed = next((own for own in standings.in_order() if own.status == FAILED), None)
            raise UserError(
                f"No model could be trained. The first to fail was {failed.name}: {failed.note}"
                if failed
                else f"{task.where('auto', 'seconds')}: no model was done in this time. Allow more,"
                " or validate on fewer rows."
            )
        winner = standings.winner()
        folder.finish()
        self._write_board()
        standings.write_config()
        best = best._replace(metrics=best.metrics | standings.leaderboard(winner))
        done = [own.line() for own in standings.in_order(winner) if own.status == DONE]
        log.info("The leaderboard:\n%s", "\n".join([heading(standings.metric), *done]))
        why = ": the config's own model, which none beat beyond noise" * standings.own_model_wins
        log.info("The winner is %s%s. %s trains it.", standings.recipe, why, folder.path / BEST)
        best, scored = concluding.tested(*self._scored(best))
        concluding.conclude(best, scored, task, folder)
        if standings.excess([winner]) > 1:
            log.warning(
                "%s: no model keeps to these limits. The nearest was kept: it takes %.3g MB, and"
                " predicts %.0f rows a second.",
                *(task.where("auto"), winner.megabytes, winner.rows_per_second),
            )
        return best.metrics

    def _scored(self, best: Fit) -> tuple[Fit, Predictions | None]:
        """The winner with its scores on the monitored sets, and its answers on the test rows."""
        data, model, clock = self._task.data, best.model, self._clock
        tables = {
            key: (rows.table for rows in read_labelled(files, data, model.processor))
            for key, files in data.labelled_sets.items()
        }
        seconds = clock.left + _GRACE * clock.seconds - self._standings.seconds_to_report
        try:
            # The survey has said what there is to say of these rows.
            with log_held_back(), at_most(seconds) if data.test or data.monitor else nullcontext():
                best = concluding.monitored(
                    best, {key[1]: own for key, own in tables.items() if key[1:]}
                )
                return best, model.predictions_on(tables["test",]).kept() if data.test else None
        except OutOfTime:
            log.warning("The time is up before the test rows are scored. Run the command `test`.")
            return best, None


def _note_on(config: Config) -> str:
    cfg = config.training
    notes = [f"{cfg.sample:.0%} of the rows"] * (cfg.sample < 1)
    return ", ".join(notes + ([f"{cfg.max_steps:,} steps"] if cfg.max_steps else []))
