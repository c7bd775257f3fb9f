"""The search itself: try the candidates in turn, and keep the best so far in the run's folder."""

import hashlib
import json
import logging
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from learningmachine.config.config import Config, as_plain
from learningmachine.config.document import as_overrides, document_from
from learningmachine.data.tables.reader import files_of
from learningmachine.dataset.findings import with_data_findings
from learningmachine.errors import LostProcessError, UserError, first_line
from learningmachine.files import digest_of, remove, remove_drafts
from learningmachine.fitters.fit import Fit
from learningmachine.model.scores import Predictions
from learningmachine.runs import assessment
from learningmachine.runs import training as run
from learningmachine.search.auto import budgets, evaluation, portfolio, trials
from learningmachine.search.auto.clock import Clock
from learningmachine.search.auto.downloads import download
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
from learningmachine.search.auto.standings import Standings
from learningmachine.search.auto.survey import Survey
from learningmachine.storage.manifest import MANIFEST
from learningmachine.storage.run_folder import BEST, RunFolder
from learningmachine.worker import DeadlineError, Result, Worker

log = logging.getLogger(__name__)

_FEWEST_SECONDS, _WORTH_A_REPEAT = 1.0, 1.5


class PortfolioSearch:
    """One command's search. It keeps the standings and the time, and its `worker` trains.

    All that needs torch runs in the worker, so no candidate can hold this process up or end it.
    """

    def __init__(self, task: Config, start: run.Start, clock: Clock, worker: Worker) -> None:
        assert task.auto
        self._task, self._limits, self._start, self._clock = task, task.auto, start, clock
        self._folder, self._worker = RunFolder(task.output, start.log), worker

    def run(self) -> dict[str, Any]:
        """Search, score the winner on the test rows, and return what `metrics.json` holds."""
        with self._folder.claimed():
            self._begin()
            try:
                self._take_up()
                facts = self._survey.facts(self._task)
                for candidate in portfolio.candidates(self._task, facts, self._has_gpu):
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
        folder, resumed = self._folder, self._start.resume
        if not (self._start.force or resumed):
            folder.refuse_if_used(
                "Pass --resume to go on with it or --force to replace it, or choose another folder"
                " with --output."
            )
        earlier = Leaderboard.read(folder) if resumed else None
        if resumed and not earlier:
            raise UserError(f"{folder.path}: there is no search to resume. Start one with --force.")
        self._task = with_data_findings(self._task)
        self._survey, settled = Survey.of(self._task), self._settled()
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
        self._board.replacing = self._folder.is_replacing
        self._board.write(self._folder)

    def _discard(self, name: str) -> None:
        if (self._folder.candidates / name / MANIFEST).exists():  # or else no run wrote it
            remove(self._folder.candidates / name)

    def _take_up(self) -> None:
        """Open what an earlier command trained. The others get another turn."""
        for name, entry in list(self._board.entries.items()):
            if entry.status == DONE:
                stored, split = self._board.trained[name], self._standings.split
                reopen = partial(trials.reopen, self._task, name, stored, split)
                self._standings.trained[name] = self._worker.call(reopen)
                log.info("%s", entry.line())
            else:
                del self._board.entries[name]
        self._standings.keep_best()

    def _has_time(self, seconds: float) -> bool:
        """Return whether so many seconds are left. Until a model is done, there is no deadline."""
        return not self._standings.trained or self._standings.time_left >= seconds

    def _call_in_time(self, function: Callable[[], Result]) -> Result:
        """Call a function in the worker, which is killed when the time for candidates is up."""
        return self._worker.call(function, is_late=lambda: not self._has_time(0))

    def _has_gpu(self) -> bool:
        ask = partial(trials.has_gpu, self._task)
        try:
            return self._has_time(_FEWEST_SECONDS) and self._call_in_time(ask)
        except (DeadlineError, ModuleNotFoundError, *run.FAILURES):
            return False  # the candidates that need torch each report what is wrong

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
        try:
            self._try(candidate, entry)
        except Skipped as reason:
            entry.status, entry.note = SKIPPED, str(reason)
        except DeadlineError:
            entry.status, entry.note = SKIPPED, "the time ran out before it had ended"
        except ModuleNotFoundError as error:
            entry.status, entry.note = SKIPPED, f"it needs `pip install {error.name}`"
        except run.FAILURES as error:  # a lost process is one of them
            entry.status, entry.note = FAILED, first_line(error)
        self._write_board()
        log.info("%s", entry.line())
        if entry.status == DONE:
            self._standings.keep_best()
        else:
            self._discard(name)
            remove_drafts(self._folder.cache)

    def _try(self, candidate: Candidate, entry: Entry) -> None:
        """Have the worker train a candidate, and fill in its entry."""
        began = self._clock.spent
        outcome = self._call_in_time(self._trial_of(candidate).run)
        if isinstance(outcome, trials.Failure):
            entry.status, entry.note = outcome
            return
        config, fit = outcome.trained.config, outcome.trained.fit
        self._standings.trained[entry.name] = outcome.trained
        self._board.trained[entry.name] = {
            "member": document_from(candidate.member, "").value,
            "changes": outcome.changes,
            "metrics": fit.metrics,
            "outlines": fit.outlines,
        }
        self._standings.measure(entry, fit, outcome.words_per_second)
        entry.seconds, entry.note = round(self._clock.spent - began, 1), _note_on(config)

    def _trial_of(self, candidate: Candidate) -> trials.Trial:
        """Return the order to train a candidate in its share of the time, or raise `Skipped`."""
        task, survey, standings = self._task, self._survey, self._standings
        if not self._has_time(_FEWEST_SECONDS):
            raise Skipped(budgets.NO_TIME)
        began, seconds = self._clock.spent, candidate.seconds_of(standings.time_left)
        is_first, speed = not standings.trained, 0.0
        if candidate.megaflops:
            if not portfolio.has_extra():
                raise Skipped("it needs `pip install 'learningmachine[transformers]'`")
            if self._limits.is_limited:
                seconds = min(seconds, standings.time_left / 2)  # the rest is for its student
            if seconds < 2 * candidate.seconds_to_load:
                raise Skipped(budgets.NO_TIME)
            speed = self._call_in_time(partial(trials.machine_speed, task))
        changes = self._changes_for(candidate, speed)
        config = portfolio.config_of(task, candidate.member, changes)
        changes += budgets.at_a_glance(candidate, config, survey, seconds, speed, is_first=is_first)
        is_downloaded = download(candidate, self._clock)
        now, left = time.monotonic(), standings.time_left
        return trials.Trial(
            *(task, replace(survey, test_sets={}), candidate, changes),
            split=standings.split,
            validated_by=now + min(began + seconds - self._clock.spent, left),
            tested_by=now + left,
            is_first=is_first,
            is_downloaded=is_downloaded,
        )

    def _changes_for(self, candidate: Candidate, machine_speed: float) -> list[str]:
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
            taught or (is_few_shot and self._fits_unlabelled(candidate, machine_speed))
        )
        return as_overrides(keys) + (["data.unlabelled=null"] if unused else [])

    def _fits_unlabelled(self, candidate: Candidate, machine_speed: float) -> bool:
        if not candidate.megaflops:  # the config's own model, which was given these rows
            return True
        needed = budgets.seconds_for_unlabelled(candidate, self._survey, machine_speed)
        return needed < 0.7 * candidate.seconds_of(self._standings.time_left)

    def _conclude(self) -> dict[str, Any]:
        task, folder, standings = self._task, self._folder, self._standings
        if not (best := standings.best):
            first = standings.in_order()[0]
            raise UserError(f"No model could be trained. The first was {first.name}: {first.note}")
        timing = partial(self._survey.speed_of_stored, best.folder, task)
        winner = standings.winner(partial(self._call_with_the_winner, timing))
        folder.finish()
        self._write_board()
        standings.write_config()
        metrics = best.metrics | standings.leaderboard(winner)
        done = [own.line() for own in standings.in_order(winner) if own.status == DONE]
        log.info("The leaderboard:\n%s", "\n".join([heading(standings.metric), *done]))
        why = ": the config's own model, which none beat beyond noise"
        recipe = standings.recipe + why if standings.own_model_wins else standings.recipe
        log.info("The winner is %s. %s trains it.", recipe, folder.path / BEST)
        best, scored = self._tested(best._replace(metrics=metrics, folder=folder.model))
        assessment.conclude(best, scored, task, folder)
        if standings.excess([winner]) > 1:
            log.warning(
                "%s: no model keeps to these limits. The nearest was kept: it takes %.3g MB, and"
                " predicts %.0f rows a second.",
                *(task.where("auto"), winner.megabytes, winner.rows_per_second),
            )
        return best.metrics

    def _call_with_the_winner(self, function: Callable[[], Result]) -> Result:
        """Call a function that loads the winner: in the worker if that takes torch, else here."""
        if not self._standings.needs_torch:
            return function()
        try:
            return self._worker.call(function)
        except LostProcessError as error:
            raise LostProcessError(
                f"the winner could not be run: {error}. The same command with --resume goes on."
            ) from None

    def _tested(self, best: Fit) -> tuple[Fit, Predictions]:
        """Return the winner with its final scores, and the predictions for its report."""
        standings, test = self._standings, None
        if self._survey.test_rows:
            timing = standings.test_ends_at, standings.seconds_a_test_row
            sets = self._survey.test_sets
            evaluate = partial(evaluation.evaluate, best, self._task, sets, *timing)
            metrics, test = self._call_with_the_winner(evaluate)
            best = best._replace(metrics=metrics)
        return assessment.tested(best, test)


def _note_on(config: Config) -> str:
    cfg = config.training
    notes = [f"{cfg.sample:.0%} of the rows"] if cfg.sample < 1 else []
    return ", ".join(notes + ([f"{cfg.max_steps:,} steps"] if cfg.max_steps else []))
