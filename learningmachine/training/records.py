"""What the training loop tells of itself."""

from dataclasses import dataclass

from learningmachine.pipeline.scores import Scores


@dataclass(frozen=True)
class Stepped:
    """The weights were updated, for the `batch`th of `batches` times in this epoch."""

    epoch: int
    step: int
    batch: int
    batches: int


@dataclass(frozen=True)
class Reported:
    """The training scores since the last report."""

    epoch: int
    step: int
    lr: float
    examples_per_second: float
    train: Scores


@dataclass(frozen=True)
class Validated:
    """The validation scores, and the training scores since the last validation."""

    epoch: int
    step: int
    lr: float
    seconds: float
    train: Scores
    valid: Scores
    best: bool


Record = Stepped | Reported | Validated
