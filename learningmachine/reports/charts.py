"""Small SVG charts, since importing a plotting library takes longer than a linear model trains."""

import base64
import math
from html import escape

import numpy as np

from learningmachine.data.arrays import Array

GREY = "#8a94a0"

_WIDTH, _HEIGHT, _TOP, _RIGHT, _BOTTOM = 440, 288, 10, 26, 44
_CHAR_WIDTH, _LINE_HEIGHT = 6.6, 17
_MAX_TICKS, _LONGEST_NAME = 6, 48
_MIN_LOG_VALUE = 0.001


class Axis:
    """An axis that spans some values, with round ticks. `unit` is `%`, `whole` or `log`."""

    def __init__(self, name: str, values: Array, unit: str = "") -> None:
        self._is_log = unit == "log"
        if self._is_log:  # it spans whole powers of ten
            logs = np.log10(values.clip(min=_MIN_LOG_VALUE))
            values = np.array([math.floor(logs.min()), math.floor(logs.max()) + 1.0])
        finite = values[np.isfinite(values)].clip(-1e300, 1e300)
        low, high = (float(finite.min()), float(finite.max())) if len(finite) else (0.0, 1.0)
        spread = high - low
        if spread <= 1e-9 * abs(high) + 1e-300:  # the values are all alike
            spread = abs(high) / 5 or 1.0
        if unit == "whole":
            spread = max(spread, 1)
        self.name, self._low = name, (low + high) / 2 - 0.55 * spread
        self._spread = 1.1 * spread
        power = 10.0 ** math.floor(math.log10(self._spread / _MAX_TICKS))
        step = next(n * power for n in (1, 2, 5, 10) if self._spread <= n * power * _MAX_TICKS)
        step = max(step, 1) if unit in ("whole", "log") else step
        first, last = math.ceil(self._low / step), math.floor((self._low + self._spread) / step)
        ticks = [n * step for n in range(first, last + 1) if unit != "%" or 0 <= n * step <= 1]
        self.ticks = {tick: _tick_label(tick, step, unit) for tick in ticks}
        if self._is_log:
            self.ticks = {10.0**tick: _tick_label(10.0**tick, 10.0**tick, "") for tick in ticks}

    def positions(self, values: Array) -> Array:
        """Return how far along the axis each value lies, from 0 to 1."""
        values = np.log10(values.clip(min=_MIN_LOG_VALUE)) if self._is_log else values
        return (values - self._low) / self._spread


def _tick_label(tick: float, step: float, unit: str) -> str:
    if unit == "%":
        return f"{_tick_label(100 * tick, 100 * step, '')}%"
    if not 1e-5 <= step < 1e8:
        return f"{tick:.6g}"
    return f"{tick:,.{max(0, -math.floor(math.log10(step) + 1e-9))}f}"


