"""Noise for training."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from learningmachine.data.text.vocabulary import UNKNOWN

_LEVELS = 2**16


class Drop(nn.Module):
    """In training, zero each number with probability `p` and scale the rest up."""

    def __init__(self, p: float) -> None:
        super().__init__()
        self.p = p

    def forward(self, values: Tensor) -> Tensor:
        if not self.training or not self.p:
            return values
        if not values.is_cpu or torch.compiler.is_compiling():
            return functional.dropout(values, self.p)
        # Drawing is the slow part. This generator is quick, and each draw decides four numbers.
        generator = np.random.SFC64(int(torch.randint(2**62, ())))
        levels = generator.random_raw(values.numel() // 4 + 1).view(np.uint16)[: values.numel()]
        kept = torch.from_numpy((levels >= int(self.p * _LEVELS)).view(np.uint8))
        return (values * kept.view(values.shape).to(values.dtype)).mul_(1 / (1 - self.p))


class Forget(nn.Module):
    """In training, take an id seen n times for unknown, with probability `rate / (rate + n)`."""

    rates: Tensor

    def __init__(self, counts: Sequence[int], rate: float) -> None:
        super().__init__()
        rates = [rate / (rate + count) if count else 0.0 for count in counts]
        self.register_buffer("rates", torch.tensor(rates), persistent=False)

    def forward(self, index: Tensor, ids: Tensor | None = None) -> Tensor:
        """`index` holds ids, or places in `ids`, among which the unknown id is its own place."""
        if not self.training:
            return index
        rates = (self.rates if ids is None else self.rates[ids])[index]
        return index.masked_fill(torch.rand_like(rates) < rates, UNKNOWN)
