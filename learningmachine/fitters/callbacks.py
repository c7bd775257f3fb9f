"""A user's callbacks, and the listener that calls them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from learningmachine.config.training_section import TrainingSection
from learningmachine.events import EpochEnded, Event, Finished, Started, Stepped, Validated
from learningmachine.registry import CALLBACKS

if TYPE_CHECKING:
    from torch.nn import Module


@dataclass
class Run:
    """What a callback sees of a run. docs/reference/plugins.md describes it for users."""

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
    """The base of a user's callbacks. Keyword-only parameters of `__init__` are options."""

    def on_start(self, run: Run) -> None:
        """Before the first step, also of a resumed run."""

    def on_batch(self, run: Run) -> None:
        """After each step."""

    def on_validation(self, run: Run) -> None:
        """After each validation."""

    def on_epoch(self, run: Run) -> None:
        """After each epoch, and its validation."""

    def on_end(self, run: Run) -> None:
        """At the very end, when the run's folder has the final model."""


class CallbackListener:
    """Calls the callbacks that a config names, and then any others, as events arrive."""

    def __init__(
        self, settings: TrainingSection, folder: Path, others: Sequence[Callback] = ()
    ) -> None:
        entries: list[dict[str, Any]] = [
            {"name": entry} if isinstance(entry, str) else dict(entry)
            for entry in settings.callbacks
        ]
        named = [CALLBACKS[options.pop("name")](**options) for options in entries]
        self._callbacks, self._folder = [*named, *others], folder

    def __call__(self, event: Event) -> None:
        if not self._callbacks:  # reading a step's loss would wait for the device
            return
        match event:
            case Started():
                self._run = Run(self._folder, event.network, event.stop, event.epoch, event.step)
                self._call("on_start")
            case Stepped():
                self._run.epoch, self._run.step = event.epoch, event.step
                self._run.loss, self._run.lr = float(event.loss), next(iter(event.rates.values()))
                self._call("on_batch")
            case Validated():
                self._run.epoch, self._run.step = event.epoch, event.step
                self._run.valid, self._run.best = dict(event.valid), event.best
                self._call("on_validation")
            case EpochEnded():
                self._call("on_epoch")
            case Finished():
                self._call("on_end")

    def _call(self, method: str) -> None:
        for callback in self._callbacks:
            getattr(callback, method)(self._run)
