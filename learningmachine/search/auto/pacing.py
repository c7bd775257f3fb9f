"""End a network's training in time, by settings that give the same weights without a clock."""

import time
from collections import deque
from typing import TYPE_CHECKING, Any

from learningmachine.config.config import Config
from learningmachine.events import Event, Started, Stepped, Validated
from learningmachine.search.auto.costs import Scoring

if TYPE_CHECKING:
    from learningmachine.fitters.gradient.trainer import Trainer

NEVER = 10**9
"""A step that no run reaches."""

_SECONDS_TO_STORE, _CAUTION = 0.5, 1.15
_STEPS_TO_WARM_UP, _STEPS_TIMED = 3, 200  # the first steps are slow
_HELD_SHARE = 0.35
_SHARE_TO_JUDGE_BY, _STEPS_TO_JUDGE_BY = 0.1, 100


class TooSlowError(Exception):
    """A schedule that spans the run cannot end in time. One of so many `steps` can."""

    def __init__(self, steps: int) -> None:
        super().__init__()
        self.steps = steps


class Pacer:
    """A listener that ends training in time for its validation and its test.

    A scheduler that holds its rate until `NEVER` starts to fall once a part of the time has passed,
    and ends with the time. Its rate until then does not depend on when that is, so `changes` can
    say the same without a clock.

    Args:
        config: The config that is trained.
        ends: When it must be validated, and when tested, by `time.monotonic`.
        scoring: What follows its last step.
        least_seconds: It learns for so long, even if that makes it late.
    """

    def __init__(
        self, config: Config, ends: tuple[float, float], scoring: Scoring, least_seconds: float = 0
    ) -> None:
        self._config, self._ends, self._scoring = config, ends, scoring
        self._least_seconds, self._validation = least_seconds, 0.0
        self._scheduler = config.training.scheduler or {}
        self._times: deque[float] = deque(maxlen=_STEPS_TIMED)
        self.changes: dict[str, Any] = {}
        """The keys under `training` that repeat what the clock has decided."""

    def __call__(self, event: Event) -> None:
        if trainer := getattr(event, "trainer", None):  # importing its event would take torch
            self._trainer: Trainer = trainer
        elif isinstance(event, Started):
            self._began = self._last = time.monotonic()
        elif isinstance(event, Validated):
            self._validation, self._last = time.monotonic() - self._last, time.monotonic()
            if self._times and self._steps_left() < 1:  # one more step would need a validation too
                self._stop()
        elif isinstance(event, Stepped):
            float(event.loss)  # which waits for a GPU
            self._after_step(event.step)

    def _after_step(self, step: int) -> None:
        if step == _STEPS_TO_WARM_UP + 1:
            self._times.clear()
        now, last_step = time.monotonic(), self._trainer.batches.last_step or NEVER
        self._times.append(now - self._last)
        self._last = now
        if self._config.training.max_seconds:
            self.changes |= {"max_steps": step, "max_seconds": None}
        affordable = step + self._steps_left()
        # Batches differ in length, so a few steps say little of the pace.
        is_judged = step > 2 * _STEPS_TO_WARM_UP and self._share_spent > _SHARE_TO_JUDGE_BY
        is_judged |= step >= _STEPS_TO_JUDGE_BY or self._share_spent > 1 / 2
        if self._scheduler.get("hold") == NEVER:
            length = min(last_step, max(affordable, step))
            if step >= _HELD_SHARE * length and (is_judged or length == last_step):
                self._scheduler = self._scheduler | {"hold": step, "length": length}
                self._trainer.change_schedule({"hold": step, "length": length})
                self.changes["scheduler"] = self._scheduler
        elif is_judged and affordable < last_step and self._is_sized_by_its_steps:
            raise TooSlowError(max(affordable, step))
        is_over = step >= (self.changes.get("scheduler", {}).get("length") or NEVER)
        if is_over or (is_judged and affordable <= step):
            self._stop()

    def _stop(self) -> None:
        trainer = self._trainer
        if not trainer.reason_to_end():
            self.changes["max_steps"] = trainer.step
            trainer.stop()

    @property
    def _share_spent(self) -> float:
        return (time.monotonic() - self._began) / max(min(self._ends) - self._began, 1e-6)

    @property
    def _is_sized_by_its_steps(self) -> bool:
        """Whether the rate must reach its end with the last step, and it is early to start anew."""
        from learningmachine.fitters.gradient.schedulers import SPAN_THE_RUN  # this needs torch

        scheduler, is_early = self._scheduler, self._share_spent < 2 * _SHARE_TO_JUDGE_BY
        is_open = not scheduler.get("length") and scheduler.get("interval") != "epoch"
        return scheduler.get("name") in SPAN_THE_RUN and is_open and is_early

    def _steps_left(self) -> int:
        """Return how many more steps there is time for, at the pace of the latest ones."""
        now, scoring = time.monotonic(), self._scoring
        # Until the first steps are over, the quickest tells the most.
        step = sum(self._times) / len(self._times) if self._trainer.step > _STEPS_TO_WARM_UP else 0
        validation = _CAUTION * (self._validation or step * scoring.validation_steps)
        later = validation * scoring.later_validations + scoring.later_seconds
        validated_by = min(self._ends[0], self._ends[1] - later)
        ends_at = max(
            validated_by - validation - _SECONDS_TO_STORE, self._began + self._least_seconds
        )
        return int((ends_at - now) / max(step or min(self._times), 1e-6))
