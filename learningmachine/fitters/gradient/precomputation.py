"""Compute the output of a frozen encoder once, and keep it in the cache."""

import functools
import hashlib
import logging
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

from learningmachine.console import progress_bar
from learningmachine.data.arrays import Array, Arrays, Column, Columns, Ragged, concatenate
from learningmachine.data.examples import Name, Part, evaluation_order, write_columns
from learningmachine.dataset.dataset import Dataset
from learningmachine.dataset.encoded_rows import EncodedRows
from learningmachine.layers.layer import Layer
from learningmachine.layers.value import Value
from learningmachine.model.plan import Node
from learningmachine.network.network import COMPUTED, Network, to_tensors
from learningmachine.storage.cache import cached

log = logging.getLogger(__name__)

_EXAMPLES_AT_ONCE = 1024
_NOISE_ROWS = 257


def precompute(network: Network, data: Dataset) -> None:
    """Have the sets give each constant layer's output in place of its input."""
    for node in constant_nodes(network):
        weights, part = hashlib.sha256(), Part("inputs", node.id)
        for tensor in network.layer(node.owner).state_dict().values():
            weights.update(tensor.numpy(force=True).tobytes())
        # By what the layer is given, so that models which differ in other layers share the entry.
        key = [weights.hexdigest(), node.options, [own.digest_of(part) for own in data.sets]]
        build = functools.partial(_build, network, node, data.sets)
        data.entries.append(cached(data.entries[0].parent, key, build))
        for number, stored in enumerate(data.sets):
            stored.replace(part, data.entries[-1] / str(number), _collate)


def constant_nodes(network: Network) -> list[Node]:
    """Those whose output is computed once."""
    return [n for n in network.nodes if n.signature.reads_data and network.layer(n.owner).constant]


@torch.inference_mode()
def output_of(network: Network, node: Node, stored: EncodedRows, indices: Array) -> Column:
    """A constant layer's output for some examples."""
    inputs = to_tensors(stored.batch(indices).inputs, network.device)[node.id]
    value = network.layer(node.owner)(**inputs)
    column = value.values.numpy(force=True)
    if value.padding_mask is None:
        return column
    return Ragged.from_padded(column, value.mask.sum(1).numpy(force=True))


def stub(layer: Layer, device: torch.device) -> None:
    """Have a constant layer look noise up, at about the cost of its precomputed output."""
    noise = torch.randn(_NOISE_ROWS, layer.output.width, device=device)

    def forward(mask: torch.Tensor, **_: torch.Tensor) -> Value:
        values = noise[torch.arange(mask.numel(), device=device).view_as(mask) % _NOISE_ROWS]
        return Value(values, mask) if layer.output.axes else Value(values[:, 0])

    layer.forward = forward


def _build(network: Network, node: Node, sets: list[EncodedRows], folder: Path) -> None:
    log.info("The layer %s is frozen, so its output is computed once.", node.id)
    total = sum(len(stored.sizes) for stored in sets)
    with progress_bar(total=total, unit="example") as bar:
        for number, stored in enumerate(sets):
            (folder / str(number)).mkdir()
            write_columns(folder / str(number), _outputs(network, node, stored, bar.update))


def _outputs(
    network: Network, node: Node, stored: EncodedRows, count: Callable[[int], Any]
) -> Iterator[dict[Name, Column]]:
    for start in range(0, len(stored.sizes), _EXAMPLES_AT_ONCE):
        batches = list(evaluation_order(stored.sizes[start : start + _EXAMPLES_AT_ONCE]))
        parts = []
        for indices in batches:
            parts.append({COMPUTED: output_of(network, node, stored, indices + start)})
            count(len(indices))
        yield {(COMPUTED,): concatenate(parts)[COMPUTED][np.argsort(np.concatenate(batches))]}


def _collate(columns: Columns) -> Arrays:
    column = columns[COMPUTED]
    return (
        {COMPUTED: column.padded(), "mask": column.mask()}
        if isinstance(column, Ragged)
        else columns
    )
