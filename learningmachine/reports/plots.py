"""The plots of a report, and the drawing of its network."""

from collections import defaultdict
from typing import Any

import numpy as np

from learningmachine.reports.charts import GREY, Axis, Chart

COLOURS = ["#2563b8", "#d9730d", "#2e8b57", "#a23b9c", "#c0392b", "#1b9aaa", "#7a5230", "#1d2530"]
WIDTH, HEIGHT = 190, 44
_X_STEP, _Y_STEP, _LANE = 210, 68, 14
_POINTS_WITH_DOTS, _BINS = 40, 30
_COSTS = [
    ("seconds", "seconds to train", "Score against time."),
    ("megabytes", "MB", "Score against size."),
    ("rows_per_second", "rows predicted a second", "Score against speed."),
]


def curves(
    name: str, lines: dict[str, list[tuple[float, float | None]]], best: float | None = None
) -> Chart:
    """Plot a score over the epochs, with a line for each series and a mark at the `best` epoch."""
    arrays = {line: np.array(points, dtype=float).T for line, points in lines.items()}
    epochs, scores = np.hstack(list(arrays.values()))
    title = f"The {name} at each validation."
    chart = Chart(title, Axis("epoch", epochs, "whole"), Axis(name, scores))
    for number, (line, (x, y)) in enumerate(arrays.items()):
        colour = COLOURS[number % len(COLOURS)]
        chart.line(x, y, colour, line)
        if len(x) < _POINTS_WITH_DOTS:
            chart.dots(x, y, colour, 2.5)
    finite = scores[np.isfinite(scores)]
    if best is not None and len(finite):
        chart.line(np.full(2, best), np.array([finite.min(), finite.max()]), GREY, "the model kept")
    return chart


def reliability(bands: list[list[float]]) -> Chart:
    """Plot the reliability diagram: accuracy against confidence, for each band of confidence."""
    (confidence, accuracy, rows), ends = np.array(bands, dtype=float).T, np.array([0.0, 1.0])
    title = "Reliability. On the diagonal, confidence is the share that is right."
    chart = Chart(title, Axis("confidence", ends, "%"), Axis("rows that are right", ends, "%"))
    chart.line(ends, ends, GREY)
    chart.line(confidence, accuracy, COLOURS[0])
    chart.dots(confidence, accuracy, COLOURS[0], np.sqrt(4 + 66 * rows / rows.max()))
    return chart


def coverage(points: list[list[float]], wanted: float | None = None) -> Chart:
    """Plot precision against coverage, as the least confident rows are left unanswered."""
    share, right, _ = np.array(points, dtype=float).T
    title = "Precision against coverage, if only the most confident rows are answered."
    ends, levels = np.array([0.0, 1.0]), np.append(right, [1, wanted or 1])
    chart = Chart(
        title, Axis("rows answered", ends, "%"), Axis("answers that are right", levels, "%")
    )
    if wanted:
        chart.line(ends, np.full(2, wanted), GREY, "min_precision")
    chart.line(share, right, COLOURS[0])
    chart.dots(share[[0, -1]], right[[0, -1]], COLOURS[0], 2.5)
    return chart


def cascade(curve: list[list[float]], measure: str) -> Chart:
    """Plot a score against the share of rows that go to an LLM, from the least sure on."""
    share, score, _ = np.array(curve, dtype=float).T
    axes = Axis("rows sent to the LLM", np.array([0.0, 1.0]), "%"), Axis(measure, score, "%")
    chart = Chart("From this model alone on the left, to the LLM on the right.", *axes)
    chart.line(share, score, COLOURS[0])
    chart.dots(share[[0, -1]], score[[0, -1]], COLOURS[0], 3)
    return chart


def precision_recall(focus: dict[str, Any]) -> Chart:
    """Plot one class's precision against its recall, with a dot where the model decides."""
    (recall, precision, _), ends = np.array(focus["curve"], dtype=float).T, np.array([0.0, 1.0])
    axes = Axis("recall: its rows that are found", ends, "%"), Axis("precision", ends, "%")
    chart = Chart("Precision against recall, as the threshold falls. The dot is this model.", *axes)
    if wanted := focus.get("min_recall"):
        chart.line(np.full(2, wanted), ends, GREY, "min_recall")
    chart.line(recall, precision, COLOURS[0])
    chart.dots(np.array(focus["recall"][:1]), np.array(focus["precision"][:1]), COLOURS[1], 5)
    return chart


