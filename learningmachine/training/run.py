"""A whole run: from a config to a folder with the best model and its scores."""

import functools
import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from learningmachine.config.config import Config
from learningmachine.console import log_held_back
from learningmachine.errors import UserError
from learningmachine.network.outline import outline_of
from learningmachine.pipeline.model import Model
from learningmachine.pipeline.scores import describe_scores
from learningmachine.reports.evidence import evidence_of
from learningmachine.reports.page import report_page
from learningmachine.reports.verdict import Trial
from learningmachine.storage.checkpoints import Checkpoint
from learningmachine.storage.run_folder import LOG, REPORT, RunFolder
from learningmachine.training import resuming
from learningmachine.training.assembly import assemble, codec_for
from learningmachine.training.devices.forming import team_for
from learningmachine.training.devices.team import Team
from learningmachine.training.optimization.groups import try_out_settings
from learningmachine.training.preparation import check, prepare
from learningmachine.training.records import Records
from learningmachine.training.trainer import Trainer
from learningmachine.training.watchers.callbacks import Callback, Run, callbacks_of, with_callbacks
from learningmachine.training.watchers.progress import with_progress
from learningmachine.training.watchers.samples import with_samples
from learningmachine.training.watchers.saving import Saver
from learningmachine.training.watchers.tensorboard import with_tensorboard

log = logging.getLogger(__name__)

Watcher = Callable[[Records], Records]
Result = tuple[Model, dict[str, Any]]


@dataclass(frozen=True)
class Start:
    """What to do about an earlier run. `resume` is true, or the name of a checkpoint.

    `log` is the file for the log, from the run's folder.
    """

    force: bool = False
    resume: bool | str = False
    log: Path | None = LOG


def train(
    config: Config, start: Start, devices: int = 1, callbacks: Sequence[Callback] = ()
) -> Result:
    """Train, and return the best model and what `metrics.json` holds."""
    if start.force and start.resume:
        raise UserError("`force` replaces a run and `resume` goes on with it. Choose one.")
    RunFolder(config.output, start.log).check(config)
    try_out_settings(config)
    with team_for(config, devices) as team:
        return take_part(config, team, start, callbacks)


def take_part(config: Config, team: Team, start: Start, callbacks: Sequence[Callback]) -> Result:
    """What each process of a run does."""
    folder = RunFolder(config.output, start.log)
    if team.devices[0].type == "cuda":
        torch.cuda.set_device(team.devices[0])
    with folder.claimed() if team.leads else log_held_back():
        checkpoint = _checkpoint(folder, start) if team.leads else None
        codec = codec_for(config := resuming.as_it_began(config, checkpoint, team))
        resuming.keep_tokenizers(codec, checkpoint, team)
        digests = check(codec)
        settled = resuming.settled_by_config(codec.config, digests)
        if checkpoint:
            resuming.refuse_changes(checkpoint, settled, config)
        team.wait()  # no other process writes to the cache before the leader has agreed
        data = prepare(codec, digests, config.data.cache or folder.cache)
        trainer, model = assemble(codec, data, team)
        settled = resuming.with_parts(settled, codec, trainer)
        if checkpoint:
            resuming.refuse_changes(checkpoint, settled, config)
        resumed = resuming.resume(checkpoint, codec, trainer)
        callbacks = [*callbacks_of(config.training), *callbacks] if team.leads else []
        if team.leads:
            _open(folder, checkpoint, trainer)
        saver = Saver(folder, codec, trainer, settled, trainer.step if resumed else None)
        _drain(trainer.run(), [saver.watch, *_watchers(trainer, model, callbacks, folder)])
        return model, _conclude(folder, trainer, model)


def _checkpoint(folder: RunFolder, start: Start) -> Checkpoint | None:
    if not start.resume:
        if not start.force:
            folder.refuse_if_used(
                "Pass --resume to go on with it or --force to replace it, or choose another folder"
                " with --output."
            )
        return None
    return folder.checkpoint(None if start.resume is True else start.resume)


def _open(folder: RunFolder, checkpoint: Checkpoint | None, trainer: Trainer) -> None:
    """This comes last, so that a mistake in the config or data costs no earlier run."""
    folder.start(checkpoint, trainer.validator.data.entries)
    if checkpoint:
        log.info("Resuming after step %d, from %s", trainer.step, checkpoint.path)
        folder.write_history(trainer.validator.history)


def _watchers(
    trainer: Trainer, model: Model, callbacks: Sequence[Callback], folder: RunFolder
) -> Iterator[Watcher]:
    if not trainer.team.leads:
        return
    yield with_progress
    yield functools.partial(with_samples, trainer=trainer, model=model)
    if trainer.settings.tensorboard:
        yield functools.partial(with_tensorboard, trainer=trainer, folder=folder)
    stop = functools.partial(setattr, trainer, "asked_to_stop", True)
    run = Run(folder.path, trainer.learner.network, stop, trainer.epoch, trainer.step)
    yield functools.partial(with_callbacks, callbacks=callbacks, run=run)


def _drain(records: Records, watchers: list[Watcher]) -> None:
    """Run the loop. However it ends, it and each watcher get to tidy up."""
    with ExitStack() as stack:
        stack.callback(records.close)
        for watch in watchers:
            records = watch(records)
            stack.callback(records.close)
        for _ in records:
            pass


def _conclude(folder: RunFolder, trainer: Trainer, model: Model) -> dict[str, Any]:
    """Go back to the best model, and score it on test."""
    validator, team = trainer.validator, trainer.team
    best, data = validator.best, validator.data
    log.info(
        "Training ends at step %d: %s.", trainer.step, trainer.reason_to_end() or "it was stopped"
    )
    snapshot = team.from_leader(lambda: resuming.Snapshot.read(folder.model))
    snapshot.apply(model.codec, trainer.learner.network)
    metrics = {"best_epoch": best["epoch"], "best_step": best["step"], "valid": best["valid"]}
    if data.valid is data.train:
        metrics["validated_on"] = "train"
    if "monitor" in best:
        metrics["monitor"] = best["monitor"]
    answers = [] if data.test else validator.best_answers
    if data.test:
        metrics["test"] = validator.model.score(data.test, keep=answers)
        log.info("Test: %s", describe_scores(metrics["test"]))
    elif not answers:  # the best came before the run was resumed
        validator.model.score(data.valid, keep=answers)
    team.from_leader(lambda: folder.write_metrics(metrics))
    log.info("The model of epoch %d is in %s", best["epoch"], folder.model)
    if not team.leads:
        return metrics
    trials = {target: Trial(model, target, answers) for target in model.codec.problems}
    rows = "test" if data.test else "training" if data.valid is data.train else "validation"
    warnings = [warning for trial in trials.values() for warning in trial.warnings(rows)]
    if trainer.settings.report:
        targets = evidence_of(model, answers, trials)
        folder.write_evidence(
            {"network": outline_of(model.codec), "targets": targets, "warnings": warnings}
        )
        folder.manifest.write_text(REPORT, report_page([folder.path]))
        log.info("Its report is %s", folder.report)
    if data.valid is data.train and any(p.tunes for p in model.codec.problems.values()):
        log.warning("No rows were held out, so confidences and thresholds are not calibrated.")
    for warning in warnings:
        log.warning("%s", warning)
    return metrics
