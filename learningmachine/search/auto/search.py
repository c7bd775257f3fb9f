"""The search itself: try the candidates in turn, and keep the best so far in the run's folder."""

import logging
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from learningmachine.config.config import Config
from learningmachine.config.document import as_overrides, document_from
from learningmachine.dataset.builder import OLD_SPLIT, TEST, KeptSplit
from learningmachine.dataset.findings import with_data_findings, without_data_findings
from learningmachine.dataset.setup import check_before_reading
from learningmachine.errors import LostProcessError, UserError, argument, first_line, located
from learningmachine.events import CandidateEnded, CandidateStarted, Finished, Listener, ignore
from learningmachine.files import remove, remove_drafts
from learningmachine.fitters.fit import Fit
from learningmachine.fitters.gradient.distributed import torchrun_rank
from learningmachine.fitters.pipeline import TRIAL_ERRORS
from learningmachine.model.plan import Plan, plan_of
from learningmachine.runs.run import Run, Start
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
    fingerprint,
    heading,
)
from learningmachine.search.auto.portfolio import Candidate, Skipped
from learningmachine.search.auto.standings import Standings
from learningmachine.search.auto.survey import Survey
from learningmachine.storage.manifest import MANIFEST
from learningmachine.storage.run_folder import BEST
from learningmachine.worker import DeadlineError, Result, Worker

log = logging.getLogger(__name__)

_FEWEST_SECONDS, _WORTH_A_REPEAT = 1.0, 1.5


def search(
    config: Config, start: Start, began: float, devices: int, events: Listener = ignore
) -> dict[str, Any]:
    """Run `auto`, and return what `metrics.json` holds. `began` is by `time.monotonic`."""
    assert config.auto
    with located(config.where("auto")):
        plan = plan_of(config)
        _check_searchable(plan, start, devices)
    check_before_reading(plan)
    run = Run(config, start)
    run.check()
    with Worker(partial(trials.initialize, config.plugins), events) as worker:
        return PortfolioSearch(run, Clock(began, config.auto.seconds), worker, events).run()


def _check_searchable(plan: Plan, start: Start, devices: int) -> None:
    data = plan.config.data
    if devices != 1 or torchrun_rank() is not None:
        raise UserError(
            f"a search runs on one device. Leave {argument('devices')} or torchrun out."
        )
    if isinstance(start.resume, str):
        raise UserError(f"a search has no checkpoints. Pass {argument('resume')} without a name.")
    if plan.retrieves:
        raise UserError("a search has no models for retrieval. Use `template: pretrained`.")
    if data.fold:
        raise UserError("a search cannot be cross-validated. Do that with its best.yaml.")
    if not (data.valid or data.hold_out):
        raise UserError(
            "a search needs rows to validate on. Add `valid`, or let it `hold_out` some."
        )


