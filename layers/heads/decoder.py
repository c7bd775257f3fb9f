"""The head that writes a sequence, and its recurrent and transformer decoders."""

from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from learningmachine.data.text.vocabulary import UNKNOWN
from learningmachine.errors import UserError
from learningmachine.layers import attention
from learningmachine.layers.blocks import Dense, Drop, EmbeddingTable, pool
from learningmachine.layers.combiners import project_width
from learningmachine.layers.heads.head import GenerativeHead, Tensors, require_tokens_of
from learningmachine.layers.layer import NamedAxes
from learningmachine.layers.specs import Seq
from learningmachine.layers.value import Value
from learningmachine.options import Depth, Fraction, NonNegativeFloat, PositiveInt, Rate
from learningmachine.problems.beam_search import mark_initial_state
from learningmachine.problems.seq2seq import Seq2Seq
from learningmachine.registry import LAYERS

_TINY = 1e-20
_DEFAULT_HEADS = 4


class Pointer(nn.Module):
    """Single-head attention over the source. Copying and the alignment loss use its weights."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.query = Dense(width, width, bias=False)

    def forward(self, x: Tensor, state: Tensors) -> tuple[Tensor, Tensor]:
        """Return the context vectors and the attention weights."""
        scores = self.query(x) @ state["memory"].transpose(-1, -2)
        weights = attention.masked_softmax(scores, state["mask"][:, None])
        return weights @ state["memory"], weights


class RecurrentDecoder(nn.Module):
    """A stack of recurrent layers, each of which attends to the source after its recurrence.

    The next layer reads that context. So upper layers know where attention has been, and yet each
    layer can process the whole sequence at once.
    """

    def __init__(self, width: int, cell: str, num_layers: int, dropout: float) -> None:
        super().__init__()
        self.cell, self.state_parts = cell, 2 if cell == "LSTM" else 1
        widths = [width] + [2 * width] * (num_layers - 1)
        self.cells = nn.ModuleList(getattr(nn, cell)(w, width, batch_first=True) for w in widths)
        self.pointers = nn.ModuleList(Pointer(width) for _ in widths)
        self.bridge = Dense(width, num_layers * self.state_parts * width)
        self.drop = Drop(dropout)

    def start(self, memory: Value) -> Tensors:
        """Return the state before the first token."""
        hidden = self.bridge(pool(memory, "mean")).tanh()
        return {"hidden": hidden.unflatten(1, (len(self.cells), self.state_parts, -1))}

    def forward(self, x: Tensor, state: Tensors) -> tuple[Tensor, Tensor, Tensors]:
        """Return double-width features, the last attention weights, and the state's updates."""
        hiddens = []
        for depth, (cell, pointer) in enumerate(zip(self.cells, self.pointers, strict=True)):
            before = [part[None].contiguous() for part in state["hidden"][:, depth].unbind(1)]
            x, after = cell(self.drop(x), tuple(before) if self.cell == "LSTM" else before[0])
            hiddens.append(torch.cat(after if self.cell == "LSTM" else [after]).transpose(0, 1))
            context, weights = pointer(x, state)
            x = torch.cat([x, context], -1)
        return x, weights, {"hidden": torch.stack(hiddens, 1)}


class _DecoderBlock(nn.Module):
    """A transformer block: causal self-attention, attention to the source, and feed-forward."""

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
        allowed = attention.causal_mask(x.shape[1], past.shape[1], x.device)
        x = x + self.drop(self.to_itself(normed, past, allowed))
        x = x + self.drop(self.to_source(self.norms[1](x), source, mask[:, None]))
        return x + self.drop(self.feed(self.norms[2](x))), past


class TransformerDecoder(nn.Module):
    """A stack of transformer blocks that cache the keys and values of the tokens read so far."""

    def __init__(self, width: int, heads: int, num_layers: int, dropout: float) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(_DecoderBlock(width, heads, dropout) for _ in range(num_layers))
        self.norm, self.pointer, self.drop = nn.LayerNorm(width), Pointer(width), Drop(dropout)

    def start(self, memory: Value) -> Tensors:
        """Return the state before the first token."""
        blocks: list[Any] = list(self.blocks)
        keys = torch.stack([b.to_source.keys_and_values(memory.filled()) for b in blocks], 1)
        return {"keys": keys, "past": keys[:, :, :0]}

    def forward(self, x: Tensor, state: Tensors) -> tuple[Tensor, Tensor, Tensors]:
        """Return double-width features, the last attention weights, and the state's updates."""
        scale, mask, pasts = x.shape[2] ** 0.5, attention.unmask_first_position(state["mask"]), []
        x = self.drop(x + attention.sinusoids(state["past"].shape[2], x.shape[1], x))
        for depth, block in enumerate(self.blocks):
            x, past = block(x, state["past"][:, depth], state["keys"][:, depth], mask)
            pasts.append(past)
        x = self.norm(x)
        context, weights = self.pointer(x / scale, state)
        return torch.cat([x, context], -1), weights, {"past": torch.stack(pasts, 1)}


