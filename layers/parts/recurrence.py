"""Recurrences over padded rows."""

from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from learningmachine.layers.parts.noise import Drop
from learningmachine.layers.parts.pooling import pool
from learningmachine.layers.parts.products import Dense
from learningmachine.layers.value import Value

Cell = Literal["LSTM", "GRU", "QRNN"]


class QuasiRecurrent(nn.Module):
    """A QRNN with fo-pooling: gates from a window of inputs, and an element-wise recurrence."""

    def __init__(self, width: int, hidden_dim: int, window: int, zoneout: float) -> None:
        super().__init__()
        self.window, self.zoneout = window, zoneout
        self.gates = Dense(window * width, 3 * hidden_dim)

    def forward(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """Take and give `[time, batch, width]`, as torch's recurrent modules do."""
        time = values.shape[0]
        earlier = [
            functional.pad(values, (0, 0, 0, 0, lag, 0))[:time] for lag in range(self.window)
        ]
        candidate, update, output = self.gates(torch.cat(earlier, -1)).chunk(3, -1)
        update = functional.dropout(update.sigmoid(), self.zoneout, self.training)
        update = update * (1 - self.zoneout)
        cell, cells = torch.zeros_like(candidate[0]), []
        for new, share in zip(candidate.tanh(), update, strict=True):
            cell = torch.lerp(cell, new, share)
            cells.append(cell)
        return output.sigmoid() * torch.stack(cells), cell


class Recurrence(nn.Module):
    """A stack of recurrent layers, in one direction or both.

    Packed sequences miss the CPU's fast kernel. So each direction runs one way over padded rows,
    and the backward one sees each row reversed within its own length.
    """

    def __init__(
        self,
        width: int,
        hidden_dim: int,
        cell: Cell = "LSTM",
        *,
        bidirectional: bool = True,
        num_layers: int = 1,
        dropout: float = 0.0,
        window: int = 1,
        zoneout: float = 0.0,
    ) -> None:
        super().__init__()
        self.hidden_dim, self.width = hidden_dim, hidden_dim * (1 + bidirectional)

        def one_way(reads: int) -> nn.Module:
            if cell == "QRNN":
                return QuasiRecurrent(reads, hidden_dim, window, zoneout)
            return nn.LSTM(reads, hidden_dim) if cell == "LSTM" else nn.GRU(reads, hidden_dim)

        widths = [width] + [self.width] * (num_layers - 1)
        self.forwards = nn.ModuleList(map(one_way, widths))
        self.backwards = nn.ModuleList(map(one_way, widths if bidirectional else []))
        self.drop = Drop(dropout)

    def forward(self, x: Value) -> Value:
        if not (x.stored.is_cuda and torch.is_autocast_enabled("cuda")):
            return self._read(x)
        # Autocast may give cuDNN float16 whatever was asked for, and no loss scaling with it.
        with torch.autocast("cuda", enabled=False):
            return self._read(x.mapped(Tensor.float))

    def _read(self, x: Value) -> Value:
        mask = x.mask
        steps = torch.arange(mask.shape[1], device=mask.device)
        mirrored = torch.where(mask, mask.sum(1, keepdim=True) - 1 - steps, steps)
        batch = torch.arange(mask.shape[0], device=mask.device)[:, None]
        for depth, forwards in enumerate(self.forwards):
            rows, index = (x.with_values(self.drop(x.values)) if depth else x).as_rows()
            states = [forwards(functional.embedding(index.T, rows))[0].transpose(0, 1)]
            if self.backwards:
                reversed_rows = functional.embedding(index.gather(1, mirrored).T, rows)
                backwards = self.backwards[depth](reversed_rows)[0].flatten(0, 1)
                states.append(functional.embedding(mirrored * mask.shape[0] + batch, backwards))
            x = x.with_values(torch.cat(states, -1))
        return x

    def final(self, states: Value) -> Tensor:
        """Each direction's state when it has read the whole row."""
        last, first = pool(states, "last"), pool(states, "first")
        return torch.cat([last[:, : self.hidden_dim], first[:, self.hidden_dim :]], -1)
