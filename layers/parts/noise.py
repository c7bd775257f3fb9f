"""Dropout whose masks are cheap on a CPU."""

import torch
from torch import Tensor, nn
from torch.nn import functional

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