def learning_curve(
    curve: dict[str, Any], title: str = "A linear model on a part of the rows."
) -> Chart:
    """Plot a score against the number of labelled rows."""
    rows, scores = np.array(curve["points"], dtype=float).T
    axes = Axis("labelled rows", np.append(rows, 0), "whole"), Axis(curve["metric"], scores)
    chart = Chart(title, *axes)
    chart.line(rows, scores, COLOURS[0])
    chart.dots(rows, scores, COLOURS[0], 3)
    return chart


def ranks(shares: list[float]) -> Chart:
    """Plot how often the right answer is among the top k candidates, for each k."""
    depths, recall = np.arange(1.0, len(shares) + 1), np.array(shares)
    axes = Axis("candidates shown", depths, "whole"), Axis("rows with their answer", recall, "%")
    chart = Chart("How often the right answer is among the first few.", *axes)
    chart.line(depths, recall, COLOURS[0])
    chart.dots(depths, recall, COLOURS[0], 2.5)
    return chart


def residuals(points: list[list[float]]) -> list[Chart]:
    """Plot a regressor's residuals, against its predictions and as a histogram."""
    gold, predicted = np.array(points, dtype=float).T
    errors, name = gold - predicted, "label less prediction"
    axes = Axis("predicted", predicted), Axis(name, np.append(errors, 0))
    scatter = Chart("Residuals against the prediction.", *axes)
    scatter.line(np.sort(predicted)[[0, -1]], np.zeros(2), GREY)
    scatter.dots(predicted, errors, COLOURS[0], 2, opacity=0.35)
    counts, edges = np.histogram(errors[np.isfinite(errors)], _BINS)
    axes = Axis(name, edges), Axis("rows", np.append(counts, 0), "whole")
    spread = Chart("The spread of the residuals.", *axes)
    spread.histogram(edges, counts, COLOURS[0])
    return [scatter, spread]


def trade_offs(entries: list[dict[str, Any]]) -> list[Chart]:
    """Plot the scores of a leaderboard's models against their time, size and speed."""
    scores = np.array([entry["score"] for entry in entries], dtype=float)
    kept, charts = np.array([entry["weight"] == 1 for entry in entries]), []
    for key, name, title in _COSTS:
        costs = np.array([entry[key] for entry in entries], dtype=float)
        chart = Chart(title, Axis(name, costs, "log"), Axis(entries[0]["metric"], scores))
        chart.dots(costs[~kept], scores[~kept], COLOURS[0], 3.5)
        chart.dots(costs[kept], scores[kept], COLOURS[1], 4.5)
        chart.numbers(costs, scores)
        charts.append(chart)
    return charts


def layout(network: list[dict[str, Any]]) -> dict[str, Any]:
    """Return the boxes and wires of a network's diagram, with a row of boxes for each depth.

    A wire that skips rows goes round them, in a lane at the side.
    """
    layers = {layer["id"]: layer for layer in network}
    names = dict.fromkeys(name for layer in network for name in (*layer["inputs"], layer["id"]))
    depths = {name: 0 for name in names if name not in layers}
    for layer in network:
        depths[layer["id"]] = 1 + max(depths[name] for name in layer["inputs"])
    for name in reversed(list(names)):  # as low as it can stand, which keeps wires short
        readers = [depths[layer["id"]] for layer in network if name in layer["inputs"]]
        depths[name] = min(readers, default=depths[name] + 1) - 1
    rows = defaultdict(list)
    for name in names:
        rows[depths[name]].append(name)
    width = _X_STEP * max(map(len, rows.values()))
    centres = {
        name: (width / 2 + _X_STEP * (n - (len(row) - 1) / 2), _Y_STEP * depth + HEIGHT / 2 + 2)
        for depth, row in rows.items()
        for n, name in enumerate(row)
    }
    wires, lanes = [], 0
    for layer in network:
        for source in dict.fromkeys(layer["inputs"]):
            (x, y), (to_x, to_y) = centres[source], centres[layer["id"]]
            y, to_y, gap = y + HEIGHT / 2, to_y - HEIGHT / 2, (_Y_STEP - HEIGHT) / 2
            if depths[layer["id"]] - depths[source] == 1:
                wires.append(f"M{x},{y} C{x},{y + gap} {to_x},{y + gap} {to_x},{to_y}")
            else:
                lanes += 1
                lane = width + _LANE * lanes
                wires.append(
                    f"M{x + 20},{y} v{gap - 4} H{lane} V{to_y - gap + 4} H{to_x + 20} V{to_y}"
                )
    boxes = [
        {"x": x, "y": y, "id": name} | layers.get(name, {}) for name, (x, y) in centres.items()
    ]
    size = {"width": width + _LANE * (lanes + 1), "height": _Y_STEP * max(rows) + HEIGHT + 4}
    return size | {"boxes": boxes, "wires": wires, "box": (WIDTH, HEIGHT)}
