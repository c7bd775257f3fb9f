"""What a candidate will cost, from what has been measured on this machine and this data."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from learningmachine.config.config import Config
from learningmachine.data.featurizers.subwords import USUAL_WINDOW
from learningmachine.problems.capabilities import Generative
from learningmachine.search.auto.portfolio import Candidate
from learningmachine.search.auto.survey import Survey

_FEWEST_ROWS = 2000
_NETWORK_BESIDE_SOLVER = 1.5  # to encode its rows and take an epoch
_SCORING_BESIDE_A_STEP = 0.42
_PASSES_TO_GENERATE = 6
_WORDS_FOR_NOVELTY = 24_000
_USUAL_BATCH = 64  # for `batch_size: auto`
_SOLVING_WITH_VECTORS = 1.5  # beside solving on n-grams alone
_MEGABYTES_A_SECOND = 60  # to load an encoder, to hash it, and to store it again


class Pace(NamedTuple):
    """How fast an encoder has read this data on this machine."""

    megaflops: float
    """What its frozen blocks get through in a second."""
    pieces_a_word: float
    training: float
    """How many times as long a block takes when it learns."""


class Scoring(NamedTuple):
    """What will follow the last step of a network, before any of it has been timed."""

    validation_steps: float
    """The steps that take as long as a validation."""
    later_validations: float
    """The validations that take as long as the novelty detector and the test."""
    later_seconds: float
    """The time to store the model, and for its frozen blocks to read the test rows."""


@dataclass(frozen=True)
class Costs:
    """The seconds of one candidate's parts. Without a `pace`, an encoder counts for nothing.

    With `is_encoded`, the cache has what its frozen blocks give for train and valid.
    """

    candidate: Candidate
    config: Config
    survey: Survey
    pace: Pace | None
    is_encoded: bool = False

    @property
    def model(self) -> str | Path:
        """The name or the folder of its first encoder."""
        layers = (entry for entry in self.config.architecture if entry.layer == "Pretrained")
        model: str | Path = next(layers).options["model"]
        return model

    @property
    def least_share(self) -> float:
        """The smallest share of the training rows that is worth learning from."""
        if self.survey.candidates:
            return 1.0
        return min(1.0, (self.candidate.least or _FEWEST_ROWS) / self.survey.rows)

    def needed(self, share: float) -> float:
        """Return the seconds to learn from a share of the rows, and to be tested."""
        words = 0 if self.is_encoded else self.survey.valid + share * self.survey.train
        reading = self.survey.seconds_to_prepare + self.seconds_a_frozen_word * words
        return reading + self.after_encoding(share)

    def after_encoding(self, share: float) -> float:
        """Return the part of `needed` that is left once the frozen blocks have read the rows."""
        survey, scoring = self.survey, self.scoring
        if self.config.training.solver:
            factor = _SOLVING_WITH_VECTORS if self.candidate.has_costs else 1
            return factor * share * survey.seconds_to_solve + scoring.later_seconds
        if not self.candidate.has_costs:
            return _NETWORK_BESIDE_SOLVER * self.candidate.epochs * share * survey.seconds_to_solve
        a_word = self._seconds_a_word(self.candidate.trained_megaflops) * (
            self.pace.training if self.pace else 0
        )
        validation = a_word * self._scoring_beside_a_step * survey.valid
        validations = 1 + self.config.training.validate_first + scoring.later_validations
        steps = a_word * self.candidate.epochs * share * survey.train
        return steps + validation * validations + scoring.later_seconds

    def share_in(self, seconds: float) -> float:
        """Return the share of the rows that it can learn from in some seconds. It may be over 1."""
        fixed = self.needed(0)
        return (seconds - fixed) / max(self.needed(1) - fixed, 1e-9)

    @property
    def seconds_a_frozen_word(self) -> float:
        """What its frozen blocks take to read a word."""
        return self._seconds_a_word(self.candidate.frozen_megaflops)

    @property
    def scoring(self) -> Scoring:
        """What follows its last step."""
        cfg, survey, candidate = self.config.training, self.survey, self.candidate
        size = cfg.accumulate * (_USUAL_BATCH if cfg.batch_size == "auto" else cfg.batch_size)
        batches = survey.rows * survey.valid / survey.train / size
        training = self.pace.training * self._scoring_beside_a_step if self.pace else 0
        a_word = self._seconds_a_word(
            candidate.frozen_megaflops + training * candidate.trained_megaflops
        )
        test = survey.words_to_test(a_word)
        novelty = 0 if self.config.training.solver else min(1, _WORDS_FOR_NOVELTY / survey.valid)
        storing = candidate.megabytes / _MEGABYTES_A_SECOND + survey.seconds_to_prepare
        return Scoring(
            self._scoring_beside_a_step * batches,
            novelty * candidate.is_tuned + test / survey.valid,
            storing + self.seconds_a_frozen_word * test,
        )

    def slowed_by(self, factor: float) -> "Costs":
        """Return the costs on a machine whose encoders take so many times as long."""
        pace = self.pace and self.pace._replace(megaflops=self.pace.megaflops / factor)
        return replace(self, pace=pace)

    @property
    def _scoring_beside_a_step(self) -> float:
        problems = self.survey.processor.problems.values()
        generates = any(isinstance(problem, Generative) for problem in problems)
        return _SCORING_BESIDE_A_STEP * (_PASSES_TO_GENERATE if generates else 1)

    def _seconds_a_word(self, megaflops: float) -> float:
        """Return the seconds of so much frozen work on each piece, for the pieces that are read."""
        if not self.pace:
            return 0.0
        survey, pieces = self.survey, self.pace.pieces_a_word
        for options in (entry.options for entry in self.config.architecture):
            if options.get("truncate") or options.get("output") == "sentence":
                words = survey.words_a_text
                pieces = min(pieces, (options.get("window") or USUAL_WINDOW) / words)
        return pieces * megaflops / self.pace.megaflops
