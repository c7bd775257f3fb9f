"""Recurrent layers: LSTM, GRU and QRNN."""

from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from learningmachine.errors import UserError
from learningmachine.layers.blocks import Dense, Drop, has_bfloat16, pool
from learningmachine.layers.layer import Layer
from learningmachine.layers.specs import Seq, Vector
from learningmachine.layers.value import Value
from learningmachine.options import Depth, PositiveInt, Rate
from learningmachine.registry import LAYERS

Cell = Literal["LSTM", "GRU", "QRNN"]


class QuasiRecurrent(nn.Module):
    """A QRNN with fo-pooling: gates from a window of inputs, and an element-wise recurrence."""

    def __init__(self, width: int, hidden_dim: int, window: int, zoneout: float) -> None:
        super().__init__()
        self.window, self.zoneout = window, zoneout
        self.gates = Dense(window * width, 3 * hidden_dim)

    def forward(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """Return the `[time, batch, width]` outputs and the last cell, as torch's RNNs do."""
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
        self.hidden_dim, self.width = hidden_dim, 2 * hidden_dim if bidirectional else hidden_dim

        def make_rnn(input_dim: int) -> nn.Module:
            if cell == "QRNN":
                return QuasiRecurrent(input_dim, hidden_dim, window, zoneout)
            rnn = nn.LSTM if cell == "LSTM" else nn.GRU
            return rnn(input_dim, hidden_dim)

        widths = [width] + [self.width] * (num_layers - 1)
        self.forwards = nn.ModuleList(map(make_rnn, widths))
        self.backwards = nn.ModuleList(map(make_rnn, widths if bidirectional else []))
        self.drop = Drop(dropout)

    def forward(self, x: Value) -> Value:
        device, device_type = x.stored.device, x.stored.device.type
        if device_type not in ("cpu", "cuda") or not torch.is_autocast_enabled(device_type):
            return self._run_stack(x)
        asks_for_bfloat16 = torch.get_autocast_dtype(device_type) == torch.bfloat16
        if device_type == "cpu" and asks_for_bfloat16 and has_bfloat16(device):
            return self._run_stack(x)
        # Autocast may give cuDNN float16 whatever was asked for, and no loss scaling with it. On a
        # CPU it picks oneDNN's LSTM, which fails in a type that the processor lacks.
        with torch.autocast(device_type, enabled=False):
            return self._run_stack(x.mapped(Tensor.float))

    def _run_stack(self, x: Value) -> Value:
        """Run each recurrent layer over the tokens, forwards and, if asked, backwards."""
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

    def final_states(self, states: Value) -> Tensor:
        """Return each direction's state after it has read the whole row."""
        last, first = pool(states, "last"), pool(states, "first")
        return torch.cat([last[:, : self.hidden_dim], first[:, self.hidden_dim :]], -1)


@LAYERS.register("Recurrent")
class Recurrent(Layer):
    """Read the tokens in order, and by default also backwards.

    Args:
        kind: The type of recurrent cell.
        hidden_dim: Features per direction.
        bidirectional: Whether to read backwards too.
        num_layers: How many layers are stacked.
        dropout: The share of features that training drops between stacked layers.
        output: A vector for each of the `tokens`, or one vector of the `final` states.
        window: For a QRNN, the tokens that its gates see.
        zoneout: For a QRNN, the share of its state that training leaves unchanged at a step.
    """

    def __init__(
        self,
        x: Seq,
        /,
        *,
        kind: Cell = "LSTM",
        hidden_dim: PositiveInt = 128,
        bidirectional: bool = True,
        num_layers: Depth = 1,
        dropout: Rate = 0.0,
        output: Literal["tokens", "final"] = "tokens",
        window: Depth = 1,
        zoneout: Rate = 0.0,
    ) -> None:
        if kind != "QRNN" and (window > 1 or zoneout):
            raise UserError("`window` and `zoneout` need `kind: QRNN`. Add it, or remove them.")
        width = 2 * hidden_dim if bidirectional else hidden_dim
        super().__init__(x.with_width(width) if output == "tokens" else Vector(width))
        self.heavy = kind == "LSTM"
        self.recurrence = Recurrence(
            x.width,
            hidden_dim,
            kind,
            bidirectional=bidirectional,
            num_layers=num_layers,
            dropout=dropout,
            window=window,
            zoneout=zoneout,
        )

    def forward(self, x: Value) -> Value:
        states: Value = self.recurrence(x)
        return states if self.output.axes else Value(self.recurrence.final_states(states))


@LAYERS.register("BiLSTM")
class BiLSTM(Recurrent):
    """Read the tokens in both directions with an LSTM. This is short for `Recurrent`."""

    def __init__(
        self,
        x: Seq,
        /,
        *,
        hidden_dim: PositiveInt = 128,
        num_layers: Depth = 1,
        dropout: Rate = 0.0,
    ) -> None:
        super().__init__(x, hidden_dim=hidden_dim, num_layers=num_layers, dropout=dropout)
