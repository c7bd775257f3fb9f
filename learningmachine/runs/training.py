"""A whole run: plan, prepare, fit, score, report. Torch comes in only with gradient steps."""

import logging
import os
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

from learningmachine.config.config import Config
from learningmachine.config.training_section import CheckpointsSection
from learningmachine.console import log_held_back
from learningmachine.dataset.dataset import (
    Prepared,
    Setup,
    check_before_reading,
    prepare,
    set_up,
)
from learningmachine.dataset.findings import plan_with_findings
from learningmachine.dataset.split import Split
from learningmachine.errors import UserError, located
from learningmachine.files import scratch_folder
from learningmachine.fitters.callbacks import Callback
from learningmachine.fitters.fit import Fit, blended, within_its_size
from learningmachine.fitters.gradient.distributed import DistContext
from learningmachine.fitters.index import IndexFitter
from learningmachine.fitters.novelty import store_novelty, with_novelty
from learningmachine.model.plan import Plan, plan_of
from learningmachine.model.scores import describe_scores, provisional
from learningmachine.permissions import as_private_as
from learningmachine.runs.assessment import conclude, monitored, tested
from learningmachine.storage.row_sources import sources_of_training
from learningmachine.storage.run_folder import LOG, RunFolder

log = logging.getLogger(__name__)

FAILURES = (UserError, RuntimeError, MemoryError)
"""What ends one trial of a search, and not the others."""


@dataclass(frozen=True)
class Start:
    """What to do about an earlier run. `resume` is true, or the name of a checkpoint.

    `log` is the file for the log, from the run's folder. A `trial` ends with its validation.
    A blend's further member gets the `split` of the first.
    """

    force: bool = False
    resume: bool | str = False
    log: Path | None = LOG
    trial: bool = False
    split: Split | None = None

    def __post_init__(self) -> None:
        if self.force and self.resume:
            raise UserError("`force` replaces a run and `resume` goes on with it. Choose one.")


class Fitter(Protocol):
    """One way to get weights from encoded rows: by gradient steps, by a solver, or as they come."""

    def set_up(self, plan: Plan) -> Setup:
        """Check all that needs no row."""

    def fit(self, data: Prepared) -> Fit:
        """Fit, calibrate and store a model."""


def train(
    config: Config, start: Start, devices: int = 1, callbacks: Sequence[Callback] = ()
) -> Fit:
    """Train, and return the best model and what `metrics.json` holds."""
    plan = plan_of(config)
    check_before_reading(plan)
    RunFolder(config.output, start.log).check(config)
    try_out_settings(config)
    if not start.resume:  # a checkpoint has what was found when its run began
        plan = plan_with_findings(plan)
        config = plan.config
    with as_private_as(sources_of_training(config)), _launch(config, start, devices) as dist:
        return train_in_process(plan, dist, start, callbacks)


def as_trial(config: Config, output: Path, cache: Path) -> Config:
    """The config of a run that never sees the test rows, and stores nothing but its model."""
    data = replace(config.data, test=None, monitor=None, cache=config.data.cache or cache)
    quiet = replace(config.training, report=False, mlflow=False, test_each_best=False)
    training = replace(quiet, checkpoints=CheckpointsSection(every_epochs=None))
    kept = data.labelled_sets
    unscored = [files for key, files in config.data.labelled_sets.items() if key not in kept]
    unscored += config.unscored_sets
    return replace(config, data=data, training=training, output=output, unscored_sets=(*unscored,))


def trial(config: Config, callbacks: Sequence[Callback] = (), split: Split | None = None) -> Fit:
    """Train a config from `as_trial`, with its log only in its own folder."""
    with log_held_back():
        return train(config, Start(force=True, trial=True, split=split), 1, callbacks)


def try_out_settings(config: Config) -> None:
    """Let torch check the arguments of the optimizers, if it is to train."""
    for own in (config, *(partner.config for partner in config.partners)):
        if own.takes_steps:
            from learningmachine.fitters.gradient import optimizers

            optimizers.try_out_settings(own)


def _launch(config: Config, start: Start, devices: int) -> AbstractContextManager[DistContext]:
    if config.takes_steps:
        from learningmachine.fitters.gradient.launcher import launch

        return launch(config, devices)
    fitter = "a solver" if config.training.solver else "indexing"
    with located(config.where("training", "solver")):
        if start.resume:
            raise UserError(f"{fitter} writes no checkpoint to resume from. Pass --force instead.")
        if devices != 1 or torchrun_rank() is not None:
            raise UserError(f"{fitter} runs in one process. Leave --devices or torchrun out.")
    return nullcontext(DistContext([]))


