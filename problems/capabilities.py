"""What some problems can do beyond the core of `Problem`. Each inherits those that it has."""

import logging
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, ClassVar, Literal

import numpy as np

from learningmachine.config.sections import InputSection
from learningmachine.data.arrays import Array, Arrays, Column, Columns
from learningmachine.data.rows import Rows, Windows
from learningmachine.errors import UserError, located
from learningmachine.options import NonNegativeFloat, Rule
from learningmachine.problems.labels import FixedLabels, Labels, rounded
from learningmachine.problems.problem import Outcome, PredictOptions, Problem

log = logging.getLogger(__name__)

ClassWeights = Literal["balanced"] | dict[str, NonNegativeFloat] | list[NonNegativeFloat] | None
Step = Callable[[Arrays], Arrays]
Mark = tuple[int, int, str]
"""The characters from one offset up to another, and their label."""
COUNTERPARTS = ("positive", "negative")
SUSPECT = 0.5
"""Past this suspicion, a model prefers another answer to the label."""
MIN_CONFIDENCE = "min_confidence"
Precision = Annotated[float, Rule(exclusiveMinimum=0, exclusiveMaximum=1)]


class Labelled(Problem):
    """Its answers are made of classes or tags."""

    labels = Labels()
    unseen_are = "labels that training lacked"

    def class_id(self, label: object | None) -> int:
        """The id of a label that the config names. With None, that of the positive class."""
        return self.labels.known_id(label)

    @abstractmethod
    def labels_in(self, rows: Rows) -> list[list[Any]]:
        """Each row's classes or tags, as they are written."""

    def unseen(self, rows: Rows) -> set[str]:
        """The labels of these rows that training lacked."""
        return self.labels.unseen(name for names in self.labels_in(rows) for name in names)

    @abstractmethod
    def parts(self, answer: Any) -> dict[Any, str]:
        """The labels in an answer, by their places. Those at one place can be confused."""


class Described(Labelled):
    """Its labels are about whole rows, and can be fixed and described by the config."""

    fixed: FixedLabels

    @abstractmethod
    def cell_of(self, label: str) -> Any:
        """What a row has in the target's column if this is its only label."""


class Checked(Problem):
    """It can tell of labels that are well formed, and still do harm."""

    advice_on_empty: ClassVar[str] = ""

    def outliers(self, rows: Rows) -> dict[int, str]:
        """For each row whose label would swamp the others: why, and the fix. Reading logs these."""
        return {}

    def label_warnings(self, rows: Rows, windows: Windows) -> dict[int, str]:
        """For each row whose label cannot be learnt as it stands: why, and the fix. For `check`."""
        return self.outliers(rows)


class Stratified(Problem):
    """It has a say in which rows are held out."""

    def strata(self, rows: Rows) -> list[str] | None:
        """For each row, a key of which held-out rows should have their fair share."""
        return None

    def units(self, rows: Rows) -> list[str] | None:
        """For each row, a key whose rows must be held out together or not at all."""
        return None


class Windowed(Problem):
    """Its answers lie in the text, and are merged from the windows of a long one."""

    @abstractmethod
    def collect(self, outputs: Arrays) -> Columns:
        """Keep an item for each window of a batch, without the padding."""

    @abstractmethod
    def marks(self, answer: Any, row: Rows, rendered: dict[str, Any]) -> dict[str, list[Mark]]:
        """Where an answer stands in one row's inputs. The gold one has no `rendered` cells."""


class Generative(Problem):
    """Its answers are written token by token."""

    @abstractmethod
    def context(self, rows: Rows) -> Columns:
        """What the head is given beside its layers' values."""

    @abstractmethod
    def generate(self, outputs: Arrays, step: Step, options: PredictOptions) -> Columns:
        """Search for each example's sequence. `step` runs the head."""


class Pretokenized(Problem):
    """It learns from text that is already cut into tokens."""

    input: str
    """That text."""

    @abstractmethod
    def with_raw_text_cut(self, rows: Rows) -> Rows:
        """Return the rows, with those that look raw cut as the training text was."""

    @abstractmethod
    def inputs_for_raw_text(self, inputs: Mapping[str, InputSection]) -> dict[str, InputSection]:
        """How to read the inputs with `tokenize`."""


class Calibrated(Problem):
    """It has a temperature or thresholds. `fit` gives neutral ones, under `calibrated_key`."""

    calibrated_key: ClassVar[str]

    @property
    def calibrated_keys(self) -> tuple[str, ...]:
        """All keys of its state that a calibration sets."""
        return (self.calibrated_key,)

    @abstractmethod
    def calibrate(self, held_out: Sequence[tuple[Any, Any]]) -> dict[str, Any]:
        """A better value under that key, if any, from each chunk's gold and decoded answers."""


