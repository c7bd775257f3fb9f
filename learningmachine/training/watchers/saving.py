"""Store the best model, the history and the checkpoints as the loop goes."""

import functools
import logging
import signal
import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

from learningmachine.config.continuing import fingerprints
from learningmachine.network.predictor import weights_of
from learningmachine.pipeline.codec import Codec
from learningmachine.storage.run_folder import RunFolder
from learningmachine.training.records import Paused, Record, Records, Validated
from learningmachine.training.state_file import save_state
from learningmachine.training.trainer import Trainer

log = logging.getLogger(__name__)


@dataclass
class Saver:
    """Every process runs one, so that they all stop together. Only the leader's writes."""

    folder: RunFolder
    codec: Codec
    trainer: Trainer
    settled: dict[str, Any]
    saved_step: int | None

    def watch(self, records: Iterable[Record]) -> Records:
        """Save what is due. Ctrl-C and SIGTERM take effect after a checkpoint."""
        team, self._saved_at = self.trainer.team, self.trainer.seconds
        with _signals_put_off() as received:
            for record in records:
                if isinstance(record, Validated) and team.leads:
                    self._save_validation(record)
                elif isinstance(record, Paused):
                    ending = team.largest(max(received, default=0))
                    if ending or team.largest(self._is_due(record)):
                        self._save_checkpoint(record)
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
            if team.leads:
                self.folder.finish()

    def _save_validation(self, record: Validated) -> None:
        if record.best:
            self.folder.write_model(self.codec, weights_of(self.trainer.learner.network))
        self.folder.write_history(self.trainer.validator.history)

    def _is_due(self, pause: Paused) -> bool:
        keys, step = self.trainer.settings.checkpoints, pause.step
        if step == 0:
            return keys.initial
        periods = [(keys.every_epochs or 0) * self.trainer.batches.per_epoch, keys.every_steps]
        return (
            any(step % period == 0 for period in periods if period)
            or bool(keys.every_seconds and pause.seconds - self._saved_at >= keys.every_seconds)
            or self._span(pause.seconds) > self._span(self._saved_at)
            or (pause.last and any([*periods, keys.every_seconds]))
            or (step == self.trainer.validator.last_step and step in self._best_steps())
        )

    def _save_checkpoint(self, pause: Paused) -> None:
        if pause.step == self.saved_step:
            return
        state, learner = self.trainer.state_dict(), self.trainer.learner
        self.saved_step, self._saved_at = pause.step, pause.seconds
        if self.trainer.team.leads:
            notes = {"step": pause.step, "seconds": pause.seconds, "settled": self.settled}
            notes["given"] = fingerprints(self.codec.config)
            with learner.updater.averaged():
                weights = weights_of(learner.network)
                save = functools.partial(save_state, state)
                self.folder.checkpoints.write(self.codec, weights, save, notes, self.folder.model)
            self._remove_spare_checkpoints()

    def _remove_spare_checkpoints(self) -> None:
        keys, found = self.trainer.settings.checkpoints, self.folder.checkpoints.all()
        kept = {checkpoint.step for checkpoint in found[-keys.keep_last :]}
        kept |= {*self._best_steps(), *([0] if keys.initial else [])}
        if keys.keep_every_seconds:
            whole = (checkpoint for checkpoint in reversed(found) if checkpoint.is_whole)
            firsts = {self._span(one.notes()["seconds"]): one.step for one in whole}
            kept |= {step for span, step in firsts.items() if span}
        for checkpoint in found:
            if checkpoint.step not in kept:
                checkpoint.remove()

    def _best_steps(self) -> list[int]:
        count = self.trainer.settings.checkpoints.keep_best
        return [line["step"] for line in self.trainer.validator.ranked()[:count]]

    def _span(self, seconds: float) -> int:
        length = self.trainer.settings.checkpoints.keep_every_seconds
        return int(seconds // length) if length else 0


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
