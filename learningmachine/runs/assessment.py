"""Judge a finished fit: its final scores, what speaks against it, and the report's evidence."""

import logging
import math
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from learningmachine.config.config import Config
from learningmachine.errors import counted, quoted
from learningmachine.fitters.fit import Fit, ValidatedOn
from learningmachine.model.calibration import abstention_trials, calibrate
from learningmachine.model.fitter_choice import GradientSteps
from learningmachine.model.model import abstains
from learningmachine.model.novelty import NOVEL
from learningmachine.model.retrieval_index import retrieval_of
from learningmachine.model.scores import (
    calibrated,
    describe_scores,
    score,
)
from learningmachine.problems.capabilities import MIN_CONFIDENCE, Calibrated, Selective
from learningmachine.problems.classes.threshold import THRESHOLD
from learningmachine.problems.classification import Classification
from learningmachine.problems.metrics.metric import first_metric
from learningmachine.problems.problem import Problem
from learningmachine.reports.cascade import cascade_evidence, describe_teaching
from learningmachine.reports.evidence import collect_evidence, digest_of_rows
from learningmachine.reports.number_format import percent
from learningmachine.reports.verdict import Verdict

log = logging.getLogger(__name__)

_KEYS_THAT_NAME_A_MODEL = {"template", "architecture", "blend"}
_FEW_STEPS = 100
_SETTLED_LOSS = 0.2  # as a share of the first epoch's
_SECONDS_FOR_A_CURVE, _SECONDS_BESIDE_A_NETWORK = 0.5, 4.0


class Assessment:
    """Scores a fit on its monitored and test rows, and judges it by the fairest rows that it has.

    `metrics` is what `metrics.json` holds.
    """

    def __init__(self, fit: Fit, config: Config) -> None:
        self._fit, self._config, model = fit, config, fit.model
        self.metrics, judged = validation_metrics(fit, config), fit.valid
        if fit.validated_on.is_unseen and any(map(abstains, model.problems.values())):
            rows = "Agreement with the LLM" if config.validates_by_agreement else "Validation"
            log.info("%s: %s", rows, describe_scores(fit.scores))
        if fit.monitored:
            self.metrics["monitor"] = {name: fit.score(p) for name, p in fit.monitored.items()}
        if fit.test:
            judged = fit.test.without_vectors()
            self.metrics["test"] = fit.score(judged)
            log.info("Test: %s", describe_scores(self.metrics["test"]))
        self._judged = replace(judged, processor=calibrated(judged.processor, model.calibration))
        self._verdicts = {target: Verdict(self._judged, target) for target in model.problems}
        self._cascade = (
            cascade_evidence(self._judged, config)
            if config.llm_labels and (fit.test or fit.validated_on.is_unseen)
            else None
        )
        if self._cascade and (fit.test or not config.validates_by_agreement):
            scores = {key: self._cascade[key] for key in ("metric", "rows", "llm", "student")}
            self.metrics["llm"]["scores"] = scores
        self._steps = _steps_if_cut_short(fit)
        self._warnings = list(self._find_warnings())

    def log_summary(self, model_folder: Path) -> None:
        """Log which weights were kept, and where."""
        model = self._fit.model
        if llm := self._config.llm_labels and self._config.llm:
            log.info("%s", describe_teaching(self.metrics["llm"], llm.url))
        if self._fit.weights_before_refit:
            log.info("After validation, the linear model has learnt the held-out rows too.")
        is_network = isinstance(model.fitter, GradientSteps) and len(model.members) == 1
        of_epoch = f" of epoch {self.metrics['best_epoch']}" if is_network else ""
        log.info("The model%s is in %s", of_epoch, model_folder)

    def log_advice(self) -> None:
        """Log what might give a better model, and then the warnings."""
        config = self._config
        names_a_model = config.given.keys() & _KEYS_THAT_NAME_A_MODEL
        is_default = not (config.auto or config.data.fold or names_a_model)
        if is_default and retrieval_of(self._fit.model.processor):
            log.info("`template: pretrained` would also match by meaning, with an encoder.")
        elif is_default:
            log.info(
                "`train --auto 300` would try pretrained encoders, other networks and their blends"
                " for 300 seconds, and keep the best."
            )
        for warning in self._warnings:
            log.warning("%s", warning)

    def evidence(self) -> dict[str, Any]:
        """Return what the report shows of the rows, so that it can be drawn again without them."""
        first, *others = self._fit.outlines
        evidence: dict[str, Any] = {
            "network": first,
            "targets": collect_evidence(self._judged, self._verdicts),
            "warnings": self._warnings,
            "template": None if self._config.auto else self._config.template,
            "training_rows": len(self._fit.split.roles),
            "scored_rows": digest_of_rows(self._judged),
            "learning_curve": None if self._config.llm else _learning_curve(self._fit),
        }
        if self._cascade:
            evidence["cascade"] = self._cascade
        if others:
            evidence["other_networks"] = others
        if self._steps:
            evidence["cut_short"] = self._steps
        return evidence

    def _find_warnings(self) -> Iterator[str]:
        fit = self._fit
        on_train = fit.validated_on is ValidatedOn.TRAIN
        validation_rows = "training" if on_train else "validation"
        if self._config.validates_by_agreement and not on_train:
            validation_rows = "model-labelled"
        rows = "test" if fit.test else validation_rows
        for verdict in self._verdicts.values():
            yield from verdict.warnings(rows, self._steps)
        if self._config.validates_by_agreement and any(map(_promises, fit.model.problems.values())):
            yield "Its thresholds were chosen on the LLM's labels, so they promise only agreement."
        if self._config.llm_labels and fit.test and not self._cascade:
            yield "No call was left to score the LLM on the test rows. Raise `llm.max_calls`."
        yield from _check_precision_promises(fit)
        _log_recall_promises(fit)
        if on_train and any(isinstance(p, Calibrated) for p in fit.model.problems.values()):
            yield "No rows were held out, so confidences and thresholds are not calibrated."
        if fit.validated_on is ValidatedOn.NOTHING:
            unscored = "" if fit.test else "there is no score, and "
            yield (
                f"No labelled row validates it, so {unscored}its confidences are only a guess."
                " Label some rows, and name them in `data.train` or `data.valid`."
            )


