"""Matrices in 8 bits. Each block of a row has a scale, under the matrix's name and `:scale`."""

import numpy as np

from learningmachine.data.arrays import Array, Arrays

_SCALE, _LEVELS, _FEWEST_NUMBERS = ":scale", 127, 1024
_BLOCK = 256  # so that one large weight of a linear model does not round all others to 0


def is_worth_quantizing(array: Array) -> bool:
    """Return whether an array is a large matrix. Small ones suffer most from rounding."""
    return array.dtype == np.float32 and array.ndim > 1 and array.size >= _FEWEST_NUMBERS


def quantized(weights: Arrays) -> Arrays:
    """Return the weights with each large matrix in 8 bits, and its scales beside it."""
    stored = dict(weights)
    for name, array in weights.items():
        if is_worth_quantizing(array):
            sizes = abs(array).reshape(len(array), -1)
            scales = np.maximum.reduceat(sizes, range(0, sizes.shape[1], _BLOCK), 1) / _LEVELS
            divisors = _expand(np.where(scales, scales, 1), array)
            levels = (array / divisors).round().astype(np.int8)
            stored |= {name: levels, name + _SCALE: scales}
    return {name: np.asarray(array, order="C") for name, array in stored.items()}


def dequantized(stored: Arrays) -> Arrays:
    """Return stored weights with each 8-bit matrix turned back into floats."""
    return {
        name: array * _expand(stored[name + _SCALE], array) if name + _SCALE in stored else array
        for name, array in stored.items()
        if not name.endswith(_SCALE)
    }


def _expand(scales: Array, array: Array) -> Array:
    """Repeat each block's scale for every number in the block."""
    return scales[:, np.arange(array[0].size) // _BLOCK].reshape(array.shape)
