"""The Attention layer, and the attention functions that other layers share."""

import math
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from learningmachine.errors import UserError
from learningmachine.layers.blocks import ActivationName, Dense, Drop, make_activation, pool
from learningmachine.layers.combiners import common_spec, require_equal_widths
from learningmachine.layers.layer import Layer
from learningmachine.layers.specs import Seq
from learningmachine.layers.value import Value
from learningmachine.options import PositiveInt, Rate
from learningmachine.registry import LAYERS

IMPOSSIBLE = -1e4
"""A score to which softmax gives no weight. It is finite, so that an empty text gives no NaN."""
Score = Literal["dot", "bilinear", "match", "full", "trilinear"]

_WIDTH_FACTORS = {"attended": 1, "both": 2, "flow": 4}


def masked_softmax(scores: Tensor, mask: Tensor) -> Tensor:
    """Apply softmax over the real positions of the last axis. An empty row gets all zeros."""
    return scores.masked_fill(~mask, torch.finfo(scores.dtype).min).softmax(-1) * mask


def sinusoids(start: int, count: int, like: Tensor) -> Tensor:
    """Return `[count, width]` sinusoidal encodings of the positions from `start` on."""
    features = torch.arange(like.shape[-1], device=like.device)
    rates = torch.exp((features // 2) * (-2 * math.log(10_000) / like.shape[-1]))
    positions = torch.arange(start, start + count, device=like.device)
    return torch.sin(positions[:, None] * rates + features % 2 * (math.pi / 2)).to(like.dtype)


class MultiHead(nn.Module):
    """Multi-head attention. The caller projects keys and values, so a decoder can cache them."""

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
        """Attend to the keys that `allowed` permits, of which each query needs at least one."""
        keys, values = keys_and_values.chunk(2, -1)
        attended = functional.scaled_dot_product_attention(
            self._split_heads(self.query(x)),
            self._split_heads(keys),
            self._split_heads(values),
            attn_mask=allowed[:, None],  # `allowed` is [batch or 1, queries or 1, keys]
            dropout_p=self.dropout if self.training else 0.0,
            scale=self.scale,
        )
        return self.output(attended.transpose(1, 2).flatten(2))

    def _split_heads(self, values: Tensor) -> Tensor:
        return values.unflatten(-1, (self.heads, -1)).transpose(1, 2)


def unmask_first_position(mask: Tensor) -> Tensor:
    """Mark the first position as real, for kernels that cannot take an empty text."""
    return mask | (torch.arange(mask.shape[1], device=mask.device) == 0)


def causal_mask(queries: int, keys: int, device: torch.device) -> Tensor:
    """Return a `[1, queries, keys]` causal mask, in which the queries are the last positions."""
    return torch.ones(1, queries, keys, dtype=torch.bool, device=device).tril(keys - queries)


def feed_forward(width: int, hidden_dim: int, activation: nn.Module) -> nn.Module:
    """Build the position-wise feed-forward part of a transformer block."""
    return nn.Sequential(Dense(width, hidden_dim), activation, Dense(hidden_dim, width))


class _ProjectedScore(nn.Module):
    """The score f(x)·g(y), where f and g are the same layer if x and y are equally wide."""

    def __init__(
        self, widths: tuple[int, int], dim: int, activation: nn.Module, full: bool
    ) -> None:
        super().__init__()
        self.maps = nn.ModuleList(Dense(w, dim, bias=not full) for w in dict.fromkeys(widths))
        self.activation = activation
        self.diagonal = nn.Parameter(torch.ones(dim)) if full else 1.0

    def forward(self, x: Value, y: Value) -> Tensor:
        left = x.mapped(lambda values: self.activation(self.maps[0](values)) * self.diagonal)
        right = y.mapped(self.maps[-1]).mapped(self.activation)
        return left.values @ right.values.transpose(-1, -2)


class _BilinearScore(nn.Module):
    """The score f(x)·y, which is the dot product if f is the identity."""

    def __init__(self, mapping: nn.Module) -> None:
        super().__init__()
        self.mapping = mapping

    def forward(self, x: Value, y: Value) -> Tensor:
        return x.mapped(self.mapping).values @ y.values.transpose(-1, -2)


class _TrilinearScore(nn.Module):
    """The score w·[x, y, x*y], computed without building a vector for each pair of tokens."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.linear = Dense(3 * width, 1)

    def forward(self, x: Value, y: Value) -> Tensor:
        x_weight, y_weight, product_weight = self.linear.weight[0].chunk(3)
        x_scores = (x.values @ x_weight + self.linear.bias)[..., None]
        return x_scores + (x.values * product_weight + y_weight) @ y.values.transpose(-1, -2)


@LAYERS.register("Attention")
class Attention(Layer):
    """For each token of the first input, take an attention-weighted sum of the second's tokens.

    With one input, a text attends to itself. With four, the scores come from the last two, which
    follow the same tokens as the first two.

    Args:
        score: `dot` is x·y; `bilinear` is x·Wy; `match` is f(x)·f(y) for a learnt layer f; `full`
            is that with no bias and a learnt weight per feature; `trilinear` is w·[x, y, x*y].
        output: The `attended` sum u; `both` directions, [βx, u], where β weighs x's tokens by
            their best score; or bidirectional `flow`, [x, u, x*u, x*Σβx].
        hidden_dim: The number of features of f. By default, as many as the input has.
        activation: The activation function of f.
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
        super().__init__(x.with_width(y.width * _WIDTH_FACTORS[output]))
        self.form, self.drop = output, Drop(dropout)
        self.score: nn.Module = _BilinearScore(nn.Identity())
        if score == "bilinear":
            self.score = _BilinearScore(Dense(x_keys.width, y_keys.width, bias=False))
        elif score == "trilinear":
            self.score = _TrilinearScore(x_keys.width)
        elif score != "dot":
            widths, dim = (x_keys.width, y_keys.width), hidden_dim or x_keys.width
            self.score = _ProjectedScore(widths, dim, make_activation(activation), score == "full")

    def forward(self, x: Value, y: Value | None = None, *keys: Value) -> Value:
        y = y or x
        scores = self.drop(self.score(*(keys or (x, y))))  # [batch, x's tokens, y's tokens]
        attended = masked_softmax(scores, y.mask[:, None]) @ y.values
        if self.form == "attended":
            return x.with_values(attended)
        best = pool(Value(scores.transpose(-1, -2), y.mask), "max")
        queries = x.values
        weighted = masked_softmax(best, x.mask)[..., None] * queries
        if self.form == "both":
            return x.with_values(torch.cat([weighted, attended], -1))
        summary = weighted.sum(1, keepdim=True)
        flow = [queries, attended, queries * attended, queries * summary]
        return x.with_values(torch.cat(flow, -1))