def validation_metrics(fit: Fit, config: Config) -> dict[str, Any]:
    """Return a fit's metrics. Scores against an LLM's labels are `agreement`, and not `valid`."""
    metrics = fit.validation_metrics()
    if config.llm_labels:
        metrics["llm"] = dict(config.llm_labels.usage)
    if config.validates_by_agreement and fit.validated_on.is_unseen:
        for scored in (metrics, *metrics.get("blend", [])):
            scored["agreement"], scored["valid"] = scored["valid"], {}
        metrics["validated_on"] = "llm"
    return metrics


def _promises(problem: Problem) -> bool:
    return isinstance(problem, Classification) and bool(problem.min_recall or problem.min_precision)


def _steps_if_cut_short(fit: Fit) -> int | None:
    """Return the steps of a network that ended while its loss on training rows was still high."""
    if not isinstance(fit.model.fitter, GradientSteps):
        return None
    steps, losses = fit.history[-1]["step"], [line["train"].get("loss") for line in fit.history]
    losses = [loss for loss in losses if loss is not None and not math.isnan(loss)]
    has_settled = len(losses) > 1 and losses[-1] < _SETTLED_LOSS * losses[0]
    return steps if steps < _FEW_STEPS and not has_settled else None


def _learning_curve(fit: Fit) -> dict[str, Any] | None:
    """Return the learning curve of the first metric, if it adds little to the run's time."""
    is_slow = any(member.is_neural for member in fit.model.members)
    seconds = _SECONDS_BESIDE_A_NETWORK if is_slow else _SECONDS_FOR_A_CURVE
    target, problem = next(iter(fit.model.problems.items()))
    name, metric = first_metric(problem)
    key = fit.model.processor.key(target, name)
    curve = fit.learning_curve(seconds) if fit.learning_curve else []
    points = [(rows, score(valid, calibrate(valid))[key]) for rows, valid in curve]
    if not points or any(math.isnan(value) for _, value in points):
        return None
    noise = 0.0
    if metric.higher_is_better:  # as for a share; the two scores are of the same rows
        rows, last = sum(len(a.rows()) for a in curve[-1][1].chunks), min(max(points[-1][1], 0), 1)
        noise = math.sqrt(max(last * (1 - last), 1 / rows) / rows)
    return {
        "noise": noise,
        "metric": key,
        "higher_is_better": metric.higher_is_better,
        "points": points,
    }


def _log_recall_promises(fit: Fit) -> None:
    for problem in fit.model.problems.values():
        if isinstance(problem, Classification) and problem.min_recall:
            log.info(
                "%s is predicted from a probability of %g on. On rows like those of validation,"
                " that finds at least %s of them, in nine trainings of ten.",
                quoted(problem.labels.names[problem.class_id(None)]),
                *(problem.state[THRESHOLD], percent(problem.min_recall)),
            )


def _check_precision_promises(fit: Fit) -> Iterator[str]:
    """Log the threshold of each `min_precision`. Yield a warning where the rows back none."""
    if_familiar = f", if its novelty is under {NOVEL}" if "novelty" in fit.model.options else ""
    for name, problem in fit.model.problems.items():
        if not (isinstance(problem, Selective) and (wanted := problem.min_precision)):
            continue
        if (least := problem.state.get(MIN_CONFIDENCE)) is not None:
            log.info(
                "An answer for %s is accepted from a confidence of %g on%s. On rows like those of"
                " validation, at least %s of such answers are right, at 90%% confidence.",
                *(quoted(name), least, if_familiar, percent(wanted)),
            )
            continue
        opening = f"No answer for {quoted(name)} is accepted, since"
        if not fit.validated_on.is_unseen:
            yield f"{opening} no held-out row backs a `min_precision`. Label some more."
            continue
        trials = abstention_trials(fit.valid, fit.model.calibration, name)
        rows = sum(len(chunk.outcome(problem).gold) for chunk in fit.valid.chunks)
        best, needed = trials.best_precision(), trials.answers_needed(wanted)
        groups = len(np.unique(np.concatenate(fit.valid.groups(name))))
        in_groups = f" in {counted(groups, 'group')}" if groups < rows else ""
        text = f"{opening} {counted(rows, 'validation row')}{in_groups} cannot back a precision"
        text += f" of {wanted}."
        text += f" They would back `min_precision: {best:g}`." if best else ""
        if needed:
            more = math.ceil(needed * rows / trials.answers[-1])
            yield f"{text} For {wanted} it would take about {more:,} such rows, in `data.valid`."
        else:
            yield f"{text} More would hardly help: its surest answers are not right often enough."
