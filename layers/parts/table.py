"""A table of vectors."""

import torch
from torch import Tensor, nn
from torch.nn import functional


class Table(nn.Module):
    """A learnt vector for each id, drawn at first from ±`bound`, or else to have length about 1."""

    def __init__(self, size: int, width: int, bound: float | None = None) -> None:
        super().__init__()
        bound = bound or (3 / width) ** 0.5
        self.weight = nn.Parameter(torch.empty(size, width).uniform_(-bound, bound))
        self.sparse = False  # the optimizer's builder turns this on where it can use it

    def forward(self, ids: Tensor) -> Tensor:
        return functional.embedding(ids, self.weight, sparse=self.sparse)
