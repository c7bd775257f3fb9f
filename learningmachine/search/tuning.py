"""Search for a config's best settings, on validation rows alone."""

import json
import logging
import math
import time
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from urllib.parse import quote

from filelock import FileLock

from learningmachine.config.blends import without_template
from learningmachine.config.config import Config, as_plain
from learningmachine.config.loader import load_config
from learningmachine.config.sections import TuneSection
from learningmachine.config.writer import config_text
from learningmachine.dataset.dataset import prepare
from learningmachine.dataset.findings import plan_with_findings
from learningmachine.dataset.setup import check_before_reading, set_up
from learningmachine.errors import UserError, argument, import_extra
from learningmachine.events import CandidateEnded, CandidateStarted, Listener, ignore
from learningmachine.files import drafts_in, locked, remove, scratch_folder
from learningmachine.fitters.callbacks import Callback, Run
from learningmachine.fitters.gradient.early_stopping import EarlyStopping
from learningmachine.fitters.pipeline import TRIAL_ERRORS, as_trial, fit_trial
from learningmachine.model.plan import plan_of
from learningmachine.permissions import as_private_as
from learningmachine.search.space import check_space, space_of, suggest_changes
from learningmachine.storage.manifest import Manifest
from learningmachine.storage.outputs import check_folder
from learningmachine.storage.row_sources import sources_of_training
from learningmachine.storage.run_folder import BEST

log = logging.getLogger(__name__)

_STUDY = "study.db"
_USUAL_TRIALS, _RANDOM_TRIALS, _UNPRUNED_TRIALS = 20, 6, 3


class _Pruner(Callback):
    """Ends a trial that is behind the earlier ones, or past the deadline."""

    def __init__(self, trial: Any, metric: str, deadline: float) -> None:
        self._trial, self._metric, self._deadline = trial, metric, deadline
        self.validations, self.pruned = 0, False

    def on_batch(self, run: Run) -> None:
        if time.monotonic() > self._deadline:
            self.pruned = True
            run.stop()

    def on_validation(self, run: Run) -> None:
        self.validations += 1
        self._trial.report(run.valid[self._metric], self.validations)
        if self._trial.should_prune():
            self.pruned = True
            run.stop()


