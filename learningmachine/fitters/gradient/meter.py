"""Measure training: the scores of its batches as they stream by, its speed and its memory."""

import dataclasses
import math
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from learningmachine.config.config import Config
from learningmachine.data.arrays import Arrays, Moments
from learningmachine.data.examples import Batch
from learningmachine.errors import UserError
from learningmachine.fitters.gradient.distributed import DistContext
from learningmachine.fitters.gradient.parallel import Outputs
from learningmachine.model.processor import Processor
from learningmachine.model.scores import Scorecard, Scores, summed_loss
from learningmachine.network.network import to_arrays
from learningmachine.problems.capabilities import Reported
from learningmachine.problems.metrics.classes import Tally

_STATISTICS = {"tally": Tally, "moments": Moments}
_MOST_UNREAD = 32


class StepOutput(NamedTuple):
    """A step's results, still on the device: `seen` has this process's batches and outputs."""

    step: int
    seen: list[tuple[Batch, Outputs]]
    loss: Tensor
    penalty: Tensor | float
    gradient_norm: Tensor | None


@dataclasses.dataclass
class _Window:
    card: Scorecard
    steps: int = 0
    examples: int = 0
    seconds: float = 0.0
    penalty: float = 0.0


class Meter:
    """Sums training scores over two windows: since the last log line, and the last validation.

    The second can be a whole epoch, so it leaves out the metrics that must keep every row.
    """

    RECENT, LONG = "recent", "long"

    def __init__(self, config: Config, processor: Processor, dist: DistContext) -> None:
        self._config, self._processor, self._dist = config, processor, dist
        self._windows = {name: _Window(self._new_card(name)) for name in (self.RECENT, self.LONG)}
        self._unread: list[StepOutput] = []

    def count(self, output: StepOutput, examples: int, seconds: float) -> None:
        """Count a step of all processes.

        Results are read in bunches: a GPU need not be waited for, and a CPU's caches are warm.
        """
        for window in self._windows.values():
            window.steps += 1
            window.examples += examples
            window.seconds += seconds
        self._unread.append(output)
        has_diverged = output.loss.is_cpu and not math.isfinite(output.loss)
        if has_diverged or len(self._unread) == _MOST_UNREAD:
            self._read_outputs()

    def take(self, name: str) -> tuple[float, Scores]:
        """Return a window's examples a second and its scores, and reset the window."""
        window, scores = self._windows[name], self._merged_card(name).compute()
        self._windows[name] = _Window(self._new_card(name))
        if window.penalty:
            scores["penalty"] = window.penalty / window.steps
            scores["loss"] += scores["penalty"]
        return window.examples / (window.seconds or 1), scores

    def state_dict(self) -> dict[str, Any]:
        """Return the long window, summed over all processes, as plain values."""
        totals = self._merged_card(self.LONG).totals
        card = {target: list(map(_as_plain, sums)) for target, sums in totals.items()}
        return vars(self._windows[self.LONG]) | {"card": card}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore the long window."""
        counts = {key: count for key, count in state.items() if key != "card"}
        window = self._windows[self.LONG] = _Window(self._new_card(self.LONG), **counts)
        if self._dist.is_main:
            stored = state["card"].items()
            window.card.merge({target: list(map(_from_plain, sums)) for target, sums in stored})

    def _read_outputs(self) -> None:
        unread, self._unread, began = self._unread, [], time.perf_counter()
        for output in unread:
            if not math.isfinite(output.loss):
                raise diverged(self._config, "the loss is not a finite number", output.step)
            for window in self._windows.values():
                window.penalty += float(output.penalty)
            for batch, outputs in output.seen:
                for target in self._processor.problems if batch.size else []:
                    self._count_batch(target, to_arrays(outputs[target]), batch.labels[target])
        for window in self._windows.values():
            window.seconds += time.perf_counter() - began  # on a GPU, the wait for its work

    def _count_batch(self, target: str, outputs: Arrays, labels: Arrays) -> None:
        problem, loss = self._processor.problems[target], summed_loss(outputs)
        outcome = problem.batch_outcome(outputs, labels) if isinstance(problem, Reported) else None
        statistics: dict[Any, Any] = {}
        for window in self._windows.values():
            window.card.losses[target] += loss
            if outcome:
                window.card.metrics[target].update(outcome, statistics)

    def _new_card(self, name: str) -> Scorecard:
        return Scorecard(self._processor, lambda m: m.bounded if name == self.LONG else m.streams)

    def _merged_card(self, name: str) -> Scorecard:
        self._read_outputs()
        card = self._new_card(name)
        for totals in self._dist.all_gather(self._windows[name].card.totals):
            card.merge(totals)
        return card


def diverged(config: Config, fault: str, step: int) -> UserError:
    """Return the error for a loss or weights that are no longer finite."""
    return UserError(
        f"{config.where('training')}: {fault} at step {step}. Lower the optimizer's lr, or set"
        " clip_grad_norm. The best model and the checkpoints so far are kept."
    )


def peak_gpu_memory(devices: Sequence[torch.device]) -> float | None:
    """Return the most GB that this process has held on one of these devices, if they are GPUs."""
    peaks = [torch.cuda.max_memory_allocated(d) for d in devices if d.type == "cuda"]
    return round(max(peaks) / 1e9, 3) if peaks else None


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
