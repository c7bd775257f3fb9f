"""The records that the training loop yields, and a user's callbacks on them."""

import sys
from collections.abc import Callable, Generator, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, SupportsFloat

from learningmachine.config.training_section import TrainingSection
from learningmachine.model.scores import Scores
from learningmachine.registry import CALLBACKS

if TYPE_CHECKING:
    from torch.nn import Module


@dataclass(frozen=True)
class Stepped:
    """The weights were updated, for the `batch`th of `batches` times in this epoch.

    `rates` has the rate of each optimizer. The gradients' norm is known only if something uses it.
    To read it or the loss is to wait for the device.
    """

    epoch: int
    step: int
    batch: int
    batches: int
    loss: SupportsFloat
    rates: dict[str, float]
    gradient_norm: SupportsFloat | None


@dataclass(frozen=True)
class Progressed:
    """The training scores since the last such record."""

    epoch: int
    step: int
    lr: float
    examples_per_second: float
    train: Scores


@dataclass(frozen=True)
class Validated:
    """The validation scores, and the training scores since the last validation.

    While this record is handled, the network has the weights that were scored.
    """

    epoch: int
    step: int
    lr: float
    seconds: float
    train: Scores
    valid: Scores
    best: bool
    examples_per_second: float
    peak_memory_gb: float | None
    peak_gpu_memory_gb: float | None
    monitor: dict[str, Scores] | None
    test: Scores | None

    @property
    def others(self) -> dict[str, Scores]:
        """The scores of the further data sets, by the keys that name them."""
        monitored = {f"monitor.{name}": scores for name, scores in (self.monitor or {}).items()}
        return monitored | ({"test": self.test} if self.test else {})

    def as_line(self) -> dict[str, Any]:
        """Its line in the history."""
        return {key: value for key, value in vars(self).items() if value is not None}


def peak_memory() -> float | None:
    """The most GB that this process has held."""
    if sys.platform == "win32":
        return None
    import resource

    unit = 1 if sys.platform == "darwin" else 1024
    return round(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9, 3)


@dataclass(frozen=True)
class EpochEnded:
    """An epoch is over, and so is its validation."""

    epoch: int
    step: int


@dataclass(frozen=True)
class Paused:
    """All that belongs to a step is done, so the loop can be resumed from here."""

    step: int
    seconds: float
    last: bool


Record = Stepped | Progressed | Validated | EpochEnded | Paused
Records = Generator[Record, None, None]


@dataclass
class Run:
    """Where a run stands. docs/plugins.md describes it for users."""

    folder: Path
    network: "Module | None"
    stop: Callable[[], None]
    epoch: int
    step: int
    loss: float | None = None
    lr: float | None = None
    valid: dict[str, float] = field(default_factory=dict)
    best: bool = False


class Callback:
    """Override the methods that you need. Keyword-only parameters of `__init__` are options."""

    def on_start(self, run: Run) -> None:
        """Before the first step, also of a resumed run."""

    def on_batch(self, run: Run) -> None:
        """After each step."""

    def on_validation(self, run: Run) -> None:
        """After each validation."""

    def on_epoch(self, run: Run) -> None:
        """After each epoch, and its validation."""

    def on_end(self, run: Run) -> None:
        """After the last step and validation."""


def callbacks_of(settings: TrainingSection) -> list[Callback]:
    """Those that a config names."""
    entries: list[dict[str, Any]] = [
        {"name": entry} if isinstance(entry, str) else dict(entry) for entry in settings.callbacks
    ]
    return [CALLBACKS[options.pop("name")](**options) for options in entries]


def with_callbacks(records: Iterable[Record], callbacks: Sequence[Callback], run: Run) -> Records:
    """Call the callbacks for each record that they have a method for."""

    def call(method: str) -> None:
        for callback in callbacks:
            getattr(callback, method)(run)

    call("on_start")
    for record in records:
        match record:
            case Stepped() if callbacks:
                run.epoch, run.step, run.loss = record.epoch, record.step, float(record.loss)
                run.lr = next(iter(record.rates.values()))
                call("on_batch")
            case Validated():
                run.valid, run.best = dict(record.valid), record.best
                call("on_validation")
            case EpochEnded():
                call("on_epoch")
        yield record
    call("on_end")
