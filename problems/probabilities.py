"""Arithmetic on probabilities."""

from typing import Any

import numpy as np

from learningmachine.data.arrays.ragged import Array

_DIGITS = 6


def rounded(probabilities: Array) -> list[Any]:
    """Probabilities as Python numbers, without the digits that are only rounding noise."""
    return probabilities.astype(np.float64).round(_DIGITS).tolist()


def softmax(scores: Array) -> Array:
    """Probabilities along the last axis."""
    powers = np.exp(scores - scores.max(axis=-1, keepdims=True))
    return powers / powers.sum(axis=-1, keepdims=True)


def logarithm(probabilities: Array) -> Array:
    """It is finite also where a probability was rounded to 0."""
    return np.log(np.maximum(probabilities, 1e-37))


def tempered(probabilities: Array, temperature: float) -> Array:
    """Probabilities in the same order: flatter at a temperature above 1, and sharper below."""
    return softmax(logarithm(probabilities) / temperature)
