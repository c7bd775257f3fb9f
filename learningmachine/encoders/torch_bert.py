"""BERT in torch, which spends no work on padding. Its weights have the names of transformers."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from learningmachine.encoders.bert import Bert
from learningmachine.layers.blocks import Dense, Drop, is_tracing

_ROWS_IN_STEPS_OF = 16  # each new number of rows costs a new kernel


class _Layout:
    """Converts between `[windows, pieces, features]` and rows, most of which are real pieces."""

    def __init__(self, shape: torch.Size, attended: Tensor | None) -> None:
        self._windows, self._pieces = shape[0], shape[1]
        self.mask = None if attended is None else attended[:, None, None, :]
        self._kept: Tensor | None = None
        if attended is not None and attended.is_cpu and not is_tracing():  # a GPU must not wait
            real = int(attended.sum())
            if real == attended.numel():
                self.mask = None
            elif (rows := real + -real % _ROWS_IN_STEPS_OF) < attended.numel():
                self._kept = (~attended).flatten().argsort(stable=True)[:rows]

    def packed(self, padded: Tensor) -> Tensor:
        rows = padded.flatten(0, 1)
        return rows if self._kept is None else rows.index_select(0, self._kept)

    def padded(self, rows: Tensor, *parts: int) -> Tensor:
        if self._kept is not None:
            whole = rows.new_zeros(self._windows * self._pieces, rows.shape[1])
            rows = whole.index_copy_(0, self._kept, rows)
        return rows.view(self._windows, self._pieces, *parts, -1)


def _group(**modules: nn.Module) -> Any:
    """Return a module that only gives others their names."""
    return nn.ModuleDict(modules)


class _Block(nn.Module):
    """Self-attention and a feed-forward network, each added to its input and normalised."""

    def __init__(self, sizes: Bert, dropout: float, attention_dropout: float) -> None:
        super().__init__()
        width, self._heads = sizes.width, sizes.heads

        def output(inputs: int) -> Any:
            return _group(dense=Dense(inputs, width), LayerNorm=nn.LayerNorm(width, sizes.epsilon))

        projections = {name: Dense(width, width) for name in ("query", "key", "value")}
        self.attention = _group(self=_group(**projections), output=output(width))
        self.intermediate = _group(dense=Dense(width, sizes.inner_width))
        self.output = output(sizes.inner_width)
        self.dropout, self.attention_dropout = Drop(dropout), Drop(attention_dropout)

    def forward(self, rows: Tensor, layout: _Layout) -> Tensor:
        by_head = [
            layout.padded(projection(rows), self._heads).transpose(1, 2)
            for projection in self.attention["self"].values()
        ]  # each is [windows, heads, pieces, features]
        mixed = self._attend(by_head[0], by_head[1], by_head[2], layout.mask)
        mixed = layout.packed(mixed.transpose(1, 2).flatten(2))
        rows = self._add_and_normalize(self.attention.output, mixed, rows)
        wide = functional.gelu(self.intermediate.dense(rows))
        return self._add_and_normalize(self.output, wide, rows)

    def _attend(self, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None) -> Tensor:
        if not (self.training and query.is_cpu):
            dropout = self.attention_dropout.p if self.training else 0.0
            return functional.scaled_dot_product_attention(query, key, value, mask, dropout)
        # On a CPU, the fused kernel's backward pass is several times slower than plain products.
        scores = (query * query.shape[-1] ** -0.5) @ key.transpose(2, 3)
        if mask is not None:
            scores = scores.masked_fill_(~mask, -torch.inf)
        mixed: Tensor = self.attention_dropout(scores.softmax(3)) @ value
        return mixed

    def _add_and_normalize(self, output: Any, values: Tensor, skipped: Tensor) -> Tensor:
        total: Tensor = output.LayerNorm(self.dropout(output.dense(values)) + skipped)
        return total


class TorchBert(nn.Module):
    """The embeddings and the first `depth` blocks of a BERT."""

    supports_gradient_checkpointing = True

    def __init__(self, sizes: Bert, config: dict[str, Any], depth: int) -> None:
        super().__init__()
        rows = config["vocab_size"], config["max_position_embeddings"], config["type_vocab_size"]
        words, positions, types = (nn.Embedding(count, sizes.width) for count in rows)
        parts: dict[str, nn.Module] = {
            "token_type_embeddings": types,
            "LayerNorm": nn.LayerNorm(sizes.width, sizes.epsilon),
        }
        # A checkpoint has the optimizer's state in transformers' order, which differs by kind.
        place: dict[str, nn.Module] = {"position_embeddings": positions}
        parts = parts | place if sizes.first_position else place | parts
        self.embeddings = _group(word_embeddings=words, **parts)
        dropouts = config["hidden_dropout_prob"], config["attention_probs_dropout_prob"]
        self.encoder = _group(layer=nn.ModuleList(_Block(sizes, *dropouts) for _ in range(depth)))
        self.dropout, self._first_position = Drop(dropouts[0]), sizes.first_position
        self._checkpointing: dict[str, Any] | None = None

    def get_input_embeddings(self) -> nn.Module:
        """Return the table of pieces, as a model of transformers does."""
        table: nn.Module = self.embeddings.word_embeddings
        return table

    def gradient_checkpointing_enable(self, options: dict[str, Any]) -> None:
        """Compute each block again for the backward pass, as a model of transformers does."""
        self._checkpointing = options

    def forward(
        self, ids: Tensor, types: Tensor, attended: Tensor | None, blocks: Sequence[int]
    ) -> list[Tensor]:
        """Return the outputs of some blocks, each as `[windows, pieces, features]`."""
        tables = self.embeddings
        positions = torch.arange(ids.shape[1], device=ids.device) + self._first_position
        types = types.clamp(max=tables.token_type_embeddings.num_embeddings - 1)
        total = tables.word_embeddings(ids) + tables.token_type_embeddings(types)
        states = self.dropout(tables.LayerNorm(total + tables.position_embeddings(positions)))
        return self.above(0, states, attended, blocks)

    def above(
        self, block: int, states: Tensor, attended: Tensor | None, blocks: Sequence[int]
    ) -> list[Tensor]:
        """Return the outputs of some `blocks`, given the `states` that a lower `block` gives."""
        layout, outputs = _Layout(states.shape, attended), {block: states}
        rows = layout.packed(states)
        for number in range(block + 1, max(blocks) + 1):
            run: Callable[..., Tensor] = self.encoder.layer[number - 1]
            if self._checkpointing and self.training:
                rows = checkpoint(run, rows, layout, **self._checkpointing)
            else:
                rows = run(rows, layout)
            if number in blocks:
                outputs[number] = layout.padded(rows)
        return [outputs[number] for number in blocks]
