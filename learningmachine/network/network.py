"""The torch module of a plan."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import nn

from learningmachine.data.arrays import Arrays
from learningmachine.errors import UserError, located, quoted
from learningmachine.layers.blocks import widest_float
from learningmachine.layers.heads.head import Head, Tensors
from learningmachine.layers.specs import Axis, Input, Spec, Vector, input_kind
from learningmachine.layers.value import Value
from learningmachine.pipeline.plan import Node, Plan
from learningmachine.pipeline.processor import EMBEDDING, Processor, context_of, counterpart_of
from learningmachine.registry import LAYERS

COMPUTED = "computed"
"""Among the inputs of a layer that reads data: its output, if that is known already."""
_SPARSE = ("TfIdf", "OneHot")
_COPIES_OF_A_TRAINED_WEIGHT = 4  # itself, its gradient and Adam's two moments


class Network(nn.Module):
    """Runs the layers from the top down, and gives each target's outputs."""

    def __init__(self, plan: Plan, processor: Processor) -> None:
        """Build each layer from the shapes of those before it."""
        super().__init__()
        self.layers = nn.Module()
        self.nodes: list[Node] = []
        self.outline: list[dict[str, Any]] = []
        """Each layer's id, kind, inputs, shape and parameters, for `check` and the report."""
        self.amp_dtypes: dict[str, torch.dtype] = {}
        """The layers that train in mixed precision. They pass float32 on."""
        specs: dict[str, Spec | Input] = {}
        passed_over: dict[str, str] = {}
        for node in plan.nodes:
            node = replace(node, inputs=[passed_over.get(name, name) for name in node.inputs])
            if node.if_needed and isinstance(specs[node.inputs[0]], Vector):
                passed_over[node.id] = node.inputs[0]
                continue
            given = [specs.get(name) or _input(name, node, processor) for name in node.inputs]
            module = self._build(node, given, processor)
            if not node.signature.is_head:
                specs[node.id] = module.output
            self.nodes.append(node)
            self.outline.append(_outline(node, module, processor))
        self._heads = {node.target: node.id for node in self.nodes if node.signature.is_head}
        self._embedding = _embedding_among(self.nodes, specs)
        self._teacher = plan.config.training.teacher

    def _build(self, node: Node, specs: list[Spec | Input], processor: Processor) -> Any:
        with located(node.where("input") if node.entry.input else node.where()):
            node.signature.check(node.layer, node.inputs, list(map(type, specs)))
        arguments = [processor.problems[node.target], *specs] if node.target else specs
        # A reused layer is built only to learn what it gives.
        device = torch.device("meta") if node.owner != node.id else torch.empty(0).device
        with located(node.where()):
            with located(node.layer), device:
                module = LAYERS[node.layer](*arguments, **node.options)
            if node.owner == node.id:
                # Ids are the user's, and `add_module` refuses such names as "training" and "type".
                self.layers._modules[node.id] = module
            elif _shapes(module) != _shapes(self.layer(node.owner)):
                raise UserError(
                    f"{quoted(node.entry.reuse)} was built for inputs of another width, so its"
                    " weights do not fit. Give both inputs the same width, or use a new layer."
                )
        return module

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
        return next(self.parameters(), torch.empty(0)).device

    def forward(
        self, inputs: Mapping[str, Tensors], labels: Mapping[str, Tensors] | None = None
    ) -> dict[str, Tensors]:
        """With labels, a target's outputs also hold each example's `loss` and `loss_weight`.

        In training, a head with counterparts gets its loss from `Parallel`, which has those of all
        devices. Outside training, any vector of the whole text comes under `EMBEDDING`.
        """
        outputs = self._outputs(inputs)
        for target, given in (labels or {}).items():
            roles = self.head(target).counterparts if self.training else ()
            for role in roles:
                readers = (node.id for node in self.nodes if node.signature.reads_data)
                theirs = self._outputs({n: inputs[counterpart_of(n, role)] for n in readers})
                outputs[target] |= {f"{role}.{key}": t for key, t in theirs[target].items()}
            if not roles:
                outputs[target] |= self.losses(target, outputs[target], given)
        return outputs

    def losses(self, target: str, outputs: Tensors, labels: Tensors) -> Tensors:
        """Return each example's weighted `loss`, its `loss_weight`, and what else the head adds."""
        head = self.head(target)
        found = head.loss(outputs, labels)
        loss = found["loss"]
        if self._teacher and "soft" in labels:
            soft, temperature = labels["soft"], self._teacher.temperature
            distilled = head.distill_loss(outputs | found, soft, temperature)
            loss = loss.lerp(distilled, self._teacher.weight)
        return found | {"loss": loss * labels["weight"], "loss_weight": head.weights(labels)}

    def _outputs(self, inputs: Mapping[str, Tensors]) -> dict[str, Tensors]:
        values: dict[str, Value] = {}
        outputs: dict[str, Tensors] = {}
        for node in self.nodes:
            if node.signature.reads_data:
                own = inputs[node.id]
                values[node.id] = (
                    Value(own[COMPUTED], own.get("mask"))
                    if COMPUTED in own
                    else self._run(node.owner, **own)
                )
            elif node.target and node.signature.is_head:
                context = inputs.get(context_of(node.target), {})
                outputs[node.target] = self.layer(node.id)(*map(values.get, node.inputs), **context)
            else:
                values[node.id] = self._run(node.owner, *map(values.get, node.inputs))
        if self._embedding and not self.training:
            outputs[EMBEDDING] = {"vector": values[self._embedding].values}
        return outputs

    def _run(self, name: str, /, *values: Value | None, **arrays: torch.Tensor) -> Value:
        if not (self.training and name in self.amp_dtypes):
            return self.layer(name)(*values, **arrays)
        first = values[0].stored if values and values[0] else next(iter(arrays.values()))
        with torch.autocast(first.device.type, self.amp_dtypes[name]):
            return self.layer(name)(*values, **arrays).mapped(torch.Tensor.float)

    def require_memory_to_train(self) -> None:
        """Refuse more parameters than this machine can train."""
        sizes = [layer["parameters"] for layer in self.outline]
        needed = sum(
            p.nbytes * (_COPIES_OF_A_TRAINED_WEIGHT if p.requires_grad else 1)
            for p in self.parameters()
        )
        if not hasattr(os, "sysconf"):
            return
        if needed > (memory := os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")):
            raise UserError(
                f"{self.nodes[sizes.index(max(sizes))].where()}: training {sum(sizes):,} parameters"
                f" takes {needed / 1e9:,.0f} GB, and the limit is this machine's"
                f" {memory / 1e9:,.0f} GB. Make this layer smaller."
            )


def check_shapes(plan: Plan, unfitted: Processor) -> Plan:
    """Build the layers without weights, so that a misfit shows before any data is read.

    The plan that is returned has lost the Pool that it does not need, and spells its config out.
    """
    with torch.device("meta"):
        network = Network(plan, unfitted)
    network.require_memory_to_train()
    return plan.with_nodes(network.nodes)


def to_tensors(arrays: Mapping[str, Arrays], device: torch.device) -> dict[str, Tensors]:
    """Put a batch's inputs or labels on a device."""
    return {
        name: {key: _moved(torch.from_numpy(array), device) for key, array in part.items()}
        for name, part in arrays.items()
    }


def to_arrays(tensors: Tensors) -> Arrays:
    """Bring a head's outputs back."""
    return {key: tensor.numpy(force=True) for key, tensor in tensors.items()}


def _moved(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """From pinned memory the copy waits its turn on the GPU, while the next batch is made."""
    if device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device, widest_float(device) if tensor.dtype == torch.float64 else None)


def _input(name: str, reader: Node, processor: Processor) -> Input:
    cfg = processor.inputs[name]
    leader = cfg.aligned_with or name
    axes = (Axis(leader, processor.inputs[leader].max_length),) if cfg.type == "text" else ()
    return input_kind(cfg)(name, axes, processor.featurizers[reader.owner])


def _embedding_among(nodes: list[Node], specs: Mapping[str, Spec | Input]) -> str | None:
    """The layer whose vector a head reads, or where that is sparse, the encoder within it."""
    sparse: set[str] = set()
    for node in nodes:
        if node.layer in _SPARSE or (node.layer == "Concat" and sparse.intersection(node.inputs)):
            sparse.add(node.id)
    read = [node.inputs[0] for node in nodes if node.signature.is_head and not node.inputs[1:]]
    encoders = [node.id for node in nodes if node.layer == "Pretrained"]
    dense = (name for name in [*read, *encoders] if name not in sparse)
    return next((name for name in dense if isinstance(specs[name], Vector)), None)


def _shapes(module: nn.Module) -> list[torch.Size]:
    return [parameter.shape for parameter in module.parameters()]


def _outline(node: Node, module: Any, processor: Processor) -> dict[str, Any]:
    spec = Vector(0) if node.signature.is_head else module.output
    shape = " × ".join([*["tokens"] * len(spec.axes), f"{spec.width:,} features"])
    count = sum(p.numel() for p in module.parameters()) if node.owner == node.id else 0
    return processor.outline_of(node, shape, count)
