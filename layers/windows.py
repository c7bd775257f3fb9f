"""Sliding windows over a text or a grid, for convolutions and pooling."""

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


def traceable_max(a: int, b: int) -> int:
    """Return the larger of two sizes, in a form that an exported graph recomputes per batch."""
    return (a + b + abs(a - b)) // 2


@dataclass(frozen=True)
class Sliding:
    """A sliding window along one axis. A text that is shorter than the window still gets one."""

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
        """Return the axis of the windows, which is the input's axis if each token gets a window."""
        lost = self.size - 1 - sum(self.margins)
        if self.stride == 1 and not lost:
            return axis
        limit = axis.limit and int(self.count(torch.tensor(axis.limit, device="cpu")))
        return Axis(f"{axis.name} (less {lost}, in steps of {self.stride})", limit)

    def count(self, lengths: Tensor) -> Tensor:
        """Return the number of windows over texts of these lengths."""
        spare = (lengths + sum(self.margins) - self.size).clamp(min=0)
        return (spare // self.stride + 1) * (lengths > 0)

    def pads(self, time: int) -> tuple[int, int]:
        """Return how many zeros an axis of length `time` needs before and after it."""
        before, after = self.margins
        return before, traceable_max(after, self.size - time - before)

    def slide(self, x: Value, axis: int) -> Value:
        """Unfold an axis into windows, whose contents lie on a new axis before the features."""
        time, windows = x.mask.shape[axis], self.mask(x.mask, axis)
        covered = self._covered_positions(windows.shape[axis], windows.device)
        index, inside = covered.clamp(0, time - 1), (covered >= 0) & (covered < time)
        values, real = x.values.transpose(axis, 1), x.mask.transpose(axis, 1)
        values, real = values[:, index], real[:, index]  # [batch, windows, size, other axes]
        if x.mask.dim() == 3:
            real, inside = real.transpose(2, 3), inside[:, None]
            values = values.transpose(2, 3)
        real = (real & inside).transpose(axis, 1) & windows[..., None]
        return Value(values.transpose(axis, 1), real)

    def mask(self, mask: Tensor, axis: int) -> Tensor:
        """Return the mask of the real windows along an axis."""
        if self.stride == 1 and self.padding == "same":
            return mask
        time = mask.shape[axis]
        count = (time + sum(self.pads(time)) - self.size) // self.stride + 1
        windows = torch.arange(count, device=mask.device)
        return (windows < self.count(mask.sum(axis))[..., None]).transpose(axis, mask.dim() - 1)

    def taps(self, mask: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the positions that the windows cover, their mask, and the mask of the windows.

        The shapes are `[windows, size]`, `[batch, windows, size]` and `[batch, windows]`.
        """
        windows = self.mask(mask, 1)
        covered = self._covered_positions(windows.shape[1], mask.device)
        real = (covered >= 0) & (covered < mask.sum(1)[:, None, None])
        return covered.clamp(0, mask.shape[1] - 1), real, windows

    def _covered_positions(self, count: int, device: torch.device) -> Tensor:
        offsets = torch.arange(-self.margins[0], self.size - self.margins[0], device=device)
        return torch.arange(count, device=device)[:, None] * self.stride + offsets


def sliding_per_axis(x: Spec, window: PerAxis, stride: PerAxis, padding: Paddings) -> list[Sliding]:
    """Return the window for each axis. An option gives one value for all axes, or one for each."""
    options = [
        o if isinstance(o, list | tuple) else [o] * len(x.axes) for o in (window, stride, padding)
    ]
    if any(len(option) != len(x.axes) for option in options):
        raise UserError("a pair of sizes needs a grid, but its input is a text. Give one size.")
    return list(map(Sliding, *options))


def windowed_spec(x: Spec, windows: Sequence[Sliding], width: int) -> Spec:
    """Return the spec of an output that has `width` features for each window."""
    return Spec.over(tuple(map(Sliding.axis, windows, x.axes)), width)
