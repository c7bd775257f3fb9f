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
from learningmachine.data.arrays import Arrays
from learningmachine.data.examples import Batch
from learningmachine.dataset.dataset import prepare, set_up
from learningmachine.dataset.split import Split
from learningmachine.errors import UserError, first_line, is_lack_of_memory
from learningmachine.fitters.fit import Fit
from learningmachine.model.plan import plan_of
from learningmachine.registry import run_plugins
from learningmachine.runs import training as run
from learningmachine.search.auto import budgets, portfolio
from learningmachine.search.auto.clock import Stopper
from learningmachine.search.auto.downloads import without_the_hub
from learningmachine.search.auto.leaderboard import FAILED, SKIPPED
from learningmachine.search.auto.portfolio import Candidate, Skipped
from learningmachine.search.auto.survey import Survey
from learningmachine.storage import before_refit
from learningmachine.storage.model_folder import load_model, megabytes_of
from learningmachine.storage.run_folder import RunFolder

_START_BESIDE_IMPORTS = 1.4  # a new process also imports NumPy and this package
_MEGABYTES_LOADED_A_SECOND = 150


class Trained(NamedTuple):
    """A candidate that is done. The weights of its `fit` are on disk, and not in memory."""

    config: Config
    """It gives the same model again."""
    fit: Fit
    seconds_to_load: float
    seconds_to_restart: float
    """What a new worker would spend on imports before it could load this model."""


class Success(NamedTuple):
    """What a trial gives when its candidate is done."""

    trained: Trained
    changes: list[str]
    """All that were made to its config, spelt as for `--set`."""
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
        changes: To its config, spelt as for `--set`.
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
    split: Split | None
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
        except run.FAILURES as error:
            note = "memory ran out" if is_lack_of_memory(error) else first_line(error)
            return Failure(FAILED, note)

    def _train(self) -> Success:
        candidate, survey, changes = self.candidate, self.survey, list(self.changes)
        config = self._config(changes)
        _import_libraries(config)
        if budgets.spans_the_run(config):
            trial = _as_trial(self.task, config, candidate.name)
            setup = set_up(plan_of(trial)).keeping(self.split)
            changes += budgets.by_its_pace(
                candidate, setup, survey, self.validated_by, is_first=self.is_first
            )
            config = self._config(changes)
        scoring = budgets.scoring_of(config, survey)
        stopper = Stopper(self.validated_by, self.tested_by, scoring, is_first=self.is_first)
        fit = run.trial(_as_trial(self.task, config, candidate.name), [stopper], self.split)
        if "validated_on" in fit.metrics:
            raise UserError(
                "no row can be held out to compare models on. Add rows, or `data.valid`."
            )
        if stopper.has_stopped or (stopper.steps and config.training.max_seconds):
            changes += [f"training.max_steps={stopper.steps}", "training.max_seconds=null"]
        return Success(_trained(self._config(changes), fit), changes, survey.speed_of(fit.model))

    def _config(self, changes: list[str]) -> Config:
        return portfolio.config_of(self.task, self.candidate.member, changes)


def initialize(plugins: Sequence[Path]) -> None:
    """Prepare a new worker. To find this function, it has imported what a trial needs."""
    run_plugins(plugins)


def reopen(task: Config, name: str, stored: dict[str, Any], split: Split | None) -> Trained:
    """Return a candidate that an earlier command trained, from what the leaderboard `stored`."""
    config = portfolio.config_of(task, stored["member"], stored["changes"])
    _import_libraries(config)
    trial = _as_trial(task, config, name)
    folder, cache = RunFolder(trial.output).model, trial.data.cache
    assert cache
    model = load_model(folder, config)
    if not (scored := before_refit.load(cache, folder, config) if config.refits else model):
        raise UserError(f"{cache}: this cache has lost files. Start afresh with --force.")
    with log_held_back():
        data = prepare(set_up(plan_of(trial)).keeping(split), cache)
    metrics, valid = stored["metrics"], scored.predictions_on(data.valid.tables()).kept()
    metrics["valid"] = {n: math.nan if s is None else s for n, s in metrics["valid"].items()}
    return _trained(
        config, Fit(model, metrics, valid, stored["outlines"], folder, split=data.split)
    )


class _OnDisk:
    """Takes the place of a predictor, so that choosing among models needs no torch."""

    def run(self, batch: Batch) -> dict[str, Arrays]:
        raise TypeError("load this model from its folder before it predicts")

    def step(self, target: str, state: Arrays) -> Arrays:
        raise TypeError("load this model from its folder before it predicts")


def _trained(config: Config, fit: Fit) -> Trained:
    light = fit._replace(model=replace(fit.model, predictor=_OnDisk()), learning_curve=None)
    loading = megabytes_of(fit.folder) / _MEGABYTES_LOADED_A_SECOND
    return Trained(config, light, loading, _START_BESIDE_IMPORTS * _import_libraries(config))


def _as_trial(task: Config, config: Config, name: str) -> Config:
    folder = RunFolder(task.output)
    return run.as_trial(config, folder.candidates / name, folder.cache)


def _import_libraries(config: Config) -> float:
    """Import the large libraries that a model needs. Return the seconds that they first took."""
    modules = ["torch"] if config.needs_torch else []
    if portfolio.has_extra() and any(entry.layer == "Pretrained" for entry in config.architecture):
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
    from learningmachine.network.predictor import devices_of, megaflops_of

    return megaflops_of(devices_of(task, 1)[0])


def has_gpu(task: Config) -> bool:
    """Return whether torch will train on a GPU."""
    _seconds_to_import("torch")
    from learningmachine.network.predictor import devices_of

    return devices_of(task, 1)[0].type != "cpu"
