"""The heads that find labelled spans in a text."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from learningmachine.layers.attention import IMPOSSIBLE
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

_INITIAL_SCALE = 0.1  # so that each span starts near the prior


@LAYERS.register("Biaffine")
class Biaffine(Head):
    """Score each label for each span, by its first and last token, its inside and its width.

    Spans may nest and overlap. They are at most a little wider than the widest in training. The
    loss has boundary smoothing: a span gives a fifth of its label to the spans one token away.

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
        values, offsets = x.values, torch.arange(self._widest, device=x.mask.device)
        lasts = torch.arange(values.shape[1], device=values.device)[:, None] + offsets

        def at_end(per_token: Tensor) -> Tensor:
            """Gather the features of each span's last token: `[batch, start, width, features]`."""
            padded = functional.pad(per_token, (0, 0, 0, self._widest))
            return padded.index_select(1, lasts.flatten()).unflatten(1, (-1, self._widest))

        def span_sums(first: Tensor, last: Tensor, inside: Tensor) -> Tensor:
            """Add up each span's first token, last token, and the mean of its inside."""
            mean = at_end(inside).cumsum(2) / (offsets + 1)[:, None]
            return first[:, :, None] + at_end(last) + mean

        starts, ends = self.drop(self.edges(values)).chunk(2, -1)
        hidden = functional.gelu(span_sums(*self.parts(values).chunk(3, -1)) + self.width_vectors)
        scores = self.pairs(starts[:, :, None] * at_end(ends)) + self.hidden(hidden) + self.widths
        scores = scores + span_sums(self.firsts(values), self.lasts(values), self.insides(values))
        real = at_end(x.mask[..., None].to(values.dtype)) > 0
        return {"scores": torch.where(real, scores, IMPOSSIBLE), "mask": x.mask}

    def loss(self, outputs: Tensors, labels: Tensors) -> Tensors:
        scores, (starts, stops, ids) = outputs["scores"], labels["spans"].unbind(-1)
        offsets = stops - starts - 1
        learnable = (ids >= 0) & (offsets < self._widest)
        cells = ((starts * self._widest + offsets) * scores.shape[-1] + ids) * learnable
        flat = scores.flatten(1)
        gold = torch.zeros_like(flat).scatter_add(1, cells, learnable.to(flat.dtype)).clamp(max=1)
        targets = _smooth_boundaries(gold.view_as(scores)) * (scores > IMPOSSIBLE / 2)
        losses = functional.binary_cross_entropy_with_logits(scores, targets, reduction="none")
        return {"loss": losses.flatten(1).sum(1)}


def _smooth_boundaries(gold: Tensor) -> Tensor:
    """Share each span's label with the four spans that start or end one token away."""
    around = functional.pad(gold, (0, 0, 1, 1, 1, 1))
    other_ends = around[:, 1:-1, :-2] + around[:, 1:-1, 2:]
    other_starts = around[:, 2:, :-2] + around[:, :-2, 2:]
    return (1 - SMOOTHING) * gold + SMOOTHING / 4 * (other_ends + other_starts)


@LAYERS.register("SpanFinder")
class SpanFinder(Head):
    """Find spans with a CRF, or with a Biaffine head if the training spans nest or overlap."""

    def __init__(self, problem: Spans, x: Seq, /) -> None:
        super().__init__()
        self.chosen = Biaffine(problem, x) if problem.state.get("overlaps") else CRF(problem, x)

    def named_axes(self) -> NamedAxes:
        return {f"chosen.{name}": axes for name, axes in self.chosen.named_axes().items()}

    def forward(self, x: Value) -> Tensors:
        return self.chosen(x)

    def loss(self, outputs: Tensors, labels: Tensors) -> Tensors:
        return self.chosen.loss(outputs, labels)