class Selective(Calibrated):
    """It can accept some of its answers, and leave the others to a person.

    If it `abstains`, its outcomes and its predictions say which are `accepted`.
    """

    min_precision: float | None = None

    @property
    def abstains(self) -> bool:
        """Whether the config asks for that."""
        return self.min_precision is not None

    @property
    def calibrated_keys(self) -> tuple[str, ...]:
        return (self.calibrated_key, *[MIN_CONFIDENCE] * bool(self.min_precision))

    def sure_enough(self, confidences: Array) -> Array:
        """By the digits that a prediction shows. With no threshold to back it, none is."""
        least = self.state.get(MIN_CONFIDENCE) if self.min_precision else 0
        return np.array(rounded(confidences)) >= (np.inf if least is None else least)


class Auditable(Problem):
    """It serves `audit`."""

    @abstractmethod
    def suspicions(self, gold: Any, decoded: Any) -> Array:
        """For each row, from 0 to 1: how firmly the answer contradicts its label."""

    def rescaled(self, suspicions: Array) -> Array:
        """Where those need all rows to have a scale, the final ones. An unlabelled row has NaN."""
        return suspicions


class Blendable(Problem):
    """The answers of several models, which have the same labels, can be pooled."""

    @abstractmethod
    def pooled(self, answers: Sequence[Any], weights: Sequence[float]) -> Any:
        """One decoded answer for each row. The weights sum to 1."""

    def as_calibrated(self, decoded: Any) -> Any:
        """The answers that would need no calibration, where that puts members on one scale."""
        return decoded

    @abstractmethod
    def losses(self, gold: Any, decoded: Any) -> Array:
        """That of each row whose label can be learnt: a log loss, or a squared error."""

    def least_losses(self, gold: Any, decoded: Any) -> Array:
        """The same, without what calibration would take away. Blends are chosen by these."""
        return self.losses(gold, decoded)


class Distillable(Problem):
    """A teacher's answers can be learnt."""

    teachable: ClassVar[bool] = True
    """False for a subclass whose answers are not in the units of its labels."""

    @abstractmethod
    def soft_labels(self, decoded: Any) -> tuple[list[Any], list[Any]]:
        """As a teacher: each row's answer as a label cell, and its soft answer as plain JSON."""

    @abstractmethod
    def encode_soft(self, answers: list[Any], rows: Rows, windows: Windows) -> Column:
        """As a student: each example's part of those soft answers."""


class Explainable(Problem):
    """It serves `--explain`."""

    @abstractmethod
    def support(self, decoded: Any, of: Any, rows: Array) -> Array:
        """How far each answer backs the one that `of` has for its item of `rows`."""


class Ranking(Problem):
    """Its `prediction` is nothing to sort candidates by."""

    @abstractmethod
    def ranking_scores(self, decoded: Any) -> list[float] | None:
        """What to sort the rows of a group by, if the target has groups."""


class Searching(Problem):
    """It ranks candidates, which go through the same layers as its rows."""

    unseen_are = "answers that are not among the candidates"

    @abstractmethod
    def unseen(self, rows: Rows) -> set[str]:
        """The answers of these rows that no candidate has."""

    @abstractmethod
    def counterparts(self, rows: Rows) -> dict[str, Rows]:
        """For training rows: a candidate for each, under each of `COUNTERPARTS`."""

    @abstractmethod
    def best_scores(self, decoded: Any, rows: Array) -> Array:
        """For some of the rows, that of the first candidate."""

    @abstractmethod
    def questions(self, rows: Rows) -> list[str]:
        """For each row, a key that rows with the same question share."""


class Reported(Problem):
    """It gives the log scores of training batches, and the report a baseline."""

    @abstractmethod
    def batch_outcome(self, outputs: Arrays, labels: Arrays) -> Outcome:
        """The outcome of one training batch."""

    @abstractmethod
    def baselines(self, outcome: Outcome, rows: Rows) -> dict[str, Outcome]:
        """Rules that need no model, each with its outcome on the same rows."""

    def is_right(self, gold: Any, predicted: Any) -> bool:
        """Whether a prediction, as `spell` has it, is wholly right."""
        return bool(gold == predicted)


def classes_of(problem: Problem) -> list[str]:
    """Its labels by id, if it has any."""
    return problem.labels.names if isinstance(problem, Labelled) else []


def weights_of_classes(problem: Labelled, given: ClassWeights) -> list[float]:
    """A factor for each label. `balanced` gives each the same total in the training data."""
    weights = [1.0] * len(problem.labels.names)
    if problem.state and given == "balanced":
        counts = problem.state["counts"]
        weights = [sum(counts) / len(counts) / max(count, 1) for count in counts]
    elif problem.state and isinstance(given, list):
        ranked = sorted(range(len(weights)), key=problem.state["counts"].__getitem__, reverse=True)
        if len(given) != len(ranked):
            log.warning(
                "There are %d class weights for %d labels. One with none counts as 1.",
                len(given),
                len(ranked),
            )
        for number, weight in zip(ranked, given, strict=False):
            weights[number] = weight
    elif problem.state and isinstance(given, Mapping):
        with located("class_weights"):
            for label, weight in given.items():
                weights[problem.class_id(label)] = weight
    if weights and not any(weights):
        raise UserError("every class weight is 0, so nothing can be learnt. Raise one.")
    return weights
