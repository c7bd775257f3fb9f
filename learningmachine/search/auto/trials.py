"""Train or reopen one candidate. These functions run in the search's worker process."""

import functools
import importlib
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from learningmachine.config.config import Config
from learningmachine.console import log_held_back
from learningmachine.dataset.builder import KeptSplit
from learningmachine.dataset.dataset import prepare
from learningmachine.dataset.setup import set_up
from learningmachine.errors import UserError, first_line, is_lack_of_memory
from learningmachine.events import Event, Iterated, Progressed, Validated
from learningmachine.files import scratch_folder
from learningmachine.fitters.fit import Fit, ValidatedOn
from learningmachine.fitters.pipeline import TRIAL_ERRORS, as_trial, fit_trial
from learningmachine.model.fitter_choice import choose_fitter
from learningmachine.model.plan import plan_of
from learningmachine.registry import run_plugins
from learningmachine.runs.run import Run, Start
from learningmachine.search.auto import budgets, portfolio
from learningmachine.search.auto.clock import Stopper
from learningmachine.search.auto.downloads import without_the_hub
from learningmachine.search.auto.leaderboard import FAILED, SKIPPED
from learningmachine.search.auto.portfolio import Candidate, Skipped
from learningmachine.search.auto.survey import Survey
from learningmachine.storage.model_folder import StoredPredictor, load_model, megabytes_of
from learningmachine.storage.run_folder import RunFolder
from learningmachine.worker import send_to_parent

_START_BESIDE_IMPORTS = 1.4  # a new process also imports NumPy and this package
_MEGABYTES_LOADED_A_SECOND = 150


class Trained(NamedTuple):
    """A candidate that is done. The weights of its `fit` stay in its `folder`."""

    config: Config
    """The config that gives the same model again."""
    fit: Fit
    folder: Path
    seconds_to_load: float
    seconds_to_restart: float
    """What a new worker would spend on imports before it could load this model."""


class Success(NamedTuple):
    """What a trial gives when its candidate is done."""

    trained: Trained
    changes: list[str]
    """The changes that were made to the candidate's config, spelt as for `--set`."""
    words_per_second: float


class Failure(NamedTuple):
    """The status and the note, for the leaderboard, of a candidate that gave no model."""

    status: str
    note: str


@dataclass(frozen=True)
class Trial:
    """The order to train one candidate. Its times are by `time.monotonic`, which processes share.

    Args:
        task: The config of the search.
        survey: What is known of the data.
        candidate: The model to train.
        changes: The changes to its config, spelt as for `--set`.
        split: Which rows to hold out, once another candidate has settled that.
        validated_by: When its share of the time ends.
        tested_by: When the time for all candidates ends.
        is_first: No model is done yet, so it must learn something however late it is.
        is_downloaded: Its encoders' files are all in the cache.
    """

    task: Config
    survey: Survey
    candidate: Candidate
    changes: list[str]
    split: KeptSplit
    validated_by: float
    tested_by: float
    is_first: bool
    is_downloaded: bool

    def run(self) -> Success | Failure:
        """Train the candidate into its folder, in the time that it has."""
        try:
            with without_the_hub(self.is_downloaded), log_held_back():
                return self._train()
        except Skipped as reason:
            return Failure(SKIPPED, str(reason))
        except TRIAL_ERRORS as error:
            note = "memory ran out" if is_lack_of_memory(error) else first_line(error)
            return Failure(FAILED, note)

    def _train(self) -> Success:
        """Size the candidate to its time, fit it, and store it."""
        candidate, survey, changes = self.candidate, self.survey, list(self.changes)
        config = self._config(changes)
        _import_libraries(config)
        if budgets.spans_the_run(config):
            trial = _as_trial(self.task, config, candidate.name)
            setup = set_up(plan_of(trial)).keeping(self.split)
            changes += budgets.steps_to_fit(
                candidate, setup, survey, self.validated_by, is_first=self.is_first
            )
            config = self._config(changes)
        scoring = budgets.estimate_scoring(config, survey)
        stopper = Stopper(self.validated_by, self.tested_by, scoring, is_first=self.is_first)
        trial = _as_trial(self.task, config, candidate.name)
        run = Run(trial, Start(force=True))
        with run.claimed(can_resume=False):
            run.begin([])
            fit = fit_trial(
                trial, _forward_progress, callbacks=[stopper], split=self.split, quiet=False
            )
            if fit.validated_on is not ValidatedOn.HELD_OUT:
                raise UserError(
                    "no row can be held out to compare models on. Add rows, or `data.valid`."
                )
            run.save(fit)
        if stopper.has_stopped or (stopper.steps and config.training.max_seconds):
            changes += [f"training.max_steps={stopper.steps}", "training.max_seconds=null"]
        trained = _as_trained(self._config(changes), fit, run.model)
        return Success(trained, changes, survey.speed_of(fit.model))

    def _config(self, changes: list[str]) -> Config:
        return portfolio.config_of(self.task, self.candidate.member, changes)


