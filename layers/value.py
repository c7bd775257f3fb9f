"""What layers pass to each other."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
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
        """True at real positions."""
        if self.padding_mask is None:
            return torch.ones_like(self.stored[:, 0], dtype=torch.bool)
        return self.padding_mask

    def filled(self, padding: float = 0.0) -> Tensor:
        """The features, with a constant at the padding."""
        return torch.where(self.mask[..., None], self.values, padding)

    def with_values(self, values: Tensor) -> "Value":
        """Other features at the same positions."""
        return Value(values, self.padding_mask)

    def mapped(self, function: Callable[[Tensor], Tensor]) -> "Value":
        """Apply a function that treats each position alone and draws no random numbers."""
        return Value(function(self.stored), self.padding_mask, self.index)

    def as_rows(self) -> tuple[Tensor, Tensor]:
        """A `[rows, width]` table, and each position's index into it."""
        if self.index is not None:
            return self.stored, self.index
        rows = self.stored.flatten(0, -2)
        return rows, torch.arange(rows.shape[0], device=rows.device).view(self.mask.shape)
