"""Whether a column gives the target away."""

import re
from collections.abc import Sequence

import numpy as np

from learningmachine.data.arrays import Array

_ROWS_TO_JUDGE = 20
_ERRORS_LEFT = 0.05


def gives_away(values: Sequence[str] | Array, labels: Sequence[str] | Array) -> bool:
    """Whether a row's label follows from another row's with the same name, or the nearest number.

    Each side is a list of names, or an array of numbers with NaN for those that are missing.
    """
    numeric = [isinstance(side, np.ndarray) for side in (values, labels)]
    x, y = _as_numbers(values), _as_numbers(labels)
    known = np.flatnonzero(~np.isnan(y) & ~np.isnan(x))
    if len(known) < _ROWS_TO_JUDGE:
        return False
    shuffled = np.random.default_rng(0).permutation(known)  # the file may be sorted by label
    ordered = shuffled[np.argsort(x[shuffled], kind="stable")]
    comparable = np.diff(x[ordered]) == 0
    if numeric[0] and comparable.mean() < 0.5:
        comparable[:] = True
    if comparable.mean() < 0.5:
        return False
    near, far = np.diff(y[ordered])[comparable], np.diff(y[shuffled])
    errors = [np.mean(gaps**2 if numeric[1] else gaps != 0) for gaps in (near, far)]
    return bool(errors[0] < _ERRORS_LEFT * errors[1])


def spells_out(texts: Sequence[str], labels: Sequence[str]) -> bool:
    """Whether nearly every text holds its own label as a word, and seldom another row's."""
    pairs = [
        (text.casefold(), label.casefold())
        for text, label in zip(texts, labels, strict=True)
        if label
    ]

    def holds(text: str, label: str) -> bool:
        return label in text and bool(re.search(rf"(?<!\w){re.escape(label)}(?!\w)", text))

    if len(pairs) < _ROWS_TO_JUDGE or np.mean([holds(*pair) for pair in pairs]) < 1 - _ERRORS_LEFT:
        return False
    others = zip(pairs, np.random.default_rng(0).permutation(len(pairs)), strict=True)
    strangers = [holds(text, pairs[n][1]) for (text, label), n in others if pairs[n][1] != label]
    return bool(strangers and np.mean(strangers) < 0.5)


def _as_numbers(side: Sequence[str] | Array) -> Array:
    if isinstance(side, np.ndarray):
        return side
    ids = {name: float(number) for number, name in enumerate(dict.fromkeys(side))} | {"": np.nan}
    return np.array([ids[name] for name in side])
