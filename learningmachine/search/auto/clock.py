"""The time that a search has, and how work is ended when it is up."""

import _thread
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from learningmachine.training.callbacks import Callback, Run

_ALARM = signal.SIGABRT  # it is only simulated, and Windows has no SIGALRM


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


class Stopper(Callback):
    """Ends training so that its last validation is over within some seconds from now."""

    def __init__(self, seconds: float, validation: float, at_least: float) -> None:
        self._stepped, self._at_least = time.monotonic(), at_least
        self._end, self._validation = self._stepped + seconds, validation
        self.steps, self.has_stopped = 0, False

    def on_start(self, run: Run) -> None:
        # The first network pays for importing torch, and should still learn something.
        self._end = max(self._end, time.monotonic() + self._at_least)

    def on_batch(self, run: Run) -> None:
        self._stepped, self.steps = time.monotonic(), run.step
        if self._stepped + self._validation > self._end:
            self.has_stopped = True
            run.stop()

    def on_validation(self, run: Run) -> None:
        self._validation = 1.5 * (time.monotonic() - self._stepped)
