"""The base class of all problem types, and the records that its methods take and give."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, ClassVar

import numpy as np

from learningmachine import limits
from learningmachine.config.sections import InputSection, TargetSection, text_inputs
from learningmachine.data.arrays import Array, Columns
from learningmachine.data.rows import Rows, Windows
from learningmachine.data.tables.gathering import Gathering
from learningmachine.errors import UserError, quoted, suggest


@dataclass(frozen=True)
class Target:
    """A target's name and config section, together with the config's inputs."""

    name: str
    cfg: TargetSection
    inputs: Mapping[str, InputSection]
    metrics_place: str = ""
    """Where its metrics were written, for messages."""

    @property
    def texts(self) -> list[str]:
        """The names of the text inputs, without those that only annotate another's tokens."""
        return text_inputs(self.inputs)

    def text(self, name: str | None) -> str:
        """Return the name of the text input that an option chooses. The default is the first."""
        if not self.texts:
            raise UserError(f"{self.cfg.problem} needs a text. Add one to the inputs.")
        if name and name not in self.texts:
            raise UserError(f"{quoted(name)} is not a text input. {suggest(name, self.texts)}")
        return name or self.texts[0]


@dataclass(frozen=True, kw_only=True)
class PredictOptions:
    """Options for predicting, most of which add columns to `prediction` and `confidence`."""

    probabilities: bool = False
    top_k: int | None = None
    entities: bool = False
    tokenize: bool = False
    pretokenized: bool = False
    beam_size: int | None = None
    explain: bool = False
    novelty: bool = False

    def __post_init__(self) -> None:
        for name, value in (("top_k", self.top_k), ("beam_size", self.beam_size)):
            if not isinstance(value, Integral | None):
                raise UserError(f"{name} must be a whole number, but is {quoted(value)}.")
        if self.tokenize and self.pretokenized:
            raise UserError("text is either raw or tokenised. Choose tokenize or pretokenized.")
        if self.top_k is not None and self.top_k < 1:
            raise UserError(f"top_k must be 1 or more, but is {self.top_k}.")
        if self.beam_size is not None and not 1 <= self.beam_size <= limits.BEAM:
            raise UserError(f"beam_size must be 1 to {limits.BEAM}, but is {self.beam_size}.")

    @property
    def asked(self) -> list[str]:
        """The names of the options that are set."""
        return [name for name, value in vars(self).items() if value]


@dataclass(frozen=True)
class Outcome:
    """The gold and predicted answers of the labelled rows, from which metrics are computed."""

    gold: Any
    predicted: Any
    probabilities: Any = None
    groups: Any = None
    ranks: Any = None
    """In retrieval, the rank of each row's right answer, counted from 1."""
    accepted: Any = None
    confidences: Any = None
    """For one answer a row, the probability of that answer."""
    right_levels: Any = None
    accepted_levels: Any = None
    """In a hierarchy, how many levels of each answer are right, and how many are accepted."""


class Problem(ABC):
    """The task of one target: turns labels into arrays for a head, and its outputs into answers.

    The methods follow a row from its file to its prediction. Keyword-only parameters of the
    constructor are the target's options. `capabilities.py` has what only some problems do.
    """

    kind: ClassVar[str]
    """The key under which the problem's metrics are registered."""
    default_head: ClassVar[str]
    predict_options: ClassVar[Sequence[str]] = ()
    """The fields of `PredictOptions` that the problem supports."""
    tokenised: ClassVar[bool] = False
    """Whether a label that is a list holds tokens."""

    def __init__(self, target: Target, /) -> None:
        self.target, self.name, self.column = target, target.name, target.cfg.column
        self.optional_columns: list[str] = []
        self.training_columns: list[str] = []
        """The optional columns that the config names, which the training rows must have."""
        self.gathering: Gathering | None = None
        """How the labels get into the target's column, if the file does not have them so."""
        self.state: dict[str, Any] = {}
        """What `fit` returned, or empty until `restore` is called."""

    @abstractmethod
    def default_metrics(self) -> list[str]:
        """Return the metrics to report if the config names none."""

    def inherit(self, state: dict[str, Any]) -> None:  # noqa: B027
        """Start from an earlier model's state, to which the observed rows will add."""

    def faults(self, rows: Rows) -> dict[int, str]:
        """Return an error message for each row whose label is malformed, by row number."""
        return {}

    def labelled(self, rows: Rows) -> Array:
        """Return a mask of the rows that have a label."""
        return np.array([bool(text.strip()) for text in rows.table.texts(self.column)], dtype=bool)

    @abstractmethod
    def observe(self, rows: Rows) -> None:
        """Gather label statistics from a chunk of training rows.

        This and `fit` run on a copy of the problem, which is then dropped.
        """

    @abstractmethod
    def fit(self) -> dict[str, Any]:
        """Return the state learnt from the observed rows, as a non-empty dict of plain JSON."""

    def restore(self, state: dict[str, Any]) -> None:
        """Load the state that `fit` returned. No later method may change the problem."""
        self.state = state

    @abstractmethod
    def gold(self, rows: Rows) -> Any:
        """Return each row's right answer, in the form that `encode` and `outcome` take."""

    @abstractmethod
    def encode(self, gold: Any, rows: Rows, windows: Windows) -> Columns:
        """Return the head's label arrays for each example. `weight` is 0 if it has no label."""

    @abstractmethod
    def decode(self, collected: Columns, rows: Rows, windows: Windows) -> Any:
        """Merge the head's outputs for each row's examples into that row's answer."""

    @abstractmethod
    def outcome(self, gold: Any, decoded: Any) -> Outcome:
        """Pair the gold and predicted answers of the labelled rows, for the metrics."""

    def spell(self, answers: Any) -> list[Any]:
        """Convert an outcome's gold or predicted answers to plain values, with labels by name."""
        return answers.tolist() if isinstance(answers, np.ndarray) else list(answers)

    @abstractmethod
    def render(self, decoded: Any, rows: Rows, options: PredictOptions) -> dict[str, list[Any]]:
        """Return the columns to write to a prediction file, by name."""
