"""The networks inside a decoder.

Each reads any number of tokens from a state, so the same code serves training, which reads all
at once, and search, which reads one at a time. Every tensor of a state has the batch first.
"""

from typing import Any

import torch
from torch import Tensor, nn

from learningmachine.layers.parts import attending
from learningmachine.layers.parts.noise import Drop
from learningmachine.layers.parts.pooling import pool
from learningmachine.layers.parts.products import Dense
from learningmachine.layers.value import Value

State = dict[str, Tensor]


class Pointer(nn.Module):
    """One head of attention over the source, whose weights can be copied by and guided."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.query = Dense(width, width, bias=False)

    def forward(self, x: Tensor, state: State) -> tuple[Tensor, Tensor]:
        """The weighted sums of the source, and the weights."""
        weights = attending.attention(
            self.query(x) @ state["memory"].transpose(-1, -2), state["mask"][:, None]
        )
        return weights @ state["memory"], weights


class RecurrentDecoder(nn.Module):
    """Each layer attends after its recurrence, and the next reads what it found.

    So upper layers know where attention has been, and yet no layer waits for a later one's step.
    """

    def __init__(self, width: int, cell: str, num_layers: int, dropout: float) -> None:
        super().__init__()
        self.cell, self.parts = cell, 2 if cell == "LSTM" else 1
        widths = [width] + [2 * width] * (num_layers - 1)
        self.cells = nn.ModuleList(getattr(nn, cell)(w, width, batch_first=True) for w in widths)
        self.pointers = nn.ModuleList(Pointer(width) for _ in widths)
        self.bridge = Dense(width, num_layers * self.parts * width)
        self.drop = Drop(dropout)

    def start(self, memory: Value) -> State:
        """The state before the first token."""
        hidden = self.bridge(pool(memory, "mean")).tanh()
        return {"hidden": hidden.unflatten(1, (len(self.cells), self.parts, -1))}

    def forward(self, x: Tensor, state: State) -> tuple[Tensor, Tensor, State]:
        """Features of twice the width, the last attention's weights, and what changed."""
        hiddens = []
        for depth, (cell, pointer) in enumerate(zip(self.cells, self.pointers, strict=True)):
            before = [part[None].contiguous() for part in state["hidden"][:, depth].unbind(1)]
            x, after = cell(self.drop(x), tuple(before) if self.cell == "LSTM" else before[0])
            hiddens.append(torch.cat(after if self.cell == "LSTM" else [after]).transpose(0, 1))
            found, weights = pointer(x, state)
            x = torch.cat([x, found], -1)
        return x, weights, {"hidden": torch.stack(hiddens, 1)}


class _Block(nn.Module):
    def __init__(self, width: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.to_itself = attending.MultiHead(width, heads, 0.0)
        self.to_source = attending.MultiHead(width, heads, 0.0)
        self.feed = attending.feed_forward(width, 4 * width, nn.GELU())
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(3))
        self.drop = Drop(dropout)

    def forward(
        self, x: Tensor, past: Tensor, source: Tensor, mask: Tensor
    ) -> tuple[Tensor, Tensor]:
        normed = self.norms[0](x)
        past = torch.cat([past, self.to_itself.keys_and_values(normed)], 1)
        allowed = attending.causal(x.shape[1], past.shape[1], x.device)
        x = x + self.drop(self.to_itself(normed, past, allowed))
        x = x + self.drop(self.to_source(self.norms[1](x), source, mask[:, None]))
        return x + self.drop(self.feed(self.norms[2](x))), past


class TransformerDecoder(nn.Module):
    """Transformer blocks, which keep the keys and values of the tokens that they have read."""

    def __init__(self, width: int, heads: int, num_layers: int, dropout: float) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(_Block(width, heads, dropout) for _ in range(num_layers))
        self.norm, self.pointer, self.drop = nn.LayerNorm(width), Pointer(width), Drop(dropout)

    def start(self, memory: Value) -> State:
        """The state before the first token."""
        blocks: list[Any] = list(self.blocks)
        keys = torch.stack([b.to_source.keys_and_values(memory.filled()) for b in blocks], 1)
        return {"keys": keys, "past": keys[:, :, :0]}

    def forward(self, x: Tensor, state: State) -> tuple[Tensor, Tensor, State]:
        """Features of twice the width, the last attention's weights, and what changed."""
        scale, mask, pasts = x.shape[2] ** 0.5, attending.with_first(state["mask"]), []
        x = self.drop(x + attending.sinusoids(state["past"].shape[2], x.shape[1], x))
        for depth, block in enumerate(self.blocks):
            x, past = block(x, state["past"][:, depth], state["keys"][:, depth], mask)
            pasts.append(past)
        x = self.norm(x)
        found, weights = self.pointer(x / scale, state)
        return torch.cat([x, found], -1), weights, {"past": torch.stack(pasts, 1)}
