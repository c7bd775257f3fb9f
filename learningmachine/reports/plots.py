"""The plots of a report, and the drawing of its network."""

import base64
import io
import warnings
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

COLOURS = ["#2563b8", "#d9730d", "#2e8b57", "#a23b9c", "#c0392b", "#5f6b7a"]
_GREY = "#8a94a0"
_STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "report",
    "text.parse_math": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e8ebef",
    "legend.frameon": False,
}
WIDTH, HEIGHT = 190, 44
_ACROSS, _DOWN, _LANE = 210, 68, 14


class Plot:
    """Draw on `axes` within `drawn`, and then take the `address`."""

    def __init__(self, title: str) -> None:
        self.title, self.address = title, ""

    @contextmanager
    def drawn(self, x: str, y: str) -> Iterator[Any]:
        """The axes, with these names."""
        # The browser draws the text, so a glyph that matplotlib's font lacks does no harm.
        with matplotlib.rc_context(_STYLE), warnings.catch_warnings(action="ignore"):
            figure, image = Figure((4.6, 3)), io.BytesIO()
            axes = figure.add_axes((0.18, 0.16, 0.78, 0.8), xlabel=x, ylabel=_printable(y))
            yield axes
            figure.savefig(
                image, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Type", "Format"))
            )
        self.address = f"data:image/svg+xml;base64,{base64.b64encode(image.getvalue()).decode()}"


def curves(
    name: str, lines: dict[str, list[tuple[float, float | None]]], best: float | None = None
) -> Plot:
    """A score over the epochs."""
    with (plot := Plot(f"The {name} at each validation.")).drawn("epoch", name) as axes:
        drawn = []
        for number, points in enumerate(lines.values()):
            x, y = np.array(points, dtype=float).T
            drawn += axes.plot(
                x, y, marker="." if len(x) < 40 else "", color=COLOURS[number % len(COLOURS)]
            )
        if best is not None:
            drawn.append(axes.axvline(best, color=_GREY, linestyle=":"))
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.legend(drawn, [*map(_printable, lines), "the model kept"][: len(drawn)])
    return plot


def reliability(bands: list[list[float]]) -> Plot:
    """On the diagonal, confidence means what it says."""
    confidence, accuracy, rows = np.array(bands, dtype=float).T
    plot = Plot("Reliability. On the diagonal, confidence is the share that is right.")
    with plot.drawn("confidence", "rows that are right") as axes:
        axes.plot([0, 1], [0, 1], color=_GREY, linestyle=":")
        axes.plot(confidence, accuracy, color=COLOURS[0], linewidth=1)
        axes.scatter(confidence, accuracy, 8 + 150 * rows / rows.max(), COLOURS[0], clip_on=False)
        _in_percent(axes)
    return plot


def coverage(points: list[list[float]]) -> Plot:
    """What is gained by leaving the least confident rows to a person."""
    share, accuracy, _ = np.array(points, dtype=float).T
    plot = Plot("Accuracy against coverage, if only the most confident rows are answered.")
    with plot.drawn("rows answered", "answers that are right") as axes:
        axes.plot(share, accuracy, color=COLOURS[0])
        _in_percent(axes)
    return plot


def residuals(points: list[list[float]]) -> list[Plot]:
    """The errors of a regressor."""
    gold, predicted = np.array(points, dtype=float).T
    with (scatter := Plot("Residuals against the prediction.")).drawn(
        "predicted", "label less prediction"
    ) as axes:
        axes.axhline(0, color=_GREY, linestyle=":")
        axes.plot(predicted, gold - predicted, ".", color=COLOURS[0], alpha=0.35, markeredgewidth=0)
    with (spread := Plot("The spread of the residuals.")).drawn(
        "label less prediction", "rows"
    ) as axes:
        errors = gold - predicted
        axes.stairs(*np.histogram(errors[np.isfinite(errors)], 30), fill=True, color=COLOURS[0])
    return [scatter, spread]


def _in_percent(axes: Any) -> None:
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1))


def _printable(text: str) -> str:
    return "".join(filter(str.isprintable, text))


def layout(network: list[dict[str, Any]]) -> dict[str, Any]:
    """A row for each depth. A wire that skips rows goes round them, in a lane at the side."""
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
    width = _ACROSS * max(map(len, rows.values()))
    centres = {
        name: (width / 2 + _ACROSS * (place - (len(row) - 1) / 2), _DOWN * depth + HEIGHT / 2 + 2)
        for depth, row in rows.items()
        for place, name in enumerate(row)
    }
    wires, lanes = [], 0
    for layer in network:
        for source in dict.fromkeys(layer["inputs"]):
            (x, y), (to_x, to_y) = centres[source], centres[layer["id"]]
            y, to_y, gap = y + HEIGHT / 2, to_y - HEIGHT / 2, (_DOWN - HEIGHT) / 2
            if depths[layer["id"]] - depths[source] == 1:
                wires.append(f"M{x},{y} C{x},{y + gap} {to_x},{y + gap} {to_x},{to_y}")
            else:
                lane = width + _LANE * (lanes := lanes + 1)
                wires.append(
                    f"M{x + 20},{y} v{gap - 4} H{lane} V{to_y - gap + 4} H{to_x + 20} V{to_y}"
                )
    boxes = [
        {"x": x, "y": y, "id": name} | layers.get(name, {}) for name, (x, y) in centres.items()
    ]
    size = {"width": width + _LANE * (lanes + 1), "height": _DOWN * max(rows) + HEIGHT + 4}
    return size | {"boxes": boxes, "wires": wires, "box": (WIDTH, HEIGHT)}
