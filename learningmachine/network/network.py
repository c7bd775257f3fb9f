"""The torch module that runs a plan's layers."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch
from torch import nn

from learningmachine.data.arrays import Arrays
from learningmachine.encoders.frozen_layer import COMPUTED, FrozenLayer
from learningmachine.errors import UserError, located, quoted
from learningmachine.layers.blocks import widest_float
from learningmachine.layers.heads.head import Head, Tensors
from learningmachine.layers.specs import Axis, Input, Spec, Vector, input_kind
from learningmachine.layers.value import Value
from learningmachine.model.plan import Node, Plan
from learningmachine.model.processor import EMBEDDING, Processor, context_of, counterpart_of
from learningmachine.network.frozen_layers import frozen_layers
from learningmachine.registry import LAYERS

_SPARSE_LAYERS = ("TfIdf", "OneHot")
_COPIES_OF_A_TRAINED_WEIGHT = 4  # itself, its gradient and Adam's two moments


class Network(nn.Module):
    """The layers of a plan, which run from the top down and give each target's outputs."""

    def __init__(self, plan: Plan, processor: Processor) -> None:
        """Build each layer from the shapes of those before it."""
        super().__init__()
        self.layers = nn.Module()
        self._processor = processor
        self.frozen: dict[str, FrozenLayer] = {}
        """What runs the frozen blocks of each Pretrained layer, in place of its torch module."""
        self.nodes: list[Node] = []
        self.outline: list[dict[str, Any]] = []
        """Each layer's id, kind, inputs, shape and parameters, for `check` and the report."""
        self.amp_dtypes: dict[str, torch.dtype] = {}
        """The layers that train in mixed precision. They pass float32 on."""
        specs: dict[str, Spec | Input] = {}
        skipped: dict[str, str] = {}
        for node in plan.nodes:
            node = replace(node, inputs=[skipped.get(name, name) for name in node.inputs])
            if node.if_needed and isinstance(specs[node.inputs[0]], Vector):
                skipped[node.id] = node.inputs[0]
                continue
            input_specs = [specs.get(n) or _input_spec(n, node, processor) for n in node.inputs]
            module = self._build_layer(node, input_specs, processor)
            if not node.signature.is_head:
                specs[node.id] = module.output
            self.nodes.append(node)
            self.outline.append(_describe_layer(node, module, processor))
        self._heads = {node.target: node.id for node in self.nodes if node.signature.is_head}
        self._embedding = _find_embedding_layer(self.nodes, specs)
        self._teacher = plan.config.training.teacher

    def _build_layer(self, node: Node, specs: list[Spec | Input], processor: Processor) -> Any:
        with located(node.where("input") if node.entry.input else node.where()):
            node.signature.check(node.layer, node.inputs, list(map(type, specs)))
        arguments = [processor.problems[node.target], *specs] if node.target else specs
        # A reused layer is built only to learn the shape of its output.
        device = torch.device("meta") if node.owner != node.id else torch.empty(0).device
        with located(node.where()):
            with located(node.layer), device:
                module = LAYERS[node.layer](*arguments, **node.options)
            if node.owner == node.id:
                # Ids are the user's, and `add_module` refuses such names as "training" and "type".
                self.layers._modules[node.id] = module
            elif _parameter_shapes(module) != _parameter_shapes(self.layer(node.owner)):
                raise UserError(
                    f"{quoted(node.entry.reuse)} was built for inputs of another width, so its"
                    " weights do not fit. Give both inputs the same width, or use a new layer."
                )
        return module

    def layer(self, name: str) -> Any:
        """Return the module of the layer with this id."""
        return self.layers._modules[name]

    def head(self, target: str) -> Head:
        """Return the head of a target."""
        return self.layer(self._heads[target])

    def named_weights(self) -> dict[str, nn.Parameter]:
        """Return the parameters, under names that start with their layer's id."""
        return dict(self.layers.named_parameters())

    def trainable_weights(self) -> dict[str, nn.Parameter]:
        """Return those of `named_weights` that are not frozen."""
        return {name: p for name, p in self.named_weights().items() if p.requires_grad}

    @property
    def device(self) -> torch.device:
        """The device that holds the weights."""
        return next(self.parameters(), torch.empty(0)).device

    def forward(
        self, inputs: Mapping[str, Tensors], labels: Mapping[str, Tensors] | None = None
    ) -> dict[str, Tensors]:
        """Return each target's outputs. With labels, add each example's `loss` and `loss_weight`.

        In training, a head with counterparts gets its loss from `Parallel`, which gathers them from
        all devices. Outside training, `EMBEDDING` holds the text's vector, if the network has one.
        """
        outputs = self._run_graph(inputs)
        for target, target_labels in (labels or {}).items():
            roles = self.head(target).counterparts if self.training else ()
            for role in roles:
                readers = (node.id for node in self.nodes if node.signature.reads_data)
                counterpart = self._run_graph({n: inputs[counterpart_of(n, role)] for n in readers})
                outputs[target] |= {f"{role}.{key}": t for key, t in counterpart[target].items()}
            if not roles:
                outputs[target] |= self.losses(target, outputs[target], target_labels)
        return outputs

    def losses(self, target: str, outputs: Tensors, labels: Tensors) -> Tensors:
        """Return each example's weighted `loss`, its `loss_weight`, and what else the head adds."""
        head = self.head(target)
        results = head.loss(outputs, labels)
        loss = results["loss"]
        if self._teacher and "soft" in labels:
            soft, temperature = labels["soft"], self._teacher.temperature
            distilled = head.distill_loss(outputs | results, soft, temperature)
            loss = loss.lerp(distilled, self._teacher.weight)
        return results | {"loss": loss * labels["weight"], "loss_weight": head.weights(labels)}

    def _run_graph(self, inputs: Mapping[str, Tensors]) -> dict[str, Tensors]:
        values: dict[str, Value] = {}
        outputs: dict[str, Tensors] = {}
        for node in self.nodes:
            if node.signature.reads_data:
                values[node.id] = self.read(node.owner, inputs[node.id])
            elif node.target and node.signature.is_head:
                context = inputs.get(context_of(node.target), {})
                outputs[node.target] = self.layer(node.id)(*map(values.get, node.inputs), **context)
            else:
                values[node.id] = self._run_layer(node.owner, *map(values.get, node.inputs))
        if self._embedding and not self.training:
            outputs[EMBEDDING] = {"vector": values[self._embedding].values}
        return outputs

    def read(self, name: str, arrays: Tensors) -> Value:
        """Return the output of a layer that reads data. The arrays may hold that output already."""
        if COMPUTED not in arrays and (frozen := self.frozen.get(name)):
            arrays = (
                arrays | to_tensors({name: frozen(to_arrays(arrays))}, arrays["ids"].device)[name]
            )
        if COMPUTED in arrays:
            return Value(arrays[COMPUTED], arrays["mask"] if self.layer(name).output.axes else None)
        return self._run_layer(name, **arrays)

    def hand_over_frozen_blocks(self) -> None:
        """Have encoders run the frozen blocks, with the weights that those have now."""
        encoders = [node for node in self.nodes if node.layer == "Pretrained"]
        encoders = [node for node in encoders if node.options["freeze"] is not False]
        if self.device.type != "cpu":  # there, copying each step's states costs more than it saves
            encoders = [
                node
                for node in encoders
                if node.options["freeze"] is True or node.options["precision"] == "int8"
            ]
        weights = {
            f"layers.{node.id}.{name}": tensor.numpy(force=True)
            for node in encoders
            if node.owner == node.id
            for name, tensor in self.layer(node.id).state_dict().items()
        }
        self.frozen = frozen_layers(encoders, self._processor, weights, str(self.device))

    @contextmanager
    def all_in_torch(self) -> Iterator[None]:
        """Keep the encoders from running the frozen blocks, so that the block can trace them."""
        frozen, self.frozen = self.frozen, {}
        try:
            yield
        finally:
            self.frozen = frozen

    def _run_layer(self, name: str, /, *values: Value | None, **arrays: torch.Tensor) -> Value:
        if not (self.training and name in self.amp_dtypes):
            return self.layer(name)(*values, **arrays)
        first = values[0].stored if values and values[0] else next(iter(arrays.values()))
        with torch.autocast(first.device.type, self.amp_dtypes[name]):
            return self.layer(name)(*values, **arrays).mapped(torch.Tensor.float)

    def require_memory_to_train(self) -> None:
        """Refuse more parameters than this machine can train."""
        if not hasattr(os, "sysconf"):
            return
        sizes = [layer["parameters"] for layer in self.outline]
        needed = sum(
            p.nbytes * (_COPIES_OF_A_TRAINED_WEIGHT if p.requires_grad else 1)
            for p in self.parameters()
        )
        memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        if needed > memory:
            raise UserError(
                f"{self.nodes[sizes.index(max(sizes))].where()}: training {sum(sizes):,} parameters"
                f" takes {needed / 1e9:,.0f} GB, and the limit is this machine's"
                f" {memory / 1e9:,.0f} GB. Make this layer smaller."
            )


