"""Attention: its arithmetic, and the layer from the tokens of one text to those of another."""

import math
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from learningmachine.errors import UserError
from learningmachine.layers.blocks import ActivationName, Dense, Drop, activation_named, pool
from learningmachine.layers.combining import common_spec, require_equal_widths
from learningmachine.layers.layer import Layer
from learningmachine.layers.specs import Seq
from learningmachine.layers.value import Value
from learningmachine.options import PositiveInt, Rate
from learningmachine.registry import LAYERS

IMPOSSIBLE = -1e4
"""A score that softmax gives no weight. It is finite, so that an empty text gives no NaN."""
Score = Literal["dot", "bilinear", "match", "full", "trilinear"]

_WIDTHS = {"attended": 1, "both": 2, "flow": 4}


def attention(scores: Tensor, mask: Tensor) -> Tensor:
    """Softmax along the last axis, over the real positions. With none, all weights are 0."""
    return scores.masked_fill(~mask, torch.finfo(scores.dtype).min).softmax(-1) * mask


def sinusoids(start: int, count: int, like: Tensor) -> Tensor:
    """`[count, width]` features that tell the positions from `start` on apart."""
    features = torch.arange(like.shape[-1], device=like.device)
    rates = torch.exp((features // 2) * (-2 * math.log(10_000) / like.shape[-1]))
    positions = torch.arange(start, start + count, device=like.device)
    return torch.sin(positions[:, None] * rates + features % 2 * (math.pi / 2)).to(like.dtype)


class MultiHead(nn.Module):
    """Attention with several heads. Keys and values come ready, so that a decoder can keep them."""

    def __init__(self, width: int, heads: int, dropout: float, scaled: bool = True) -> None:
        super().__init__()
        if width % heads:
            raise UserError(
                f"{heads} heads cannot share {width} features equally."
                " Set `num_heads` to a divisor of that, or `dim` to a multiple."
            )
        self.heads, self.dropout, self.scale = heads, dropout, None if scaled else 1.0
        self.query, self.output = Dense(width, width), Dense(width, width)
        self.keys_and_values = Dense(width, 2 * width)

    def forward(self, x: Tensor, keys_and_values: Tensor, allowed: Tensor) -> Tensor:
        """`allowed` is `[batch or 1, queries or 1, keys]`, with some key for every query."""
        keys, values = keys_and_values.chunk(2, -1)
        attended = functional.scaled_dot_product_attention(
            self._by_head(self.query(x)),
            self._by_head(keys),
            self._by_head(values),
            attn_mask=allowed[:, None],
            dropout_p=self.dropout * self.training,
            scale=self.scale,
        )
        return self.output(attended.transpose(1, 2).flatten(2))

    def _by_head(self, values: Tensor) -> Tensor:
        return values.unflatten(-1, (self.heads, -1)).transpose(1, 2)


def with_first(mask: Tensor) -> Tensor:
    """A mask in which an empty text has one position, for kernels that need one."""
    return mask | (torch.arange(mask.shape[1], device=mask.device) == 0)


def causal(queries: int, keys: int, device: torch.device) -> Tensor:
    """`[1, queries, keys]`: the queries are the last positions, and none may see a later one."""
    return torch.ones(1, queries, keys, dtype=torch.bool, device=device).tril(keys - queries)


def feed_forward(width: int, hidden_dim: int, activation: nn.Module) -> nn.Module:
    """The part of a transformer block that treats each position alone."""
    return nn.Sequential(Dense(width, hidden_dim), activation, Dense(hidden_dim, width))


class _Projected(nn.Module):
    """The product of two maps, which are one map if the widths allow."""

    def __init__(
        self, widths: tuple[int, int], dim: int, activation: nn.Module, full: bool
    ) -> None:
        super().__init__()
        self.maps = nn.ModuleList(Dense(w, dim, bias=not full) for w in dict.fromkeys(widths))
        self.activation = activation
        self.diagonal = nn.Parameter(torch.ones(dim)) if full else 1.0

    def forward(self, x: Value, y: Value) -> Tensor:
        left = x.mapped(lambda values: self.activation(self.maps[0](values)) * self.diagonal)
        return left.values @ y.mapped(self.maps[-1]).mapped(self.activation).values.transpose(
            -1, -2
        )


class _Bilinear(nn.Module):
    def __init__(self, mapping: nn.Module) -> None:
        super().__init__()
        self.mapping = mapping

    def forward(self, x: Value, y: Value) -> Tensor:
        return x.mapped(self.mapping).values @ y.values.transpose(-1, -2)


class _Trilinear(nn.Module):
    """A linear function of two vectors and their product, without a vector for each pair."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.linear = Dense(3 * width, 1)

    def forward(self, x: Value, y: Value) -> Tensor:
        of_x, of_y, of_product = self.linear.weight[0].chunk(3)
        rows = (x.values @ of_x + self.linear.bias)[..., None]
        return rows + (x.values * of_product + of_y) @ y.values.transpose(-1, -2)


@LAYERS.register("Attention")
class Attention(Layer):
    """For each token of the first input, sum those of the second, weighted by how well they fit.

    With one input, a text attends to itself. With four, the scores come from the last two, which
    follow the same tokens as the first two.

    Args:
        score: `dot` is x·y; `bilinear` is x·Wy; `match` is f(x)·f(y) for a learnt layer f; `full`
            is that with no bias and a learnt weight per feature; `trilinear` is w·[x, y, x*y].
        output: The `attended` sum u; `both` directions, [βx, u], where β weighs x's tokens by
            their best score; or bidirectional `flow`, [x, u, x*u, x*Σβx].
        hidden_dim: The features of f. By default, as many as the input has.
        activation: The function within f.
        dropout: The share of the scores that training drops.
    """

    def __init__(
        self,
        x: Seq,
        y: Seq | None = None,
        x_keys: Seq | None = None,
        y_keys: Seq | None = None,
        /,
        *,
        score: Score = "dot",
        output: Literal["attended", "both", "flow"] = "attended",
        hidden_dim: PositiveInt | None = None,
        activation: ActivationName | None = "ReLU",
        dropout: Rate = 0.0,
    ) -> None:
        if x_keys and not y_keys:
            raise UserError(
                "it takes 1, 2 or 4 inputs, but is given 3. Add the second text's keys."
            )
        if score not in ("match", "full") and (hidden_dim or activation != "ReLU"):
            raise UserError(
                f"the score {score} has no `hidden_dim` or `activation`. Choose match or full, or"
                " remove them."
            )
        y = y or x
        x_keys, y_keys = x_keys or x, y_keys or y
        common_spec([x, x_keys])
        common_spec([y, y_keys])
        if output != "attended":
            require_equal_widths(x, y)
        if score in ("dot", "trilinear"):
            require_equal_widths(x_keys, y_keys)
        super().__init__(x.with_width(y.width * _WIDTHS[output]))
        self.form, self.drop = output, Drop(dropout)
        self.score: nn.Module = _Bilinear(nn.Identity())
        if score == "bilinear":
            self.score = _Bilinear(Dense(x_keys.width, y_keys.width, bias=False))
        elif score == "trilinear":
            self.score = _Trilinear(x_keys.width)
        elif score != "dot":
            widths, dim = (x_keys.width, y_keys.width), hidden_dim or x_keys.width
            self.score = _Projected(widths, dim, activation_named(activation), score == "full")

    def forward(self, x: Value, y: Value | None = None, *keys: Value) -> Value:
        y = y or x
        scores = self.drop(self.score(*(keys or (x, y))))  # [batch, x's tokens, y's tokens]
        attended = attention(scores, y.mask[:, None]) @ y.values
        if self.form == "attended":
            return x.with_values(attended)
        best = pool(Value(scores.transpose(-1, -2), y.mask), "max")
        weighted = attention(best, x.mask)[..., None] * (own := x.values)
        if self.form == "both":
            return x.with_values(torch.cat([weighted, attended], -1))
        summary = weighted.sum(1, keepdim=True)
        return x.with_values(torch.cat([own, attended, own * attended, own * summary], -1))
