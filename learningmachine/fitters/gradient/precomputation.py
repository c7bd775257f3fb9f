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
from learningmachine.data.examples import Examples, Name, Part, evaluation_order, write_columns
from learningmachine.dataset.dataset import Dataset
from learningmachine.dataset.encoded_rows import EncodedRows
from learningmachine.dataset.encoder_cache import EncoderCache
from learningmachine.layers.layer import Layer
from learningmachine.layers.value import Value
from learningmachine.model.model import Model
from learningmachine.model.plan import Node
from learningmachine.model.processor import Chunk
from learningmachine.network.network import COMPUTED, Network, to_tensors
from learningmachine.network.predictor import TorchPredictor
from learningmachine.storage.cache import cached

log = logging.getLogger(__name__)

_EXAMPLES_AT_ONCE = 1024
_NOISE_ROWS = 257


def precompute(network: Network, dataset: Dataset) -> None:
    """Have the sets give each constant layer's output in place of its input."""
    for node in constant_nodes(network):
        if encoders := dataset.setup.encoders:
            encoders.layers[node.owner] = network.layer(node.owner)
            encoders.tokenizers = dataset.processor.tokenizers
        weights, part = hashlib.sha256(), Part("inputs", node.id)
        for tensor in network.layer(node.owner).state_dict().values():
            weights.update(tensor.numpy(force=True).tobytes())
        # By what the layer is given, so that models which differ in other layers share the entry.
        key = [weights.hexdigest(), node.options, [rows.digest_of(part) for rows in dataset.sets]]
        build = functools.partial(_build, network, node, dataset)
        dataset.entries.append(cached(dataset.cache, key, build))
        for number, stored in enumerate(dataset.sets):
            stored.replace(part, dataset.entries[-1] / str(number), _collate)


def precompute_chunk(model: Model, chunk: Chunk, encoders: EncoderCache) -> Chunk:
    """Return rows to predict, with each constant layer's output in place of its input."""
    assert isinstance(model.predictor, TorchPredictor)
    network, examples = model.predictor.network, chunk.examples
    for node in constant_nodes(network):
        part, outputs = Part("inputs", node.id), _outputs(network, node, examples, encoders)
        examples = examples.with_part(part, {COMPUTED: outputs}, _collate)
    return chunk._replace(examples=examples)


def constant_nodes(network: Network) -> list[Node]:
    """Those whose output is computed once."""
    return [n for n in network.nodes if n.signature.reads_data and network.layer(n.owner).constant]


@torch.inference_mode()
def output_of(
    network: Network, node: Node, stored: EncodedRows | Examples, indices: Array
) -> Column:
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


def _build(network: Network, node: Node, dataset: Dataset, folder: Path) -> None:
    """Write a constant layer's output for each set into a folder of the cache."""
    log.info("The layer %s is frozen, so its output is computed once.", node.id)

    def chunks(stored: EncodedRows) -> Iterator[dict[Name, Column]]:
        for start in range(0, len(stored.sizes), _EXAMPLES_AT_ONCE):
            stop = min(start + _EXAMPLES_AT_ONCE, len(stored.sizes))
            examples = stored.take(np.arange(start, stop))
            yield {
                (COMPUTED,): _outputs(network, node, examples, dataset.setup.encoders, bar.update)
            }

    with progress_bar(
        total=sum(len(stored.sizes) for stored in dataset.sets), unit="example"
    ) as bar:
        for number, stored in enumerate(dataset.sets):
            (folder / str(number)).mkdir()
            write_columns(folder / str(number), chunks(stored))


def _outputs(
    network: Network,
    node: Node,
    examples: Examples,
    encoders: EncoderCache | None,
    count: Callable[[int], Any] = int,
) -> Column:
    """Return a constant layer's output for each example. `encoders` may know some vectors."""

    def encode(new: Examples) -> Column:
        batches, parts = list(evaluation_order(new.sizes)), []
        for indices in batches:
            parts.append({COMPUTED: output_of(network, node, new, indices)})
            count(len(indices))
        return concatenate(parts)[COMPUTED][np.argsort(np.concatenate(batches))]

    if encoders and not network.layer(node.owner).output.axes:
        return encoders.vectors(Part("inputs", node.id), examples, encode)
    return encode(examples)


def _collate(columns: Columns) -> Arrays:
    column = columns[COMPUTED]
    if isinstance(column, Ragged):
        return {COMPUTED: column.padded(), "mask": column.mask()}
    return columns
