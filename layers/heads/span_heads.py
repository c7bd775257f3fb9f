"""The heads for spans."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from learningmachine.layers.blocks import Dense, Drop
from learningmachine.layers.heads.head import Head, Tensors, require_tokens_of
from learningmachine.layers.heads.tag_heads import CRF
from learningmachine.layers.layer import NamedAxes
from learningmachine.layers.specs import Seq
from learningmachine.layers.value import Value
from learningmachine.options import PositiveInt, Rate
from learningmachine.problems.span_search import SMOOTHING
from learningmachine.problems.spans import Spans
from learningmachine.registry import LAYERS

_IMPOSSIBLE = -1e4
_INITIAL_SCALE = 0.1  # so that each span starts near the prior


@LAYERS.register("Biaffine")
class Biaffine(Head):
    """Score each label for each span, by its first and last token, its inside and its width.

    Spans may nest and overlap. They are at most a little wider than the widest in training. The
    loss has boundary smoothing: a span leaves a fifth of its label to those a token off.

    Args:
        dim: The features of a first and a last token, which are multiplied, and of a hidden layer.
        dropout: The share of those features that training drops.
    """

    def __init__(
        self, problem: Spans, x: Seq, /, *, dim: PositiveInt = 64, dropout: Rate = 0.1
    ) -> None:
        super().__init__()
        require_tokens_of(problem.input, x)
        self._labels, self._widest = problem.labels.keys, problem.state.get("widest", 1)
        size = len(self._labels) or 1
        self.edges, self.drop = Dense(x.width, 2 * dim), Drop(dropout)
        self.pairs = Dense(dim, size, bias=False)
        self.firsts, self.lasts, self.insides = (Dense(x.width, size) for _ in range(3))
        self.parts, self.hidden = Dense(x.width, 3 * dim), Dense(dim, size, bias=False)
        self.width_vectors = nn.Parameter(torch.zeros(self._widest, dim))
        for part in (self.pairs, self.firsts, self.lasts, self.insides):
            for parameter in part.parameters():
                parameter.data *= _INITIAL_SCALE
        prior = math.log(problem.state.get("spans_per_token", 1) / size)
        self.widths = nn.Parameter(torch.full([self._widest, size], prior))

    def named_axes(self) -> NamedAxes:
        parts = ("firsts", "lasts", "insides")
        axes: NamedAxes = {
            f"{name}.{key}": [self._labels] for name in parts for key in ("weight", "bias")
        }
        return axes | {
            "pairs.weight": [self._labels],
            "hidden.weight": [self._labels],
            "width_vectors": [range(self._widest)],
            "widths": [range(self._widest), self._labels],
        }

    def forward(self, x: Value) -> Tensors:
        values, further = x.values, torch.arange(self._widest, device=x.mask.device)
        lasts = torch.arange(values.shape[1], device=values.device)[:, None] + further

        def at_last(per_token: Tensor) -> Tensor:
            """`[batch, time, features]` as `[batch, first token, further tokens, features]`."""
            padded = functional.pad(per_token, (0, 0, 0, self._widest))
            return padded.index_select(1, lasts.flatten()).unflatten(1, (-1, self._widest))

        def of_spans(first: Tensor, last: Tensor, inside: Tensor) -> Tensor:
            mean = at_last(inside).cumsum(2) / (further + 1)[:, None]
            return first[:, :, None] + at_last(last) + mean

        starts, ends = self.drop(self.edges(values)).chunk(2, -1)
        hidden = functional.gelu(of_spans(*self.parts(values).chunk(3, -1)) + self.width_vectors)
        scores = self.pairs(starts[:, :, None] * at_last(ends)) + self.hidden(hidden) + self.widths
        scores = scores + of_spans(self.firsts(values), self.lasts(values), self.insides(values))
        real = at_last(x.mask[..., None].to(values.dtype)) > 0
        return {"scores": torch.where(real, scores, _IMPOSSIBLE), "mask": x.mask}

    def loss(self, outputs: Tensors, labels: Tensors) -> Tensors:
        scores, (starts, stops, ids) = outputs["scores"], labels["spans"].unbind(-1)
        further = stops - starts - 1
        learnable = (ids >= 0) & (further < self._widest)
        places = ((starts * self._widest + further) * scores.shape[-1] + ids) * learnable
        flat = scores.flatten(1)
        gold = torch.zeros_like(flat).scatter_add(1, places, learnable.to(flat.dtype)).clamp(max=1)
        wanted = _smoothed(gold.view_as(scores)) * (scores > _IMPOSSIBLE / 2)
        losses = functional.binary_cross_entropy_with_logits(scores, wanted, reduction="none")
        return {"loss": losses.flatten(1).sum(1)}


def _smoothed(gold: Tensor) -> Tensor:
    """Share each span's label with the four that end or start a token earlier or later."""
    around = functional.pad(gold, (0, 0, 1, 1, 1, 1))
    other_ends = around[:, 1:-1, :-2] + around[:, 1:-1, 2:]
    other_starts = around[:, 2:, :-2] + around[:, :-2, 2:]
    return (1 - SMOOTHING) * gold + SMOOTHING / 4 * (other_ends + other_starts)


@LAYERS.register("SpanFinder")
class SpanFinder(Head):
    """A CRF if the spans of training are flat, and a Biaffine head if they nest or overlap."""

    def __init__(self, problem: Spans, x: Seq, /) -> None:
        super().__init__()
        self.chosen = Biaffine(problem, x) if problem.state.get("overlaps") else CRF(problem, x)

    def named_axes(self) -> NamedAxes:
        return {f"chosen.{name}": axes for name, axes in self.chosen.named_axes().items()}

    def forward(self, x: Value) -> Tensors:
        return self.chosen(x)

    def loss(self, outputs: Tensors, labels: Tensors) -> Tensors:
        return self.chosen.loss(outputs, labels)
