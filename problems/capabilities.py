"""Base classes for the optional abilities of a problem, such as calibration and blending."""

import logging
from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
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
"""A stretch of text to highlight: its start and end in characters, and its label."""
COUNTERPARTS = ("positive", "negative")
SUSPECT = 0.5
"""The suspicion above which a model prefers another answer to the row's label."""
MIN_CONFIDENCE = "min_confidence"
ANSWER_COUNTS = "answer_counts"
"""The key in a state of how many validation `rows` there were, and each label's `counts` there."""
Precision = Annotated[float, Rule(exclusiveMinimum=0, exclusiveMaximum=1)]


class Labelled(Problem):
    """A problem whose answers are made of classes or tags."""

    labels = Labels()
    unseen_description = "labels that training lacked"

    def class_id(self, label: object | None) -> int:
        """Return the id of a label that the config names, or for None the positive class's id."""
        return self.labels.known_id(label)

    @abstractmethod
    def labels_in(self, rows: Rows) -> list[list[Any]]:
        """Return each row's classes or tags, as they are written in the data."""

    def unseen(self, rows: Rows) -> set[str]:
        """Return the labels of these rows that training lacked."""
        return self.labels.unseen(name for names in self.labels_in(rows) for name in names)

    def labels_predicted(self, cells: list[Any]) -> Iterable[str]:
        """Yield each label in some cells of `prediction`, as often as it is given."""
        return ()

    @abstractmethod
    def parts(self, answer: Any) -> dict[Any, str]:
        """Split an answer into its labels, keyed by position, for the confusion matrix."""


class Described(Labelled):
    """A problem whose labels apply to whole rows, and may be listed and described in the config."""

    fixed: FixedLabels

    @abstractmethod
    def cell_of(self, label: str) -> Any:
        """Return the target cell of a row that has only this label."""


class Checked(Problem):
    """A problem that can warn of labels that are well formed but harm training."""

    advice_on_empty: ClassVar[str] = ""

    def outliers(self, rows: Rows) -> dict[int, str]:
        """Return a warning for each row whose label would swamp the others, to log on reading."""
        return {}

    def label_warnings(self, rows: Rows, windows: Windows) -> dict[int, str]:
        """Return a warning for each row whose label cannot be learnt as it is, for `check`."""
        return self.outliers(rows)


class Stratified(Problem):
    """A problem that constrains how rows are split into training and held-out sets."""

    def strata(self, rows: Rows) -> list[str] | None:
        """Return each row's stratum. The split holds out the same share of every stratum."""
        return None

    def units(self, rows: Rows) -> list[str] | None:
        """Return each row's group key. The rows of a group stay on one side of the split."""
        return None


class Windowed(Problem):
    """A problem whose answers lie in the text, and are merged from the windows of a long text."""

    @abstractmethod
    def collect(self, outputs: Arrays) -> Columns:
        """Reduce a batch's outputs to what `decode` needs of each window, without padding."""

    @abstractmethod
    def marks(self, answer: Any, row: Rows, rendered: dict[str, Any]) -> dict[str, list[Mark]]:
        """Return the stretches of a row's inputs to highlight for an answer, by input name.

        `rendered` has the row's predicted cells. It is empty for the gold answer.
        """


class Generative(Problem):
    """A problem whose answers are generated token by token."""

    @abstractmethod
    def context(self, rows: Rows) -> Columns:
        """Return the extra arrays that the head needs beside its layers' outputs."""

    @abstractmethod
    def generate(self, outputs: Arrays, step: Step, options: PredictOptions) -> Columns:
        """Search for each example's best sequence. `step` runs the head for one token."""


class Pretokenized(Problem):
    """A problem that learns from text that is already cut into tokens."""

    input: str
    """The name of the tokenised input."""

    @abstractmethod
    def tokenize_raw_rows(self, rows: Rows) -> Rows:
        """Return the rows, with any text that looks raw tokenised as the training text was."""

    @abstractmethod
    def inputs_for_raw_text(self, inputs: Mapping[str, InputSection]) -> dict[str, InputSection]:
        """Return the input sections that tokenise raw text, for the `tokenize` option."""


class Calibrated(Problem):
    """A problem with a temperature, thresholds or a bias to tune on held-out rows."""

    calibrated_key: ClassVar[str]
    """The key of the tuned value in the state, where `fit` puts a neutral one."""

    @property
    def calibrated_keys(self) -> tuple[str, ...]:
        """All keys of the state that calibration sets."""
        return (self.calibrated_key,)

    @abstractmethod
    def calibrate(self, held_out: Sequence[tuple[Any, Any]]) -> dict[str, Any]:
        """Return tuned state entries, if any, from each held-out chunk's (gold, decoded) pair."""


class Selective(Calibrated):
    """A problem that can accept only its confident answers, and leave the rest to a person.

    If it `abstains`, its outcomes and its predictions say which are `accepted`.
    """

    min_precision: float | None = None

    @property
    def abstains(self) -> bool:
        """Whether the config asks the model to abstain from some answers."""
        return self.min_precision is not None

    @property
    def abstention_metrics(self) -> list[str]:
        """The metrics of its accepted answers, which are reported beside any others."""
        return ["coverage", "accepted_precision"] if self.abstains else []

    @property
    def calibrated_keys(self) -> tuple[str, ...]:
        if self.min_precision:
            return self.calibrated_key, MIN_CONFIDENCE
        return (self.calibrated_key,)

    def reaches_min_confidence(self, confidences: Array) -> Array:
        """Return a mask of the confidences that reach the threshold, once rounded as shown.

        If calibration found no threshold that keeps `min_precision`, the mask is all false.
        """
        threshold = self.state.get(MIN_CONFIDENCE) if self.min_precision else 0
        return np.array(rounded(confidences)) >= (np.inf if threshold is None else threshold)


