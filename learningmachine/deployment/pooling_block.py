"""Say a classifier on a mean of pieces as a standard BERT classifier, which reads the first piece.

One more block does the pooling. Its queries and keys are 0, so every piece attends to all evenly,
and its values are the classifier's scores. Three things would then spoil those scores:

- The residual adds the piece's own state. So the scores are made far larger than any state.
- Layer normalisation divides by the spread of the features. So two features hold constants that
  are far larger again, and the spread is always the same.
- It also subtracts their mean. So one feature holds 0, and is subtracted from the others.

The head's tanh is as good as linear for the tiny numbers that it gets. All this needs float32.
"""

import numpy as np

from learningmachine.data.arrays import Array, Arrays
from learningmachine.encoders import bert

SPARE_FEATURES = 3
_GAIN, _CONSTANT, _TINY = 1e5, 1e10, 1e-5


def pooling_block(weight: Array, inner_width: int, number: int) -> Arrays:
    """Return the weights of a block that computes `weight @ mean` for `head_after_block`."""
    count, width = weight.shape
    shapes = dict.fromkeys((bert.QUERY, bert.KEY, bert.VALUE, bert.ATTENTION_OUT), (width, width))
    shapes |= {bert.WIDEN: (inner_width, width), bert.NARROW: (width, inner_width)}
    arrays: Arrays = {
        f"{name}.weight": np.zeros(shape, np.float32) for name, shape in shapes.items()
    }
    arrays |= {f"{name}.bias": np.zeros(shape[0], np.float32) for name, shape in shapes.items()}
    for name in (bert.ATTENTION_NORM, bert.BLOCK_NORM):
        arrays |= {f"{name}.weight": np.ones(width, "f"), f"{name}.bias": np.zeros(width, "f")}
    arrays[f"{bert.VALUE}.weight"][:count] = weight
    arrays[f"{bert.ATTENTION_OUT}.weight"][:count, :count] = _GAIN * np.eye(count)
    arrays[f"{bert.ATTENTION_OUT}.bias"][-2:] = _CONSTANT, -_CONSTANT
    return {bert.prefix_of(number) + name: array for name, array in arrays.items()}


def head_after_block(count: int, width: int) -> Array:
    """Return the matrix that reads `count` scores from the output of a `pooling_block`."""
    weight = np.eye(count, width)
    weight[:, -SPARE_FEATURES] = -1
    spread = _CONSTANT * np.sqrt(2 / width)
    return weight * spread / _GAIN


def through_tanh(weight: Array) -> tuple[Array, Array]:
    """Split a matrix into the two that a standard head has before and after its tanh."""
    count, width = weight.shape
    return _TINY * np.eye(width, count) @ weight, np.eye(count, width) / _TINY
