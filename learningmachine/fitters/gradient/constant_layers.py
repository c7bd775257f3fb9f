"""The layers of a network whose output never changes, and so is computed once."""

import functools

import torch

from learningmachine.data.arrays import Arrays, Column, Ragged
from learningmachine.dataset.dataset import Dataset
from learningmachine.fitters.precomputation import precompute
from learningmachine.layers.value import Value
from learningmachine.model.plan import Node
from learningmachine.network.network import Network, to_arrays, to_tensors

_NOISE_ROWS = 257


def constant_nodes(network: Network) -> list[Node]:
    """Return the layers that read data and do not learn."""
    return [n for n in network.nodes if n.signature.reads_data and network.layer(n.owner).constant]


def precompute_constant_layers(network: Network, dataset: Dataset) -> None:
    """Have the sets give each constant layer's output in place of its input."""
    for node in constant_nodes(network):
        weights = to_arrays(network.layer(node.owner).state_dict())
        precompute(dataset, node, weights, functools.partial(output_of, network, node))


@torch.inference_mode()
def output_of(network: Network, node: Node, arrays: Arrays) -> Column:
    """Return a constant layer's output for a batch's arrays."""
    value = network.read(node.owner, to_tensors({node.id: arrays}, network.device)[node.id])
    column = value.values.numpy(force=True)
    if value.padding_mask is None:
        return column
    return Ragged.from_padded(column, value.mask.sum(1).numpy(force=True))


def stub(network: Network, node: Node) -> None:
    """Have a constant layer look noise up, at about the cost of its precomputed output."""
    layer, device = network.layer(node.owner), network.device
    noise = torch.randn(_NOISE_ROWS, layer.output.width, device=device)

    def forward(mask: torch.Tensor, **_: torch.Tensor) -> Value:
        values = noise[torch.arange(mask.numel(), device=device).view_as(mask) % _NOISE_ROWS]
        return Value(values, mask) if layer.output.axes else Value(values[:, 0])

    layer.forward = forward
    network.frozen.pop(node.owner, None)