def check_shapes(plan: Plan, unfitted: Processor) -> Plan:
    """Build the layers without weights, so that a misfit shows before any data is read.

    Return the plan without any automatic Pool that proved needless, and with its config spelt out.
    """
    with torch.device("meta"):
        network = Network(plan, unfitted)
    network.require_memory_to_train()
    return plan.with_nodes(network.nodes)


def to_tensors(arrays: Mapping[str, Arrays], device: torch.device) -> dict[str, Tensors]:
    """Convert a batch's inputs or labels to tensors on a device."""
    return {
        name: {key: _to_device(torch.from_numpy(array), device) for key, array in part.items()}
        for name, part in arrays.items()
    }


def to_arrays(tensors: Tensors) -> Arrays:
    """Convert tensors to NumPy arrays on the CPU."""
    return {key: tensor.numpy(force=True) for key, tensor in tensors.items()}


def _to_device(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Copy a tensor to a device. Pinned memory lets a CUDA copy overlap with the next batch."""
    if device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device, widest_float(device) if tensor.dtype == torch.float64 else None)


def _input_spec(name: str, reader: Node, processor: Processor) -> Input:
    cfg = processor.inputs[name]
    leader = cfg.aligned_with or name
    axes = (Axis(leader, processor.inputs[leader].max_length),) if cfg.type == "text" else ()
    return input_kind(cfg)(name, axes, processor.featurizers[reader.owner])


def _find_embedding_layer(nodes: list[Node], specs: Mapping[str, Spec | Input]) -> str | None:
    """Return the id of the layer that embeds a text: a head's dense input, or else an encoder."""
    sparse: set[str] = set()
    for node in nodes:
        if node.layer in _SPARSE_LAYERS or (node.layer == "Concat" and sparse & set(node.inputs)):
            sparse.add(node.id)
    head_inputs = [n.inputs[0] for n in nodes if n.signature.is_head and len(n.inputs) == 1]
    encoders = [node.id for node in nodes if node.layer == "Pretrained"]
    dense = (name for name in [*head_inputs, *encoders] if name not in sparse)
    return next((name for name in dense if isinstance(specs[name], Vector)), None)


def _parameter_shapes(module: nn.Module) -> list[torch.Size]:
    return [parameter.shape for parameter in module.parameters()]


def _describe_layer(node: Node, module: Any, processor: Processor) -> dict[str, Any]:
    spec = Vector(0) if node.signature.is_head else module.output
    shape = " × ".join([*["tokens"] * len(spec.axes), f"{spec.width:,} features"])
    count = sum(p.numel() for p in module.parameters()) if node.owner == node.id else 0
    return processor.describe_layer(node, shape, count)
