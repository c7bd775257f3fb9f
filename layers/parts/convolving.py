"""Convolutions over the windows of a text or a grid."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from learningmachine.layers.parts.activations import keeps_order
from learningmachine.layers.parts.pooling import PoolKind, pool
from learningmachine.layers.parts.products import product
from learningmachine.layers.parts.windows import Sliding
from learningmachine.layers.value import Value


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
