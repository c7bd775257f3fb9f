"""Noise for training."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from learningmachine.data.vocabulary import UNKNOWN

_LEVELS = 2**16


class Drop(nn.Module):
    """In training, zero each number with probability `p` and scale the rest up."""

    def __init__(self, p: float) -> None:
        super().__init__()
        self.p = p

    def forward(self, values: Tensor) -> Tensor:
        if not self.training or not self.p:
            return values
        if not values.is_cpu:
            return functional.dropout(values, self.p)
        # Drawing is the slow part, so each 64-bit draw decides four numbers.
        draws = torch.empty(values.numel() // 4 + 1, dtype=torch.int64).random_(-(2**63), None)
        levels = draws.view(torch.int16)[: values.numel()].view(values.shape)
        kept = levels >= int(self.p * _LEVELS) - _LEVELS // 2
        return values * kept.to(values.dtype).div_(1 - self.p)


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
