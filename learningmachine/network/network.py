"""The network that a config describes."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import nn

from learningmachine.data.arrays.ragged import Arrays
from learningmachine.errors import UserError
from learningmachine.layers.heads.head import Head, Tensors
from learningmachine.layers.value import Value
from learningmachine.network.wiring import Wiring
from learningmachine.pipeline.codec import Codec, context_of

COMPUTED = "computed"
"""Among the inputs of a layer that reads data: its output, if that is known already."""

_BYTES_PER_TRAINED_WEIGHT = 16  # the weight, its gradient and Adam's two moments


class Network(nn.Module):
    """Runs the layers from the top down, and gives each target's outputs."""

    def __init__(self, codec: Codec) -> None:
        super().__init__()
        wiring = Wiring(codec)
        self.nodes = list(wiring.nodes.values())
        self.layers = nn.Module()
        # Ids are the user's, and `add_module` refuses such names as "training" and "type".
        self.layers._modules.update(wiring.modules)
        self._teacher = codec.config.training.teacher
        self._heads = {node.target: node.id for node in self.nodes if node.target}
        self.narrowed: dict[str, torch.dtype] = {}
        """The layers that train in shorter numbers. They pass float32 on."""

    def layer(self, name: str) -> Any:
        """The module of a layer."""
        return self.layers._modules[name]

    def head(self, target: str) -> Head:
        """The head of a target."""
        return self.layer(self._heads[target])

    def named_weights(self) -> dict[str, nn.Parameter]:
        """The parameters, by names that start with their layer's id."""
        return dict(self.layers.named_parameters())

    @property
    def device(self) -> torch.device:
        """Where the weights are."""
        return next(self.parameters()).device

    def forward(
        self, inputs: Mapping[str, Tensors], labels: Mapping[str, Tensors] | None = None
    ) -> dict[str, Tensors]:
        """With labels, a target's outputs also hold each example's `loss` and `loss_weight`."""
        values: dict[str, Value] = {}
        outputs: dict[str, Tensors] = {}
        for node in self.nodes:
            if node.reads_data:
                own = inputs[node.id]
                values[node.id] = (
                    Value(own[COMPUTED], own.get("mask"))
                    if COMPUTED in own
                    else self._run(node.owner, **own)
                )
            elif node.target:
                context = inputs.get(context_of(node.target), {})
                outputs[node.target] = self.head(node.target)(
                    *map(values.get, node.inputs), **context
                )
            else:
                values[node.id] = self._run(node.owner, *map(values.get, node.inputs))
        for target, given in (labels or {}).items():
            head, own = self.head(target), outputs[target]
            own |= head.judge(own, given)
            if self._teacher and "soft" in given:
                imitation = head.imitate(own, given["soft"], self._teacher.temperature)
                own["loss"] = own["loss"].lerp(imitation, self._teacher.weight)
            own |= {"loss": own["loss"] * given["weight"], "loss_weight": head.weights(given)}
        return outputs

    def _run(self, name: str, /, *values: Value | None, **arrays: torch.Tensor) -> Value:
        if not (self.training and name in self.narrowed):
            return self.layer(name)(*values, **arrays)
        first = values[0].stored if values and values[0] else next(iter(arrays.values()))
        with torch.autocast(first.device.type, self.narrowed[name]):
            return self.layer(name)(*values, **arrays).mapped(torch.Tensor.float)


def check_wiring(codec: Codec) -> None:
    """Wire the network without its weights. The codec gets its views and the full architecture."""
    with torch.device("meta"):
        wiring = Wiring(codec)
    codec.config = replace(codec.config, architecture=list(wiring.entries.values()))
    sizes = {name: sum(p.numel() for p in m.parameters()) for name, m in wiring.modules.items()}
    needed = sum(sizes.values()) * _BYTES_PER_TRAINED_WEIGHT
    if hasattr(os, "sysconf") and needed > (memory := _memory()):
        largest = max(sizes, key=sizes.__getitem__)
        raise UserError(
            f"{codec.config.where('architecture', list(wiring.nodes).index(largest))}: training"
            f" {sum(sizes.values()):,} parameters takes {needed / 1e9:,.0f} GB, and the limit is"
            f" this machine's {memory / 1e9:,.0f} GB. Make this layer smaller."
        )


def _memory() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def to_tensors(arrays: Mapping[str, Arrays], device: torch.device) -> dict[str, Tensors]:
    """Put a batch's inputs or labels on a device."""
    return {
        name: {key: _moved(torch.from_numpy(array), device) for key, array in part.items()}
        for name, part in arrays.items()
    }


def _moved(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """From pinned memory the copy waits its turn on the GPU, while the next batch is made."""
    return (tensor.pin_memory() if device.type == "cuda" else tensor).to(device, non_blocking=True)


def to_arrays(tensors: Tensors) -> Arrays:
    """Bring a head's outputs back."""
    return {key: tensor.numpy(force=True) for key, tensor in tensors.items()}
