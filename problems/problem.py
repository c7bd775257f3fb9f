"""What every problem type does."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, ClassVar

import numpy as np

from learningmachine import limits
from learningmachine.config.sections import InputSection, TargetSection, texts_among
from learningmachine.data.arrays import Array, Columns
from learningmachine.data.rows import Rows, Windows
from learningmachine.errors import UserError, quoted, suggest


@dataclass(frozen=True)
class Target:
    """What the config says of a target whatever its problem, and the config's inputs."""

    name: str
    cfg: TargetSection
    inputs: Mapping[str, InputSection]
    metrics_place: str = ""
    """Where its metrics were written, for messages."""

    @property
    def texts(self) -> list[str]:
        """The inputs that are texts of their own."""
        return texts_among(self.inputs)

    def text(self, name: str | None) -> str:
        """The text that an option names, or else the first."""
        if not self.texts:
            raise UserError(f"{self.cfg.problem} needs a text. Add one to the inputs.")
        if name and name not in self.texts:
            raise UserError(f"{quoted(name)} is not a text input. {suggest(name, self.texts)}")
        return name or self.texts[0]


@dataclass(frozen=True, kw_only=True)
class PredictOptions:
    """How to predict, and what to write beside `prediction` and `confidence`."""

    probabilities: bool = False
    top_k: int | None = None
    entities: bool = False
    tokenize: bool = False
    pretokenized: bool = False
    beam_size: int | None = None
    explain: bool = False
    novelty: bool = False

    def __post_init__(self) -> None:
        for name, own in (("top_k", self.top_k), ("beam_size", self.beam_size)):
            if not isinstance(own, Integral | None):
                raise UserError(f"{name} must be a whole number, but is {quoted(own)}.")
        if self.tokenize and self.pretokenized:
            raise UserError("text is either raw or tokenised. Choose tokenize or pretokenized.")
        if self.top_k is not None and self.top_k < 1:
            raise UserError(f"top_k must be 1 or more, but is {self.top_k}.")
        if self.beam_size is not None and not 1 <= self.beam_size <= limits.BEAM:
            raise UserError(f"beam_size must be 1 to {limits.BEAM}, but is {self.beam_size}.")

    @property
    def asked(self) -> list[str]:
        """The options that are set."""
        return [name for name, value in vars(self).items() if value]


@dataclass(frozen=True)
class Outcome:
    """Gold and predicted answers of the rows that have a label: what metrics are computed on."""

    gold: Any
    predicted: Any
    probabilities: Any = None
    groups: Any = None
    ranks: Any = None
    """Where a search has put each row's answer, from 1."""
    accepted: Any = None


class Problem(ABC):
    """One target: it turns a column into arrays for a head, and the head's arrays into answers.

    The methods follow a row from its file to its prediction. Keyword-only parameters of the
    constructor are the target's options. `capabilities.py` has what only some problems do.
    """

    kind: ClassVar[str]
    """Says which metrics apply."""
    default_head: ClassVar[str]
    predict_options: ClassVar[Sequence[str]] = ()
    """Those of `PredictOptions` that apply."""
    tokenised: ClassVar[bool] = False
    """Whether a label that is a list holds tokens."""

    def __init__(self, target: Target, /) -> None:
        self.target, self.name, self.column = target, target.name, target.cfg.column
        self.optional_columns: list[str] = []
        self.state: dict[str, Any] = {}
        """What `fit` returned. It is empty before."""

    @abstractmethod
    def default_metrics(self) -> list[str]:
        """The metrics to report where the config names none."""

    def inherit(self, state: dict[str, Any]) -> None:  # noqa: B027
        """Keep what an earlier model learnt, beside what is about to be observed."""

    def faults(self, rows: Rows) -> dict[int, str]:
        """The reason for each row whose label is malformed."""
        return {}

    def labelled(self, rows: Rows) -> Array:
        """Whether each row has a label."""
        return np.array([bool(text.strip()) for text in rows.table.texts(self.column)], dtype=bool)

    @abstractmethod
    def observe(self, rows: Rows) -> None:
        """Count a chunk of training rows. This and `fit` run on a copy, which is then dropped."""

    @abstractmethod
    def fit(self) -> dict[str, Any]:
        """Return what was learnt from the rows observed, as plain JSON that is not empty."""

    def restore(self, state: dict[str, Any]) -> None:
        """Take on what `fit` returned. No later method may change the problem."""
        self.state = state

    @abstractmethod
    def gold(self, rows: Rows) -> Any:
        """Each row's right answer, in the form that `encode` and `outcome` take."""

    @abstractmethod
    def encode(self, gold: Any, rows: Rows, windows: Windows) -> Columns:
        """The head's labels for each example. `weight` is 0 where there is nothing to learn."""

    @abstractmethod
    def decode(self, collected: Columns, rows: Rows, windows: Windows) -> Any:
        """Merge the head's outputs for the examples of each row, and find the row's answer."""

    @abstractmethod
    def outcome(self, gold: Any, decoded: Any) -> Outcome:
        """Pair the answers of the rows that have a label."""

    def spell(self, answers: Any) -> list[Any]:
        """One side of an outcome as plain values, with labels by name."""
        return answers.tolist() if isinstance(answers, np.ndarray) else list(answers)

    @abstractmethod
    def render(self, decoded: Any, rows: Rows, options: PredictOptions) -> dict[str, list[Any]]:
        """The columns of a prediction file."""