def _fitter(
    config: Config, dist: DistContext, folder: RunFolder, start: Start, calls: Sequence[Callback]
) -> Fitter:
    if config.training.solver:
        from learningmachine.fitters.linear.fitter import SolverFitter

        return SolverFitter(folder, calls)
    if config.only_indexes:
        return IndexFitter(folder, calls)
    from learningmachine.fitters.gradient.fitter import GradientFitter

    return GradientFitter(dist, folder, start.resume, calls)


def train_in_process(
    plan: Plan, dist: DistContext, start: Start, callbacks: Sequence[Callback]
) -> Fit:
    """What each process of a run does. Only the main one writes."""
    folder = RunFolder(plan.config.output, start.log)
    with folder.claimed() if dist.is_main else log_held_back():
        if dist.is_main and not (start.force or start.resume):
            resume = "--resume to go on with it or " * plan.config.takes_steps
            folder.refuse_if_used(
                f"Pass {resume}--force to replace it, or choose another folder with --output."
            )
        fitter = _fitter(plan.config, dist, folder, start, callbacks)
        setup = fitter.set_up(plan)
        if start.split:
            setup = setup.keeping(start.split)
        for partner in setup.plan.config.partners:  # a mistake in one must not wait for its turn
            set_up(plan_of(partner.config))
        dist.barrier()  # no other process writes to the cache before the main one has agreed
        data = prepare(setup, plan.config.data.cache or folder.cache)
        config = setup.plan.config
        is_remade = bool(config.partners or config.training.megabytes)
        # A callback's `on_end` must find the new model in the run's folder.
        folder.finishes_late = is_remade and not (callbacks or config.training.callbacks)
        fit = with_novelty(fitter.fit(data), data)._replace(split=data.split)
        dist.broadcast(lambda: store_novelty(fit))
        if is_remade:
            # The other processes wait, since they hold only the network that they trained.
            if dist.is_main:
                fit = _remade(fit, config, data, folder, start)
            return fit._replace(metrics=dist.broadcast(lambda: fit.metrics))
        if start.trial:
            return fit
        test = fit.model.predictions(data.test, dist.map) if data.test else None
        fit, scored = tested(fit, test)
        dist.broadcast(lambda: conclude(fit, scored, config, folder))
        return fit


def _remade(fit: Fit, config: Config, data: Prepared, folder: RunFolder, start: Start) -> Fit:
    """End a run whose model is compressed or blended."""
    fit = within_its_size(fit, config, data)
    if config.partners:
        fit = _with_partners(fit, config, folder)
    folder.finish()
    fit = fit._replace(folder=folder.model)
    if start.trial:
        return fit
    fit = monitored(fit, {name: rows.tables() for name, rows in data.monitored.items()})
    model, test = fit.model, None
    if data.test:
        is_encoded = model.processor is data.processor  # compressing makes another
        test = (
            model.predictions(data.test) if is_encoded else model.predictions_on(data.test.tables())
        )
    fit, scored = tested(fit, test)
    conclude(fit, scored, config, folder)
    return fit


def _with_partners(fit: Fit, config: Config, folder: RunFolder) -> Fit:
    fits, names = [fit], [config.template or "member 1"]
    with scratch_folder() as scratch:
        for number, (own, _) in enumerate(config.partners, 2):
            names.append(own.template or f"member {number}")
            log.info("The model is a blend. Training its next member, %s.", names[-1])
            unlabelled = config.data.unlabelled if own.is_few_shot or own.training.teacher else None
            own = replace(
                own,
                data=replace(config.data, unlabelled=unlabelled),
                targets=fit.model.processor.targets,
            )
            own = as_trial(own, Path(scratch, str(number)), folder.cache)
            fits.append(trial(own, split=fit.split))
            log.info("  %s", _validation_line(fits[-1]))
        fit = blended(fits, [1, *(partner.weight for partner in config.partners)], names)
        folder.assemble_model(fit.model, [own.folder for own in fits])
    log.info("The blend: %s", _validation_line(fit))
    return fit


def _validation_line(fit: Fit) -> str:
    rows = "on the training rows" if fit.metrics.get("validated_on") == "train" else "valid"
    return f"{rows} {describe_scores(provisional(fit.metrics['valid']))}"


def torchrun_rank() -> int | None:
    """This process's rank, if torchrun or its like started it."""
    launched = all(name in os.environ for name in ("RANK", "WORLD_SIZE", "MASTER_ADDR"))
    return int(os.environ["RANK"]) if launched else None
