"""The network under DDP or DataParallel."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from learningmachine.data.examples import Batch
from learningmachine.fitters.gradient.distributed import DistContext
from learningmachine.layers.heads.head import CANDIDATES, Tensors
from learningmachine.network.network import Network, to_tensors

Outputs = dict[str, Tensors]
Placed = list[tuple[dict[str, Tensors], dict[str, Tensors]]]


class EachBatch(nn.Module):
    """Runs the network on the inputs and labels of each batch in a list."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, batches: Placed) -> list[Outputs]:
        return [self.network(inputs, labels) for inputs, labels in batches]


class BatchPerDevice(nn.DataParallel[EachBatch]):
    """A DataParallel that gives each device a whole batch.

    Torch would cut and join tensors along their first axis, which a batch's do not share.
    """

    def __init__(self, module: EachBatch, devices: Sequence[torch.device]) -> None:
        if devices[0].type == "cuda":
            super().__init__(module, devices)
        else:  # as torch sets it up with no GPU: the batches pass straight through
            nn.Module.__init__(self)
            self.module, self.device_ids = module, []

    def scatter(self, inputs: Any, kwargs: Any, device_ids: Sequence[Any]) -> Any:
        return [([batch],) for batch in inputs[0]], [{} for _ in inputs[0]]

    def gather(self, outputs: Any, output_device: Any) -> list[Outputs]:
        def moved(tensors: Tensors) -> Tensors:
            return {key: tensor.to(output_device) for key, tensor in tensors.items()}

        return [{name: moved(part) for name, part in output.items()} for (output,) in outputs]


class _AllRows(torch.autograd.Function):
    """Gathers the rows of every process's tensor, and gives each its rows' gradients back."""

    @staticmethod
    def forward(context: Any, rows: Tensor, dist: DistContext) -> Tensor:
        counts = dist.all_gather(len(rows))
        start = sum(counts[: dist.rank])
        context.dist, context.place = dist, slice(start, start + len(rows))
        whole = rows.new_zeros(sum(counts), *rows.shape[1:])
        whole[context.place] = rows
        return dist.all_reduce(whole)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        summed = context.dist.all_reduce(gradients[0].clone(memory_format=torch.contiguous_format))
        return summed[context.place], None


class Parallel:
    """The network, under the wrapper that its devices need."""

    def __init__(self, network: Network, dist: DistContext) -> None:
        self._network, self._dist, each = network, dist, EachBatch(network)
        self._module: nn.Module = each
        if dist.world_size > 1:
            # A plugin may leave parameters unused, and torch warns unless it finds one.
            each.register_parameter("unused", nn.Parameter(torch.zeros(1, device=dist.devices[0])))
            self._module = DistributedDataParallel(each, find_unused_parameters=True)
            self._module.broadcast_buffers = False  # the few that change are shared when needed
        elif len(dist.devices) > 1:
            self._module = BatchPerDevice(each, dist.devices)

    def __call__(self, batches: list[Batch]) -> list[Outputs]:
        """Run each batch on its device, and return the outputs."""
        pairs = zip(batches, self._dist.devices, strict=False)
        placed = [(to_tensors(b.inputs, d), to_tensors(b.labels, d)) for b, d in pairs]
        outputs: list[Outputs] = self._module(placed)
        for target in batches[0].labels:
            if self._network.head(target).counterparts:
                self._add_contrastive_losses(target, batches, [o[target] for o in outputs])
        return outputs

    def _add_contrastive_losses(
        self, target: str, batches: list[Batch], outputs: list[Tensors]
    ) -> None:
        """Score each batch against the counterparts of all devices, as one device would."""
        labels = [to_tensors(batch.labels, self._dist.devices[0])[target] for batch in batches]
        vectors, ids = [], []
        for batch, output, label in zip(batches, outputs, labels, strict=True):
            for role in self._network.head(target).counterparts:
                vectors.append(output[f"{role}.vector"][: batch.size])  # none, if it is weightless
                ids.append(label[role][: batch.size])
        all_vectors = {CANDIDATES: self._all_rows(vectors)}
        all_ids = {CANDIDATES: self._all_rows(ids)}
        for output, label in zip(outputs, labels, strict=True):
            output |= self._network.losses(target, output | all_vectors, label | all_ids)

    def _all_rows(self, parts: list[torch.Tensor]) -> torch.Tensor:
        return _AllRows.apply(torch.cat(parts), self._dist)  # type: ignore[no-untyped-call]

    def no_sync(self, wanted: bool) -> AbstractContextManager[None]:
        """Return a context that, if `wanted`, puts off DDP's sharing of gradients."""
        if isinstance(self._module, DistributedDataParallel) and wanted:
            return self._module.no_sync()
        return nullcontext()
