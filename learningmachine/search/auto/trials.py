"""Train or reopen one candidate. These functions run in the search's worker process."""

import functools
import importlib
import json
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from learningmachine.config.config import Config
from learningmachine.config.document import as_overrides
from learningmachine.console import log_held_back
from learningmachine.data.text.subword_tokenizer import describe
from learningmachine.dataset.builder import KeptSplit
from learningmachine.dataset.dataset import prepare
from learningmachine.dataset.setup import set_up
from learningmachine.encoders.blocks import Blocks
from learningmachine.errors import UserError, first_line, is_lack_of_memory
from learningmachine.events import Event, Iterated, Progressed, Validated, send_to_all
from learningmachine.files import scratch_folder
from learningmachine.fitters.fit import Fit, ValidatedOn
from learningmachine.fitters.pipeline import TRIAL_ERRORS, as_trial, fit_trial
from learningmachine.model.fitter_choice import GradientSteps, choose_fitter
from learningmachine.model.plan import plan_of
from learningmachine.network.frozen_layers import device_name
from learningmachine.registry import run_plugins
from learningmachine.runs.run import RunWriter, Start
from learningmachine.search.auto import portfolio
from learningmachine.search.auto.costs import Costs, Pace
from learningmachine.search.auto.downloads import without_the_hub
from learningmachine.search.auto.encoding import encode_ahead, measure_pace
from learningmachine.search.auto.leaderboard import FAILED
from learningmachine.search.auto.pacing import NEVER, Pacer, TooSlowError
from learningmachine.search.auto.portfolio import Candidate
from learningmachine.search.auto.survey import Survey
from learningmachine.storage.model_folder import StoredPredictor, load_model, megabytes_of
from learningmachine.storage.run_folder import RunFolder
from learningmachine.worker import send_to_parent

_START_BESIDE_IMPORTS = 1.4  # a new process also imports NumPy and this package
_MEGABYTES_LOADED_A_SECOND = 150
_ROWS_TO_SPARE = 2  # the machine may be faster than it was, and the cache may have some rows
_WARMUP_SHARE, _WARMUP_STEPS = 0.08, (10, 300)
_SECONDS_OF_A_FIRST_MODEL = 1.0


class Trained(NamedTuple):
    """A candidate that is done. The weights of its `fit` stay in its `folder`."""

    config: Config
    """The config that gives the same model again."""
    fit: Fit
    folder: Path
    seconds_to_load: float
    seconds_to_restart: float
    """What a new worker would spend on imports before it could load this model."""
    is_cut_short: bool
    """Whether the time has cost it rows or steps."""


class Success(NamedTuple):
    """What a trial gives when its candidate is done."""

    trained: Trained
    changes: list[str]
    """The changes that were made to the candidate's config, spelt as for `--set`."""
    words_per_second: float
    pace: Pace | None
    """How fast its frozen blocks were, if they have read the rows."""


class Failure(NamedTuple):
    """The status and the note, for the leaderboard, of a candidate that gave no model."""

    status: str
    note: str