def initialize(plugins: Sequence[Path]) -> None:
    """Load the plugins in a new worker. Unpickling this call imports what a trial needs."""
    run_plugins(plugins)


def _forward_progress(event: Event) -> None:
    """Send the events that hold only plain values to the process of the search."""
    if isinstance(event, Progressed | Iterated | Validated):
        send_to_parent(event)


def reopen(task: Config, name: str, stored: dict[str, Any], split: KeptSplit) -> Trained | None:
    """Return a candidate that an earlier command trained, from what the leaderboard `stored`.

    Return None if the weights that were validated are lost, so that it must be trained again.
    """
    config = portfolio.config_of(task, stored["member"], stored["changes"])
    _import_libraries(config)
    trial = _as_trial(task, config, name)
    folder = RunFolder(trial.output)
    assert trial.data.cache
    with scratch_folder() as scratch:
        if not (validated := folder.validated_model(scratch)):
            return None
        model = load_model(validated, config)
    with log_held_back():
        dataset = prepare(set_up(plan_of(trial)).keeping(split), trial.data.cache)
    scores = {n: math.nan if s is None else s for n, s in stored["metrics"]["valid"].items()}
    fit = Fit(
        model,
        model.predictions_on(dataset.valid.tables()).kept(),
        ValidatedOn.HELD_OUT,
        scores,
        folder.history(),
        stored["outlines"],
        dataset.split,
        weights_before_refit=folder.weights_before_refit() or {},
    )
    return _as_trained(config, fit, folder.model)


def _as_trained(config: Config, fit: Fit, folder: Path) -> Trained:
    """Return a stored candidate in a form that is quick to send to the process of the search."""
    model = replace(fit.model, predictor=StoredPredictor(folder), quantized=None)
    light = replace(fit, model=model, learning_curve=None)
    loading = megabytes_of(folder) / _MEGABYTES_LOADED_A_SECOND
    restarting = _START_BESIDE_IMPORTS * _import_libraries(config)
    return Trained(config, light, folder, loading, restarting)


def _as_trial(task: Config, config: Config, name: str) -> Config:
    folder = RunFolder(task.output)
    return replace(as_trial(config, folder.cache), output=folder.candidates / name)


def _import_libraries(config: Config) -> float:
    """Import the large libraries that a model needs. Return the seconds that they first took."""
    modules = ["torch"] if choose_fitter(config).needs_torch else []
    is_pretrained = any(entry.layer == "Pretrained" for entry in config.architecture)
    if portfolio.has_transformers() and is_pretrained:
        modules.append("transformers.modeling_utils")
    return sum(map(_seconds_to_import, modules))


@functools.cache
def _seconds_to_import(module: str) -> float:
    began = time.monotonic()
    importlib.import_module(module)
    return time.monotonic() - began


def machine_speed(task: Config) -> float:
    """Return millions of operations a second. It is measured anew each time, as loads change."""
    _seconds_to_import("torch")
    from learningmachine.network.devices import select_devices
    from learningmachine.network.predictor import measure_megaflops

    return measure_megaflops(select_devices(task, 1)[0])


def has_gpu(task: Config) -> bool:
    """Return whether torch will train on a GPU."""
    _seconds_to_import("torch")
    from learningmachine.network.devices import select_devices

    return select_devices(task, 1)[0].type != "cpu"