@LAYERS.register("Decoder")
class Decoder(GenerativeHead):
    """Write a sequence token by token, attending to the input.

    Args:
        kind: The network that reads the tokens so far.
        hidden_dim: The decoder's number of features.
        num_layers: How many layers are stacked. Each attends to the input.
        num_heads: A transformer's attention heads.
        dropout: The share of features that training drops.
        copy: Allow copying a token from the source, even a token that training never saw.
        teacher_forcing: In training, the share of steps at which the decoder reads the gold token
            rather than its last guess.
        label_smoothing: The share of each gold token's probability that is spread over all tokens.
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
        num_heads: PositiveInt = _DEFAULT_HEADS,
        dropout: Rate = 0.2,
        copy: bool = False,
        teacher_forcing: Fraction = 1.0,
        label_smoothing: Rate = 0.0,
        alignment_weight: NonNegativeFloat = 0.5,
    ) -> None:
        super().__init__()
        if kind != "transformer" and num_heads != _DEFAULT_HEADS:
            raise UserError("`num_heads` needs `kind: transformer`. Add it, or remove that.")
        if copy or problem.alignments:
            require_tokens_of(problem.input, x)
        self.size, self._names = len(problem.vocabulary), problem.vocabulary.names
        self.memory = project_width(x.width, hidden_dim)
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
        tensors = ("table.weight", "projection.weight", "projection.bias")
        return {name: [self._names] for name in tensors}

    def forward(self, x: Value, source: Tensor) -> Tensors:
        memory = x.mapped(self.memory)
        state = {"memory": memory.values, "mask": x.mask, "source": source}
        return mark_initial_state(state | self.core.start(memory))

    def step(self, state: Tensors) -> Tensors:
        _, log_probabilities, _, updates = self._decode(state["token"][:, None], state)
        return updates | {"log_probabilities": log_probabilities[:, 0]}

    def score_gold(
        self, tokens: Tensor, gold: Tensor, state: Tensors, labels: Tensors
    ) -> tuple[Tensor, Tensor, Tensor]:
        if self.training and self.teacher_forcing < 1:
            tokens = self._mix_in_guesses(tokens, state)
        generated, log_probabilities, weights, _ = self._decode(tokens, state)
        gold = gold if self.gate else self._mask_copied_ids(gold)
        gold_scores = log_probabilities.gather(2, gold[..., None])[..., 0]
        losses = -torch.lerp(gold_scores, generated.mean(2), self.label_smoothing)
        if "links" in labels:
            losses = losses + self.alignment_weight * _alignment_loss(weights, labels["links"])
        return losses, gold_scores, log_probabilities.argmax(2)

    def _mask_copied_ids(self, ids: Tensor) -> Tensor:
        """Replace ids beyond the vocabulary, which only copying can write, by the unknown id."""
        return ids.masked_fill(ids >= self.size, UNKNOWN)

    def _decode(self, tokens: Tensor, state: Tensors) -> tuple[Tensor, Tensor, Tensor, Tensors]:
        """Return log-probabilities without and with copying, attention weights, and updates."""
        features, weights, updates = self.core(self.table(self._mask_copied_ids(tokens)), state)
        generated = self.projection(self.mix(features)).log_softmax(2)
        if not self.gate:
            return generated, generated, weights, updates
        copying = self.gate(features).sigmoid() * state["mask"].any(1)[:, None, None]
        probabilities = functional.pad(generated.exp() * (1 - copying), (0, weights.shape[2]))
        sources = state["source"].clamp(min=0)[:, None].expand_as(weights)
        probabilities = probabilities.scatter_add(2, sources, weights * copying)
        return generated, (probabilities + _TINY).log(), weights, updates

    @torch.no_grad()
    def _mix_in_guesses(self, tokens: Tensor, state: Tensors) -> Tensor:
        """Replace some gold tokens by the decoder's guesses, as in scheduled sampling."""
        forced = torch.rand(tokens.shape, device=tokens.device) < self.teacher_forcing
        inputs = [tokens[:, 0]]
        for time in range(1, tokens.shape[1]):
            state = state | self.step(state | {"token": inputs[-1]})
            guesses = state["log_probabilities"].argmax(1)
            inputs.append(torch.where(forced[:, time], tokens[:, time], guesses))
        return torch.stack(inputs, 1)


def _alignment_loss(weights: Tensor, links: Tensor) -> Tensor:
    """Return each linked target token's negative log attention on its linked source tokens."""
    real, (sources, targets) = links[..., 0] >= 0, links.clamp(min=0).unbind(2)
    linked = weights.flatten(1).gather(1, targets * weights.shape[2] + sources)
    zeros = torch.zeros_like(weights[..., 0])
    counts = zeros.scatter_add(1, targets, real.to(weights.dtype))
    return -(zeros.scatter_add(1, targets, linked * real) + _TINY).log() * (counts > 0)
