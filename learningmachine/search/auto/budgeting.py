"""Fit a candidate into its seconds, by settings that give the same model without a clock."""

from collections.abc import Callable
from typing import Any

from learningmachine.config.config import Config
from learningmachine.pipeline.plan import plan_of
from learningmachine.problems.capabilities import Generative
from learningmachine.search.auto.clock import Scoring
from learningmachine.search.auto.portfolio import Candidate, Skipped, machine_speed
from learningmachine.search.auto.survey import Survey
from learningmachine.training.preparation import prepare, set_up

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


def at_a_glance(candidate: Candidate, config: Config, survey: Survey, seconds: float) -> list[str]:
    """Before anything is loaded: skip a candidate that cannot fit, or give it a sample.

    Changes to a config are spelt as for `--set`.
    """
    fixed, whole = survey.seconds_to_prepare, survey.seconds_to_solve
    solver, least = config.training.solver, min(survey.rows, candidate.least or _FEWEST_ROWS)
    if candidate.megaflops:
        if seconds < 2 * candidate.seconds_to_load:
            raise Skipped(NO_TIME)
        a_word = _seconds_a_word(candidate, config) * _share_read(config, survey)
        fixed += candidate.seconds_to_load + a_word * (survey.valid + survey.test) * _scoring(
            survey
        )
        whole = whole + a_word * survey.train if solver else _TRAINING * a_word * survey.train
        if not solver:  # whose epochs meet each row several times
            least = min(candidate.least, survey.rows * (config.training.epochs or 1))
    elif not solver:
        whole *= _NETWORK_BESIDE_SOLVER
    share = (seconds - fixed) / whole
    if candidate.seconds < float("inf") and solver:  # it is there to give some model early
        share = max(candidate.seconds / whole, least / survey.rows)
    if share * survey.rows < least:
        needed = fixed + whole * least / survey.rows
        raise Skipped(f"it needs about {needed:,.0f} s, but can have only {seconds:,.0f} s")
    if candidate.megaflops and not solver:
        share *= 3  # its steps are counted later, and the rows it has should not run out
    return [f"training.sample={share:.2g}"] * (share < 0.99)


def seconds_for_unlabelled(candidate: Candidate, task: Config, survey: Survey) -> float:
    """What `few_shot` takes if it also encodes those rows."""
    words = survey.unlabelled + survey.train + survey.valid + survey.test
    return candidate.seconds_to_load + words * _seconds_a_word(candidate, task)


def _seconds_a_word(candidate: Candidate, config: Config) -> float:
    return _PIECES_A_WORD * candidate.megaflops / machine_speed(config) / _EFFICIENCY


def scoring_of(config: Config, survey: Survey) -> Scoring:
    """By the rows, and the size of a step."""
    cfg = config.training
    size = cfg.accumulate * (_USUAL_BATCH if cfg.batch_size == "auto" else cfg.batch_size)
    batches = survey.rows * survey.valid / survey.train / size
    return Scoring(_BESIDE_A_STEP * _scoring(survey) * batches, survey.test / survey.valid)


def spans_the_run(config: Config) -> bool:
    """Whether its schedule must know the number of steps."""
    if config.training.solver or not (scheduler := config.training.scheduler):
        return False
    from learningmachine.training.schedulers import SPAN_THE_RUN  # this needs torch

    return scheduler["name"] in SPAN_THE_RUN and scheduler.get("interval") != "epoch"


def by_its_pace(
    config: Config, survey: Survey, left: Callable[[], float], *, own: bool
) -> list[str]:
    """For a schedule that spans the run: time some steps, and take as many as there is time for."""
    from learningmachine.inspection.estimating import pace_of  # this needs torch

    setup = set_up(plan_of(config))
    assert config.data.cache
    pace = pace_of(setup, prepare(setup, config.data.cache), left() / 40)
    loading = 3 * pace.building  # it is built again, and then stored
    validation = _CAUTION * pace.validation * _scoring(survey)
    outline = _CAUTION * pace.validation * min(1, _WORDS_FOR_NOVELTY / survey.valid)
    test = validation * survey.test / survey.valid
    steps = int(_SAFE_SHARE * (left() - loading - validation - test - outline) / pace.step)
    if steps < 1:
        raise Skipped(NO_TIME)
    steps = min(steps, pace.steps or steps)
    keys = ["max_steps", "scheduler.length", *([] if own else ["validate_every_steps"])]
    return ["training.epochs=null", *(f"training.{key}={steps}" for key in keys)]


def _scoring(survey: Survey) -> float:
    problems = survey.processor.problems.values()
    return _SEARCHING if any(isinstance(own, Generative) for own in problems) else 1


def _share_read(config: Config, survey: Survey) -> float:
    """Of the text, by an encoder that reads only its first window."""
    windows = [e.options["window"] for e in config.architecture if _truncates(e.options)]
    pieces = _PIECES_A_WORD * survey.train / survey.rows / len(config.inputs)
    return min([1, *(window / pieces for window in windows)])


def _truncates(options: dict[str, Any]) -> bool:
    return bool(options.get("truncate")) or options.get("output") == "sentence"
