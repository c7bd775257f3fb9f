"""Attention that ignores padding."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from learningmachine.errors import UserError
from learningmachine.layers.parts.products import Dense

IMPOSSIBLE = -1e4
"""A score that softmax gives no weight. It is finite, so that an empty text gives no NaN."""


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
