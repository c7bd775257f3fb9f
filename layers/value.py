"""The values that layers pass to each other: features and their padding mask."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate

import torch
from torch import Tensor, nn
from torch.nn import functional


@dataclass(frozen=True)
class Value:
    """`[batch, *positions, width]` features, and a `[batch, *positions]` mask of the real ones.

    Padding comes after a row's real positions, and may hold any finite numbers. A vector has no
    mask. With an `index`, `stored` holds a row for each distinct word and the index says which
    word each token is, so that work on single words is not repeated.
    """

    stored: Tensor
    padding_mask: Tensor | None = None
    index: Tensor | None = None

    @property
    def values(self) -> Tensor:
        """The features of each position."""
        return self.stored if self.index is None else functional.embedding(self.index, self.stored)

    @property
    def mask(self) -> Tensor:
        """The mask that is true at real positions and false at padding."""
        if self.padding_mask is None:
            return torch.ones_like(self.stored[:, 0], dtype=torch.bool)
        return self.padding_mask

    def filled(self, padding: float = 0.0) -> Tensor:
        """Return the features, with a constant at the padding."""
        return torch.where(self.mask[..., None], self.values, padding)

    def with_values(self, values: Tensor) -> "Value":
        """Return a value with other features at the same positions."""
        return Value(values, self.padding_mask)

    def mapped(self, function: Callable[[Tensor], Tensor]) -> "Value":
        """Apply a function that treats each position alone and draws no random numbers."""
        return Value(function(self.stored), self.padding_mask, self.index)

    def as_rows(self) -> tuple[Tensor, Tensor]:
        """Return a `[rows, width]` table of the features, and each position's row in it."""
        if self.index is not None:
            return self.stored, self.index
        rows = self.stored.flatten(0, -2)
        return rows, torch.arange(rows.shape[0], device=rows.device).view(self.mask.shape)

    def apply_linear(self, linear: nn.Module) -> Tensor:
        """Return the features after a linear layer, or after `nn.Identity`."""
        return linear(self.values)


@dataclass(frozen=True, kw_only=True)
class Sparse(Value):
    """A sparse vector: `stored` holds the non-zero features, and `ids` holds their indices.

    Concat and the heads work on the sparse form. Any other layer gets the dense vector.
    """

    ids: Tensor
    width: int

    @staticmethod
    def of(ids: Tensor, weights: Tensor, width: int) -> "Sparse":
        """Build a sparse vector from `[batch, entries]` indices and weights."""
        return Sparse(weights, ids=ids, width=width)

    @staticmethod
    def concat(vectors: Sequence[Value], widths: Sequence[int]) -> "Sparse":
        """Concatenate sparse and dense vectors into one sparse vector."""
        ids = []
        for x, offset in zip(vectors, accumulate(widths, initial=0), strict=False):
            if isinstance(x, Sparse):
                ids.append(offset + x.ids)
            else:
                ids.append(offset + (torch.ones_like(x.stored).long().cumsum(1) - 1))
        return Sparse.of(torch.cat(ids, 1), torch.cat([x.stored for x in vectors], 1), sum(widths))

    @property
    def values(self) -> Tensor:
        zeros = torch.zeros_like(self.stored[:, :1]).repeat(1, self.width)
        return zeros.scatter_add(1, self.ids, self.stored)

    def mapped(self, function: Callable[[Tensor], Tensor]) -> Value:
        return Value(function(self.values))

    def as_rows(self) -> tuple[Tensor, Tensor]:
        return Value(self.values).as_rows()

    def apply_linear(self, linear: nn.Module) -> Tensor:
        if not isinstance(linear, nn.Linear):
            return super().apply_linear(linear)
        return (linear.weight.T[self.ids] * self.stored[..., None]).sum(1) + linear.bias