class PortfolioSearch:
    """One command's search. It keeps the standings and the time, and its `worker` trains.

    All that needs torch runs in the worker, so no candidate can hold this process up or end it.
    """

    def __init__(self, run: Run, clock: Clock, worker: Worker, events: Listener = ignore) -> None:
        assert run.config.auto
        self._task, self._limits, self._clock = run.config, run.config.auto, clock
        self._run, self._worker, self._events = run, worker, events
        self._first_split: KeptSplit = None

    def run(self) -> dict[str, Any]:
        """Search, score the winner on the test rows, and return what `metrics.json` holds."""
        with self._run.claimed(can_resume=True):
            self._begin()
            try:
                self._reopen_candidates()
                facts = self._survey.facts(self._task)
                for candidate in portfolio.candidates(self._task, facts, self._has_gpu):
                    self._consider(candidate)
            except KeyboardInterrupt:
                kept = f"The best model so far is in {self._run.model}"
                log.info(
                    f"%s. The same command with {argument('resume')}, and no {argument('force')},"
                    " goes on.",
                    kept if self._standings.best else "No model is done yet",
                )
                raise
            return self._finish()

    def _begin(self) -> None:
        """Survey the data, and clear the folder or take up the leaderboard of an earlier search."""
        run = self._run
        earlier = Leaderboard.read(run) if run.start.resume else None
        if run.start.resume and not earlier:
            raise UserError(
                f"{run.path}: there is no search to resume. Start one with {argument('force')}."
            )
        if is_old := bool(earlier and earlier.has_old_split):
            self._task, self._first_split = without_data_findings(self._task), OLD_SPLIT
        else:
            self._task = with_data_findings(self._task)
        self._survey, settled = Survey.of(self._task), fingerprint(self._task, is_old=is_old)
        if earlier and earlier.settled != settled:
            raise UserError(
                f"{run.path}: this search was of other rows, models or limits, so it cannot be"
                f" resumed. Change them back, or start afresh with {argument('force')}."
            )
        if earlier:
            run.resume_search(replacing=earlier.replacing)
        else:
            run.begin([])
            for candidate in run.candidates.glob("*"):
                self._discard(candidate.name)
        self._board = earlier or Leaderboard(settled, run.is_replacing)
        self._standings = Standings(
            self._task, self._survey, self._board.entries, run, self._clock, self._events
        )
        self._write_board()
        log.info("Trying models for %g s. Scores are on the validation rows.", self._clock.seconds)
        log.info("%s", heading(self._standings.metric))

    def _write_board(self) -> None:
        self._board.replacing = self._run.is_replacing
        self._board.write(self._run)

    def _discard(self, name: str) -> None:
        if (self._run.candidates / name / MANIFEST).exists():  # or else no run wrote it
            remove(self._run.candidates / name)

    def _reopen_candidates(self) -> None:
        """Open the candidates that an earlier command trained. The others get another turn."""
        for name, entry in list(self._board.entries.items()):
            trained = None
            if entry.status == DONE:
                stored, split = self._board.trained[name], self._split
                trained = self._worker.call(partial(trials.reopen, self._task, name, stored, split))
            if trained:
                self._standings.trained[name] = trained
                log.info("%s", entry.line())
            else:
                del self._board.entries[name]
        self._standings.keep_best()

    @property
    def _split(self) -> KeptSplit:
        """The split that the next candidate must keep, once one is settled."""
        return self._standings.split or self._first_split

    def _has_time(self, seconds: float) -> bool:
        """Return whether `seconds` are left. Until a model is done, there is no deadline."""
        return not self._standings.trained or self._standings.time_left >= seconds

    def _call_in_time(self, function: Callable[[], Result]) -> Result:
        """Call a function in the worker, which is killed when the time for candidates is up."""
        return self._worker.call(function, is_late=lambda: not self._has_time(0))

    def _has_gpu(self) -> bool:
        ask = partial(trials.has_gpu, self._task)
        try:
            return self._has_time(_FEWEST_SECONDS) and self._call_in_time(ask)
        except (DeadlineError, ModuleNotFoundError, *TRIAL_ERRORS):
            return False  # the candidates that need torch each report what is wrong

    def _consider(self, candidate: Candidate) -> None:
        """Train a candidate unless it is done or unwanted, and record the outcome."""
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
        self._events(CandidateStarted(name))
        try:
            self._train_candidate(candidate, entry)
        except Skipped as reason:
            entry.status, entry.note = SKIPPED, str(reason)
        except DeadlineError:
            entry.status, entry.note = SKIPPED, "the time ran out before it had ended"
        except ModuleNotFoundError as error:
            entry.status, entry.note = SKIPPED, f"it needs `pip install {error.name}`"
        except TRIAL_ERRORS as error:  # a lost process is one of them
            entry.status, entry.note = FAILED, first_line(error)
        self._write_board()
        log.info("%s", entry.line())
        self._events(CandidateEnded(name, entry.status, entry.score))
        if entry.status == DONE:
            self._standings.keep_best()
        else:
            self._discard(name)
            remove_drafts(self._run.cache)

    def _train_candidate(self, candidate: Candidate, entry: Entry) -> None:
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
            "metrics": fit.validation_metrics(),
            "outlines": fit.outlines,
        }
        self._standings.measure(entry, fit, outcome.trained.folder, outcome.words_per_second)
        entry.seconds, entry.note = round(self._clock.spent - began, 1), _note_on(config)

    def _trial_of(self, candidate: Candidate) -> trials.Trial:
        """Return the order to train a candidate in its share of the time, or raise `Skipped`."""
        task, survey, standings = self._task, self._survey, self._standings
        if not self._has_time(_FEWEST_SECONDS):
            raise Skipped(budgets.NO_TIME)
        began, seconds = self._clock.spent, candidate.seconds_of(standings.time_left)
        is_first, speed = not standings.trained, 0.0
        if candidate.megaflops:
            if not portfolio.has_transformers():
                raise Skipped("it needs `pip install 'learningmachine[transformers]'`")
            if self._limits.is_limited:
                seconds = min(seconds, standings.time_left / 2)  # the rest is for its student
            if seconds < 2 * candidate.seconds_to_load:
                raise Skipped(budgets.NO_TIME)
            speed = self._call_in_time(partial(trials.machine_speed, task))
        changes = self._changes_for(candidate, speed)
        config = portfolio.config_of(task, candidate.member, changes)
        changes += budgets.sample_to_fit(
            candidate, config, survey, seconds, speed, is_first=is_first
        )
        is_downloaded = download(candidate, self._clock)
        now, left = time.monotonic(), standings.time_left
        return trials.Trial(
            *(task, replace(survey, test_sets={}), candidate, changes),
            split=self._split,
            validated_by=now + min(began + seconds - self._clock.spent, left),
            tested_by=now + left,
            is_first=is_first,
            is_downloaded=is_downloaded,
        )

    def _changes_for(self, candidate: Candidate, machine_speed: float) -> list[str]:
        """Return the overrides that suit a candidate to the search's limits, teacher and data."""
        keys: dict[str, Any] = {}
        if not candidate.megaflops:  # pruning takes nothing from an encoder
            keys["training.megabytes"] = self._limits.megabytes
        solves = candidate.member["training"].get("solver") is not None
        if solves and (self._limits.is_limited or not candidate.own):
            # Under limits the model may become a teacher, which must not learn the validation rows.
            keys["training.solver.refit"] = not self._limits.is_limited
        if candidate.taught and (teacher := self._standings.teacher):
            keys["training.teacher.model"] = teacher.absolute()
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

    def _finish(self) -> dict[str, Any]:
        """Name the winner, and end the run with it."""
        task, run, standings = self._task, self._run, self._standings
        if not (best := standings.best):
            first = standings.in_order()[0]
            raise UserError(f"No model could be trained. The first was {first.name}: {first.note}")
        timing = partial(self._survey.speed_of_stored, run.model, task)
        winner = standings.winner(partial(self._call_with_winner, timing))
        done = [entry.line() for entry in standings.in_order(winner) if entry.status == DONE]
        log.info("The leaderboard:\n%s", "\n".join([heading(standings.metric), *done]))
        why = ": the config's own model, which none beat beyond noise"
        recipe = standings.recipe + why if standings.own_model_wins else standings.recipe
        log.info("The winner is %s. %s trains it.", recipe, run.path / BEST)
        best = replace(best, further_metrics=standings.leaderboard(winner))
        metrics = run.finish(self._add_further_sets(best))
        self._write_board()
        standings.write_config()
        if standings.excess([winner]) > 1:
            log.warning(
                "%s: no model keeps to these limits. The nearest was kept: it takes %.3g MB, and"
                " predicts %.0f rows a second.",
                *(task.where("auto"), winner.megabytes, winner.rows_per_second),
            )
        self._events(Finished(metrics))
        return metrics

    def _call_with_winner(self, function: Callable[[], Result]) -> Result:
        """Call a function that loads the winner: in the worker if that takes torch, else here."""
        if not self._standings.needs_torch:
            return function()
        try:
            return self._worker.call(function)
        except LostProcessError as error:
            raise LostProcessError(
                f"the winner could not be run: {error}. The same command with {argument('resume')}"
                " goes on."
            ) from None

    def _add_further_sets(self, winner: Fit) -> Fit:
        """Add the winner's predictions for the test and monitored rows, as far as time allows."""
        if not self._survey.test_rows:
            return winner
        timing = self._standings.test_ends_at, self._standings.seconds_a_test_row
        arguments = self._run.model, self._task, self._survey.test_sets, *timing
        predict = partial(evaluation.predict_further_sets, *arguments)
        predictions, notes = self._call_with_winner(predict)
        return replace(
            winner,
            test=predictions.pop(TEST, None),
            monitored={name: rows for (_, name), rows in predictions.items()},
            further_metrics={**winner.further_metrics, **notes},
        )


def _note_on(config: Config) -> str:
    """Return the leaderboard's note on a config that was cut to a sample or to fewer steps."""
    cfg = config.training
    notes = [f"{cfg.sample:.0%} of the rows"] if cfg.sample < 1 else []
    return ", ".join(notes + ([f"{cfg.max_steps:,} steps"] if cfg.max_steps else []))
