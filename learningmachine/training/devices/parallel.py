"""Run a network on the batches of a round, on one device or several."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from learningmachine.layers.heads.head import Tensors
from learningmachine.network.network import Network, to_tensors
from learningmachine.training.batches import Round
from learningmachine.training.devices.team import Team

Outputs = dict[str, Tensors]
Placed = list[tuple[dict[str, Tensors], dict[str, Tensors]]]


class EachBatch(nn.Module):
    """The network, on the inputs and labels of each batch of a list."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, batches: Placed) -> list[Outputs]:
        return [self.network(inputs, labels) for inputs, labels in batches]


class BatchPerDevice(nn.DataParallel[EachBatch]):
    """Torch would cut and join tensors along their first axis, which a batch's do not share."""

    def __init__(self, module: EachBatch, devices: Sequence[torch.device]) -> None:
        if devices[0].type == "cuda":
            super().__init__(module, devices)
        else:  # as torch sets it up with no GPU: the batches pass straight through
            nn.Module.__init__(self)
            self.module, self.device_ids = module, []

    def scatter(self, inputs: Any, kwargs: Any, device_ids: Sequence[Any]) -> Any:
        return [([batch],) for batch in inputs[0]], [{} for _ in inputs[0]]

    def gather(self, outputs: Any, output_device: Any) -> list[Outputs]:
        return [
            {
                name: {key: t.to(output_device) for key, t in own.items()}
                for name, own in one.items()
            }
            for (one,) in outputs
        ]


class Parallel:
    """The network, under the wrapper that its team needs."""

    def __init__(self, network: Network, team: Team) -> None:
        self._devices, each = team.devices, EachBatch(network)
        self._module: nn.Module = each
        if team.size > 1:
            # A plugin may leave parameters unused, and torch warns unless it finds one.
            each.register_parameter("unused", nn.Parameter(torch.zeros(1, device=team.devices[0])))
            self._module = DistributedDataParallel(each, find_unused_parameters=True)
            self._module.broadcast_buffers = False  # the few that change are shared when needed
        elif len(team.devices) > 1:
            self._module = BatchPerDevice(each, team.devices)

    def __call__(self, batches: Round) -> list[Outputs]:
        """Each batch's outputs."""
        pairs = zip(batches, self._devices, strict=False)
        return self._module([(to_tensors(b.inputs, d), to_tensors(b.labels, d)) for b, d in pairs])

    def synchronising(self, wanted: bool) -> AbstractContextManager[None]:
        """Whether the gradients of the block, and those before it, go to the other processes."""
        if isinstance(self._module, DistributedDataParallel) and not wanted:
            return self._module.no_sync()
        return nullcontext()
