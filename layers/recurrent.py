"""Recurrent layers."""

from typing import Literal

from learningmachine.errors import UserError
from learningmachine.layers.layer import Layer
from learningmachine.layers.parts.recurrence import Cell, Recurrence
from learningmachine.layers.specs import Seq, Vector
from learningmachine.layers.value import Value
from learningmachine.options import Depth, PositiveInt, Rate
from learningmachine.registry import LAYERS


@LAYERS.register("Recurrent")
class Recurrent(Layer):
    """Read the tokens in order, and by default also backwards.

    Args:
        kind: The recurrence.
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
        width = hidden_dim * (1 + bidirectional)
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
        return states if self.output.axes else Value(self.recurrence.final(states))


@LAYERS.register("BiLSTM")
class BiLSTM(Recurrent):
    """Read the tokens both ways with an LSTM: `Recurrent` in its commonest form."""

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