class Search:
    """A study in the folder `tune` of a config's run, which several processes can share."""

    def __init__(
        self, path: Path, overrides: Sequence[str], *, force: bool, events: Listener = ignore
    ) -> None:
        self._events = events
        self._optuna = import_extra("optuna", "tune", "`tune`")
        self._optuna.logging.set_verbosity(logging.ERROR)
        self._path, self._overrides = path, list(overrides)
        self._config = config = self._load([])
        self._budget = TuneSection(**config.document.value.get("tune") or {})
        self._deadline = time.monotonic() + (self._budget.seconds or math.inf)
        self._folder, self._space = config.output / "tune", space_of(config)
        check_space(self._space, config, self._load)
        check_folder(self._folder, flag=argument("output"))
        self._manifest, self._force = Manifest(self._folder), force
        self._manifest.refuse_others([_STUDY, BEST])
        if (self._folder / BEST).exists() and path.samefile(self._folder / BEST):
            raise UserError(f"{path}: the search would replace its own config. Tune a copy of it.")
        plan = plan_of(self._trial_config([]))
        check_before_reading(plan)
        plan = plan_with_findings(plan)  # as in a trial, which must find this cache
        baseline, setup = plan.config, set_up(plan)
        self._sources = sources_of_training(baseline)
        with as_private_as(self._sources):
            dataset = prepare(setup, baseline.data.cache or self._folder)
        if not plan.fitter.learns_rows or not len(dataset.train.sizes):
            raise UserError(
                f"{config.where()}: this model learns from no row, and needs no `tune`."
            )
        if not (dataset.holds_out or plan.fitter.folds):
            raise UserError(
                f"{config.where('data')}: a search needs rows to validate on. Add `valid`, or let"
                " it `hold_out` some."
            )
        self._stopping, self._is_first = EarlyStopping.of(baseline, dataset), True
        digests = list(setup.digests.values())
        self._settled = json.dumps([baseline.as_json(), digests, as_plain(self._space)])

    def run(self) -> dict[str, Any]:
        """Run trials until a budget is spent, and return a summary with the best."""
        with as_private_as(self._sources), ExitStack() as stack:
            with FileLock(self._folder / ".lock"):
                if self._force:
                    self._remove_study()
                # For as long as it lives, a worker holds the lock of a folder of its own.
                stack.enter_context(scratch_folder(self._folder))
                self._study = self._open_study(stack)
            return self._search()

    def _search(self) -> dict[str, Any]:
        wanted = self._budget.trials or (math.inf if self._budget.seconds else _USUAL_TRIALS)
        while len(self._ended_trials()) < wanted and time.monotonic() < self._deadline:
            self._run_trial(self._study.ask())
        states = [trial.state.name.lower() for trial in self._ended_trials()]
        if not (complete := [t for t in self._ended_trials() if t.state.name == "COMPLETE"]):
            raise UserError("No trial came to its end. Fix what the log names, or allow more time.")
        best = self._study.best_trial
        return {
            "trials": {state: states.count(state) for state in ("complete", "pruned", "fail")},
            "metric": self._stopping.metric,
            "as_given": next((t.value for t in complete if not t.user_attrs["changes"]), None),
            "best": best.value,
            "changes": best.user_attrs["changes"],
            "config": str(self._write_best()),
        }

    def _load(self, changes: list[str]) -> Config:
        return load_config(self._path, [*self._overrides, *changes])

    def _trial_config(self, changes: list[str]) -> Config:
        config = self._load([*changes, "data.fold=null"])
        return as_trial(config, self._folder / "cache")

    def _remove_study(self) -> None:
        refusal = (
            f"{self._folder}: another worker is at this study. End it, or leave"
            f" {argument('force')} out."
        )
        for scratch in filter(Path.is_dir, drafts_in(self._folder)):
            with locked(scratch, refusal):
                pass
            remove(scratch)
        self._manifest.remove(_STUDY, BEST)

    def _open_study(self, stack: ExitStack) -> Any:
        optuna, file, settled = self._optuna, self._manifest.claim(_STUDY), self._settled
        patient = {"connect_args": {"timeout": 60}}
        storage = optuna.storages.RDBStorage(f"sqlite:///{quote(str(file))}", engine_kwargs=patient)
        stack.callback(storage.engine.dispose)
        study = optuna.create_study(
            storage=storage,
            study_name="tune",
            direction="maximize" if self._stopping.higher_is_better else "minimize",
            pruner=optuna.pruners.MedianPruner(_UNPRUNED_TRIALS, n_warmup_steps=2),
            load_if_exists=True,
        )
        if study.user_attrs.get("settled", settled) != settled:
            raise UserError(
                f"{file}: this study is of another config, data or space. Pass {argument('force')}"
                f" to replace it, or choose another folder with {argument('output')}."
            )
        study.set_user_attr("settled", settled)
        return study

    def _ended_trials(self) -> list[Any]:
        """Return the finished trials. A trial whose process was killed never finishes."""
        trials = self._study.get_trials(deepcopy=False)
        return [trial for trial in trials if trial.state.is_finished()]

    def _run_trial(self, trial: Any) -> None:
        """Fit and score a trial. The first is the unchanged config, so the best is never worse."""
        states, seed = self._optuna.trial.TrialState, self._config.training.seed + trial.number
        sampler = self._optuna.samplers.TPESampler
        self._study.sampler = sampler(n_startup_trials=_RANDOM_TRIALS, seed=seed % 2**32)
        ended = (t for t in self._ended_trials() if t.state != states.PRUNED)
        as_given = self._is_first and all(t.user_attrs["changes"] for t in ended)
        changes, self._is_first = [] if as_given else suggest_changes(trial, self._space), False
        trial.set_user_attr("changes", changes)
        pruner = _Pruner(trial, self._stopping.metric, self._deadline)
        name = f"Trial {trial.number} ({' '.join(changes) or 'the config as given'})"
        self._events(CandidateStarted(name))
        try:
            fit = fit_trial(self._trial_config(changes), self._events, callbacks=[pruner])
            score = fit.scores[self._stopping.metric]
            if math.isnan(score):
                raise UserError("its score is undefined.")
        except TRIAL_ERRORS as error:
            log.warning("%s failed: %s", name, error)
            self._study.tell(trial, state=states.FAIL)
            self._events(CandidateEnded(name, "failed"))
            return
        self._events(CandidateEnded(name, "pruned" if pruner.pruned else "done", score))
        suffix = ", pruned" if pruner.pruned else ""
        log.info("%s: %s %.4f%s", name, self._stopping.metric, score, suffix)
        if pruner.pruned:
            self._study.tell(trial, state=states.PRUNED)
        else:
            self._study.tell(trial, score)
            self._write_best()

    def _write_best(self) -> Path:
        path = self._folder / BEST
        with FileLock(self._folder / ".lock"):
            best = self._study.best_trial
            keys = without_template(self._load(best.user_attrs["changes"]))
            note = f"Trial {best.number}: {self._stopping.metric} {best.value:.4f} on validation."
            self._manifest.write_text(BEST, config_text(keys, path, {(): [note]}))
        return path
