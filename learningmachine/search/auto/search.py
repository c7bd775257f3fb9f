"""The search itself: train the candidates, and keep the best so far in the run's folder."""

import logging
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from learningmachine import user_cache
from learningmachine.config.config import Config
from learningmachine.config.document import as_overrides, document_from
from learningmachine.config.templates import facts_of
from learningmachine.dataset.builder import OLD_SPLIT, TEST, KeptSplit
from learningmachine.dataset.findings import with_data_findings, without_data_findings
from learningmachine.dataset.setup import check_before_reading
from learningmachine.encoders.precision import has_cuda_driver
from learningmachine.errors import LostProcessError, UserError, argument, first_line, located
from learningmachine.events import (
    CandidateEnded,
    CandidateStarted,
    Finished,
    Listener,
    SearchStarted,
    ignore,
)
from learningmachine.files import remove, remove_drafts, remove_if_empty
from learningmachine.fitters.fit import Fit
from learningmachine.fitters.gradient.distributed import torchrun_rank
from learningmachine.fitters.pipeline import TRIAL_ERRORS
from learningmachine.model.plan import Plan, plan_of
from learningmachine.runs.run import RunWriter, Start
from learningmachine.search.auto import evaluation, portfolio, trials
from learningmachine.search.auto.clock import Clock
from learningmachine.search.auto.costs import Costs, Pace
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
from learningmachine.search.auto.planner import NO_TIME, Planner, Turn
from learningmachine.search.auto.portfolio import Skipped
from learningmachine.search.auto.standings import Standings
from learningmachine.search.auto.survey import Survey
from learningmachine.storage.manifest import MANIFEST
from learningmachine.storage.run_folder import BEST
from learningmachine.worker import DeadlineError, Result, Worker

log = logging.getLogger(__name__)

_SHARE_FOR_UNLABELLED = 0.7


def search(
    config: Config, start: Start, began: float, devices: int, events: Listener = ignore
) -> dict[str, Any]:
    """Run `auto`, and return what `metrics.json` holds. `began` is by `time.monotonic`."""
    assert config.auto
    with located(config.where("auto")):
        plan = plan_of(config)
        _check_searchable(plan, start, devices)
    check_before_reading(plan)
    run = RunWriter(config, start)
    run.check()
    # Candidates build on each other's encoded rows, so without the user's cache the run has one.
    in_the_run = {user_cache.FOLDER: str(run.cache.absolute()), user_cache.MEGABYTES: ""}
    needs_a_cache = config.auto.pretrained and not user_cache.is_writable()
    is_linear = "linear_targets" in facts_of(config.document.value)
    initialize = partial(
        trials.initialize, config.plugins, imports_torch=plan.fitter.needs_torch and not is_linear
    )
    with Worker(initialize, events, variables=in_the_run if needs_a_cache else {}) as worker:
        return PortfolioSearch(run, Clock(began, config.auto.seconds), worker, events).run()


