"""Tell from the classes' counts whether accuracy would hide how a rare one fares."""

from collections.abc import Sequence

_FEWEST_ROWS = 5  # a label with fewer may be a slip
_TIMES_OF_TWO, _TIMES_OF_MANY = 4, 10


def rare_class(counts: Sequence[int]) -> int | None:
    """Return the id of the rarest class if the commonest has many times its rows, or else None."""
    real = [number for number, count in enumerate(counts) if count >= _FEWEST_ROWS]
    if len(real) < 2:
        return None
    rarest = min(real, key=counts.__getitem__)
    times = _TIMES_OF_TWO if len(counts) == 2 else _TIMES_OF_MANY
    return rarest if max(counts) >= times * counts[rarest] else None
