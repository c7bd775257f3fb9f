"""The report's tables, from what a run stored."""

import math
from collections import Counter
from typing import Any, NamedTuple

_LARGEST_MATRIX, _CONFUSIONS_SHOWN = 12, 15
_LETTERS_ACROSS = 36  # past these, a matrix has numbers above its columns
_RECALLS = (0.25, 0.5, 0.7, 0.8, 0.9, 0.95)
_COVERAGES = (0.25, 0.5, 0.75, 0.9, 1.0)
_SHARES_SENT = (0.0, 0.1, 0.2, 0.3, 0.5, 1.0)

Confusions = list[list[Any]]


class Score(NamedTuple):
    """A score, with its interval, its trivial baseline and its validation value, where known."""

    name: str
    value: float | None
    interval: list[float] | None
    baseline: float | None
    valid: float | None


def scores_of(run: dict[str, Any]) -> list[Score]:
    """Return a run's scores on test, or else on validation, or else its best so far."""
    metrics, targets = run["metrics"], run["evidence"].get("targets", {})
    valid = metrics.get("valid") or metrics.get("agreement")
    valid = valid or [line for line in run["history"] if line["best"]][-1]["valid"]
    margins: dict[str, list[float]] = {}
    baseline: dict[str, float] = {}
    for target, evidence in targets.items():
        prefix = f"{target}." if len(run["config"]["targets"]) > 1 else ""
        margins |= {prefix + name: margin for name, margin in evidence["margins"].items()}
        baseline |= {prefix + name: score for name, score in evidence["trivial"]["scores"].items()}
    scores = []
    for name, value in (metrics.get("test") or valid).items():
        interval = None
        if name in margins and value is not None:
            interval = [value + margin for margin in margins[name]]
        scores.append(Score(name, value, interval, baseline.get(name), valid.get(name)))
    return scores


def rows_of(run: dict[str, Any]) -> str:
    """Return the word for the rows that gave a run's scores, such as test or validation."""
    metrics = run["metrics"]
    if run.get("folds"):
        return "cross-validated"
    if metrics.get("test"):
        return "test"
    names = {"train": "training", "folds": "cross-validated", "llm": "model-labelled"}
    return names.get(metrics.get("validated_on"), "validation")


def networks_of(run: dict[str, Any]) -> list[list[dict[str, Any]]]:
    """Return the layers of each of a run's networks, if its evidence holds them."""
    evidence = run["evidence"]
    if "network" not in evidence:
        return []
    return [evidence["network"], *evidence.get("other_networks", [])]


def operating_points(curve: list[list[float]]) -> list[list[float]]:
    """Return the recall, the precision and the threshold at a few round recalls."""
    points = (next(point for point in curve if point[0] >= recall - 1e-9) for recall in _RECALLS)
    return list(map(list, dict.fromkeys(map(tuple, points))))


def cascade_points(curve: list[list[float]]) -> list[list[float]]:
    """Return the points of a cascade's curve that are nearest to a few round shares."""
    points = (min(curve, key=lambda point: abs(point[0] - share)) for share in _SHARES_SENT)
    return list(map(list, dict.fromkeys(map(tuple, points))))


def per_class(confusions: Confusions) -> list[dict[str, Any]]:
    """Return each label's count, precision, recall and F1, with the lowest F1 first."""
    hits, golds, guesses = Counter[str](), Counter[str](), Counter[str]()
    for gold, predicted, count in confusions:
        golds[gold] += count
        guesses[predicted] += count
        if gold == predicted:
            hits[gold] += count
    rows: list[dict[str, Any]] = [
        {
            "label": label,
            "count": golds[label],
            "precision": hits[label] / guesses[label] if guesses[label] else None,
            "recall": hits[label] / golds[label] if golds[label] else None,
            "f1": 2 * hits[label] / (golds[label] + guesses[label]),
        }
        for label in sorted((golds.keys() | guesses.keys()) - {None})
    ]
    return sorted(rows, key=lambda row: row["f1"])


def matrix(confusions: Confusions) -> dict[str, Any] | None:
    """Return the confusion matrix, or None if it is too large. Cells are (count, share of row)."""
    counts = {(gold, predicted): count for gold, predicted, count in confusions}
    labels = sorted({label for pair in counts for label in pair}, key=lambda n: (n is None, n))
    if len(labels) > _LARGEST_MATRIX:
        return None
    rows = [[counts.get((gold, predicted), 0) for predicted in labels] for gold in labels]
    is_numbered = sum(len(label or "") for label in labels) > _LETTERS_ACROSS
    return {
        "labels": labels,
        "is_numbered": is_numbered,
        "rows": [[(n, n / max(1, sum(row))) for n in row] for row in rows],
    }


def commonest_confusions(confusions: Confusions) -> Confusions:
    """Return the commonest pairs of a gold label and a different predicted one."""
    return [row for row in confusions if row[0] != row[1]][:_CONFUSIONS_SHOWN]


def thresholds(coverage: list[list[float]]) -> list[tuple[float, float, str]]:
    """Return a few (coverage, precision, threshold) points, with digits to tell them apart."""
    nearest = (min(coverage, key=lambda point: abs(point[0] - wanted)) for wanted in _COVERAGES)
    points = list({point[2]: point for point in nearest}.values())

    def floored(confidence: float, digits: int) -> str:
        return f"{math.floor(confidence * 10**digits + 1e-6) / 10**digits:.{digits}f}"

    distinct = (n for n in range(3, 6) if len({floored(p[2], n) for p in points}) == len(points))
    digits = next(distinct, 6)
    return [(share, right, floored(confidence, digits)) for share, right, confidence in points]
