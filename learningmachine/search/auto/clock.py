"""The time that a search has, and how work is ended when it is up."""

import _thread
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from learningmachine.training.callbacks import Callback, Run

_ALARM = signal.SIGABRT  # it is only simulated, and Windows has no SIGALRM
_SECONDS_OF_STEPS, _SECONDS_TO_STORE, _CAUTION = 5.0, 0.7, 1.25
_SHARE_OF_STEPS = 0.35


class OutOfTime(BaseException):
    """It is no `Exception`, so that no library takes it for an error of its own."""


@dataclass
class Clock:
    """`began` is by `time.monotonic`, which all processes share."""

    began: float
    seconds: float

    @property
    def spent(self) -> float:
        """The seconds that count so far."""
        return time.monotonic() - self.began

    @property
    def left(self) -> float:
        """The seconds until the command must have ended."""
        return self.seconds - self.spent

    @contextmanager
    def paused(self) -> Iterator[None]:
        """The block's time does not count."""
        began = time.monotonic()
        try:
            yield
        finally:
            self.began += time.monotonic() - began


@contextmanager
def at_most(seconds: float) -> Iterator[None]:
    """Raise `OutOfTime` in the block, wherever it is by then. It is for the main thread."""

    def ring(*_: object) -> None:
        raise OutOfTime

    timer = threading.Timer(max(0, seconds), _thread.interrupt_main, [_ALARM])
    earlier = signal.signal(_ALARM, ring)
    try:
        timer.start()
        yield
    finally:
        timer.cancel()
        signal.signal(_ALARM, earlier or signal.SIG_DFL)


class Scoring(NamedTuple):
    """What scoring will cost a network, before any has been timed."""

    validation_steps: float
    """The steps that take as long as a validation."""
    test_validations: float
    """The validations that take as long as the test."""


class Stopper(Callback):
    """Ends training so that it is validated within its `share`, and tested within the `whole`."""

    def __init__(self, share: float, whole: float, scoring: Scoring) -> None:
        self._stepped, self._scoring = time.monotonic(), scoring
        self._share_ends, self._whole_ends = self._stepped + share, self._stepped + whole
        self._first_step_ended, self._validation = 0.0, 0.0
        self._trusted_from, self.steps, self.has_stopped = 0.0, 0, False

    def on_start(self, run: Run) -> None:
        # The first network pays for importing torch, and should still learn something.
        self._share_ends = max(self._share_ends, time.monotonic() + _SECONDS_OF_STEPS)
        # A guess from the first, slow steps must not end training at once.
        left = min(self._share_ends, self._whole_ends) - time.monotonic()
        self._trusted_from = time.monotonic() + _SHARE_OF_STEPS * left

    def on_batch(self, run: Run) -> None:
        now = self._stepped = time.monotonic()
        self.steps, self._first_step_ended = run.step, self._first_step_ended or now
        step = (now - self._first_step_ended) / max(1, run.step - 1)
        validation = self._validation or step * self._scoring.validation_steps
        validated = now + step + validation + _SECONDS_TO_STORE
        tested = validated + validation * self._scoring.test_validations
        is_late = validated > self._share_ends or tested > self._whole_ends
        if is_late and (self._validation or now > self._trusted_from):
            self.has_stopped = True
            run.stop()

    def on_validation(self, run: Run) -> None:
        self._validation = _CAUTION * (time.monotonic() - self._stepped)