class Chart:
    """A chart that is drawn mark by mark. Points that are not finite are left out."""

    def __init__(self, title: str, x: Axis, y: Axis) -> None:
        self.title, self._x, self._y = title, x, y
        self._left = 34 + _CHAR_WIDTH * max(map(len, y.ticks.values()), default=0)
        self._marks: list[str] = []
        self._legend: list[tuple[str, str]] = []

    def line(self, x: Array, y: Array, colour: str, name: str = "") -> None:
        """Draw a line, which is dotted if grey, and is listed in the legend if it has a name."""
        style = f'fill="none" stroke="{colour}" stroke-width="1.6"'
        if colour == GREY:
            style += ' stroke-dasharray="2 3"'
        points = " ".join(f"{a:.1f},{b:.1f}" for a, b in self._pixels(x, y))
        self._marks.append(f'<polyline points="{points}" {style}/>')
        if name:
            self._legend.append((name, style))

    def dots(
        self, x: Array, y: Array, colour: str, radii: Array | float, opacity: float = 1
    ) -> None:
        """Draw a circle at each point."""
        sizes = np.broadcast_to(radii, x.shape)[np.isfinite(x + y)]
        circles = (
            f'<circle cx="{a:.1f}" cy="{b:.1f}" r="{radius:.1f}"/>'
            for (a, b), radius in zip(self._pixels(x, y), sizes, strict=True)
        )
        self._marks.append(f'<g fill="{colour}" fill-opacity="{opacity}">{"".join(circles)}</g>')

    def numbers(self, x: Array, y: Array) -> None:
        """Number the points from 1. A number that would hide another moves to the right."""
        taken: list[tuple[float, float]] = []
        for number, (left, top) in enumerate(self._pixels(x, y), 1):
            left += _CHAR_WIDTH
            neighbours = [x2 for x2, y2 in taken if abs(top - y2) < _LINE_HEIGHT / 1.5]
            while any(abs(left - other) < 2 * _CHAR_WIDTH for other in neighbours):
                left += _CHAR_WIDTH
            taken.append((left, top))
            self._marks.append(_svg_text(str(number), left, top + 4, "start"))

    def histogram(self, edges: Array, heights: Array, colour: str) -> None:
        """Draw a histogram from the edges and heights of its bins."""
        places = self._pixels(edges.repeat(2), np.pad(heights.repeat(2), 1))
        points = " ".join(f"{a:.1f},{b:.1f}" for a, b in places)
        self._marks.append(f'<polygon points="{points}" fill="{colour}"/>')

    @property
    def address(self) -> str:
        """The image as a data URL. Its legend stands below it, where it hides nothing."""
        height = _HEIGHT + _LINE_HEIGHT * len(self._legend)
        svg = (
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {height}"'
            ' font-family="system-ui, sans-serif" font-size="12" fill="#1d2530">'
            f"{''.join([*self._axes_and_grid(), *self._marks, *self._legend_entries()])}</svg>"
        )
        return f"data:image/svg+xml;base64,{base64.b64encode(svg.encode()).decode()}"

    def _pixels(self, x: Array, y: Array) -> list[list[float]]:
        """Return the image coordinates of each finite point."""
        across = self._left + self._x.positions(x) * (_WIDTH - _RIGHT - self._left)
        down = _TOP + (1 - self._y.positions(y)) * (_HEIGHT - _BOTTOM - _TOP)
        return np.column_stack([across, down])[np.isfinite(x + y)].tolist()

    def _axes_and_grid(self) -> list[str]:
        left, right, bottom = self._left, _WIDTH - _RIGHT, _HEIGHT - _BOTTOM
        grid, texts = "", []
        crowded = _CHAR_WIDTH * sum(len(text) + 2 for text in self._x.ticks.values()) > right - left
        for number, (tick, text) in enumerate(self._x.ticks.items()):
            ((x, _),) = self._pixels(np.array([tick]), np.zeros(1))
            grid += f"M{x:.1f},{_TOP}V{bottom}"
            x = min(x, _WIDTH - _CHAR_WIDTH * (len(text) + 1) / 2)
            if not crowded or number % 2 == 0:
                texts.append(_svg_text(text, x, bottom + _LINE_HEIGHT, "middle"))
        for tick, text in self._y.ticks.items():
            ((_, y),) = self._pixels(np.zeros(1), np.array([tick]))
            grid += f"M{left},{y:.1f}H{right}"
            texts.append(_svg_text(text, left - 6, y + 4, "end"))
        y_title = _svg_text(self._y.name, -(_TOP + bottom) / 2, 14, "middle", 36)
        return [
            f'<path d="{grid}" stroke="#e8ebef"/>',
            f'<path d="M{left},{_TOP}V{bottom}H{right}" fill="none" stroke="#566170"/>',
            _svg_text(self._x.name, (left + right) / 2, _HEIGHT - 8, "middle"),
            f'<g transform="rotate(-90)">{y_title}</g>',
            *texts,
        ]

    def _legend_entries(self) -> list[str]:
        rows = ((_HEIGHT + 8 + _LINE_HEIGHT * n, *key) for n, key in enumerate(self._legend))
        return [
            f'<path d="M{self._left},{y - 4}h22" {style}/>'
            + _svg_text(name, self._left + 28, y, "start")
            for y, name, style in rows
        ]


def _svg_text(text: str, x: float, y: float, anchor: str, longest: int = _LONGEST_NAME) -> str:
    text = "".join(filter(str.isprintable, text))
    if len(text) > longest:
        text = f"{text[: longest // 2]}…{text[1 - longest // 2 :]}"
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}">{escape(text)}</text>'
