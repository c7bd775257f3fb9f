"""A user's own code, called as training goes."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from learningmachine.config.training import TrainingSection
from learningmachine.registry import CALLBACKS
from learningmachine.training.records import EpochEnded, Record, Records, Stepped, Validated

if TYPE_CHECKING:
    from torch.nn import Module


@dataclass
class Run:
    """Where a run stands. docs/plugins.md describes it for users."""

    folder: Path
    network: "Module"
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
