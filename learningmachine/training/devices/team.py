"""The processes that train together. A process alone is a team of one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import Tensor, distributed

Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclass(frozen=True)
class Team:
    """This process's `devices` and place. Every process must make the same calls, in order."""

    devices: Sequence[torch.device]
    rank: int = 0
    size: int = 1

    @property
    def leads(self) -> bool:
        """Whether this is the process that writes."""
        return self.rank == 0

    def wait(self) -> None:
        """Return once every process has come this far."""
        self.total([0])

    def total(self, values: list[float]) -> list[float]:
        """The sum of each value over the processes."""
        return self._reduced(values, "SUM")

    def summed(self, tensor: Tensor) -> Tensor:
        """A tensor's sum over the processes, which stays on its device."""
        if self.size > 1:
            distributed.all_reduce(tensor)
        return tensor

    def largest(self, value: int) -> int:
        """The largest of the processes' values, by which they all decide alike."""
        return int(self._reduced([value], "MAX")[0])

    def gather(self, item: Item) -> list[Item]:
        """Each process's item."""
        items: list[Any] = [item] * self.size
        if self.size > 1:
            distributed.all_gather_object(items, item)
        return items

    def from_leader(self, make: Callable[[], Result]) -> Result:
        """What the leader makes."""
        box: list[Any] = [make() if self.leads else None]
        if self.size > 1:
            distributed.broadcast_object_list(box)
        return box[0]

    def take_leaders(self, tensors: list[Tensor]) -> None:
        """Overwrite tensors with the leader's."""
        for tensor in tensors if self.size > 1 else []:
            distributed.broadcast(tensor, 0)

    def map(self, function: Callable[[Item], Result], items: list[Item]) -> list[Result]:
        """The result for each item, of which each process computes a part."""
        parts = self.gather(list(map(function, items[self.rank :: self.size])))
        return [parts[number % self.size][number // self.size] for number in range(len(items))]

    def _reduced(self, values: list[float], operation: str) -> list[float]:
        if self.size == 1:
            return values
        tensor = torch.tensor(values, dtype=torch.float64)
        distributed.all_reduce(tensor, getattr(distributed.ReduceOp, operation))
        return tensor.tolist()
