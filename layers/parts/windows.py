"""Windows that slide along a text, and the convolution over them."""

from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from learningmachine.layers.specs import Axis
from learningmachine.layers.value import Value
from learningmachine.options import Count

Padding = Literal["same", "valid"] | Count


@dataclass(frozen=True)
class Sliding:
    """Where windows stand. A text that is shorter than a window still gets one."""

    size: int
    stride: int = 1
    padding: Padding = "same"

    @property
    def margins(self) -> tuple[int, int]:
        """How far windows reach past the start and the end of the text."""
        if self.padding == "same":
            return (self.size - 1) // 2, self.size // 2
        return (0, 0) if self.padding == "valid" else (self.padding, self.padding)

    def axis(self, axis: Axis) -> Axis:
        """The axis of the windows, which is the text's own if there is one for each token."""
        lost = self.size - 1 - sum(self.margins)
        if self.stride == 1 and not lost:
            return axis
        limit = axis.limit and int(self.count(torch.tensor(axis.limit, device="cpu")))
        return Axis(f"{axis.name} (less {lost}, in steps of {self.stride})", limit)

    def count(self, lengths: Tensor) -> Tensor:
        """The number of windows over texts of these lengths."""
        spare = (lengths + sum(self.margins) - self.size).clamp(min=0)
        return (spare // self.stride + 1) * (lengths > 0)

    def taps(self, mask: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """For `[batch, time]` positions: the `[windows, size]` positions that windows cover,
        whether each is real in each row, and the mask of the windows.
        """
        time, lengths = mask.shape[1], mask.sum(1)
        count = torch.sym_max(time + sum(self.margins) - self.size, 0) // self.stride + 1
        windows = torch.arange(count, device=mask.device)
        offsets = torch.arange(self.size, device=mask.device) - self.margins[0]
        places = windows[:, None] * self.stride + offsets
        real = (places >= 0) & (places < lengths[:, None, None])
        return places.clamp(0, time - 1), real, windows < self.count(lengths)[:, None]


class Convolution(nn.Module):
    """One matrix product for all places in the window, then a sum of shifted results.

    At the sizes of text this beats `Conv1d`, and the product is needed once per distinct word.
    """

    def __init__(self, width: int, dim: int, sliding: Sliding, bias: bool = True) -> None:
        super().__init__()
        self.sliding, bound = sliding, (width * sliding.size) ** -0.5
        self.weight = nn.Parameter(torch.empty(sliding.size, dim, width).uniform_(-bound, bound))
        self.bias: Any = nn.Parameter(torch.zeros(dim)) if bias else 0.0

    def forward(self, x: Value) -> Value:
        size, dim, _ = self.weight.shape
        rows, index = x.as_rows()
        products = functional.linear(rows, self.weight.flatten(0, 1)).view(-1, dim)
        places, real, mask = self.sliding.taps(x.mask)
        taps = index[:, places] * size + torch.arange(size, device=index.device)
        sums = functional.embedding_bag(
            taps.flatten(0, 1),
            products,
            mode="sum",
            per_sample_weights=real.flatten(0, 1).to(products.dtype),
        )
        return Value(sums.view(*mask.shape, dim) + self.bias, mask)
