"""The transformer encoder."""

from collections.abc import Callable
from typing import Literal

from torch import Tensor, nn

from learningmachine.layers import attention
from learningmachine.layers.blocks import ActivationName, Drop, make_activation
from learningmachine.layers.combiners import project_width
from learningmachine.layers.layer import Layer
from learningmachine.layers.specs import Seq
from learningmachine.layers.value import Value
from learningmachine.options import Depth, PositiveInt, Rate
from learningmachine.registry import LAYERS


class _EncoderBlock(nn.Module):
    """A transformer block: self-attention, and then a feed-forward part."""

    def __init__(
        self, attend: attention.MultiHead, feed: nn.Module, dropout: float, norm_first: bool
    ) -> None:
        super().__init__()
        self.attend, self.feed, self.drop, self.norm_first = attend, feed, Drop(dropout), norm_first
        self.norms = nn.ModuleList(nn.LayerNorm(attend.query.in_features) for _ in range(2))

    def forward(self, x: Tensor, allowed: Tensor) -> Tensor:
        def attend(values: Tensor) -> Tensor:
            return self.attend(values, self.attend.keys_and_values(values), allowed)

        parts: list[Callable[[Tensor], Tensor]] = [attend, self.feed]
        for part, norm in zip(parts, self.norms, strict=True):
            x = x + self.drop(part(norm(x))) if self.norm_first else norm(x + self.drop(part(x)))
        return x


@LAYERS.register("Transformer")
class Transformer(Layer):
    """Let each token attend to the others, in a stack of transformer blocks.

    Args:
        dim: Features per token, if the input is to be projected to another width.
        num_layers: How many blocks are stacked.
        num_heads: Attention heads. Their number must divide the features.
        hidden_dim: The features within a block's feed-forward part. By default, 4 times `dim`.
        activation: The activation function of the feed-forward part.
        dropout: The share of each part's output that training drops.
        attention_dropout: The share of the attention weights that training drops.
        norm: Whether layer normalisation comes `before` each part, or `after` its sum.
        positions: Whether to add sinusoidal position encodings.
        causal: Keep each token from attending to later tokens.
        scale_scores: Divide scores by the square root of the number of features per head.
    """

    def __init__(
        self,
        x: Seq,
        /,
        *,
        dim: PositiveInt | None = None,
        num_layers: Depth = 2,
        num_heads: PositiveInt = 4,
        hidden_dim: PositiveInt | None = None,
        activation: ActivationName = "GELU",
        dropout: Rate = 0.1,
        attention_dropout: Rate = 0.0,
        norm: Literal["before", "after"] = "before",
        positions: bool = True,
        causal: bool = False,
        scale_scores: bool = True,
    ) -> None:
        width = dim or x.width
        super().__init__(x.with_width(width))
        self.projection, self.causal = project_width(x.width, width), causal
        # Without this, the sinusoids would drown vectors of length 1.
        self.before_positions = nn.LayerNorm(width) if positions else None
        self.blocks = nn.ModuleList(
            _EncoderBlock(
                attention.MultiHead(width, num_heads, attention_dropout, scale_scores),
                attention.feed_forward(width, hidden_dim or 4 * width, make_activation(activation)),
                dropout,
                norm_first=norm == "before",
            )
            for _ in range(num_layers)
        )
        self.last_norm = nn.LayerNorm(width) if norm == "before" else nn.Identity()

    def forward(self, x: Value) -> Value:
        values, time = x.mapped(self.projection).values, x.mask.shape[1]
        if self.before_positions:
            values = self.before_positions(values) + attention.sinusoids(0, time, values)
        allowed = attention.unmask_first_position(x.mask)[:, None]
        if self.causal:
            allowed = allowed & attention.causal_mask(time, time, values.device)
        for block in self.blocks:
            values = block(values, allowed)
        return x.with_values(self.last_norm(values))
