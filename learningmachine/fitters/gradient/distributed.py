"""The processes that train together. A lone one needs no torch."""

import importlib
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from torch import Tensor, device

Item = TypeVar("Item")
Result = TypeVar("Result")


def _torch() -> Any:
    return importlib.import_module("torch")


def torchrun_rank() -> int | None:
    """Return this process's rank, if torchrun or a similar launcher started it."""
    launched = all(name in os.environ for name in ("RANK", "WORLD_SIZE", "MASTER_ADDR"))
    return int(os.environ["RANK"]) if launched else None


@dataclass(frozen=True)
class DistContext:
    """This process's `devices` and place. Every process must make the same calls, in order."""

    devices: "Sequence[device]"
    rank: int = 0
    world_size: int = 1

    @property
    def is_main(self) -> bool:
        """Whether this is the main process, which alone writes files."""
        return self.rank == 0

    def barrier(self) -> None:
        """Return once every process has come this far."""
        self.all_sum([0])

    def all_sum(self, values: list[float]) -> list[float]:
        """Return the sum of each value over the processes."""
        return self._reduced(values, "SUM")

    def all_reduce(self, tensor: "Tensor") -> "Tensor":
        """Sum a tensor over the processes in place, on its device, and return it."""
        if self.world_size > 1:
            _torch().distributed.all_reduce(tensor)
        return tensor

    def all_max(self, value: float) -> float:
        """Return the largest of the processes' values, so that all decide alike."""
        return self._reduced([value], "MAX")[0]

    def all_gather(self, item: Item) -> list[Item]:
        """Return every process's item, by rank."""
        items: list[Any] = [item] * self.world_size
        if self.world_size > 1:
            _torch().distributed.all_gather_object(items, item)
        return items

    def broadcast(self, make: Callable[[], Result]) -> Result:
        """Call `make` in the main process, and return its result in every process."""
        box: list[Any] = [make() if self.is_main else None]
        if self.world_size > 1:
            _torch().distributed.broadcast_object_list(box)
        return box[0]

    def broadcast_tensors(self, tensors: "list[Tensor]") -> None:
        """Overwrite tensors with the main process's."""
        if self.world_size > 1:
            for tensor in tensors:
                _torch().distributed.broadcast(tensor, 0)

    def map(self, function: Callable[[Item], Result], items: list[Item]) -> list[Result]:
        """Return the function's result for each item. The processes share the work."""
        parts = self.all_gather(list(map(function, items[self.rank :: self.world_size])))
        places = (divmod(number, self.world_size) for number in range(len(items)))
        return [parts[rank][turn] for turn, rank in places]

    def _reduced(self, values: list[float], operation: str) -> list[float]:
        if self.world_size == 1:
            return values
        tensor = _torch().tensor(values, dtype=_torch().float64)
        _torch().distributed.all_reduce(tensor, getattr(_torch().distributed.ReduceOp, operation))
        return tensor.tolist()
