"""Fit a model's temperatures and thresholds, on predictions for rows that it never learnt."""

from typing import Any

import numpy as np

from learningmachine.model.scores import Calibration, Predictions, calibrated
from learningmachine.problems.abstention import Trials
from learningmachine.problems.capabilities import (
    ANSWER_COUNTS,
    MIN_CONFIDENCE,
    Calibrated,
    Searching,
    Selective,
)
from learningmachine.problems.classes import threshold
from learningmachine.problems.classes.hierarchy import MIN_PARENT_CONFIDENCE, Hierarchy
from learningmachine.problems.classification import Classification
from learningmachine.problems.labels import rounded
from learningmachine.problems.metrics.metric import concat_field
from learningmachine.problems.multi_label import MultiLabel

_SURER_THAN_ANY = 2.0


def calibrate(held_out: Predictions) -> Calibration:
    """Fit temperatures and thresholds. The weights must never have seen these rows."""
    problems = held_out.processor.problems
    calibration = {
        name: problem.calibrate([(a.gold[name], a.decoded[name]) for a in held_out.chunks])
        for name, problem in problems.items()
        if isinstance(problem, Calibrated)
    }
    # What follows is promised with a confidence, for which it must count groups and not rows.
    for name, problem in problems.items():
        if isinstance(problem, Classification) and problem.min_recall:
            calibration[name] |= _recall_thresholds(held_out, calibration, name)
        if isinstance(problem, Selective) and problem.min_precision:
            trials = abstention_trials(held_out, calibration, name)
            calibration[name] |= {MIN_CONFIDENCE: trials.threshold(problem.min_precision)}
            if isinstance(problem, Classification) and isinstance(problem.decision, Hierarchy):
                trials = _parent_trials(held_out, calibration, name)
                calibration[name] |= {
                    MIN_PARENT_CONFIDENCE: trials.threshold(problem.min_precision)
                }
    for name, problem in calibrated(held_out.processor, calibration).problems.items():
        if isinstance(problem, Classification | MultiLabel):
            calibration[name] |= {ANSWER_COUNTS: _answer_counts(held_out, problem)}
    return calibration


def _answer_counts(held_out: Predictions, problem: Classification | MultiLabel) -> dict[str, Any]:
    """Count the labels that the model predicts here, to tell later if new rows have another mix."""
    counts, rows = np.zeros(size := len(problem.labels.names), int), 0
    for answered in held_out.chunks:
        chosen = answered.outcome(problem).predicted
        counts += chosen.sum(axis=0)[:size] if chosen.ndim > 1 else np.bincount(chosen, None, size)
        rows += len(chosen)
    return {"rows": rows, "counts": counts.tolist()} if rows else {}


def abstention_trials(held_out: Predictions, calibration: Calibration, target: str) -> Trials:
    """Return the answers that a threshold could accept. A retrieval question counts once."""
    lowest = {target: {**calibration.get(target, {}), MIN_CONFIDENCE: 0}}
    problem = calibrated(held_out.processor, lowest).problems[target]
    confidences: list[float] = []
    right: list[bool] = []
    groups: list[int] = []
    for answered, numbers in zip(held_out.chunks, held_out.groups(target), strict=True):
        outcome = answered.outcome(problem)
        rows = np.flatnonzero(outcome.accepted)
        if isinstance(problem, Searching):
            rows = rows[np.unique(outcome.groups[rows], return_index=True)[1]]
        confidences += rounded(outcome.confidences[rows])
        right += (outcome.gold == outcome.predicted)[rows].tolist()
        groups += numbers[rows].tolist()
    return Trials.of(np.array(confidences), np.array(right, bool), np.array(groups, int))


def _recall_thresholds(
    held_out: Predictions, calibration: Calibration, target: str
) -> dict[str, Any]:
    """Return the threshold that keeps `min_recall`, and one without each part of the rows."""
    problem = calibrated(held_out.processor, calibration).problems[target]
    assert isinstance(problem, Classification) and problem.min_recall
    outcomes, positive = [a.outcome(problem) for a in held_out.chunks], problem.class_id(None)
    is_positive, groups = concat_field(outcomes, "gold") == positive, held_out.groups(target)
    scores = threshold.as_shown(concat_field(outcomes, "probabilities")[:, positive])
    columns = scores, is_positive, np.concatenate(groups)
    label, recall = problem.labels.names[positive], problem.min_recall
    threshold.require_enough_positives(columns[2][is_positive], recall, label)
    parts = threshold.parts_of(scores)
    return {
        threshold.THRESHOLD: threshold.threshold_for(recall, *columns),
        threshold.PART_THRESHOLDS: [
            threshold.threshold_for(recall, *(column[parts != part] for column in columns))
            for part in range(threshold.PARTS)
        ],
    }


def _parent_trials(held_out: Predictions, calibration: Calibration, target: str) -> Trials:
    """Return the answers of a hierarchy, each of which goes a level deeper as the threshold falls.

    Whole paths that are accepted already stand first, so the precision holds for all together.
    """
    lowest = {target: {**calibration[target], MIN_PARENT_CONFIDENCE: 1e-9}}
    problem = calibrated(held_out.processor, lowest).problems[target]
    assert isinstance(problem, Classification) and isinstance(problem.decision, Hierarchy)
    steps = []
    for answered, groups in zip(held_out.chunks, held_out.groups(target), strict=True):
        outcome = answered.outcome(problem)
        whole = np.flatnonzero(outcome.accepted)
        is_right = (outcome.right_levels >= outcome.accepted_levels)[whole]
        first = np.ones(len(whole), bool)
        steps.append((first * _SURER_THAN_ANY, is_right, groups[whole], first))
        parents = problem.decision.parent_confidences(outcome.probabilities, problem.labels.names)
        is_offered = np.arange(parents.shape[1]) < outcome.accepted_levels[:, None]
        rows, levels = np.nonzero(is_offered & ~outcome.accepted[:, None])
        is_right = outcome.right_levels[rows] != levels  # an answer goes wrong only once
        steps.append((parents[rows, levels], is_right, groups[rows], levels == 0))
    return Trials.of(*map(np.concatenate, zip(*steps, strict=True)))
