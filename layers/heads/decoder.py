"""The head that writes a sequence."""

from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from learningmachine.data.text.vocabulary import UNKNOWN
from learningmachine.errors import UserError
from learningmachine.layers.combining import projection
from learningmachine.layers.heads.head import Tensors, require_tokens_of
from learningmachine.layers.heads.writer import Writer
from learningmachine.layers.layer import NamedAxes
from learningmachine.layers.parts.decoding import RecurrentDecoder, TransformerDecoder
from learningmachine.layers.parts.noise import Drop
from learningmachine.layers.parts.products import Dense
from learningmachine.layers.parts.table import Table
from learningmachine.layers.specs import Seq
from learningmachine.layers.value import Value
from learningmachine.options import Depth, Fraction, NonNegativeFloat, PositiveInt, Rate
from learningmachine.problems.seq2seq.problem import Seq2Seq
from learningmachine.problems.seq2seq.search import as_start
from learningmachine.registry import LAYERS

_TINY = 1e-20
_USUAL_HEADS = 4


@LAYERS.register("Decoder")
class Decoder(Writer):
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
        self.table = Table(self.size, hidden_dim, bound=1.0)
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
