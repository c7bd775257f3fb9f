"""Numbers as people write them."""

import math


def number(value: float | None) -> str:
    """`0.912`, `12.35`, `100,100`."""
    if value is None or math.isnan(value):
        return "–"
    value = round(value, 12) + 0.0  # less is rounding noise
    if not (1e-6 <= abs(value) < 1e15):
        return f"{value:.3g}" if value else "0.000"
    digits = math.floor(math.log10(abs(value)))
    return f"{value:,.{max(0, 3 - digits) if digits >= 0 else max(3, 1 - digits)}f}"


def signed(value: float) -> str:
    """A difference."""
    return "+" * (value > 0) + number(value)


def percent(share: float | None) -> str:
    """`91.2%`. Only all is 100%."""
    if share is None or math.isnan(share):
        return "–"
    return f"{min(share, 0.999) if share < 1 else 1:.1%}".replace(".0%", "%")
