"""One training run from end to end: plan, read the rows, fit in memory, and store."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from learningmachine.config.config import Config
from learningmachine.console import log_held_back
from learningmachine.dataset.dataset import Dataset, prepare
from learningmachine.dataset.encoded_rows import EncodedRows
from learningmachine.dataset.findings import plan_with_findings
from learningmachine.dataset.setup import check_before_reading, set_up
from learningmachine.errors import UserError, argument, located
from learningmachine.events import Event, Finished, Listener, Validated, ignore, send_to_all
from learningmachine.fitters.callbacks import Callback, CallbackListener
from learningmachine.fitters.fit import Fit
from learningmachine.fitters.gradient.distributed import DistContext, torchrun_rank
from learningmachine.fitters.pipeline import check_optimizers, fit_model, fitter_for
from learningmachine.model.fitter_choice import GradientSteps
from learningmachine.model.plan import Plan, plan_of
from learningmachine.model.scores import Predictions
from learningmachine.runs.run import RunWriter, Start
from learningmachine.storage.run_folder import RunFolder


class TrainingResult(NamedTuple):
    """A run's metrics and its fit. Under torchrun, only the main process has the fit."""

    metrics: dict[str, Any]
    fit: Fit | None


def train(
    config: Config,
    start: Start,
    devices: int = 1,
    callbacks: Sequence[Callback] = (),
    events: Listener = ignore,
) -> TrainingResult:
    """Train a config's model into its run folder."""
    plan = plan_of(config)
    check_before_reading(plan)
    run = RunWriter(config, start)
    run.check()
    check_optimizers(config)
    if not start.resume:  # a checkpoint has what was found when its run began
        plan = plan_with_findings(plan)
    if not isinstance(plan.fitter, GradientSteps):
        _refuse_resume_and_devices(plan, start, devices)
        return _lead(plan, run, None, callbacks, events)
    from learningmachine.fitters.gradient.launcher import launch  # this needs torch

    with launch(plan.config, devices, partial(_follow, plan.config)) as dist:
        if not dist.is_main:
            return _follow(plan.config, dist)
        return _lead(plan, run, dist, callbacks, events)


def _lead(
    plan: Plan,
    run: RunWriter,
    dist: DistContext | None,
    callbacks: Sequence[Callback],
    events: Listener,
) -> TrainingResult:
    """Do the work of the main process, which alone writes. Only gradient steps have a `dist`."""
    with run.claimed(can_resume=bool(dist)), ExitStack() as stack:
        hooks: list[Listener] = []
        if dist:
            from learningmachine.runs.checkpointer import Checkpointer  # these need torch
            from learningmachine.runs.monitoring import Monitor

            checkpointer = stack.enter_context(Checkpointer(run, dist))
            setup = checkpointer.set_up(plan)
            hooks += [checkpointer, stack.enter_context(Monitor(run))]
        else:
            setup = set_up(plan)
        for partner in setup.plan.config.partners:  # a mistake in one must not wait for its turn
            set_up(plan_of(partner.config))
        if dist:
            dist.barrier()  # no other process writes to the cache before this one has agreed
        dataset = prepare(setup, plan.config.data.cache or run.cache)

        def begin_on_validation(event: Event) -> None:
            if isinstance(event, Validated):
                run.begin(dataset.entries)

        user_callbacks = CallbackListener(dataset.plan.config.training, run.path, callbacks)
        hook = send_to_all(*hooks, begin_on_validation, user_callbacks)
        fit = add_further_sets(fit_model(dataset, events, hooks=hook, dist=dist), dataset)
        metrics = run.finish(fit)
        send_to_all(user_callbacks, events)(Finished(metrics))
        return TrainingResult(_share(metrics, dist), fit)


def _follow(config: Config, dist: DistContext) -> TrainingResult:
    """Do the work of a further process: share the gradient steps of the first member."""
    from learningmachine.runs.checkpointer import Checkpointer

    with log_held_back(), Checkpointer(None, dist) as checkpointer:
        setup = checkpointer.set_up(plan_of(config))
        dist.barrier()
        dataset = prepare(setup, config.data.cache or RunFolder(config.output).cache)
        fitter_for(setup.plan, dist).fit(dataset, checkpointer)
        return TrainingResult(_share({}, dist), None)


def _share(metrics: dict[str, Any], dist: DistContext | None) -> dict[str, Any]:
    """Return the main process's metrics. Only under torchrun do the others wait for them."""
    return dist.broadcast(lambda: metrics) if dist and torchrun_rank() is not None else metrics


def add_further_sets(fit: Fit, dataset: Dataset) -> Fit:
    """Add the predictions for the test and monitored rows. They are computed when they are read."""

    def predict(rows: EncodedRows) -> Predictions:
        if fit.model.members[0].quantized:  # pruning has changed the vocabularies
            return fit.model.predictions_on(rows.tables())
        return fit.model.predictions(rows)

    monitored = {name: predict(rows) for name, rows in dataset.monitored.items()}
    return replace(fit, test=predict(dataset.test) if dataset.test else None, monitored=monitored)


def _refuse_resume_and_devices(plan: Plan, start: Start, devices: int) -> None:
    """Refuse to resume, or to use several processes, with a fitter that takes no steps."""
    fitter = plan.fitter.description
    with located(plan.config.where("training", "solver")):
        if start.resume:
            raise UserError(
                f"{fitter} writes no checkpoint to resume from. Pass {argument('force')} instead."
            )
    refuse_devices(plan, devices)


def refuse_devices(plan: Plan, devices: int) -> None:
    """Refuse several processes for a fitter that takes no steps."""
    if not isinstance(plan.fitter, GradientSteps) and (devices != 1 or torchrun_rank() is not None):
        raise UserError(
            f"{plan.config.where('training', 'solver')}: {plan.fitter.description} runs in one"
            f" process. Leave {argument('devices')} or torchrun out."
        )
