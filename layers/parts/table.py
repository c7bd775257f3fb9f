"""A table of vectors."""

import torch
from torch import nn


class Table(nn.Embedding):
    """A learnt vector for each id, drawn at first from ±`bound`, or else to have length about 1.

    The optimizer's builder turns `sparse` on where it can use it.
    """

    only_looked_up = True
    """Says of any `nn.Embedding` that its gradient can be sparse."""

    def __init__(self, size: int, width: int, bound: float | None = None) -> None:
        bound = bound or (3 / width) ** 0.5
        super().__init__(size, width, _weight=torch.empty(size, width).uniform_(-bound, bound))
