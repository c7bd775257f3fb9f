"""A whole run: plan, prepare, fit, score, report. Torch comes in only with gradient steps."""

import logging
import os
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from learningmachine.config.config import Config
from learningmachine.console import log_held_back
from learningmachine.errors import UserError, located
from learningmachine.pipeline.model import Map, Model
from learningmachine.pipeline.plan import Plan, plan_of
from learningmachine.pipeline.scores import Predictions, calibrated, describe_scores, score
from learningmachine.problems.capabilities import Calibrated
from learningmachine.reports.evidence import evidence_of
from learningmachine.reports.page import report_page
from learningmachine.reports.verdict import Verdict
from learningmachine.storage.run_folder import LOG, REPORT, RunFolder
from learningmachine.training.callbacks import Callback
from learningmachine.training.distributed import DistContext
from learningmachine.training.preparation import Prepared, Setup, check_before_reading, prepare

log = logging.getLogger(__name__)

Result = tuple[Model, dict[str, Any]]


@dataclass(frozen=True)
class Start:
    """What to do about an earlier run. `resume` is true, or the name of a checkpoint.

    `log` is the file for the log, from the run's folder.
    """

    force: bool = False
    resume: bool | str = False
    log: Path | None = LOG


class Fit(NamedTuple):
    """What a fitter gives."""

    model: Model
    """Calibrated, if any rows were held out, and stored in the run's folder."""
    valid: Predictions
    metrics: dict[str, Any]
    outline: list[dict[str, Any]]


class Fitter(Protocol):
    """One way to get weights from encoded rows: `GradientFitter` or `SolverFitter`."""

    def set_up(self, plan: Plan) -> Setup:
        """Check all that needs no row."""

    def fit(self, data: Prepared) -> Fit:
        """Fit, calibrate and store a model."""


def train(
    config: Config, start: Start, devices: int = 1, callbacks: Sequence[Callback] = ()
) -> Result:
    """Train, and return the best model and what `metrics.json` holds."""
    if start.force and start.resume:
        raise UserError("`force` replaces a run and `resume` goes on with it. Choose one.")
    plan = plan_of(config)
    check_before_reading(plan)
    RunFolder(config.output, start.log).check(config)
    try_out_settings(config)
    with _launch(config, start, devices) as dist:
        return train_in_process(plan, dist, start, callbacks)


def try_out_settings(config: Config) -> None:
    """Let torch check the arguments of the optimizers, if it is to train."""
    if not config.training.solver:
        from learningmachine.training import optimizers

        optimizers.try_out_settings(config)


def _launch(config: Config, start: Start, devices: int) -> AbstractContextManager[DistContext]:
    if not config.training.solver:
        from learningmachine.training.launch import launch

        return launch(config, devices)
    with located(config.where("training", "solver")):
        if start.resume:
            raise UserError("a solver writes no checkpoint to resume from. Pass --force instead.")
        if devices != 1 or torchrun_rank() is not None:
            raise UserError("a solver runs in one process. Leave --devices or torchrun out.")
    return nullcontext(DistContext([]))


def _fitter(
    config: Config, dist: DistContext, folder: RunFolder, start: Start, calls: Sequence[Callback]
) -> Fitter:
    if config.training.solver:
        from learningmachine.training.linear_fitting import SolverFitter

        return SolverFitter(folder, calls)
    from learningmachine.training.fitting import GradientFitter

    return GradientFitter(dist, folder, start.resume, calls)


def train_in_process(
    plan: Plan, dist: DistContext, start: Start, callbacks: Sequence[Callback]
) -> Result:
    """What each process of a run does. Only the main one writes."""
    folder = RunFolder(plan.config.output, start.log)
    with folder.claimed() if dist.is_main else log_held_back():
        if dist.is_main and not (start.force or start.resume):
            resume = "--resume to go on with it or " * (not plan.config.training.solver)
            folder.refuse_if_used(
                f"Pass {resume}--force to replace it, or choose another folder with --output."
            )
        fitter = _fitter(plan.config, dist, folder, start, callbacks)
        setup = fitter.set_up(plan)
        dist.barrier()  # no other process writes to the cache before the main one has agreed
        data = prepare(setup, plan.config.data.cache or folder.cache)
        fit = fitter.fit(data)
        metrics, scored = _test(fit, data, dist.map)
        dist.broadcast(lambda: folder.write_metrics(metrics))
        if dist.is_main:
            _report(fit, data, scored, folder)
        return fit.model, metrics


def _test(fit: Fit, data: Prepared, share: Map) -> tuple[dict[str, Any], Predictions]:
    """The final scores, and the predictions behind the fairest of them."""
    if not data.test:
        return fit.metrics, fit.valid
    predictions = fit.model.predictions(data.test, share)
    scores = score(predictions, fit.model.calibration, keep_nan="loss" in fit.metrics["valid"])
    log.info("Test: %s", describe_scores(scores))
    return fit.metrics | {"test": scores}, predictions


def _report(fit: Fit, data: Prepared, scored: Predictions, folder: RunFolder) -> None:
    """Write the report, and end by saying what speaks against the model."""
    model = fit.model
    scored = replace(scored, processor=calibrated(scored.processor, model.calibration))
    verdicts = {target: Verdict(scored, target) for target in model.problems}
    on_train = fit.metrics.get("validated_on") == "train"
    rows = "test" if data.test else "training" if on_train else "validation"
    warnings = [warning for verdict in verdicts.values() for warning in verdict.warnings(rows)]
    of_epoch = "" if model.config.training.solver else f" of epoch {fit.metrics['best_epoch']}"
    log.info("The model%s is in %s", of_epoch, folder.model)
    if model.config.training.report:
        targets = evidence_of(scored, verdicts)
        folder.write_evidence({"network": fit.outline, "targets": targets, "warnings": warnings})
        folder.manifest.write_text(REPORT, report_page([folder.path]))
        log.info("Its report is %s", folder.report)
    if on_train and any(isinstance(own, Calibrated) for own in model.problems.values()):
        log.warning("No rows were held out, so confidences and thresholds are not calibrated.")
    for warning in warnings:
        log.warning("%s", warning)


def torchrun_rank() -> int | None:
    """This process's rank, if torchrun or its like started it."""
    launched = all(name in os.environ for name in ("RANK", "WORLD_SIZE", "MASTER_ADDR"))
    return int(os.environ["RANK"]) if launched else None
