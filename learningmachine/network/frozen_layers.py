"""Give the frozen blocks of a plan's Pretrained layers to encoders. Torch is not imported."""

import functools
import json
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from learningmachine.config.config import Config
from learningmachine.data.arrays import Arrays
from learningmachine.data.text.subword_tokenizer import Description
from learningmachine.encoders.bert import Bert
from learningmachine.encoders.blocks import Blocks
from learningmachine.encoders.encoder import Encoder
from learningmachine.encoders.frozen_layer import FrozenLayer, weight_prefix
from learningmachine.encoders.precision import Precision, fastest_precision, has_cuda_driver
from learningmachine.encoders.published import published_weights
from learningmachine.errors import UserError, located
from learningmachine.model.plan import Node, Plan
from learningmachine.model.processor import Processor


def with_precisions(plan: Plan, processor: Processor) -> Plan:
    """Return the plan with each `precision: auto` settled, since it shapes the weights above it."""

    def settled(node: Node) -> Node:
        if node.layer != "Pretrained":
            return node
        config, precision = _description(node, processor)["config"], node.options["precision"]
        with located(node.where()), located(node.layer):
            is_frozen = _blocks(node, processor).precomputed > 0
            if precision == "auto":
                device = device_name(plan.config)
                is_frozen &= device == "cpu" or node.options["freeze"] is True
                precision = fastest_precision(config, device) if is_frozen else "float32"
            elif precision == "int8" and not Bert.of(config):
                raise UserError(
                    "only a BERT or a RoBERTa computes in `int8`. Write `precision: auto`."
                )
            elif precision != "float32" and not is_frozen:
                raise UserError(
                    "`precision` is for frozen blocks, and there are none to run apart. Write"
                    " `precision: auto`, or see `training.precision`."
                )
        return replace(node, options=node.options | {"precision": precision})

    nodes = tuple(map(settled, plan.nodes))
    return plan if nodes == plan.nodes else plan.with_nodes(nodes)


def device_name(config: Config | None) -> str:
    """Return the name of the first device that a config's model runs on."""
    name = config.training.device if config else "auto"
    if name == "cpu" or (name == "auto" and not has_cuda_driver()):
        return "cpu"
    from learningmachine.network.devices import select_devices  # this needs torch

    return str(select_devices(config, 1)[0])


def frozen_layers(
    nodes: Iterable[Node], processor: Processor, weights: Arrays, device: str
) -> dict[str, FrozenLayer]:
    """Return the frozen parts of a model's layers by their ids, with the model's `weights`."""
    layers = {}
    for node in _with_frozen_blocks(nodes, processor):
        prefix, depth = weight_prefix(node.id), _blocks(node, processor).precomputed
        arrays = {n.removeprefix(prefix): a for n, a in weights.items() if n.startswith(prefix)}
        description, precision = _description(node, processor), node.options["precision"]
        encoder = Encoder(description, arrays, depth, precision, device)
        layers[node.id] = _layer(node, processor, encoder)
    return layers


def published_layers(plan: Plan, processor: Processor) -> dict[str, FrozenLayer]:
    """Return the frozen parts of a plan's layers by their ids, with the published weights."""
    layers = {}
    for node in _with_frozen_blocks(plan.nodes, processor):
        model, depth = node.options["model"], _blocks(node, processor).precomputed
        settings = depth, node.options["precision"], device_name(plan.config)
        with located(node.where()):
            encoder = published_encoder(model, _description(node, processor), *settings)
        layers[node.id] = _layer(node, processor, encoder)
    return layers


def published_encoder(
    model: str | Path, description: Description, depth: int, precision: Precision, device: str
) -> Encoder:
    """Return an encoder with its published weights. The last one is kept in memory."""
    # A commit on the hub never changes, but a folder may.
    files = [] if description.get("commit") else sorted(Path(model).glob("*"))
    stamps = tuple((file, file.stat().st_size, file.stat().st_mtime_ns) for file in files)
    as_json = json.dumps(description | {"tokenizer": None})
    return _load_encoder(model, as_json, depth, precision, device, stamps)


@functools.lru_cache(maxsize=1)  # for folds, and for `label`, which fits after each answer
def _load_encoder(
    model: str | Path, as_json: str, depth: int, precision: Precision, device: str, _stamps: object
) -> Encoder:
    description = json.loads(as_json)
    return Encoder(
        description, published_weights(model, description, depth), depth, precision, device
    )


def _with_frozen_blocks(nodes: Iterable[Node], processor: Processor) -> list[Node]:
    owners = (node for node in nodes if node.layer == "Pretrained" and node.owner == node.id)
    return [node for node in owners if _blocks(node, processor).precomputed]


def _layer(node: Node, processor: Processor, encoder: Encoder) -> FrozenLayer:
    subwords: Any = processor.featurizers[node.id]
    return FrozenLayer(encoder, subwords, node.options)


def _description(node: Node, processor: Processor) -> Description:
    return processor.featurizers[node.owner].state


def _blocks(node: Node, processor: Processor) -> Blocks:
    return Blocks.of(_description(node, processor), node.options["blocks"], node.options["freeze"])
