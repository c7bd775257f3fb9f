"""Update only the rows of a table that a batch used."""

import math
import mmap
from typing import Self

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

_LARGE_TABLE = 200_000  # below so many numbers, a dense fused update is the quicker
_LOST_IN_ROUNDING = 2**-25  # a decay by less than this share changes no float32
_LAST_USE = "last_use"


def make_tables_sparse(network: nn.Module, optimizer: Optimizer, dense: set[Tensor]) -> None:
    """Have large tables give sparse gradients, if this optimizer and device gain by them."""
    if isinstance(optimizer, torch.optim.Adam) or _leaves_unused_rows_alone(optimizer):
        optimized = {parameter for group in optimizer.param_groups for parameter in group["params"]}
        for table in network.modules():
            is_lookup = hasattr(table, "only_looked_up")
            if isinstance(table, nn.Embedding) and is_lookup and table.weight in optimized - dense:
                table.sparse = table.weight.is_cpu and table.weight.numel() >= _LARGE_TABLE


def _leaves_unused_rows_alone(optimizer: Optimizer) -> bool:
    return isinstance(optimizer, torch.optim.SGD) and all(
        not group["momentum"] and group["lr"] * group["weight_decay"] < _LOST_IN_ROUNDING
        for group in optimizer.param_groups
    )


class NarrowedTable:
    """A context that narrows a table to the rows of its sparse gradient, for one update.

    The optimizer's state is narrowed too, so clipping and the fused kernel see small dense tensors.
    """

    def __init__(self, parameter: Tensor, optimizer: Optimizer, catch_up: bool) -> None:
        self._parameter, self._state = parameter, optimizer.state[parameter]
        self._group = next(
            g for g in optimizer.param_groups if any(p is parameter for p in g["params"])
        )
        self._catches_up = catch_up and isinstance(optimizer, torch.optim.Adam)

    @staticmethod
    def all_of(optimizer: Optimizer, catch_up: bool) -> "list[NarrowedTable]":
        """Return a narrowed table for each parameter that has a sparse gradient."""
        parameters = (p for group in optimizer.param_groups for p in group["params"])
        sparse = (p for p in parameters if p.grad is not None and p.grad.is_sparse)
        return [NarrowedTable(parameter, optimizer, catch_up) for parameter in sparse]

    def __enter__(self) -> Self:
        parameter, state, gradient = self._parameter, self._state, self._parameter.grad
        assert gradient is not None
        ids = gradient._indices()[0]
        if not bool((ids[1:] > ids[:-1]).all()):  # one use of a table names each row once, in order
            gradient = gradient.coalesce()
        self._ids, self._table = gradient._indices()[0], parameter.data
        self._wholes = {key: state[key] for key in _per_row_keys(state)}
        for key in self._wholes.keys() - self._unstored_keys:
            state[key] = state[key].index_select(0, self._ids)
        parameter.grad = None
        parameter.data = self._table.index_select(0, self._ids)
        parameter.grad = gradient._values().contiguous()
        return self

    def catch_up(self) -> None:
        """Adjust Adam's state, so that one update does what dense Adam spreads over many steps.

        Momentum would pay the whole gradient out in the end, and the second moment would have
        decayed in the steps that the row sat out. Without this, rare words learn far more slowly.
        """
        state, gradient = self._state, self._parameter.grad
        if not self._catches_up or "step" not in state or gradient is None:
            return
        (first, second), step = self._group["betas"], float(state["step"])
        if self._group["weight_decay"] and not self._group["decoupled_weight_decay"]:
            gradient = gradient.add(self._parameter.data, alpha=self._group["weight_decay"])
        state["exp_avg"] = gradient * (1 - first**step)  # which the bias correction undoes
        if _LAST_USE in state:
            state["exp_avg_sq"].mul_(second ** (step - state[_LAST_USE]))
        state[_LAST_USE] = torch.full_like(gradient[:, :1], step + 1)

    def __exit__(self, *_: object) -> None:
        parameter, state = self._parameter, self._state
        for key in _per_row_keys(state):
            whole = self._wholes.get(key)
            if whole is None:
                whole = _lazy_zeros(len(self._table), state[key])
            if key not in self._unstored_keys:
                whole.index_copy_(0, self._ids, state[key])
            state[key] = whole
        parameter.grad = None
        parameter.data = self._table.index_copy_(0, self._ids, parameter.data)

    @property
    def _unstored_keys(self) -> set[str]:
        return {"exp_avg"} if self._catches_up else set()


def _lazy_zeros(rows: int, like: Tensor) -> Tensor:
    """Return rows of zeros, which on a CPU take no memory until they are written.

    Most of a multilingual vocabulary never occurs, and its state would take most of a gigabyte.
    """
    shape = (rows, *like.shape[1:])
    if not like.is_cpu or not (size := math.prod(shape) * like.element_size()):
        return like.new_zeros(shape)
    pages = mmap.mmap(-1, size, access=mmap.ACCESS_COPY)
    return torch.frombuffer(pages, dtype=like.dtype).view(shape)


def _per_row_keys(state: dict[str, Tensor]) -> list[str]:
    return [key for key, value in state.items() if value.dim()]