class Auditable(Problem):
    """A problem that can score how likely each label is to be wrong, for `audit`."""

    @abstractmethod
    def suspicions(self, gold: Any, decoded: Any) -> Array:
        """Return how firmly the model contradicts each row's label, from 0 to 1."""

    def rescale_suspicions(self, suspicions: Array) -> Array:
        """Rescale the suspicions once those of all rows are known. An unlabelled row has NaN."""
        return suspicions


class Blendable(Problem):
    """A problem that can pool the answers of several models with the same labels."""

    @abstractmethod
    def pooled(self, answers: Sequence[Any], weights: Sequence[float]) -> Any:
        """Return the weighted mean of several models' decoded answers. The weights sum to 1."""

    def as_calibrated(self, decoded: Any) -> Any:
        """Apply the calibration to decoded answers, if that puts a blend's members on one scale."""
        return decoded

    @abstractmethod
    def losses(self, gold: Any, decoded: Any) -> Array:
        """Return the log loss or the squared error of each row whose label can be learnt."""

    def calibrated_losses(self, gold: Any, decoded: Any) -> Array:
        """Return each row's loss as it would be after calibration. Blends are chosen by these."""
        return self.losses(gold, decoded)


class Distillable(Problem):
    """A problem whose models can learn from a teacher's soft answers."""

    teachable: ClassVar[bool] = True
    """False for a subclass whose answers are not in the units of its labels."""

    @abstractmethod
    def soft_labels(self, decoded: Any) -> tuple[list[Any], list[Any]]:
        """Return a teacher's answer for each row: as a label cell, and as JSON soft labels."""

    @abstractmethod
    def encode_soft(self, answers: list[Any], rows: Rows, windows: Windows) -> Column:
        """Encode the teacher's soft labels for each of a student's examples."""


class Explainable(Problem):
    """A problem whose predictions `--explain` can trace to parts of the input."""

    @abstractmethod
    def support(self, decoded: Any, of: Any, rows: Array) -> Array:
        """Score how strongly each decoded answer backs an original prediction.

        `of` has the original decoded answers, and `rows` the index into it for each answer.
        """


class Ranking(Problem):
    """A problem that needs a score other than its `prediction` to rank the rows of a group."""

    @abstractmethod
    def ranking_scores(self, decoded: Any) -> list[float] | None:
        """Return each row's score for ranking, or None if the target ranks no groups."""


class Searching(Problem):
    """A problem that ranks candidate texts, which go through the same layers as its rows."""

    unseen_description = "answers that are not among the candidates"

    @abstractmethod
    def unseen(self, rows: Rows) -> set[str]:
        """Return the answers of these rows that are not among the candidates."""

    @abstractmethod
    def counterparts(self, rows: Rows) -> dict[str, Rows]:
        """Return a positive and a negative candidate for each training row, by `COUNTERPARTS`."""

    @abstractmethod
    def best_scores(self, decoded: Any, rows: Array) -> Array:
        """Return the score of the top candidate for each of these row numbers."""

    @abstractmethod
    def questions(self, rows: Rows) -> list[str]:
        """Return a key for each row's question, which is equal for rows that ask the same."""


class Reported(Problem):
    """A problem that can score training batches for the log, and baselines for the report."""

    @abstractmethod
    def batch_outcome(self, outputs: Arrays, labels: Arrays) -> Outcome:
        """Return the outcome of one training batch, from the head's outputs and labels."""

    @abstractmethod
    def baselines(self, outcome: Outcome, rows: Rows) -> dict[str, Outcome]:
        """Return the outcomes on the same rows of rules that need no model, by description."""

    def is_right(self, gold: Any, predicted: Any) -> bool:
        """Return whether a prediction is wholly right. Both answers are as `spell` gives them."""
        return bool(gold == predicted)


def classes_of(problem: Problem) -> list[str]:
    """Return a problem's label names in the order of their ids, or [] if it has none."""
    return problem.labels.names if isinstance(problem, Labelled) else []


def resolve_class_weights(problem: Labelled, setting: ClassWeights) -> list[float]:
    """Return each label's weight in the loss. `balanced` gives all labels the same total weight."""
    weights = [1.0] * len(problem.labels.names)
    if problem.state and setting == "balanced":
        counts = problem.state["counts"]
        weights = [sum(counts) / len(counts) / max(count, 1) for count in counts]
    elif problem.state and isinstance(setting, list):
        if len(setting) != len(weights):
            message = "There are %d class weights for %d labels. One with none counts as 1."
            log.warning(message, len(setting), len(weights))
        by_count = sorted(range(len(weights)), key=lambda label: -problem.state["counts"][label])
        for label_id, weight in zip(by_count, setting, strict=False):
            weights[label_id] = weight
    elif problem.state and isinstance(setting, Mapping):
        with located("class_weights"):
            for label, weight in setting.items():
                weights[problem.class_id(label)] = weight
    if weights and not any(weights):
        raise UserError("every class weight is 0, so nothing can be learnt. Raise one.")
    return weights
