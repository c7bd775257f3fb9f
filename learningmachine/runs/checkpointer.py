"""Saving and resuming: the best model, the history and the checkpoints."""

import functools
import logging
import signal
import threading
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import torch

from learningmachine.dataset.builder import OLD_SPLIT
from learningmachine.dataset.setup import Setup, set_up
from learningmachine.dataset.split import SPLIT
from learningmachine.errors import UserError, argument, located
from learningmachine.events import Ended, Event, Paused, Validated
from learningmachine.files import atomic
from learningmachine.fitters.gradient.distributed import DistContext
from learningmachine.fitters.gradient.fitter import TrainerBuilt
from learningmachine.fitters.gradient.trainer import Snapshot
from learningmachine.model.plan import Plan, plan_of
from learningmachine.model.retrieval_index import with_index
from learningmachine.network.weights import weights_of
from learningmachine.runs import resumption
from learningmachine.runs.checkpoints import Checkpoint, damaged
from learningmachine.runs.run import RunWriter
from learningmachine.storage import model_folder

log = logging.getLogger(__name__)


class Checkpointer(ExitStack):
    """A listener that resumes the loop, and saves its best model, history and checkpoints.

    Every process has one, so that all stop together. Only the main process's has the `run`.
    Between the first step and the last, Ctrl-C and SIGTERM take effect after a checkpoint.
    """

    def __init__(self, run: RunWriter | None, dist: DistContext) -> None:
        super().__init__()
        self._run, self._dist = run, dist
        self._resumed = run.checkpoint_to_resume() if run else None
        self._saved_step: int | None = None

    def set_up(self, plan: Plan) -> Setup:
        """Set the run up. A resumed one keeps its template, defaults, vocabularies and split.

        Other data or settings than the checkpoint's are refused here, before the slow work.
        """

        def read(checkpoint: Checkpoint) -> tuple[Any, ...]:
            stored, processor = model_folder.load_processor(checkpoint.path)
            states = processor.tokenizers, processor.vocabularies
            return stored, checkpoint.notes(), states, checkpoint.split() or OLD_SPLIT

        if earlier := self._dist.broadcast(lambda: self._resumed and read(self._resumed)):
            stored, notes, states, split = earlier
            blend = notes.get("blend", [])
            config = resumption.merge_configs(plan.config, stored, notes["given"], blend)
            setup = set_up(plan_of(config), *states).keeping(split)
        else:
            setup = set_up(plan)
        self._settled = resumption.settled_by_config(setup.plan.config, setup.digests)
        if self._resumed:
            resumption.refuse_changes(self._resumed, self._settled, setup.plan.config)
        return setup

    def __call__(self, event: Event) -> None:
        match event:
            case TrainerBuilt(trainer):
                self._trainer, self._cfg = trainer, trainer.cfg.checkpoints
                self._restore()
                self._begin()  # only now, so that a mistake in the config costs no earlier run
                self._signals = self.enter_context(_deferred_signals())
            case Validated() if self._run:
                if event.best and (best := self._trainer.best):
                    self._run.save_best_weights(self._trainer.model, best.weights)
                self._run.save_history(self._trainer.early_stopping.history)
            case Paused():
                self._pause(event)
            case Ended():
                self.close()

    def _restore(self) -> None:
        """Put every process back to the checkpoint, if the run is resumed."""
        trainer = self._trainer
        self._settled = resumption.add_trainer_settings(self._settled, trainer)
        if stored := self._dist.broadcast(lambda: self._resumed and self._load(self._resumed)):
            last, trainer.best, state = stored
            with located(trainer.config.where("architecture")):
                trainer.restore(last)
            trainer.load_state_dict(state)
            self._saved_step = trainer.step
        self._saved_at = trainer.seconds

    def _begin(self) -> None:
        if self._run:
            self._run.begin(self._trainer.dataset.entries, self._resumed)
        if self._run and self._resumed:
            log.info("Resuming after step %d, from %s", self._trainer.step, self._resumed.path)
            self._run.save_history(self._trainer.early_stopping.history)

    def _pause(self, pause: Paused) -> None:
        """Save a checkpoint if one is due, and end the process if a signal has come."""
        received = int(self._dist.all_max(max(self._signals, default=0)))
        if received or self._dist.all_max(self._is_due(pause)):
            self._save(pause)
        if received:
            log.info(
                f"Saved step %d. The same command with {argument('resume')} goes on.", pause.step
            )
            raise KeyboardInterrupt if received == signal.SIGINT else SystemExit(128 + received)

    def _load(self, checkpoint: Checkpoint) -> tuple[Snapshot, Snapshot | None, dict[str, Any]]:
        """Return a checkpoint's last model, its best one, and the state of its loop."""
        config, processor = self._trainer.config, self._trainer.dataset.processor
        resumption.refuse_changes(checkpoint, self._settled, config)
        stored_config, stored = model_folder.load_processor(checkpoint.path)
        stored = replace(stored, seen=processor.seen)  # an older checkpoint has none
        if model_folder.vocabularies_of(stored) != model_folder.vocabularies_of(processor):
            raise UserError(
                f"{checkpoint.path}: the data now gives other vocabularies, so the run cannot be"
                " resumed. Put back the file of vectors and the init_from model that it began with."
            )
        resumption.warn_of_changes(stored_config, config)
        best = self._snapshot_in(checkpoint.best_model) if checkpoint.best_model.exists() else None
        return self._snapshot_in(checkpoint.path), best, _load_state(checkpoint.state_file)

    def _snapshot_in(self, folder: Path) -> Snapshot:
        calibration = model_folder.load_calibration(folder, self._trainer.dataset.processor)
        return Snapshot(model_folder.load_weights(folder), calibration)

    def _is_due(self, pause: Paused) -> bool:
        cfg, step, trainer = self._cfg, pause.step, self._trainer
        if step == 0:
            return cfg.initial
        periods = [(cfg.every_epochs or 0) * trainer.batches.per_epoch, cfg.every_steps]
        return (
            any(step % period == 0 for period in periods if period)
            or bool(cfg.every_seconds and pause.seconds - self._saved_at >= cfg.every_seconds)
            or self._period_of(pause.seconds) > self._period_of(self._saved_at)
            or (pause.last and any([*periods, cfg.every_seconds]))
            or (step == trainer.early_stopping.last_step and step in self._best_steps())
        )

    def _save(self, pause: Paused) -> None:
        if pause.step == self._saved_step:
            return
        trainer = self._trainer
        save_state = functools.partial(_save_state, trainer.state_dict())
        self._saved_step, self._saved_at = pause.step, pause.seconds
        if run := self._run:
            notes = {"step": pause.step, "seconds": pause.seconds, "settled": self._settled}
            notes["given"] = resumption.fingerprints(trainer.config)
            notes["blend"] = resumption.default_blend(trainer.config)
            with trainer.averaged():
                # Any candidates' vectors are from the weights of the last validation.
                model, weights = with_index(trainer.model, {}), weights_of(trainer.network)
                split = trainer.dataset.entries[0] / SPLIT
                run.checkpoints.write(model, weights, save_state, notes, run.model, split)
            self._prune_checkpoints(run.checkpoints.all())

    def _prune_checkpoints(self, checkpoints: list[Checkpoint]) -> None:
        cfg = self._cfg
        kept = {checkpoint.step for checkpoint in checkpoints[-cfg.keep_last :]}
        kept |= {*self._best_steps(), *([0] if cfg.initial else [])}
        if cfg.keep_every_seconds:
            whole = (checkpoint for checkpoint in reversed(checkpoints) if checkpoint.is_whole)
            firsts = {self._period_of(saved.notes()["seconds"]): saved.step for saved in whole}
            kept |= {step for period, step in firsts.items() if period}
        for checkpoint in checkpoints:
            if checkpoint.step not in kept:
                checkpoint.remove()

    def _best_steps(self) -> list[int]:
        ranked = self._trainer.early_stopping.ranked()
        return [line["step"] for line in ranked[: self._cfg.keep_best]]

    def _period_of(self, seconds: float) -> int:
        """Return how many whole periods of `keep_every_seconds` lie in `seconds`."""
        return int(seconds // length) if (length := self._cfg.keep_every_seconds) else 0


def _save_state(state: dict[str, Any], path: Path) -> None:
    with atomic(path) as draft, draft.open("wb") as file:
        try:
            torch.save(state, file)
        except RuntimeError as error:  # torch's own failure to close hides a full disk
            raise error.__context__ or error from None


def _load_state(path: Path) -> dict[str, Any]:
    """Load the loop's state. Only plain values and tensors are read, so no code runs."""
    try:
        with zipfile.ZipFile(path) as archive:
            if archive.testzip():  # torch writes checksums, but does not check them
                raise damaged(path)
        return torch.load(path, map_location="cpu", weights_only=True)
    except (OSError, RuntimeError, UnpicklingError, zipfile.BadZipFile):
        raise damaged(path) from None


@contextmanager
def _deferred_signals() -> Iterator[list[int]]:
    """Yield a list that gets the signals that arrive. A second Ctrl-C acts at once."""
    received: list[int] = []

    def note(number: int, frame: Any) -> None:
        if number == signal.SIGINT and number in received:
            raise KeyboardInterrupt
        received.append(int(number))

    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():  # no other can take signals
            for number in (signal.SIGINT, signal.SIGTERM):
                stack.callback(signal.signal, number, signal.signal(number, note) or signal.SIG_DFL)
        yield received
