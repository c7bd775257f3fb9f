"""Saving and resuming: the best model, the history and the checkpoints."""

import functools
import logging
import signal
import threading
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import torch

from learningmachine.config.config import Config
from learningmachine.data.arrays import Arrays
from learningmachine.dataset.builder import OLD_SPLIT, Key
from learningmachine.dataset.dataset import Setup, set_up
from learningmachine.dataset.split import SPLIT
from learningmachine.errors import UserError, located
from learningmachine.files import atomic
from learningmachine.fitters.callbacks import Paused, Record, Records, Validated
from learningmachine.fitters.gradient.distributed import DistContext
from learningmachine.fitters.gradient.trainer import Trainer
from learningmachine.model.plan import Plan, plan_of
from learningmachine.model.retrieval_index import with_index
from learningmachine.model.scores import Calibration
from learningmachine.network.weights import load_weights, weights_of
from learningmachine.runs import resumption
from learningmachine.runs.checkpoints import Checkpoint, damaged
from learningmachine.storage import model_folder
from learningmachine.storage.run_folder import RunFolder

log = logging.getLogger(__name__)


class Checkpointer:
    """Every process has one, so that all stop together. Only the main one's touches files.

    A run calls the methods in the order in which they stand here.
    """

    def __init__(self, folder: RunFolder, dist: DistContext, resume: bool | str) -> None:
        self._folder, self._dist = folder, dist
        name = resume if isinstance(resume, str) else None
        self._resumed = folder.checkpoint(name) if resume and dist.is_main else None
        self._saved_step: int | None = None

    def set_up(self, plan: Plan) -> Setup:
        """Set a run up. A resumed one keeps its template, defaults, vocabularies and split."""

        def read(checkpoint: Checkpoint) -> tuple[Any, ...]:
            stored, processor = model_folder.load_processor(checkpoint.path)
            states = processor.tokenizers, processor.vocabularies
            return stored, checkpoint.notes(), states, checkpoint.split() or OLD_SPLIT

        if not (found := self._dist.broadcast(lambda: self._resumed and read(self._resumed))):
            return set_up(plan)
        stored, notes, states, split = found
        config = resumption.continued(plan.config, stored, notes["given"], notes.get("blend", []))
        return set_up(plan_of(config), *states).keeping(split)

    def check(self, config: Config, digests: dict[Key, str]) -> None:
        """Refuse to resume with other data or settings, before the slow work."""
        self._settled = resumption.settled_by_config(config, digests)
        if self._resumed:
            resumption.refuse_changes(self._resumed, self._settled, config)

    def restore(self, trainer: Trainer) -> None:
        """Put every process back to the checkpoint, if the run is resumed."""
        self._trainer, self._cfg = trainer, trainer.cfg.checkpoints
        self._settled = resumption.with_parts(self._settled, trainer)
        if found := self._dist.broadcast(lambda: self._resumed and self._read(self._resumed)):
            with located(trainer.config.where("architecture")):
                self._load(*found[0])
            trainer.load_state_dict(found[1])
            self._saved_step = trainer.step

    def start(self) -> None:
        """Put the run's folder back to that checkpoint, or clear it."""
        trainer = self._trainer
        if self._dist.is_main:
            self._folder.start(self._resumed, trainer.data.entries)
        if self._resumed:
            log.info("Resuming after step %d, from %s", trainer.step, self._resumed.path)
            self._folder.write_history(trainer.early_stopping.history)

    def hook(self, records: Iterable[Record]) -> Records:
        """Save what is due. Ctrl-C and SIGTERM take effect after a checkpoint."""
        trainer, dist, self._saved_at = self._trainer, self._dist, self._trainer.seconds
        with _signals_put_off() as received:
            for record in records:
                if isinstance(record, Validated) and dist.is_main:
                    if record.best:
                        self._folder.write_model(trainer.model, weights_of(trainer.network))
                    self._folder.write_history(trainer.early_stopping.history)
                elif isinstance(record, Paused):
                    ending = int(dist.all_max(max(received, default=0)))
                    if ending or dist.all_max(self._is_due(record)):
                        self._save(record)
                    if ending:
                        log.info(
                            "Saved step %d. The same command with --resume goes on.", record.step
                        )
                        raise (
                            KeyboardInterrupt
                            if ending == signal.SIGINT
                            else SystemExit(128 + ending)
                        )
                yield record
            if dist.is_main:
                self._folder.trained()

    def load_best(self) -> None:
        """Give the trainer the weights and the calibration of its best validation."""
        self._load(*self._dist.broadcast(lambda: self._snapshot(self._folder.model)))

    def _read(self, checkpoint: Checkpoint) -> tuple[tuple[Arrays, Calibration], dict[str, Any]]:
        config, processor = self._trainer.config, self._trainer.data.processor
        resumption.refuse_changes(checkpoint, self._settled, config)
        stored_config, stored = model_folder.load_processor(checkpoint.path)
        stored = replace(stored, seen=processor.seen)  # an older checkpoint has none
        if model_folder.vocabularies_of(stored) != model_folder.vocabularies_of(processor):
            raise UserError(
                f"{checkpoint.path}: the data now gives other vocabularies, so the run cannot be"
                " resumed. Put back the file of vectors and the init_from model that it began with."
            )
        resumption.warn_of_changes(stored_config, config)
        if checkpoint.best_model.exists():
            self._snapshot(checkpoint.best_model)  # before it takes the place of a sound one
        return self._snapshot(checkpoint.path), _load_state(checkpoint.state_file)

    def _snapshot(self, folder: Path) -> tuple[Arrays, Calibration]:
        calibration = model_folder.load_calibration(folder, self._trainer.data.processor)
        return model_folder.load_weights(folder), calibration

    def _load(self, weights: Arrays, calibration: Calibration) -> None:
        load_weights(self._trainer.network, weights)
        self._trainer.model = with_index(
            replace(self._trainer.model, calibration=calibration), weights
        )

    def _is_due(self, pause: Paused) -> bool:
        cfg, step, trainer = self._cfg, pause.step, self._trainer
        if step == 0:
            return cfg.initial
        periods = [(cfg.every_epochs or 0) * trainer.batches.per_epoch, cfg.every_steps]
        return (
            any(step % period == 0 for period in periods if period)
            or bool(cfg.every_seconds and pause.seconds - self._saved_at >= cfg.every_seconds)
            or self._span(pause.seconds) > self._span(self._saved_at)
            or (pause.last and any([*periods, cfg.every_seconds]))
            or (step == trainer.early_stopping.last_step and step in self._best_steps())
        )

    def _save(self, pause: Paused) -> None:
        if pause.step == self._saved_step:
            return
        trainer, folder = self._trainer, self._folder
        save_state = functools.partial(_save_state, trainer.state_dict())
        self._saved_step, self._saved_at = pause.step, pause.seconds
        if self._dist.is_main:
            notes = {"step": pause.step, "seconds": pause.seconds, "settled": self._settled}
            notes["given"] = resumption.fingerprints(trainer.config)
            notes["blend"] = resumption.default_blend(trainer.config)
            with trainer.averaged():
                # Any candidates' vectors are from the weights of the last validation.
                model, weights = with_index(trainer.model, {}), weights_of(trainer.network)
                split = trainer.data.entries[0] / SPLIT
                folder.checkpoints.write(model, weights, save_state, notes, folder.model, split)
            self._remove_spare_checkpoints()

    def _remove_spare_checkpoints(self) -> None:
        cfg, found = self._cfg, self._folder.checkpoints.all()
        kept = {checkpoint.step for checkpoint in found[-cfg.keep_last :]}
        kept |= {*self._best_steps(), *([0] if cfg.initial else [])}
        if cfg.keep_every_seconds:
            whole = (checkpoint for checkpoint in reversed(found) if checkpoint.is_whole)
            firsts = {self._span(one.notes()["seconds"]): one.step for one in whole}
            kept |= {step for span, step in firsts.items() if span}
        for checkpoint in found:
            if checkpoint.step not in kept:
                checkpoint.remove()

    def _best_steps(self) -> list[int]:
        ranked = self._trainer.early_stopping.ranked()
        return [line["step"] for line in ranked[: self._cfg.keep_best]]

    def _span(self, seconds: float) -> int:
        return int(seconds // length) if (length := self._cfg.keep_every_seconds) else 0


def _save_state(state: dict[str, Any], path: Path) -> None:
    with atomic(path) as draft, draft.open("wb") as file:
        try:
            torch.save(state, file)
        except RuntimeError as error:  # torch's own failure to close hides a full disk
            raise error.__context__ or error from None


def _load_state(path: Path) -> dict[str, Any]:
    """It holds plain values and tensors, so reading it runs no code."""
    try:
        with zipfile.ZipFile(path) as archive:
            if archive.testzip():  # torch writes checksums, but does not check them
                raise damaged(path)
        return torch.load(path, map_location="cpu", weights_only=True)
    except (OSError, RuntimeError, UnpicklingError, zipfile.BadZipFile):
        raise damaged(path) from None


@contextmanager
def _signals_put_off() -> Iterator[list[int]]:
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
