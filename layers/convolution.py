"""Convolutions over tokens and grids."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from learningmachine.layers.blocks import (
    ActivationName,
    PoolKind,
    fast_linear,
    is_monotonic,
    is_tracing,
    make_activation,
    make_batch_norms,
    masked_batch_norm,
    pool,
)
from learningmachine.layers.layer import Layer
from learningmachine.layers.specs import Grid, Seq, Vector
from learningmachine.layers.value import Value
from learningmachine.layers.windows import (
    Padding,
    Paddings,
    PerAxis,
    Sliding,
    WindowSize,
    sliding_per_axis,
    windowed_spec,
)
from learningmachine.options import PositiveInt, Sizes, as_list
from learningmachine.registry import LAYERS

_SPARSE_SHARE = 0.2  # a cell costs about five times as much in a bag as in a matrix product


class Convolution(nn.Module):
    """A 1D convolution, computed as one matrix product and then a sum of shifted results.

    At the sizes of text this beats `Conv1d`, and the product is needed once per distinct word.
    """

    def __init__(self, width: int, dim: int, sliding: Sliding, bias: bool = True) -> None:
        super().__init__()
        self.sliding, bound = sliding, (width * sliding.size) ** -0.5
        self.weight = nn.Parameter(torch.empty(sliding.size, dim, width).uniform_(-bound, bound))
        self.bias: Any = nn.Parameter(torch.zeros(dim)) if bias else 0.0

    def forward(self, x: Value) -> Value:
        _, products, taps, real, mask = self._window_terms(x)
        dtype = self.weight.dtype  # a row's gradient sums too many terms for half precision
        return Value(_sum_windows(products.to(dtype), taps, real.to(dtype)) + self.bias, mask)

    def maxima(self, x: Value) -> Tensor:
        """Return each feature's maximum over the windows, or 0 for an empty text.

        Only the best window has a gradient, so only that window enters the autograd graph.
        """
        rows, products, taps, real, mask = self._window_terms(x)
        sums = _sum_windows(products.detach(), taps, real) + mask.float().log()[..., None]
        if products.requires_grad:
            dim = products.shape[1]
            chosen = sums.max(1).indices[:, None].expand(-1, taps.shape[2], -1)
            cells = (taps * dim).mT.gather(2, chosen) + torch.arange(dim, device=taps.device)
            if _has_sparse_gradient(products, cells):
                terms = _ChosenProducts.apply(rows, self.weight, products.detach(), cells)  # type: ignore[no-untyped-call]
            else:
                terms = products.flatten().gather(0, cells.flatten()).view(cells.shape)
            best = (terms * real.mT.gather(2, chosen)).sum(1, dtype=self.weight.dtype)
        else:
            best = sums.amax(1)
        return torch.where(mask[:, :1], best + self.bias, 0.0)

    def _window_terms(self, x: Value) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
        """Return the input's rows, their products, those that each window sums, and two masks."""
        size, dim, _ = self.weight.shape
        rows, index = x.as_rows()
        products = fast_linear(rows, self.weight.flatten(0, 1)).view(-1, dim)
        covered, real, mask = self.sliding.taps(x.mask)
        taps = index[:, covered] * size + torch.arange(size, device=index.device)
        return rows, products, taps, real.to(products.dtype), mask


def _has_sparse_gradient(products: Tensor, cells: Tensor) -> bool:
    """Return whether so few products are chosen that `_ChosenProducts` is the quicker."""
    is_plain = products.is_cpu and products.dtype == torch.float32 and not is_tracing()
    return is_plain and cells.numel() < _SPARSE_SHARE * products.numel()