def _check_searchable(plan: Plan, start: Start, devices: int) -> None:
    data = plan.config.data
    if devices != 1 or torchrun_rank() is not None:
        raise UserError(
            f"a search runs on one device. Leave {argument('devices')} or torchrun out."
        )
    if isinstance(start.resume, str):
        raise UserError(f"a search has no checkpoints. Pass {argument('resume')} without a name.")
    if not data.train:
        raise UserError(
            "a search needs pairs to compare its models on. Add `data.train`, or leave `auto` out"
            " and write `template: pretrained`."
        )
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

    def __init__(
        self, run: RunWriter, clock: Clock, worker: Worker, events: Listener = ignore
    ) -> None:
        assert run.config.auto
        self._task, self._limits, self._clock = run.config, run.config.auto, clock
        self._run, self._worker, self._events = run, worker, events
        self._first_split: KeptSplit = None
        self._set_aside = run.candidates / "earlier"

    def run(self) -> dict[str, Any]:
        """Search, score the winner on the test rows, and return what `metrics.json` holds."""
        with self._run.claimed(can_resume=True):
            self._begin()
            try:
                self._reopen_candidates()
                self._take_turns()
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
        run, seconds_to_start = self._run, self._clock.spent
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
            self._clear_candidates()
        self._board = earlier or Leaderboard(settled, run.is_replacing)
        self._standings = Standings(
            self._task,
            self._survey,
            self._board.entries,
            run,
            self._clock,
            self._events,
            seconds_to_start,
        )
        self._write_board()
        rows = "agreement with the LLM, " if self._task.validates_by_agreement else ""
        seconds = self._clock.seconds
        log.info("Trying models for %g s. Scores are %son the validation rows.", seconds, rows)
        log.info("%s", heading(self._standings.metric))
        self._events(SearchStarted(self._standings.metric, self._stop))

    def _stop(self) -> None:
        """Give up the time for candidates, and keep that for testing the winner."""
        self._clock.seconds -= max(0, self._standings.time_left)

    def _write_board(self) -> None:
        self._board.replacing = self._run.is_replacing
        self._board.write(self._run)

    def _clear_candidates(self) -> None:
        """Make room for new candidates. Those of a run that is replaced are kept until the end."""
        # Once some are set aside, the others are those of a replacement that never ended.
        keeps_them = self._run.is_replacing and not _runs_in(self._set_aside)
        for folder in _runs_in(self._run.candidates):
            if keeps_them:
                self._set_aside.mkdir(exist_ok=True)
                folder.rename(self._set_aside / folder.name)
            else:
                remove(folder)
        if _runs_in(self._set_aside):
            log.info(
                "An earlier search's candidates are in %s until this one ends.", self._set_aside
            )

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

    def _call_in_time(self, function: Callable[[], Result]) -> Result:
        """Call a function in the worker. Once a model is done, it is killed when the time is up."""
        standings = self._standings
        return self._worker.call(
            function, lambda: bool(standings.trained) and standings.time_left < 0
        )

    def _take_turns(self) -> None:
        """Train candidates until none suits the time that is left, and list the others."""
        task, entries = self._task, self._board.entries
        candidates = portfolio.candidates(task, self._survey.facts(task), self._has_gpu)
        planner = Planner(
            task, candidates, self._survey, self._standings, entries, self._time_encoder
        )
        while turn := planner.next_turn():
            self._take(turn, planner)
        for name, reason in planner.passed_over.items():
            if name not in entries:
                self._record(entries.setdefault(name, Entry(name, SKIPPED, reason)))
        self._write_board()

    def _has_gpu(self) -> bool:
        if self._task.training.device in ("auto", "cpu") and not has_cuda_driver():
            return False
        try:
            return self._call_in_time(partial(trials.has_gpu, self._task))
        except (DeadlineError, ModuleNotFoundError, *TRIAL_ERRORS):
            return False  # the candidates that need torch each report what is wrong

    def _time_encoder(self, costs: Costs) -> Pace:
        """Have the worker time a candidate's encoder, or raise `Skipped`."""
        survey, is_downloaded = (
            replace(self._survey, test_sets={}),
            download(costs.candidate, self._clock),
        )
        timing = partial(
            trials.time_encoder, self._task, costs.model, survey, is_downloaded=is_downloaded
        )
        try:
            outcome = self._call_in_time(timing)
        except DeadlineError:
            raise Skipped(NO_TIME) from None
        except (ModuleNotFoundError, *TRIAL_ERRORS) as error:
            raise Skipped(first_line(error)) from None
        if isinstance(outcome, trials.Failure):
            raise Skipped(outcome.note)
        return outcome

    def _take(self, turn: Turn, planner: Planner) -> None:
        """Train a turn's candidate, and record the outcome."""
        name = turn.costs.candidate.name
        entry = self._board.entries[name] = Entry(name, RUNNING)
        self._events(CandidateStarted(name))
        try:
            self._train_candidate(turn, entry, planner)
        except Skipped as reason:
            entry.status, entry.note = SKIPPED, str(reason)
        except DeadlineError:
            entry.status, entry.note = SKIPPED, "the time ran out before it had ended"
        except ModuleNotFoundError as error:
            entry.status, entry.note = SKIPPED, f"it needs `pip install {error.name}`"
        except TRIAL_ERRORS as error:  # a lost process is one of them
            entry.status, entry.note = FAILED, first_line(error)
        self._write_board()
        self._record(entry)
        if entry.status == DONE:
            self._standings.keep_best()
        else:
            if (folder := self._run.candidates / name) in _runs_in(self._run.candidates):
                remove(folder)
            remove_drafts(self._run.cache)

    def _record(self, entry: Entry) -> None:
        log.info("%s", entry.line())
        self._events(CandidateEnded(entry.name, entry.status, entry.score))

    def _train_candidate(self, turn: Turn, entry: Entry, planner: Planner) -> None:
        """Have the worker train a candidate, and fill in its entry."""
        candidate, standings = turn.costs.candidate, self._standings
        is_downloaded = download(candidate, self._clock)
        began, now, left = self._clock.spent, time.monotonic(), standings.time_left
        trial = trials.Trial(
            self._task,
            replace(turn.costs, survey=replace(self._survey, test_sets={})),
            self._changes_for(turn),
            turn.leads_to,
            split=self._split,
            validated_by=now + min(turn.seconds, left),
            tested_by=now + left,
            is_first=not standings.trained,
            is_downloaded=is_downloaded,
        )
        outcome = self._call_in_time(trial.run)
        if isinstance(outcome, trials.Failure):
            entry.status, entry.note = outcome
            return
        config, fit = outcome.trained.config, outcome.trained.fit
        standings.trained[entry.name] = outcome.trained
        self._board.trained[entry.name] = {
            "member": document_from(candidate.member, "").value,
            "changes": outcome.changes,
            "metrics": fit.validation_metrics(),
            "outlines": fit.outlines,
        }
        standings.measure(entry, fit, outcome.trained.folder, outcome.words_per_second)
        entry.seconds, entry.note = round(self._clock.spent - began, 1), _note_on(config)
        planner.pace = outcome.pace or planner.pace
        if turn.leads_to and config.training.sample == 1:
            planner.encoded.add(turn.leads_to.name)

    def _changes_for(self, turn: Turn) -> list[str]:
        """Return the overrides that suit a candidate to the search's limits, teacher and data."""
        candidate, solver = turn.costs.candidate, turn.costs.config.training.solver
        keys: dict[str, Any] = {}
        if not candidate.has_costs:  # pruning takes nothing from an encoder
            keys["training.megabytes"] = self._limits.megabytes
        if solver and (self._limits.is_limited or not candidate.own):
            # Under limits the model may become a teacher, which must not learn the validation rows.
            keys["training.solver.refit"] = not self._limits.is_limited
        if candidate.taught and (teacher := self._standings.teacher):
            keys["training.teacher.model"] = teacher.absolute()
        needed = turn.costs.needed(1) + turn.costs.seconds_a_frozen_word * self._survey.unlabelled
        has_time = candidate.own or needed < _SHARE_FOR_UNLABELLED * turn.seconds
        is_taught = candidate.taught or self._task.has_teacher
        unused = self._task.data.unlabelled and not (
            is_taught or (solver and solver.few_shot and has_time)
        )
        return as_overrides(keys) + (["data.unlabelled=null"] if unused else [])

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
        for folder in _runs_in(self._set_aside):
            remove(folder)
        remove_if_empty(self._set_aside)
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
        timing = self._standings.test_ends_at, self._standings.seconds_to_report_a_row
        arguments = self._run.model, self._task, self._survey.test_sets, *timing
        predict = partial(evaluation.predict_further_sets, *arguments)
        predictions, notes = self._call_with_winner(predict)
        return replace(
            winner,
            test=predictions.pop(TEST, None),
            monitored={name: rows for (_, name), rows in predictions.items()},
            further_metrics={**winner.further_metrics, **notes},
        )


def _runs_in(folder: Path) -> list[Path]:
    """Return the folders within this one that a run wrote, and none of the user's."""
    return [manifest.parent for manifest in folder.glob(f"*/{MANIFEST}")]


def _note_on(config: Config) -> str:
    """Return the leaderboard's note on a config that was cut to a sample or to fewer steps."""
    cfg = config.training
    notes = [f"{cfg.sample:.0%} of the rows"] if cfg.sample < 1 else []
    return ", ".join(notes + ([f"{cfg.max_steps:,} steps"] if cfg.max_steps else []))
