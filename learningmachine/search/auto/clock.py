"""The time that a search has, and the callback that ends training within it."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from learningmachine.fitters.callbacks import Callback, Run

SECONDS_OF_STEPS = 5.0
"""The least that a network trains for, if the search has that time or has no model yet."""
_SECONDS_TO_STORE, _CAUTION = 0.7, 1.25
_SHARE_OF_STEPS = 0.35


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


class Scoring(NamedTuple):
    """What scoring will cost a network, before any has been timed."""

    validation_steps: float
    """The steps that take as long as a validation."""
    test_validations: float
    """The validations that take as long as the test."""


class Stopper(Callback):
    """Ends training in time for its validation and its test. Times are by `time.monotonic`.

    The search's first model learns for a few seconds even if that makes the command late.
    """

    def __init__(
        self, validated_by: float, tested_by: float, scoring: Scoring, *, is_first: bool = False
    ) -> None:
        self._stepped, self._scoring, self._is_first = time.monotonic(), scoring, is_first
        self._share_ends, self._whole_ends = validated_by, tested_by
        self._first_step_ended, self._validation = 0.0, 0.0
        self._trusted_from, self.steps, self.has_stopped = 0.0, 0, False

    def on_start(self, run: Run) -> None:
        # The first network pays for importing torch, and should still learn something.
        self._share_ends = max(self._share_ends, time.monotonic() + SECONDS_OF_STEPS)
        if self._is_first:
            self._whole_ends = max(self._whole_ends, time.monotonic() + SECONDS_OF_STEPS)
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
