"""The time that a search has."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass


@dataclass
class Clock:
    """The time budget of a search. `began` is by `time.monotonic`, which all processes share."""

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
        """Keep the time spent in the block from counting."""
        began = time.monotonic()
        try:
            yield
        finally:
            self.began += time.monotonic() - began
