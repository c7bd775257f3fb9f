"""The processes and devices that train together: DDP and DataParallel."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel

from learningmachine.data.examples import Batch
from learningmachine.layers.heads.head import Tensors
from learningmachine.network.network import Network, to_tensors

Item = TypeVar("Item")
Result = TypeVar("Result")
Outputs = dict[str, Tensors]
Placed = list[tuple[dict[str, Tensors], dict[str, Tensors]]]


@dataclass(frozen=True)
class DistContext:
    """This process's `devices` and place. Every process must make the same calls, in order."""

    devices: Sequence[torch.device]
    rank: int = 0
    world_size: int = 1

    @property
    def is_main(self) -> bool:
        """Whether this is the process that writes."""
        return self.rank == 0

    def barrier(self) -> None:
        """Return once every process has come this far."""
        self.all_sum([0])

    def all_sum(self, values: list[float]) -> list[float]:
        """The sum of each value over the processes."""
        return self._reduced(values, "SUM")

    def all_reduce(self, tensor: Tensor) -> Tensor:
        """A tensor's sum over the processes, which stays on its device."""
        if self.world_size > 1:
            distributed.all_reduce(tensor)
        return tensor

    def all_max(self, value: float) -> float:
        """The largest of the processes' values, by which they all decide alike."""
        return self._reduced([value], "MAX")[0]

    def all_gather(self, item: Item) -> list[Item]:
        """Each process's item."""
        items: list[Any] = [item] * self.world_size
        if self.world_size > 1:
            distributed.all_gather_object(items, item)
        return items

    def broadcast(self, make: Callable[[], Result]) -> Result:
        """What the main process makes."""
        box: list[Any] = [make() if self.is_main else None]
        if self.world_size > 1:
            distributed.broadcast_object_list(box)
        return box[0]

    def broadcast_tensors(self, tensors: list[Tensor]) -> None:
        """Overwrite tensors with the main process's."""
        for tensor in tensors if self.world_size > 1 else []:
            distributed.broadcast(tensor, 0)

    def map(self, function: Callable[[Item], Result], items: list[Item]) -> list[Result]:
        """The result for each item, of which each process computes a part."""
        parts = self.all_gather(list(map(function, items[self.rank :: self.world_size])))
        return [
            parts[number % self.world_size][number // self.world_size]
            for number in range(len(items))
        ]

    def _reduced(self, values: list[float], operation: str) -> list[float]:
        if self.world_size == 1:
            return values
        tensor = torch.tensor(values, dtype=torch.float64)
        distributed.all_reduce(tensor, getattr(distributed.ReduceOp, operation))
        return tensor.tolist()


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
    """The network, under the wrapper that its devices need."""

    def __init__(self, network: Network, dist: DistContext) -> None:
        self._devices, each = dist.devices, EachBatch(network)
        self._module: nn.Module = each
        if dist.world_size > 1:
            # A plugin may leave parameters unused, and torch warns unless it finds one.
            each.register_parameter("unused", nn.Parameter(torch.zeros(1, device=dist.devices[0])))
            self._module = DistributedDataParallel(each, find_unused_parameters=True)
            self._module.broadcast_buffers = False  # the few that change are shared when needed
        elif len(dist.devices) > 1:
            self._module = BatchPerDevice(each, dist.devices)

    def __call__(self, batches: list[Batch]) -> list[Outputs]:
        """Each batch's outputs."""
        pairs = zip(batches, self._devices, strict=False)
        return self._module([(to_tensors(b.inputs, d), to_tensors(b.labels, d)) for b, d in pairs])

    def no_sync(self, wanted: bool) -> AbstractContextManager[None]:
        """If `wanted`, the gradients of the block stay in this process until a later one."""
        if isinstance(self._module, DistributedDataParallel) and wanted:
            return self._module.no_sync()
        return nullcontext()
