"""The training loop."""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from learningmachine.config.training import TrainingSection
from learningmachine.training.batches import Batches
from learningmachine.training.devices.team import Team
from learningmachine.training.learner import Learner
from learningmachine.training.meter import Meter
from learningmachine.training.records import EpochEnded, Paused, Progressed, Records, Stepped
from learningmachine.training.validation import Validator


@dataclass
class Trainer:
    """Trains a network, and yields a record of each thing that happens.

    The number of the step is its whole position: batches, dropout and schedules follow from it.
    """

    settings: TrainingSection
    team: Team
    batches: Batches
    learner: Learner
    meter: Meter
    validator: Validator
    step: int = 0
    seconds: float = 0.0
    asked_to_stop: bool = False

    @property
    def epoch(self) -> int:
        """The epoch of the last step, from 1."""
        return -(-self.step // self.batches.per_epoch)

    def run(self) -> Records:
        """Train until a budget or the patience runs out."""
        settings, per_epoch = self.settings, self.batches.per_epoch
        self._started = time.perf_counter() - self.seconds
        steps = self.batches.after(self.step)
        if self.step == 0 and settings.validate_first:
            yield from self._validate()
        while True:
            last = self._is_over()
            yield Paused(self.step, self._clock(), last)
            if last:  # after the pause, since a run that is extended would not validate here
                yield from self._validate()
                return
            yield self._step(steps)
            if self.step % settings.log_every_steps == 0:
                yield Progressed(self.epoch, self.step, self._rate, *self.meter.take(Meter.RECENT))
            if self.step % (settings.validate_every_steps or per_epoch) == 0:
                yield from self._validate()
            if self.step % per_epoch == 0:
                yield EpochEnded(self.epoch, self.step)

    def reason_to_end(self) -> str | None:
        """Which limit is reached, if any is."""
        if self.step >= (self.batches.last_step or math.inf):
            return "`epochs` or `max_steps` is reached"
        if self.step and self.seconds >= (self.settings.max_seconds or math.inf):
            return "`max_seconds` is reached"
        return "the `patience` has run out" if self.validator.gives_up else None

    def state_dict(self) -> dict[str, Any]:
        """All that resuming needs beside the weights. Every process must call it."""
        self.learner.settle(self.step)
        return {
            "step": self.step,
            "seconds": self.seconds,
            "history": self.validator.history,
            "meter": self.meter.state_dict(),
            "updater": self.learner.updater.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Go back to a pause."""
        self.step, self.seconds = state["step"], state["seconds"]
        self.validator.set_history(state["history"])
        self.meter.load_state_dict(state["meter"])
        self.learner.updater.load_state_dict(state["updater"])

    @property
    def _rate(self) -> float:
        return next(iter(self.learner.updater.rates.values()))

    def _clock(self) -> float:
        self.seconds = time.perf_counter() - self._started
        return self.seconds

    def _is_over(self) -> bool:
        self._clock()
        return bool(self.team.largest(bool(self.asked_to_stop or self.reason_to_end())))

    def _step(self, steps: Iterator[Any]) -> Stepped:
        started, updater, per_epoch = (
            time.perf_counter(),
            self.learner.updater,
            self.batches.per_epoch,
        )
        # Each process has a clock of its own, and all must take the same rate.
        seconds = (
            self.team.largest(int(self.seconds * 1000)) / 1000 if self.settings.max_seconds else 0
        )
        updater.follow_schedules(self.step, self.step // per_epoch, self.validator.history, seconds)
        self.step += 1
        examples, rounds = next(steps)
        lesson = self.learner.learn(rounds, self.step)
        self.meter.count(lesson, examples, time.perf_counter() - started)
        place = (self.epoch, self.step, (self.step - 1) % per_epoch + 1, per_epoch)
        return Stepped(*place, lesson.loss + lesson.penalty, updater.rates, lesson.gradient_norm)

    def _validate(self) -> Records:
        if self.validator.last_step == self.step:
            return
        speed, train = self.meter.take(Meter.LONG)
        self.learner.settle(self.step)
        with self.learner.updater.averaged():
            yield self.validator.validate(
                epoch=self.epoch,
                step=self.step,
                lr=self._rate,
                seconds=self._clock(),
                train=train,
                examples_per_second=speed,
            )
