"""Windows that slide along a text, and the convolution over them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from learningmachine.errors import UserError
from learningmachine.layers.parts.activations import keeps_order
from learningmachine.layers.parts.pooling import PoolKind, pool
from learningmachine.layers.parts.products import product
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
        products, taps, real, mask = self._terms(x)
        whole = self.weight.dtype  # a row's gradient has too many terms for shorter numbers
        return Value(_summed(products.to(whole), taps, real.to(whole)) + self.bias, mask)

    def maxima(self, x: Value) -> Tensor:
        """Each feature's maximum over the windows, or 0 for an empty text.

        Only the best window has a gradient, so autograd is shown that one alone.
        """
        products, taps, real, mask = self._terms(x)
        sums = _summed(products.detach(), taps, real) + mask.float().log()[..., None]
        if products.requires_grad:
            dim = products.shape[1]
            chosen = sums.max(1).indices[:, None].expand(-1, taps.shape[2], -1)
            cells = (taps * dim).mT.gather(2, chosen) + torch.arange(dim, device=taps.device)
            terms = products.flatten().gather(0, cells.flatten()).view(cells.shape)
            best = (terms * real.mT.gather(2, chosen)).sum(1, dtype=self.weight.dtype)
        else:
            best = sums.amax(1)
        return torch.where(mask[:, :1], best + self.bias, 0.0)

    def _terms(self, x: Value) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """A table of products; for each window, the rows that it sums and 1 for those that are
        real; and the mask of the windows.
        """
        size, dim, _ = self.weight.shape
        rows, index = x.as_rows()
        products = product(rows, self.weight.flatten(0, 1)).view(-1, dim)
        places, real, mask = self.sliding.taps(x.mask)
        taps = index[:, places] * size + torch.arange(size, device=index.device)
        return products, taps, real.to(products.dtype), mask


def _summed(products: Tensor, taps: Tensor, real: Tensor) -> Tensor:
    if torch.onnx.is_in_onnx_export():  # ONNX has no bags, and would loop over the tokens
        return (functional.embedding(taps, products) * real[..., None]).sum(2)
    return functional.embedding_bag(
        taps.flatten(0, 1), products, mode="sum", per_sample_weights=real.flatten(0, 1)
    ).unflatten(0, taps.shape[:2])


def pooled(convolution: Any, x: Value, activation: nn.Module, kind: PoolKind) -> Tensor:
    """Apply a `Convolution`, activate and pool."""
    if kind == "max" and keeps_order(activation):
        return activation(convolution.maxima(x)) * x.mask[:, :1]
    return pool(convolution(x).mapped(activation), kind)


class GridConvolution(nn.Module):
    """The convolution over pairs of tokens."""

    def __init__(self, width: int, dim: int, along: Sequence[Sliding], bias: bool) -> None:
        super().__init__()
        self.rows, self.columns = along
        size, stride = (self.rows.size, self.columns.size), (self.rows.stride, self.columns.stride)
        self.convolution = nn.Conv2d(width, dim, size, stride, bias=bias)

    def forward(self, x: Value) -> Value:
        pads = (0, 0, *self.columns.pads(x.mask.shape[2]), *self.rows.pads(x.mask.shape[1]))
        convolved = self.convolution(functional.pad(x.filled(), pads).permute(0, 3, 1, 2))
        return Value(convolved.permute(0, 2, 3, 1), self.columns.mask(self.rows.mask(x.mask, 1), 2))
