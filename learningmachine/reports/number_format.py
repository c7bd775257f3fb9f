"""Format numbers for people to read."""

import math


def number(value: float | None) -> str:
    """Format a number with about four digits, as in `0.912`, `12.35` or `100,100`."""
    if value is None or math.isnan(value):
        return "–"
    value = round(value, 12) + 0.0  # drop rounding noise, and the sign of -0.0
    if not (1e-6 <= abs(value) < 1e15):
        return f"{value:.3g}" if value else "0.000"
    digits = math.floor(math.log10(abs(value)))
    return f"{value:,.{max(0, 3 - digits) if digits >= 0 else max(3, 1 - digits)}f}"


def signed(value: float) -> str:
    """Format a difference, with a plus sign if it is positive."""
    return f"+{number(value)}" if value > 0 else number(value)


def percent(share: float | None) -> str:
    """Format a share as in `91.2%`. A share below 1 is never rounded up to 100%."""
    if share is None or math.isnan(share):
        return "–"
    return f"{min(share, 0.999) if share < 1 else 1:.1%}".replace(".0%", "%")
