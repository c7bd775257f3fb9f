"""Update only the rows of a table that a batch used."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

_LARGE_TABLE = 200_000  # below so many numbers, a dense fused update is the quicker
_LOST_IN_ROUNDING = 2**-25  # a decay by less than this share changes no float32


def make_tables_sparse(network: nn.Module, optimizer: Optimizer, dense: set[Tensor]) -> None:
    """Have large tables give sparse gradients, if this optimizer and device gain by them."""
    if isinstance(optimizer, torch.optim.Adam) or _leaves_unused_rows_alone(optimizer):
        own = {parameter for group in optimizer.param_groups for parameter in group["params"]}
        for table in network.modules():
            if (
                isinstance(table, nn.Embedding)
                and hasattr(table, "only_looked_up")
                and table.weight in own - dense
            ):
                table.sparse = table.weight.is_cpu and table.weight.numel() >= _LARGE_TABLE


def _leaves_unused_rows_alone(optimizer: Optimizer) -> bool:
    return isinstance(optimizer, torch.optim.SGD) and all(
        not group["momentum"] and group["lr"] * group["weight_decay"] < _LOST_IN_ROUNDING
        for group in optimizer.param_groups
    )


@contextmanager
def narrowed_to_used_rows(optimizer: Optimizer) -> Iterator[None]:
    """Within the block, a table with a sparse gradient is only the rows of that gradient.

    So is the optimizer's state for it. Clipping and the fused kernel then see small dense tensors.
    """
    wholes = {
        parameter: _narrow(parameter, optimizer.state[parameter])
        for group in optimizer.param_groups
        for parameter in group["params"]
        if parameter.grad is not None and parameter.grad.is_sparse
    }
    try:
        yield
    finally:
        for parameter, (ids, table, moments) in wholes.items():
            state = optimizer.state[parameter]
            for key in _per_row(state):
                whole = moments[key] if key in moments else torch.zeros_like(table)
                state[key] = whole.index_copy_(0, ids, state[key])
            parameter.grad = None
            parameter.data = table.index_copy_(0, ids, parameter.data)


def _narrow(
    parameter: Tensor, state: dict[str, Tensor]
) -> tuple[Tensor, Tensor, dict[str, Tensor]]:
    gradient = parameter.grad
    assert gradient is not None
    ids = gradient._indices()[0]
    if not bool((ids[1:] > ids[:-1]).all()):  # one use of a table names each row once, in order
        gradient = gradient.coalesce()
        ids = gradient._indices()[0]
    table, moments = parameter.data, {key: state[key] for key in _per_row(state)}
    state.update({key: moment.index_select(0, ids) for key, moment in moments.items()})
    parameter.grad = None
    parameter.data = table.index_select(0, ids)
    parameter.grad = gradient._values().contiguous()
    return ids, table, moments


def _per_row(state: dict[str, Tensor]) -> list[str]:
    return [key for key, value in state.items() if value.dim()]