@dataclass(frozen=True)
class Trial:
    """The order to train one candidate. Its times are by `time.monotonic`, which processes share.

    Args:
        task: The config of the search.
        costs: The candidate, and what it is foreseen to cost.
        changes: The changes to its config, spelt as for `--set`.
        leads_to: A candidate that will tune the top of the same encoder.
        split: Which rows to hold out, once another candidate has settled that.
        validated_by: When its share of the time ends.
        tested_by: When the time for all candidates ends.
        is_first: No model is done yet, so it must learn something however late it is.
        is_downloaded: Its encoders' files are all in the cache.
    """

    task: Config
    costs: Costs
    changes: list[str]
    leads_to: Candidate | None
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
        except TRIAL_ERRORS as error:
            note = "memory ran out" if is_lack_of_memory(error) else first_line(error)
            return Failure(FAILED, note)

    def _train(self) -> Success:
        """Size the candidate to its time, fit it, and store it."""
        costs, changes = self.costs, list(self.changes)
        _import_libraries(costs.config)
        share = self._foreseen_share()
        is_published = costs.candidate.is_frozen and not costs.config.training.init_from
        encodes_ahead = is_published and choose_fitter(costs.config).learns_rows
        if encodes_ahead:
            share, costs = self._encode_ahead(changes + _sampling(share))
        changes += _sampling(share) + self._open_schedule()
        try:
            fit, paced, folder = self._fit(changes, costs)
        except TooSlowError as error:
            keys = ("max_steps", "scheduler.length")
            changes += ["training.epochs=null", *(f"training.{key}={error.steps}" for key in keys)]
            fit, paced, folder = self._fit(changes, costs)
        changes += paced
        trained = _as_trained(self._config(changes), fit, folder, changes)
        pace = costs.pace if encodes_ahead else None
        return Success(trained, changes, costs.survey.speed_of(fit.model), pace)

    def _foreseen_share(self) -> float:
        """Return the share of the rows to prepare. A network's steps are counted later."""
        costs = self.costs
        share = costs.share_in(self.validated_by - time.monotonic())
        if costs.candidate.seconds < math.inf and costs.config.training.solver:
            share = (
                costs.candidate.seconds / costs.survey.seconds_to_solve
            )  # to give some model early
        if costs.candidate.has_costs:
            share *= _ROWS_TO_SPARE
        return min(1.0, max(share, costs.least_share)) * costs.config.training.sample

    def _encode_ahead(self, changes: list[str]) -> tuple[float, Costs]:
        trial = _as_trial(self.task, self._config(changes), self.costs.candidate.name)
        assert trial.data.cache
        dataset = prepare(set_up(plan_of(trial)).keeping(self.split), trial.data.cache)
        kept = []
        if self.leads_to:
            plan = plan_of(portfolio.config_of(self.task, self.leads_to.member))
            node = next(node for node in plan.nodes if node.layer == "Pretrained")
            options, description = node.options, describe(node.options["model"])
            kept = [Blocks.of(description, options["blocks"], options["freeze"]).precomputed]
        ends_at = min(self.tested_by, self.validated_by + self.costs.scoring.later_seconds)
        return encode_ahead(dataset, self.costs, ends_at, list(filter(None, kept)))

    def _open_schedule(self) -> list[str]:
        """Return the changes that leave the end of an encoder's schedule to the clock."""
        costs, cfg = self.costs, self.costs.config.training
        if not (
            costs.candidate.has_costs and isinstance(choose_fitter(costs.config), GradientSteps)
        ):
            return []
        examples = costs.candidate.epochs * costs.least_share * costs.survey.rows
        warmup = np.clip(_WARMUP_SHARE * examples / int(cfg.batch_size), *_WARMUP_STEPS)
        scheduler = {"name": "WarmupLinear", "warmup": int(warmup), "hold": NEVER}
        return as_overrides(
            {"training.scheduler": scheduler, "training.validate_every_steps": NEVER}
        )

    def _fit(self, changes: list[str], costs: Costs) -> tuple[Fit, list[str], Path]:
        """Fit and store the candidate. Return its fit, the clock's changes, and its folder."""
        trial = _as_trial(self.task, self._config(changes), costs.candidate.name)
        ends = self.validated_by, self.tested_by
        pacer = Pacer(trial, ends, costs.scoring, _SECONDS_OF_A_FIRST_MODEL * self.is_first)
        run = RunWriter(trial, Start(force=True))
        with run.claimed(can_resume=False):
            run.begin([])
            fit = fit_trial(
                trial, send_to_all(pacer, _forward_progress), split=self.split, quiet=False
            )
            if fit.validated_on is not ValidatedOn.HELD_OUT:
                raise UserError(
                    "no row can be held out to compare models on. Add rows, or `data.valid`."
                )
            run.save(fit)
        paced = [f"training.{key}={json.dumps(value)}" for key, value in pacer.changes.items()]
        return fit, paced, run.model

    def _config(self, changes: list[str]) -> Config:
        return portfolio.config_of(self.task, self.costs.candidate.member, changes)


def _sampling(share: float) -> list[str]:
    """Return the change that takes a share of the rows. It is rounded down, to two digits."""
    step = 10 ** (math.floor(math.log10(share)) - 1)
    return [f"training.sample={math.floor(share / step + 1e-6) * step:.8f}"] if share < 1 else []


def initialize(plugins: Sequence[Path], *, imports_torch: bool = False) -> None:
    """Load the plugins in a new worker. Unpickling this call imports what a trial needs."""
    run_plugins(plugins)
    if imports_torch:  # while the search still reads the data
        _seconds_to_import("torch")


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
        model.predictions_on(dataset.valid.tables()).for_validation(),
        ValidatedOn.HELD_OUT,
        scores,
        folder.history(),
        stored["outlines"],
        dataset.split,
        weights_before_refit=folder.weights_before_refit() or {},
    )
    return _as_trained(config, fit, folder.model, stored["changes"])


def _as_trained(config: Config, fit: Fit, folder: Path, changes: list[str]) -> Trained:
    """Return a stored candidate in a form that is quick to send to the process of the search."""
    model = replace(fit.model, predictor=StoredPredictor(folder), quantized=None)
    light = replace(fit, model=model, learning_curve=None)
    loading = megabytes_of(folder) / _MEGABYTES_LOADED_A_SECOND
    restarting = _START_BESIDE_IMPORTS * _import_libraries(fit.model.config)
    is_cut_short = any(c.startswith(("training.sample=", "training.max_steps=")) for c in changes)
    return Trained(config, light, folder, loading, restarting, is_cut_short)


def _as_trial(task: Config, config: Config, name: str) -> Config:
    folder = RunFolder(task.output)
    return replace(as_trial(config, folder.cache), output=folder.candidates / name)


def needs_torch(config: Config) -> bool:
    """Return whether running a model may take torch. An encoder in 8 bits does not."""
    encoders = (entry.options for entry in config.architecture if entry.layer == "Pretrained")
    in_floats = any(options.get("precision") not in ("int8", "auto") for options in encoders)
    return in_floats or choose_fitter(config).needs_torch


def _import_libraries(config: Config) -> float:
    """Import torch if a model needs it. Return the seconds that this first took."""
    return _seconds_to_import("torch") if needs_torch(config) else 0.0


@functools.cache
def _seconds_to_import(module: str) -> float:
    began = time.monotonic()
    importlib.import_module(module)
    return time.monotonic() - began


def time_encoder(
    task: Config, model: str | Path, survey: Survey, *, is_downloaded: bool
) -> Pace | Failure:
    """Return how fast an encoder reads the data on this machine, or why it cannot."""
    try:
        with without_the_hub(is_downloaded), log_held_back():
            return measure_pace(task, model, *survey.typical_texts())
    except TRIAL_ERRORS as error:
        return Failure(FAILED, first_line(error))


def has_gpu(task: Config) -> bool:
    """Return whether torch will train on a GPU."""
    return device_name(task) != "cpu"
