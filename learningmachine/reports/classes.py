"""The evidence that only a classifier has: on the class that matters most, and on its raters."""

import math
from typing import Any

import numpy as np

from learningmachine.model.scores import Predictions
from learningmachine.problems.classes.decision import Decision
from learningmachine.problems.classes.rare import rare_class
from learningmachine.problems.classes.raters import Agreement
from learningmachine.problems.classes.threshold import Threshold
from learningmachine.problems.classification import Classification
from learningmachine.problems.metrics.classes import precision_recall_curve
from learningmachine.problems.metrics.metric import MetricCollection, concat_field, find_metric
from learningmachine.problems.problem import Outcome, Problem
from learningmachine.reports.significance import margins

_POINTS = 100


def class_in_focus(problem: Classification) -> int | None:
    """Return the class that has a threshold, or else one that is rare."""
    if isinstance(problem.decision, Threshold):
        return problem.class_id(None)
    return None if problem.is_ordered else rare_class(problem.state["counts"])


def can_take_a_threshold(problem: Problem) -> bool:
    """Return whether a target has a rare class, and nothing that rules `min_recall` out."""
    if not isinstance(problem, Classification):
        return False
    return type(problem.decision) is Decision and class_in_focus(problem) is not None


def focus_evidence(
    problem: Classification,
    outcomes: list[Outcome],
    groups: list[Any],
    known: dict[str, list[float]],
) -> dict[str, Any] | None:
    """Return the recall and precision of the class in focus, with their intervals and curve.

    `known` has the margins of the target's own metrics, which are shown on the same page.
    """
    if (number := class_in_focus(problem)) is None:
        return None
    is_gold, label = concat_field(outcomes, "gold") == number, problem.labels.names[number]
    if not is_gold.any():
        return None
    metrics = {f"{n}@{label}": find_metric(n, problem.kind) for n in ("recall", "precision")}
    collection = MetricCollection(problem, metrics)
    for outcome in outcomes:
        collection.update(outcome)
    scores = collection.compute()
    spans = margins(outcomes, groups, lambda: MetricCollection(problem, metrics))
    evidence: dict[str, Any] = {"label": label, "rows": int(is_gold.sum())}
    for name, score in scores.items():
        plain = name.partition("@")[0]
        is_positive = plain in known and problem.class_id(None) == number
        span = known.get(plain if is_positive else name, spans[name])
        evidence[plain] = [score, *(score + margin for margin in span)]
    probabilities = concat_field(outcomes, "probabilities")[:, number]
    curve = np.column_stack(precision_recall_curve(probabilities, is_gold))
    firsts = np.searchsorted(curve[:, 0], np.linspace(0, 1, _POINTS + 1)[1:] - 1e-9)
    evidence["curve"] = curve[np.unique(firsts)].tolist()
    evidence["predicted"] = int((concat_field(outcomes, "predicted") == number).sum())
    evidence["can_take_a_threshold"] = can_take_a_threshold(problem)
    if isinstance(problem.decision, Threshold):
        evidence["threshold"] = problem.decision.threshold(problem.state)
        evidence["min_recall"] = problem.min_recall
    return evidence


def agreement_evidence(problem: Classification, scored: Predictions) -> dict[str, Any] | None:
    """Return how far the raters of the scored rows agree with each other, and with the model."""
    agreement = Agreement()
    for answered in scored.chunks if problem.has_raters else ():
        votes = filter(None, problem.votes(answered.rows()))
        for row, predicted in zip(votes, answered.outcome(problem).predicted.tolist(), strict=True):
            agreement.add(row, predicted)
    if not agreement.rows:
        return None
    alpha = agreement.alpha(ordered=problem.is_ordered)
    return {
        "rows": agreement.rows,
        "alpha": None if math.isnan(alpha) else alpha,
        "raters": agreement.raters,
        "model": agreement.model,
    }
