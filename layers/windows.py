"""Windows that slide along a text."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Literal

import torch
from torch import Tensor

from learningmachine.errors import UserError
from learningmachine.layers.specs import Axis, Spec
from learningmachine.layers.value import Value
from learningmachine.options import Count, PositiveInt, Rule

Padding = Literal["same", "valid"] | Annotated[Count, Rule(maximum=1000)]
Paddings = Padding | tuple[Padding, Padding]
WindowSize = Annotated[PositiveInt, Rule(maximum=1000)]
PerAxis = WindowSize | tuple[WindowSize, WindowSize]


def larger(a: int, b: int) -> int:
    """`max` of sizes, in a form that an exported graph computes anew for each batch."""
    return (a + b + abs(a - b)) // 2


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

    def pads(self, time: int) -> tuple[int, int]:
        """The zeros that an axis needs before and after it."""
        before, after = self.margins
        return before, larger(after, self.size - time - before)

    def slide(self, x: Value, axis: int) -> Value:
        """Put the windows along an axis, and their places along a new one before the features."""
        time, windows = x.mask.shape[axis], self.mask(x.mask, axis)
        places = self._places(windows.shape[axis], windows.device)
        index, inside = places.clamp(0, time - 1), (places >= 0) & (places < time)
        values, real = x.values.transpose(axis, 1), x.mask.transpose(axis, 1)
        values, real = values[:, index], real[:, index]  # [batch, windows, size, other axes]
        if x.mask.dim() == 3:
            real, inside = real.transpose(2, 3), inside[:, None]
            values = values.transpose(2, 3)
        real = (real & inside).transpose(axis, 1) & windows[..., None]
        return Value(values.transpose(axis, 1), real)

    def mask(self, mask: Tensor, axis: int) -> Tensor:
        """Which windows along an axis are real."""
        if self.stride == 1 and self.padding == "same":
            return mask
        time = mask.shape[axis]
        count = (time + sum(self.pads(time)) - self.size) // self.stride + 1
        windows = torch.arange(count, device=mask.device)
        return (windows < self.count(mask.sum(axis))[..., None]).transpose(axis, mask.dim() - 1)

    def taps(self, mask: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """For `[batch, time]` positions: the `[windows, size]` positions that windows cover,
        whether each is real in each row, and the mask of the windows.
        """
        windows = self.mask(mask, 1)
        places = self._places(windows.shape[1], mask.device)
        real = (places >= 0) & (places < mask.sum(1)[:, None, None])
        return places.clamp(0, mask.shape[1] - 1), real, windows

    def _places(self, count: int, device: torch.device) -> Tensor:
        offsets = torch.arange(-self.margins[0], self.size - self.margins[0], device=device)
        return torch.arange(count, device=device)[:, None] * self.stride + offsets


def slidings(x: Spec, window: PerAxis, stride: PerAxis, padding: Paddings) -> list[Sliding]:
    """The windows along each axis, from options that give one value for all or one for each."""
    options = [
        o if isinstance(o, list | tuple) else [o] * len(x.axes) for o in (window, stride, padding)
    ]
    if any(len(option) != len(x.axes) for option in options):
        raise UserError("a pair of sizes needs a grid, but its input is a text. Give one size.")
    return list(map(Sliding, *options))


def slid(x: Spec, along: Sequence[Sliding], width: int) -> Spec:
    """The spec of a value for each window."""
    return Spec.over(tuple(map(Sliding.axis, along, x.axes)), width)
