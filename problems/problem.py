"""What every problem type does."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from learningmachine import limits
from learningmachine.config.sections import InputSection, TargetSection, texts_among
from learningmachine.data.arrays.ragged import Array, Arrays, Column, Columns, Ragged
from learningmachine.data.rows import Rows, Windows
from learningmachine.errors import UserError, quoted, suggest
from learningmachine.problems.labels import Labels

Step = Callable[[Arrays], Arrays]

Mark = tuple[int, int, str]
"""The characters from one offset up to another, and their label."""


@dataclass(frozen=True)
class Target:
    """What the config says of a target whatever its problem, and the config's inputs."""

    name: str
    keys: TargetSection
    inputs: Mapping[str, InputSection]

    @property
    def texts(self) -> list[str]:
        """The inputs that are texts of their own."""
        return texts_among(self.inputs)

    def text(self, name: str | None) -> str:
        """The text that an option names, or else the first."""
        if not self.texts:
            raise UserError(f"{self.keys.problem} needs a text. Add one to the inputs.")
        if name and name not in self.texts:
            raise UserError(f"{quoted(name)} is not a text input. {suggest(name, self.texts)}")
        return name or self.texts[0]


@dataclass(frozen=True, kw_only=True)
class Rendering:
    """How to predict, and what to write beside `prediction` and `confidence`."""

    probabilities: bool = False
    top_k: int | None = None
    entities: bool = False
    tokenize: bool = False
    beam_size: int | None = None
    explain: bool = False

    def __post_init__(self) -> None:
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


