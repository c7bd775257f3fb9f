"""The head that writes a sequence, and its recurrent and transformer decoders."""

from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from learningmachine.data.text.vocabulary import UNKNOWN
from learningmachine.errors import UserError
from learningmachine.layers import attention
from learningmachine.layers.blocks import Dense, Drop, EmbeddingTable, pool
from learningmachine.layers.combining import projection
from learningmachine.layers.heads.head import GenerativeHead, Tensors, require_tokens_of
from learningmachine.layers.layer import NamedAxes
from learningmachine.layers.specs import Seq
from learningmachine.layers.value import Value
from learningmachine.options import Depth, Fraction, NonNegativeFloat, PositiveInt, Rate
from learningmachine.problems.beam_search import as_start
from learningmachine.problems.seq2seq import Seq2Seq
from learningmachine.registry import LAYERS

State = dict[str, Tensor]
_TINY = 1e-20
_USUAL_HEADS = 4


class Pointer(nn.Module):
    """One head of attention over the source, whose weights can be copied by and guided."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.query = Dense(width, width, bias=False)

    def forward(self, x: Tensor, state: State) -> tuple[Tensor, Tensor]:
        """The weighted sums of the source, and the weights."""
        weights = attention.attention(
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
        self.to_itself = attention.MultiHead(width, heads, 0.0)
        self.to_source = attention.MultiHead(width, heads, 0.0)
        self.feed = attention.feed_forward(width, 4 * width, nn.GELU())
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(3))
        self.drop = Drop(dropout)

    def forward(
        self, x: Tensor, past: Tensor, source: Tensor, mask: Tensor
    ) -> tuple[Tensor, Tensor]:
        normed = self.norms[0](x)
        past = torch.cat([past, self.to_itself.keys_and_values(normed)], 1)
        allowed = attention.causal(x.shape[1], past.shape[1], x.device)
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
        scale, mask, pasts = x.shape[2] ** 0.5, attention.with_first(state["mask"]), []
        x = self.drop(x + attention.sinusoids(state["past"].shape[2], x.shape[1], x))
        for depth, block in enumerate(self.blocks):
            x, past = block(x, state["past"][:, depth], state["keys"][:, depth], mask)
            pasts.append(past)
        x = self.norm(x)
        found, weights = self.pointer(x / scale, state)
        return torch.cat([x, found], -1), weights, {"past": torch.stack(pasts, 1)}


@LAYERS.register("Decoder")
class Decoder(GenerativeHead):
    """Write a sequence token by token, attending to the input.

    Args:
        kind: The network that reads the tokens so far.
        hidden_dim: Its features.
        num_layers: How many of its layers are stacked. Each attends to the input.
        num_heads: A transformer's attention heads.
        dropout: The share of its features that training drops.
        copy: Let it copy a token of the source, also one that training never saw.
        teacher_forcing: In training, the share of steps at which it reads the gold token and not
            its own guess.
        label_smoothing: The share of each gold token's probability that is spread over all.
        alignment_weight: The factor on the loss that draws attention to the target's `alignments`.
    """

    def __init__(
        self,
        problem: Seq2Seq,
        x: Seq,
        /,
        *,
        kind: Literal["LSTM", "GRU", "transformer"] = "LSTM",
        hidden_dim: PositiveInt = 128,
        num_layers: Depth = 2,
        num_heads: PositiveInt = _USUAL_HEADS,
        dropout: Rate = 0.2,
        copy: bool = False,
        teacher_forcing: Fraction = 1.0,
        label_smoothing: Rate = 0.0,
        alignment_weight: NonNegativeFloat = 0.5,
    ) -> None:
        super().__init__()
        if kind != "transformer" and num_heads != _USUAL_HEADS:
            raise UserError("`num_heads` needs `kind: transformer`. Add it, or remove that.")
        if copy or problem.alignments:
            require_tokens_of(problem.input, x)
        self.size, self._names = len(problem.vocabulary), problem.vocabulary.names
        self.memory = projection(x.width, hidden_dim)
        self.table = EmbeddingTable(self.size, hidden_dim, bound=1.0)
        self.core = (
            TransformerDecoder(hidden_dim, num_heads, num_layers, dropout)
            if kind == "transformer"
            else RecurrentDecoder(hidden_dim, kind, num_layers, dropout)
        )
        self.mix = nn.Sequential(Dense(2 * hidden_dim, hidden_dim), nn.Tanh(), Drop(dropout))
        self.projection = Dense(hidden_dim, self.size)
        self.gate = Dense(2 * hidden_dim, 1) if copy else None
        self.teacher_forcing, self.label_smoothing = teacher_forcing, label_smoothing
        self.alignment_weight = alignment_weight

    def named_axes(self) -> NamedAxes:
        return {
            name: [self._names] for name in ("table.weight", "projection.weight", "projection.bias")
        }

    def forward(self, x: Value, source: Tensor) -> Tensors:
        memory = x.mapped(self.memory)
        state = {"memory": memory.values, "mask": x.mask, "source": source}
        return as_start(state | self.core.start(memory))

    def step(self, state: Tensors) -> Tensors:
        _, log_probabilities, _, changed = self._read(state["token"][:, None], state)
        return changed | {"log_probabilities": log_probabilities[:, 0]}

    def follow(
        self, tokens: Tensor, gold: Tensor, state: Tensors, labels: Tensors
    ) -> tuple[Tensor, Tensor, Tensor]:
        if self.training and self.teacher_forcing < 1:
            tokens = self._with_own_guesses(tokens, state)
        written, log_probabilities, weights, _ = self._read(tokens, state)
        gold = gold if self.gate else self._known(gold)
        gold_scores = log_probabilities.gather(2, gold[..., None])[..., 0]
        losses = -torch.lerp(gold_scores, written.mean(2), self.label_smoothing)
        if "links" in labels:
            losses = losses + self.alignment_weight * _misalignment(weights, labels["links"])
        return losses, gold_scores, log_probabilities.argmax(2)

    def _known(self, ids: Tensor) -> Tensor:
        return ids.masked_fill(ids >= self.size, UNKNOWN)

    def _read(self, tokens: Tensor, state: Tensors) -> tuple[Tensor, Tensor, Tensor, Tensors]:
        """Log-probabilities without copying and with it, attention weights, and what changed."""
        features, weights, changed = self.core(self.table(self._known(tokens)), state)
        written = self.projection(self.mix(features)).log_softmax(2)
        if not self.gate:
            return written, written, weights, changed
        copying = self.gate(features).sigmoid() * state["mask"].any(1)[:, None, None]
        probabilities = functional.pad(written.exp() * (1 - copying), (0, weights.shape[2]))
        sources = state["source"].clamp(min=0)[:, None].expand_as(weights)
        probabilities = probabilities.scatter_add(2, sources, weights * copying)
        return written, (probabilities + _TINY).log(), weights, changed

    @torch.no_grad()
    def _with_own_guesses(self, tokens: Tensor, state: Tensors) -> Tensor:
        forced = torch.rand(tokens.shape, device=tokens.device) < self.teacher_forcing
        read = [tokens[:, 0]]
        for time in range(1, tokens.shape[1]):
            state = state | self.step(state | {"token": read[-1]})
            guesses = state["log_probabilities"].argmax(1)
            read.append(torch.where(forced[:, time], tokens[:, time], guesses))
        return torch.stack(read, 1)


def _misalignment(weights: Tensor, links: Tensor) -> Tensor:
    """At each target token that has links, minus the log of the attention that they get."""
    real, (sources, targets) = links[..., 0] >= 0, links.clamp(min=0).unbind(2)
    linked = weights.flatten(1).gather(1, targets * weights.shape[2] + sources)
    nothing = torch.zeros_like(weights[..., 0])
    counts = nothing.scatter_add(1, targets, real.to(weights.dtype))
    return -(nothing.scatter_add(1, targets, linked * real) + _TINY).log() * (counts > 0)
