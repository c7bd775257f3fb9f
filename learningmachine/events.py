"""The events by which training reports its progress, and the listeners that receive them.

A listener runs inside the training loop, so it sees the network as the event describes it.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, SupportsFloat

Scores = dict[str, float]


class Event:
    """Something that has happened during training."""


Listener = Callable[[Event], None]


def ignore(event: Event) -> None:
    """Do nothing with an event. This is the default listener."""


def send_to_all(*listeners: Listener) -> Listener:
    """Return a listener that passes each event to several others, in their order."""

    def send(event: Event) -> None:
        for listener in listeners:
            listener(event)

    return send


@dataclass(frozen=True)
class Started(Event):
    """A fitter is about to begin, or to resume. `stop` ends its training after the current step."""

    epoch: int = 0
    step: int = 0
    network: Any = None
    stop: Callable[[], None] = lambda: None


@dataclass(frozen=True)
class Stepped(Event):
    """The weights were updated by one batch, of the `batches` in this epoch.

    `rates` has the rate of each optimizer. The gradients' norm is known only if something uses it.
    Reading the norm or the loss waits for the device.
    """

    epoch: int
    step: int
    batch: int
    batches: int
    loss: SupportsFloat
    rates: dict[str, float]
    gradient_norm: SupportsFloat | None


@dataclass(frozen=True)
class Iterated(Event):
    """The linear solver has done an iteration. It counts anew for each fold and block of labels."""

    iteration: int
    max_iterations: int


@dataclass(frozen=True)
class Progressed(Event):
    """Some steps have passed, with these scores on their training batches."""

    epoch: int
    step: int
    lr: float
    examples_per_second: float
    train: Scores


@dataclass(frozen=True)
class Validated(Event):
    """The model was scored on the validation rows. `train` is for the steps since the last time.

    While listeners handle this event, the network has the weights that were scored.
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
    peak_gpu_memory_gb: float | None = None
    monitor: dict[str, Scores] | None = None
    test: Scores | None = None

    @property
    def others(self) -> dict[str, Scores]:
        """The scores of the monitored and test sets, by the keys that name them."""
        scores = {f"monitor.{name}": values for name, values in (self.monitor or {}).items()}
        return scores | ({"test": self.test} if self.test else {})

    def as_line(self) -> dict[str, Any]:
        """Return this validation as a line of the history."""
        return {key: value for key, value in vars(self).items() if value is not None}


@dataclass(frozen=True)
class EpochEnded(Event):
    """An epoch is over, and so is its validation."""

    epoch: int
    step: int


@dataclass(frozen=True)
class Paused(Event):
    """All that belongs to a step is done, so the loop could be resumed from here."""

    step: int
    seconds: float
    last: bool


@dataclass(frozen=True)
class Ended(Event):
    """A fitter has done its last step and validation."""


@dataclass(frozen=True)
class MemberStarted(Event):
    """The next member of a blend is about to be fitted. The first has the number 1."""

    name: str
    number: int


@dataclass(frozen=True)
class Asked(Event):
    """An LLM has replied about one more text, of the `total` that it may be asked."""

    replies: int
    total: int


@dataclass(frozen=True)
class FoldStarted(Event):
    """One of the folds of a cross-validation is about to be fitted. The first has the number 1."""

    number: int
    count: int


@dataclass(frozen=True)
class SearchStarted(Event):
    """A search begins to compare models by `metric`. `stop` ends it as if its time were up."""

    metric: str
    stop: Callable[[], None]


@dataclass(frozen=True)
class CandidateStarted(Event):
    """A search is about to try a model, or a set of settings."""

    name: str


@dataclass(frozen=True)
class CandidateEnded(Event):
    """A search has tried a model. It has a validation `score` unless it failed or was skipped."""

    name: str
    status: str
    score: float | None = None


@dataclass(frozen=True)
class BestChanged(Event):
    """A search has stored a better model, which may be a blend of its candidates."""

    name: str
    score: float


@dataclass(frozen=True)
class Finished(Event):
    """A run is complete, and its folder has the model and these `metrics`."""

    metrics: dict[str, Any]


@dataclass(frozen=True)
class CopyScored(Event):
    """A smaller copy was scored on `rows`. Each metric has the original, the copy and the loss."""

    rows: str
    megabytes: tuple[float, float]
    scores: dict[str, tuple[float, float, float]]
