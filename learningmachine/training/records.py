"""What the training loop tells of itself."""

from collections.abc import Generator
from dataclasses import dataclass
from typing import Any, SupportsFloat

from learningmachine.pipeline.scores import Scores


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
