"""Fit a candidate into its seconds, by settings that give the same model without a clock."""

import time
from typing import Any

from learningmachine.config.config import Config
from learningmachine.data.featurizers.subwords import USUAL_WINDOW
from learningmachine.dataset.dataset import prepare
from learningmachine.dataset.setup import Setup
from learningmachine.problems.capabilities import Generative
from learningmachine.search.auto.clock import SECONDS_OF_STEPS, Scoring
from learningmachine.search.auto.portfolio import Candidate, Skipped
from learningmachine.search.auto.survey import Survey

_PIECES_A_WORD = 1.25
_EFFICIENCY = 0.65  # of an encoder, beside bare products of matrices
_TRAINING, _SEARCHING = 3.3, 6  # beside one pass through the encoder
_FEWEST_ROWS = 2000
_WORDS_FOR_NOVELTY = 24_000
_NETWORK_BESIDE_SOLVER = 1.5  # to encode its rows and take an epoch
_SAFE_SHARE = 0.96
_BESIDE_A_STEP, _USUAL_BATCH = 0.45, 64  # what it takes to score a batch; and for `auto`
_CAUTION = 1.35  # scoring also reads, decodes and calibrates

NO_TIME = "the time that is left is too short for it"


def sample_to_fit(
    candidate: Candidate,
    config: Config,
    survey: Survey,
    seconds: float,
    machine_speed: float,
    *,
    is_first: bool,
) -> list[str]:
    """Return the changes, as for `--set`, that give a candidate the sample it has time for.

    One that cannot fit is skipped, unless it `is_first` and is no encoder from the portfolio: a
    late model is better than none. Only such encoders need the `machine_speed`.
    """
    fixed, whole = survey.seconds_to_prepare, survey.seconds_to_solve
    solver, least = config.training.solver, min(survey.rows, candidate.least or _FEWEST_ROWS)
    if candidate.megaflops:
        a_word = _seconds_a_word(candidate, machine_speed) * _share_of_text_read(config, survey)
        scoring = a_word * (survey.valid + survey.test) * _decoding_factor(survey)
        fixed += candidate.seconds_to_load + scoring
        whole = whole + a_word * survey.train if solver else _TRAINING * a_word * survey.train
        if not solver:  # whose epochs meet each row several times
            least = min(candidate.least, survey.rows * (config.training.epochs or 1))
    elif not solver:
        whole *= _NETWORK_BESIDE_SOLVER
    share = (seconds - fixed) / whole
    if candidate.seconds < float("inf") and solver:  # it is there to give some model early
        share = max(candidate.seconds / whole, least / survey.rows)
    if is_first and not candidate.megaflops:
        share = max(share, least / survey.rows)
    elif share < least / survey.rows:
        needed = fixed + whole * least / survey.rows
        raise Skipped(f"it needs about {needed:,.0f} s, but can have only {seconds:,.0f} s")
    if candidate.megaflops and not solver:
        share *= 3  # its steps are counted later, and the rows it has should not run out
    return [f"training.sample={share:.2g}"] if share < 0.99 else []


def seconds_for_unlabelled(candidate: Candidate, survey: Survey, machine_speed: float) -> float:
    """Estimate the seconds that `few_shot` takes if it also encodes the unlabelled rows."""
    words = survey.unlabelled + survey.train + survey.valid + survey.test
    return candidate.seconds_to_load + words * _seconds_a_word(candidate, machine_speed)


def _seconds_a_word(candidate: Candidate, machine_speed: float) -> float:
    return _PIECES_A_WORD * candidate.megaflops / machine_speed / _EFFICIENCY


def estimate_scoring(config: Config, survey: Survey) -> Scoring:
    """Estimate the cost of validating and testing, from the rows and the size of a step."""
    cfg = config.training
    size = cfg.accumulate * (_USUAL_BATCH if cfg.batch_size == "auto" else cfg.batch_size)
    batches = survey.rows * survey.valid / survey.train / size
    return Scoring(_BESIDE_A_STEP * _decoding_factor(survey) * batches, survey.test / survey.valid)


def spans_the_run(config: Config) -> bool:
    """Return whether the config's scheduler must know the total number of steps."""
    if config.training.solver or not (scheduler := config.training.scheduler):
        return False
    from learningmachine.fitters.gradient.schedulers import SPAN_THE_RUN  # this needs torch

    return scheduler["name"] in SPAN_THE_RUN and scheduler.get("interval") != "epoch"


def steps_to_fit(
    candidate: Candidate, setup: Setup, survey: Survey, ends_at: float, *, is_first: bool
) -> list[str]:
    """Time some steps, and return the changes that end the schedule by `ends_at`."""
    from learningmachine.fitters.gradient.estimates import measure_pace  # this needs torch

    cache = setup.plan.config.data.cache
    assert cache
    dataset = prepare(setup, cache)
    pace = measure_pace(dataset, max(0, ends_at - time.monotonic()) / 40)
    loading = 3 * pace.building  # it is built again, and then stored
    validation = _CAUTION * pace.validation * _decoding_factor(survey)
    outline = _CAUTION * pace.validation * min(1, _WORDS_FOR_NOVELTY / survey.valid)
    test = validation * survey.test / survey.valid
    seconds = ends_at - time.monotonic() - loading - validation - test - outline
    steps = int(_SAFE_SHARE * seconds / pace.step)
    if is_first:
        steps = max(steps, int(SECONDS_OF_STEPS / pace.step), 1)
    if steps < 1:
        raise Skipped(NO_TIME)
    steps = min(steps, pace.steps or steps)
    keys = ["max_steps", "scheduler.length", *([] if candidate.own else ["validate_every_steps"])]
    return ["training.epochs=null", *(f"training.{key}={steps}" for key in keys)]


def _decoding_factor(survey: Survey) -> float:
    """Return how many passes through the encoder a prediction costs. Generating takes more."""
    problems = survey.processor.problems.values()
    return _SEARCHING if any(isinstance(problem, Generative) for problem in problems) else 1


def _share_of_text_read(config: Config, survey: Survey) -> float:
    """Return the share of the text that an encoder reads, if it stops after its first window."""
    truncating = [entry.options for entry in config.architecture if _truncates(entry.options)]
    windows = [options.get("window") or USUAL_WINDOW for options in truncating]
    pieces = _PIECES_A_WORD * survey.train / survey.rows / len(config.inputs)
    return min([1, *(window / pieces for window in windows)])


def _truncates(options: dict[str, Any]) -> bool:
    return bool(options.get("truncate")) or options.get("output") == "sentence"
