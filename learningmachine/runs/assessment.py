"""The end of a run or of a search: the last scores, the report and the warnings."""

import logging
import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from learningmachine.config.config import Config
from learningmachine.data.tables.table import Table
from learningmachine.errors import counted, quoted
from learningmachine.fitters.fit import Fit
from learningmachine.model.model import abstains
from learningmachine.model.novelty import NOVEL
from learningmachine.model.scores import (
    Predictions,
    calibrate,
    calibrated,
    describe_scores,
    score,
    trials_of,
)
from learningmachine.problems.capabilities import MIN_CONFIDENCE, Calibrated, Selective
from learningmachine.problems.metrics.metric import first_metric
from learningmachine.reports.evidence import digest_of_rows, evidence_of
from learningmachine.reports.number_format import percent
from learningmachine.reports.page import report_page
from learningmachine.reports.verdict import Verdict
from learningmachine.runs.mlflow_tracking import track
from learningmachine.storage.run_folder import REPORT, RunFolder

log = logging.getLogger(__name__)

_NAMING_A_MODEL = {"template", "architecture", "blend"}
_FEW_STEPS = 100
_SETTLED_LOSS = 0.2  # as a share of the first epoch's
_SECONDS_FOR_A_CURVE, _SECONDS_BESIDE_A_NETWORK = 0.5, 4.0


def monitored(fit: Fit, sets: Mapping[str, Iterable[Table]]) -> Fit:
    """The fit, with its scores on the further data sets."""
    model = fit.model
    scores = {
        name: score(model.predictions_on(tables), model.calibration, keep_nan=False)
        for name, tables in sets.items()
    }
    return fit._replace(metrics=fit.metrics | ({"monitor": scores} if scores else {}))


def tested(fit: Fit, test: Predictions | None) -> tuple[Fit, Predictions]:
    """The fit with its final scores, and the predictions behind the fairest of them."""
    if fit.metrics.get("validated_on") == "train":
        fit = fit._replace(metrics=_named_as_training_scores(fit.metrics))
    if fit.metrics["valid"] and any(map(abstains, fit.model.problems.values())):
        log.info("Validation: %s", describe_scores(fit.metrics["valid"]))
    if not test:
        return fit, fit.valid
    test = replace(test, chunks=[answered.without_vectors() for answered in test.chunks])
    scores = score(test, fit.model.calibration, keep_nan="loss" in fit.metrics["valid"])
    log.info("Test: %s", describe_scores(scores))
    return fit._replace(metrics=fit.metrics | {"test": scores}), test


def _named_as_training_scores(scores: dict[str, Any]) -> dict[str, Any]:
    """Move the scores under `train`, where nobody takes them for those of new data."""
    members = {"blend": list(map(_named_as_training_scores, scores.get("blend", [])))}
    return scores | {"valid": {}, "train": scores["valid"]} | (members if "blend" in scores else {})


def conclude(fit: Fit, scored: Predictions, config: Config, folder: RunFolder) -> None:
    """Write the scores and the report, and end by saying what speaks against the model."""
    model, metrics = fit.model, fit.metrics
    folder.write_metrics(metrics)
    if fit.split and len(fit.split.roles):
        folder.write_split(fit.split)
    scored = replace(scored, processor=calibrated(scored.processor, model.calibration))
    verdicts = {target: Verdict(scored, target) for target in model.problems}
    on_train = metrics.get("validated_on") == "train"
    rows = "test" if "test" in metrics else "training" if on_train else "validation"
    steps = _steps_if_cut_short(fit, folder)
    warnings = [text for verdict in verdicts.values() for text in verdict.warnings(rows, steps)]
    warnings += _broken_promises(fit)
    if on_train and any(isinstance(own, Calibrated) for own in model.problems.values()):
        warnings.append("No rows were held out, so confidences and thresholds are not calibrated.")
    if not metrics["valid"] and not on_train:
        unscored = "there is no score, and " * ("test" not in metrics)
        warnings.append(
            f"No labelled row validates it, so {unscored}its confidences are only a guess. Label"
            " some rows, and name them in `data.train` or `data.valid`."
        )
    if metrics.get("refit"):
        log.info("After validation, the linear model has learnt the held-out rows too.")
    is_network = model.config.takes_steps and not model.members[1:]
    of_epoch = f" of epoch {metrics['best_epoch']}" if is_network else ""
    log.info("The model%s is in %s", of_epoch, folder.model)
    if config.training.report:
        first, *others = fit.outlines
        evidence: dict[str, Any] = {
            "network": first,
            "targets": evidence_of(scored, verdicts),
            "warnings": warnings,
            "scored_rows": digest_of_rows(scored),
            "learning_curve": None if config.auto else _learning_curve(fit),
        }
        evidence |= {"other_networks": others} if others else {}
        evidence |= {"cut_short": steps} if steps else {}
        folder.write_evidence(evidence)
        folder.manifest.write_text(REPORT, report_page([folder.path]))
        log.info("Its report is %s", folder.report)
    if config.training.mlflow:
        track(config, model.config, metrics, folder)
    is_default = not (config.auto or config.data.fold or config.given.keys() & _NAMING_A_MODEL)
    if is_default and config.retrieves:
        log.info("`template: pretrained` would also match by meaning, with an encoder.")
    elif is_default:
        log.info(
            "`train --auto 300` would try pretrained encoders, other networks and their blends for"
            " 300 seconds, and keep the best."
        )
    for warning in warnings:
        log.warning("%s", warning)


def _steps_if_cut_short(fit: Fit, folder: RunFolder) -> int | None:
    """Return the steps of a network that ended while its loss on training rows was still high."""
    if not fit.model.config.takes_steps or not (history := folder.history()):
        return None
    steps, losses = history[-1]["step"], [line["train"].get("loss") for line in history]
    losses = [loss for loss in losses if loss is not None]
    has_settled = len(losses) > 1 and losses[-1] < _SETTLED_LOSS * losses[0]
    return steps if steps < _FEW_STEPS and not has_settled else None


def _learning_curve(fit: Fit) -> dict[str, Any] | None:
    """That of the first metric, where it adds little to the run's time."""
    is_slow = any(member.config.needs_torch for member in fit.model.members)
    seconds = _SECONDS_BESIDE_A_NETWORK if is_slow else _SECONDS_FOR_A_CURVE
    target, problem = next(iter(fit.model.problems.items()))
    name, metric = first_metric(problem)
    key = fit.model.processor.key(target, name)
    curve = fit.learning_curve(seconds) if fit.learning_curve else []
    points = [(rows, score(valid, calibrate(valid))[key]) for rows, valid in curve]
    if not points or any(math.isnan(own) for _, own in points):
        return None
    return {"metric": key, "higher_is_better": metric.higher_is_better, "points": points}


def _broken_promises(fit: Fit) -> Iterator[str]:
    """Say what each `min_precision` has come to. Yield why, where the rows do not back it."""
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
        if fit.metrics.get("validated_on") == "train" or not fit.metrics["valid"]:
            yield f"{opening} no held-out row backs a `min_precision`. Label some more."
            continue
        trials = trials_of(fit.valid, fit.model.calibration, name)
        rows = sum(len(own.outcome(problem).gold) for own in fit.valid.chunks)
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
