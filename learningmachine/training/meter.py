"""Scores of the training batches, as they stream by."""

import dataclasses
import math
import time
from typing import Any

import numpy as np

from learningmachine.data.arrays.moments import Moments
from learningmachine.data.arrays.ragged import Arrays
from learningmachine.network.network import to_arrays
from learningmachine.pipeline.codec import Codec
from learningmachine.pipeline.scores import Scorecard, Scores
from learningmachine.problems.metrics.classes import Tally
from learningmachine.training.devices.team import Team
from learningmachine.training.learner import Lesson, diverged

_STATISTICS = {"tally": Tally, "moments": Moments}
_MOST_UNREAD = 32


@dataclasses.dataclass
class _Window:
    card: Scorecard
    steps: int = 0
    examples: int = 0
    seconds: float = 0.0
    penalty: float = 0.0


class Meter:
    """Keeps two windows: since the last line of the log, and since the last validation.

    The second can be a whole epoch, so it leaves out the metrics that must keep every row.
    """

    RECENT, LONG = "recent", "long"

    def __init__(self, codec: Codec, team: Team) -> None:
        self._codec, self._team = codec, team
        self._windows = {name: _Window(self._card(name)) for name in (self.RECENT, self.LONG)}
        self._unread: list[Lesson] = []

    def count(self, lesson: Lesson, examples: int, seconds: float) -> None:
        """Count a step of all processes.

        Results are read in bunches: a GPU need not be waited for, and a CPU's caches are warm.
        """
        for window in self._windows.values():
            window.steps += 1
            window.examples += examples
            window.seconds += seconds
        self._unread.append(lesson)
        if len(self._unread) == _MOST_UNREAD or (
            lesson.loss.is_cpu and not math.isfinite(lesson.loss)
        ):
            self._read()

    def take(self, name: str) -> tuple[float, Scores]:
        """Examples a second and the scores of a window, which then starts anew."""
        window, scores = self._windows[name], self._pooled(name).compute()
        self._windows[name] = _Window(self._card(name))
        if window.penalty:
            scores["penalty"] = window.penalty / window.steps
            scores["loss"] += scores["penalty"]
        return window.examples / (window.seconds or 1), scores

    def state_dict(self) -> dict[str, Any]:
        """The long window of all processes, as plain values."""
        totals = self._pooled(self.LONG).totals
        card = {target: list(map(_as_plain, own)) for target, own in totals.items()}
        return vars(self._windows[self.LONG]) | {"card": card}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Go on with a long window."""
        counts = {key: count for key, count in state.items() if key != "card"}
        window = self._windows[self.LONG] = _Window(self._card(self.LONG), **counts)
        if self._team.leads:
            window.card.merge({t: list(map(_from_plain, own)) for t, own in state["card"].items()})

    def _read(self) -> None:
        lessons, self._unread, began = self._unread, [], time.perf_counter()
        for lesson in lessons:
            if not math.isfinite(lesson.loss):
                raise diverged(self._codec.config, "the loss is not a finite number", lesson.step)
            for window in self._windows.values():
                window.penalty += float(lesson.penalty)
            for batch, outputs in lesson.seen:
                for target in self._codec.problems if batch.size else []:
                    self._count_batch(target, to_arrays(outputs[target]), batch.labels[target])
        for window in self._windows.values():
            window.seconds += time.perf_counter() - began  # on a GPU, the wait for its work

    def _count_batch(self, target: str, outputs: Arrays, labels: Arrays) -> None:
        outcome = self._codec.problems[target].preview(outputs, labels)
        statistics: dict[Any, Any] = {}
        for window in self._windows.values():
            window.card.count_loss(target, outputs)
            window.card.boards[target].update(outcome, statistics)

    def _card(self, name: str) -> Scorecard:
        return Scorecard(self._codec, lambda m: m.bounded if name == self.LONG else m.streams)

    def _pooled(self, name: str) -> Scorecard:
        self._read()
        card = self._card(name)
        for totals in self._team.gather(self._windows[name].card.totals):
            card.merge(totals)
        return card


def _as_plain(statistic: Any) -> Any:
    for name, kind in _STATISTICS.items():
        if isinstance(statistic, kind):
            return {name: list(map(_as_plain, vars(statistic).values()))}
    return np.asarray(statistic).tolist()


def _from_plain(value: Any) -> Any:
    if isinstance(value, dict):
        ((name, parts),) = value.items()
        return _STATISTICS[name](*map(_from_plain, parts))
    return np.array(value) if isinstance(value, list) else value