class _ChosenProducts(torch.autograd.Function):
    """Some cells of the product of rows and filters, with a backward pass over only those cells."""

    @staticmethod
    def forward(
        context: Any, rows: Tensor, filters: Tensor, products: Tensor, cells: Tensor
    ) -> Tensor:
        context.save_for_backward(rows, filters, cells)
        return products.take(cells)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None, None]:
        rows, filters, cells = context.saved_tensors
        table, batch = filters.detach().flatten(0, 1), len(cells)
        # Both are [filters, batch]: the row that each text chose for a filter, and its gradient.
        chosen = cells.flatten(1).T.numpy() // len(table)
        factors = gradient.flatten(1).T.contiguous()
        ids = chosen.astype(np.min_scalar_type(len(rows))).ravel()  # 16 bits sort in linear time
        order, counts = ids.argsort(kind="stable"), np.bincount(ids, minlength=len(rows))

        def bags(source: Tensor, index: Any, starts: Any, weights: Tensor) -> Tensor:
            index, starts = torch.from_numpy(index), torch.from_numpy(starts)
            return functional.embedding_bag(
                index, source, starts, mode="sum", per_sample_weights=weights
            )

        weights = factors.flatten()
        of_rows = bags(table, order // batch, counts.cumsum() - counts, weights[order])
        of_filters = bags(rows.detach(), chosen.ravel(), np.arange(0, len(ids), batch), weights)
        return of_rows, of_filters.view_as(filters), None, None


def _sum_windows(products: Tensor, taps: Tensor, real: Tensor) -> Tensor:
    if torch.onnx.is_in_onnx_export():  # ONNX has no bags, and would loop over the tokens
        return (functional.embedding(taps, products) * real[..., None]).sum(2)
    return functional.embedding_bag(
        taps.flatten(0, 1), products, mode="sum", per_sample_weights=real.flatten(0, 1)
    ).unflatten(0, taps.shape[:2])


def convolve_and_pool(convolution: Any, x: Value, activation: nn.Module, kind: PoolKind) -> Tensor:
    """Apply a `Convolution` and an activation, and pool the result over the text."""
    if kind == "max" and is_monotonic(activation):
        return activation(convolution.maxima(x)) * x.mask[:, :1]
    return pool(convolution(x).mapped(activation), kind)


class GridConvolution(nn.Module):
    """A 2D convolution over pairs of tokens."""

    def __init__(self, width: int, dim: int, windows: Sequence[Sliding], bias: bool) -> None:
        super().__init__()
        self.rows, self.columns = windows
        size, stride = (self.rows.size, self.columns.size), (self.rows.stride, self.columns.stride)
        self.convolution = nn.Conv2d(width, dim, size, stride, bias=bias)

    def forward(self, x: Value) -> Value:
        pads = (0, 0, *self.columns.pads(x.mask.shape[2]), *self.rows.pads(x.mask.shape[1]))
        convolved = self.convolution(functional.pad(x.filled(), pads).permute(0, 3, 1, 2))
        return Value(convolved.permute(0, 2, 3, 1), self.columns.mask(self.rows.mask(x.mask, 1), 2))


@LAYERS.register("Conv")
class Conv(Layer):
    """Mix each token with its neighbours, or in a grid each pair of tokens with its neighbours.

    Args:
        dim: Features per position.
        window: Tokens seen at once. For a grid, `window`, `stride` and `padding` may be pairs.
        stride: Tokens from one window to the next.
        padding: `same` gives a window for each token, and `valid` only those that lie within
            the text. A number adds that many zero vectors at each end.
        activation: The function applied to the features.
        bias: Whether a learnt constant is added to each feature.
    """

    def __init__(
        self,
        x: Seq | Grid,
        /,
        *,
        dim: PositiveInt = 128,
        window: PerAxis = 3,
        stride: PerAxis = 1,
        padding: Paddings = "same",
        activation: ActivationName | None = "ReLU",
        bias: bool = True,
    ) -> None:
        windows = sliding_per_axis(x, window, stride, padding)
        super().__init__(windowed_spec(x, windows, dim))
        self.convolution = (
            GridConvolution(x.width, dim, windows, bias)
            if isinstance(x, Grid)
            else Convolution(x.width, dim, windows[0], bias)
        )
        self.activation, self.heavy = make_activation(activation), isinstance(x, Seq)

    def forward(self, x: Value) -> Value:
        convolved: Value = self.convolution(x)
        return convolved.mapped(self.activation)


@LAYERS.register("TextCNN")
class TextCNN(Layer):
    """Convolve with windows of several sizes, and pool each feature over the text.

    Args:
        dim: Features for each size of window.
        window: The tokens seen at once: a size, or a list of them.
        activation: The function applied to the features.
        pooling: How a feature is reduced over the text.
        stride: Tokens from one window to the next.
        padding: As for Conv.
        batch_norm: Normalise as Norm's kind `batch` does, before the activation.
        bias: Whether a learnt constant is added to each feature.
    """

    heavy = True

    def __init__(
        self,
        x: Seq,
        /,
        *,
        dim: PositiveInt = 100,
        window: Sizes = (3, 4, 5),
        activation: ActivationName | None = "ReLU",
        pooling: PoolKind = "max",
        stride: WindowSize = 1,
        padding: Padding = "same",
        batch_norm: bool = False,
        bias: bool = True,
    ) -> None:
        sizes = as_list(window)
        super().__init__(Vector(dim * len(sizes)))
        self.convolutions = nn.ModuleList(
            Convolution(x.width, dim, Sliding(n, stride, padding), bias) for n in sizes
        )
        self.norms = make_batch_norms([dim] * len(sizes), batch_norm)
        self.activation, self.pooling = make_activation(activation), pooling

    def forward(self, x: Value) -> Value:
        features = [
            pool(masked_batch_norm(convolve(x), norm).mapped(self.activation), self.pooling)
            if isinstance(norm, nn.BatchNorm1d)
            else convolve_and_pool(convolve, x, self.activation, self.pooling)
            for convolve, norm in zip(self.convolutions, self.norms, strict=True)
        ]
        return Value(torch.cat(features, -1))