class Problem(ABC):
    """One target: it turns a column into arrays for a head, and the head's arrays into answers.

    The engine calls the methods in the order in which they stand here. Keyword-only parameters
    of the constructor are the target's options.
    """

    kind: ClassVar[str]
    """Says which metrics and losses apply."""
    default_head: ClassVar[str]
    renders: ClassVar[Sequence[str]] = ()
    """The options of `Rendering` that apply."""
    tokenised: ClassVar[bool] = False
    """Whether a label that is a list holds tokens."""
    tunes: ClassVar[bool] = False
    """Whether `tune` has anything to choose, for which all answers must be kept."""

    teachable: ClassVar[bool] = False
    advice_on_empty: ClassVar[str] = ""

    def __init__(self, target: Target, /) -> None:
        self.name, self.column = target.name, target.keys.column
        self.labels = Labels()
        self.state: dict[str, Any] = {}
        self.pretrained: dict[str, Any] = {}
        """The description of the pretrained model whose pieces the labels are in, if any."""

    def write_pieces_of(self, description: dict[str, Any]) -> None:  # noqa: B027
        """Learn and write in a pretrained model's subword pieces, if the answers are texts."""

    @property
    def fitted(self) -> bool:
        """False while the wiring is checked, before any data is read."""
        return bool(self.state)

    @property
    def optional_columns(self) -> list[str]:
        """The columns that are read beside the labels, where a file has them."""
        return []

    @property
    def classes(self) -> list[str]:
        """The labels, by id."""
        return list(self.state.get("labels", []))

    def class_id(self, label: object | None) -> int:
        """The id of a label that the config names. With None, that of the positive class."""
        raise NotImplementedError(f"{self.kind} has no classes")

    @abstractmethod
    def default_metrics(self) -> list[str]:
        """The metrics to report where the config names none."""

    def inherit(self, state: dict[str, Any]) -> None:  # noqa: B027
        """Keep what an earlier model learnt, beside what is about to be observed."""

    def faults(self, rows: Rows) -> dict[int, str]:
        """The reason for each row whose label is malformed."""
        return {}

    def outliers(self, rows: Rows) -> dict[int, str]:
        """For each row whose label is well formed but would swamp the others: why, and the mend."""
        return {}

    def labelled(self, rows: Rows) -> Array:
        """Whether each row has a label."""
        return np.array([bool(text.strip()) for text in rows.table.texts(self.column)], dtype=bool)

    def strata(self, rows: Rows) -> list[str] | None:
        """For each row, a key of which held-out rows should have their fair share."""
        return None

    def units(self, rows: Rows) -> list[str] | None:
        """For each row, a key whose rows must be held out together or not at all."""
        return None

    @abstractmethod
    def observe(self, rows: Rows) -> None:
        """Count a chunk of training rows."""

    @abstractmethod
    def fit(self) -> dict[str, Any]:
        """Return what was learnt from the rows observed, as plain JSON."""

    def restore(self, state: dict[str, Any]) -> None:
        """Take on what `fit` returned."""
        self.state = state

    def labels_in(self, rows: Rows) -> list[list[Any]]:
        """Each row's classes or tags, as they are written, where the problem has such."""
        return [[]] * len(rows)

    def unseen(self, rows: Rows) -> set[str]:
        """The labels of these rows that training lacked."""
        return self.labels.unseen(name for names in self.labels_in(rows) for name in names)

    def doubts(self, rows: Rows, windows: Windows) -> dict[int, str]:
        """For each row whose label can be read but not learnt as it stands: why, and the mend."""
        return self.outliers(rows)

    def context(self, rows: Rows, windows: Windows) -> Columns:
        """What the head is given beside its layers' values, with labels or without."""
        return {}

    @abstractmethod
    def gold(self, rows: Rows) -> Any:
        """Each row's right answer, in the form that `encode` and `outcome` take."""

    @abstractmethod
    def encode(self, gold: Any, rows: Rows, windows: Windows) -> Columns:
        """The head's labels for each example. `weight` is 0 where there is nothing to learn."""

    def teach(self, decoded: Any) -> tuple[list[Any], list[Any]]:
        """For a student: each row's answer as a label cell, and its soft answer as plain JSON."""
        raise NotImplementedError(f"{self.kind} cannot be taught")

    def encode_soft(self, answers: list[Any], rows: Rows, windows: Windows) -> Column:
        """Each example's part of a teacher's soft answers."""
        raise NotImplementedError(f"{self.kind} cannot be taught")

    def sizes(self, labels: Columns) -> Array | int:
        """The positions that each example's labels add to those of its inputs."""
        return 0

    def collate(self, columns: Columns) -> Arrays:
        """One batch's labels or context. Sequences are padded with -1."""
        return {k: c.padded(-1) if isinstance(c, Ragged) else c for k, c in columns.items()}

    @abstractmethod
    def preview(self, outputs: Arrays, labels: Arrays) -> Outcome:
        """The outcome of one training batch, for streaming metrics."""

    def collect(self, outputs: Arrays, step: Step, rendering: Rendering) -> Columns:
        """Keep an item for each example of a batch. `step` runs a head that generates."""
        return outputs

    @abstractmethod
    def decode(self, collected: Columns, rows: Rows, windows: Windows) -> Any:
        """Merge the examples of each row, and find the row's answer."""

    def tune(self, validation: Sequence[tuple[Any, Any]]) -> dict[str, Any]:
        """What to add to the state, from the gold and decoded answers of each validation chunk."""
        return {}

    @abstractmethod
    def outcome(self, gold: Any, decoded: Any) -> Outcome:
        """Pair the answers of the rows that have a label."""

    def spell(self, answers: Any) -> list[Any]:
        """One side of an outcome as plain values, with labels by name."""
        return answers.tolist() if isinstance(answers, np.ndarray) else list(answers)

    @abstractmethod
    def render(self, decoded: Any, rows: Rows, rendering: Rendering) -> dict[str, list[Any]]:
        """The columns of a prediction file."""

    def ranking_scores(self, decoded: Any) -> list[float] | None:
        """What to sort the rows of a group by, where `prediction` is not that."""
        return None

    def input_warning(self, rows: Rows) -> str | None:
        """Why rows to predict seem unlike those of training, and the mend."""
        return None

    def inputs_for_raw_text(self, inputs: dict[str, InputSection]) -> dict[str, InputSection]:
        """How to read the inputs with `tokenize`."""
        return inputs

    def support(self, decoded: Any, of: Any, rows: Array) -> Array:
        """How far each answer backs the one that `of` has for its item of `rows`."""
        raise NotImplementedError(f"{self.kind} cannot be explained")

    @abstractmethod
    def baselines(self, outcome: Outcome, rows: Rows) -> dict[str, Outcome]:
        """Rules that need no model, each with its outcome on the same rows."""

    def is_right(self, gold: Any, predicted: Any) -> bool:
        """Whether a prediction is wholly right. Here and below, answers are as `spell` has them."""
        return bool(gold == predicted)

    def parts(self, answer: Any) -> dict[Any, str]:
        """The labels in an answer, by their places. Those at one place can be confused."""
        return {}

    def marks(self, answer: Any, row: Rows, rendered: dict[str, Any]) -> dict[str, list[Mark]]:
        """Where an answer stands in one row's inputs. The gold one has no `rendered` cells."""
        return {}
