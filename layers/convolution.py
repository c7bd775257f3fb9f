"""Convolutions."""

import torch
from torch import nn

from learningmachine.layers.layer import Layer
from learningmachine.layers.parts.activations import ActivationName, activation_named
from learningmachine.layers.parts.convolving import Convolution, GridConvolution, pooled
from learningmachine.layers.parts.normalising import batch_normalised, batch_norms
from learningmachine.layers.parts.pooling import PoolKind, pool
from learningmachine.layers.parts.windows import (
    Padding,
    Paddings,
    PerAxis,
    Sliding,
    WindowSize,
    slid,
    slidings,
)
from learningmachine.layers.specs import Grid, Seq, Vector
from learningmachine.layers.value import Value
from learningmachine.options import PositiveInt, Sizes, as_list
from learningmachine.registry import LAYERS


@LAYERS.register("Conv")
class Conv(Layer):
    """Mix each token with its neighbours, or in a grid each pair of tokens with its neighbours.

    Args:
        dim: Features per position.
        window: Tokens seen at once. For a grid, this and the next two may be pairs.
        stride: Tokens from one window to the next.
        padding: `same` gives a window for each token, and `valid` only those that lie within
            the text. A number adds so many zero vectors at each end.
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
        along = slidings(x, window, stride, padding)
        super().__init__(slid(x, along, dim))
        self.convolution = (
            GridConvolution(x.width, dim, along, bias)
            if isinstance(x, Grid)
            else Convolution(x.width, dim, along[0], bias)
        )
        self.activation, self.heavy = activation_named(activation), isinstance(x, Seq)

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
        self.norms = batch_norms([dim] * len(sizes), batch_norm)
        self.activation, self.pooling = activation_named(activation), pooling

    def forward(self, x: Value) -> Value:
        features = [
            pool(batch_normalised(convolve(x), norm).mapped(self.activation), self.pooling)
            if isinstance(norm, nn.BatchNorm1d)
            else pooled(convolve, x, self.activation, self.pooling)
            for convolve, norm in zip(self.convolutions, self.norms, strict=True)
        ]
        return Value(torch.cat(features, -1))
