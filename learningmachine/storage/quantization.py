"""Matrices in 8 bits. Each row has a scale, under the matrix's name and `:scale`."""

import numpy as np

from learningmachine.data.arrays import Array, Arrays

_SCALE, _LEVELS, _FEWEST_NUMBERS = ":scale", 127, 1024


def is_worth_quantizing(array: Array) -> bool:
    """Biases and the like are few, and feel rounding most."""
    return array.dtype == np.float32 and array.ndim > 1 and array.size >= _FEWEST_NUMBERS


def quantized(weights: Arrays) -> Arrays:
    """The arrays to store."""
    stored = dict(weights)
    for name, array in weights.items():
        if is_worth_quantizing(array):
            scales = abs(array).max(axis=tuple(range(1, array.ndim)), keepdims=True) / _LEVELS
            levels = (array / np.where(scales, scales, 1)).round().astype(np.int8)
            stored |= {name: levels, name + _SCALE: scales}
    return {name: np.asarray(array, order="C") for name, array in stored.items()}


def dequantized(stored: Arrays) -> Arrays:
    """The arrays to compute with."""
    return {
        name: array * stored[name + _SCALE] if name + _SCALE in stored else array
        for name, array in stored.items()
        if not name.endswith(_SCALE)
    }
