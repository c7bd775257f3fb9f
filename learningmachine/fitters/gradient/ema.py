"""An exponential moving average (EMA) of the weights."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from learningmachine.layers.blocks import widest_float

_WARMUP = 10  # the decay grows as n / (n + 9), so that the random start is soon forgotten


class EMA:
    """The moving average of the weights, updated lazily: a row's only when it is about to change.

    So a sparse step stays sparse. `_clock` is the log of the product of all decays so far, and a
    row's mark is the clock at which its average was last up to date.
    """

    def __init__(self, parameters: dict[str, nn.Parameter], decay: float) -> None:
        self._parameters, self._decay = parameters, decay
        self._steps, self._clock = 0, 0.0
        self._averages = {name: p.detach().clone() for name, p in parameters.items()}
        self._marks = {
            name: p.new_zeros(p.shape[:1] + (1,) * (p.dim() - 1), dtype=widest_float(p.device))
            for name, p in parameters.items()
        }

    @torch.no_grad()
    def before_step(self) -> None:
        """Update the averages of the rows that have a gradient, before the step changes them."""
        for name, parameter in self._parameters.items():
            if (gradient := parameter.grad) is not None:
                rows = gradient._indices()[0] if gradient.is_sparse else ...
                self._averages[name][rows] = self._average_of(name, rows)
                self._marks[name][rows] = self._clock
        self._steps += 1
        self._clock += math.log(min(self._decay, self._steps / (self._steps + _WARMUP - 1)))

    @contextmanager
    def applied(self) -> Iterator[None]:
        """Within the block, the parameters hold their averages."""
        live = self._copy_weights()
        self._set_weights({name: self._average_of(name, ...) for name in self._parameters})
        try:
            yield
        finally:
            self._set_weights(live)

    def state_dict(self) -> dict[str, Any]:
        """Return the state, with the live weights, since a stored model has the averaged ones."""
        tensors = {"averages": self._averages, "marks": self._marks, "live": self._copy_weights()}
        return {"steps": self._steps, "clock": self._clock, **tensors}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Go on from a state, and put its live weights back."""
        self._steps, self._clock = state["steps"], state["clock"]
        self._set_weights(state["live"])
        for name in self._parameters:
            self._averages[name].copy_(state["averages"][name])
            self._marks[name].copy_(state["marks"][name])

    def _average_of(self, name: str, rows: Any) -> Tensor:
        weights = self._parameters[name].detach()[rows]
        kept = (self._clock - self._marks[name][rows]).exp().to(weights.dtype)
        return weights.lerp(self._averages[name][rows], kept)

    def _copy_weights(self) -> dict[str, Tensor]:
        return {name: parameter.detach().clone() for name, parameter in self._parameters.items()}

    def _set_weights(self, values: dict[str, Tensor]) -> None:
        for name, parameter in self._parameters.items():
            parameter.detach().copy_(values[name])
