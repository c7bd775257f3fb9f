"""Build the layers of an architecture in order, and check every wire."""

import functools
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import nn

from learningmachine.config.sections import LayerEntry
from learningmachine.errors import UserError, listed, located, quoted, suggest
from learningmachine.layers.heads.head import Head
from learningmachine.layers.layer import Component
from learningmachine.layers.sockets import Sockets
from learningmachine.layers.specs import Axis, Category, Input, Number, Spec, Text
from learningmachine.options import as_list, with_defaults
from learningmachine.pipeline.codec import Codec
from learningmachine.registry import LAYERS


@dataclass(frozen=True)
class Node:
    """One use of a layer. `owner` is the node whose weights it runs: itself, unless it reuses."""

    id: str
    owner: str
    inputs: list[str]
    target: str | None
    reads_data: bool


class Wiring:
    """The nodes and modules of a config, with the default heads that it leaves out.

    Layers that read data enter their views in the codec, or get those that it already has.
    `entries` is the architecture with nothing left implicit.
    """

    def __init__(self, codec: Codec) -> None:
        self._codec, self._config = codec, codec.config
        self.nodes: dict[str, Node] = {}
        self.modules: dict[str, nn.Module] = {}
        self.specs: dict[str, Spec] = {}
        self.entries: dict[str, LayerEntry] = {}
        self._places: dict[str, str] = {}
        for number, entry in enumerate(self._config.architecture):
            self._add(entry, functools.partial(self._config.where, "architecture", number))
        self._add_missing_heads()
        self._refuse_loose_ends()

    def _add(self, entry: LayerEntry, where: Any) -> None:
        with located(where()):
            original = self._original(entry)
            kind = LAYERS[original.layer or ""]
            sockets, name = kind.sockets(), self._name(entry, original)
            owner = original.id if entry.reuse and original.id else name
        with located(where("input") if entry.input else where()):
            inputs = as_list(entry.input) if entry.input else self._default_inputs(sockets)
            specs = [self._source(source, name, owner, inputs) for source in inputs]
            sockets.check(str(original.layer), inputs, specs)
        with located(where()):
            target = self._target(entry, kind)
            arguments = [self._codec.problems[target], *specs] if target else specs
            options = with_defaults(kind, original.options)
            with located(str(original.layer)), torch.device("meta" if entry.reuse else _device()):
                module = kind(*arguments, **options)
            if entry.reuse:
                _require_same_weights(module, self.modules[owner], entry.reuse)
            else:
                self.modules[name] = module
        predicts = target if isinstance(module, Head) else None
        if not predicts:
            self.specs[name] = module.output
        self.nodes[name] = Node(name, owner, inputs, predicts, sockets.reads_data)
        self.entries[name] = replace(
            entry, id=name, input=inputs, target=target, options={} if entry.reuse else options
        )
        self._places[name] = where()

    def _original(self, entry: LayerEntry) -> LayerEntry:
        """The entry that says which layer to build."""
        if (entry.layer is None) == (entry.reuse is None):
            raise UserError("give either `layer`, the kind of layer, or `reuse`, an earlier id.")
        if entry.reuse is None:
            return entry
        if entry.options:
            raise UserError(f"a reused layer keeps its options. Remove {listed(entry.options)}.")
        if entry.reuse not in self.specs:
            raise UserError(self._not_above(entry.reuse, list(self.specs)))
        return self.entries[self.nodes[entry.reuse].owner]

    def _name(self, entry: LayerEntry, original: LayerEntry) -> str:
        taken = {*self.nodes, *self._config.inputs}
        if entry.id in taken:
            raise UserError(
                f"{quoted(entry.id)} is taken by a layer or an input. Choose another id."
            )
        if entry.id and "." in entry.id:
            raise UserError(f"the id {quoted(entry.id)} holds a dot. Write _ in its place.")
        taken |= {str(other.id) for other in self._config.architecture}
        name, number = (base := str(original.layer).lower()), 1
        while name in taken:
            number += 1
            name = f"{base}_{number}"
        return entry.id or name

    def _default_inputs(self, sockets: Sockets) -> list[str]:
        if self.specs and not sockets.reads_data:
            return [list(self.specs)[-1]]
        everything = list(self._config.inputs)
        fitting = [name for name in everything if sockets.accepts(0, self._input(name, None))]
        if not sockets.takes(len(fitting)):  # then a text is meant, not features that follow it
            fitting = [name for name in fitting if not self._config.inputs[name].aligned_with]
        if len(fitting) > 1 and not sockets.takes(len(fitting)):
            raise UserError(f"add `input`, to say which of {listed(fitting)} this layer reads.")
        return fitting or everything[:1]

    def _source(self, source: str, reader: str, owner: str, inputs: list[str]) -> Spec | Input:
        if source in self._config.inputs:
            return self._input(source, functools.partial(self._codec.supply, reader, owner, inputs))
        if source not in self.specs:
            raise UserError(self._not_above(source, [*self._config.inputs, *self.specs]))
        return self.specs[source]

    def _input(self, name: str, supply: Any) -> Input:
        keys = self._config.inputs[name]
        if keys.type != "text":
            return (Category if keys.type == "category" else Number)(name, (), supply)
        leader = keys.aligned_with or name
        return Text(name, (Axis(leader, self._config.inputs[leader].max_length),), supply)

    def _not_above(self, name: str, choices: list[str]) -> str:
        if name in self.nodes:
            return f"{quoted(name)} is a head, which ends the graph. Name a layer before it."
        if any(entry.id == name for entry in self._config.architecture):
            return (
                f"{quoted(name)} does not stand above this layer. The list is read top down and"
                " can hold no cycle: move it up, or name an earlier layer."
            )
        return f"nothing above is named {quoted(name)}. {suggest(name, choices)}"

    def _target(self, entry: LayerEntry, kind: type[Component]) -> str | None:
        problems, sockets = self._codec.problems, kind.sockets()
        if not sockets.problems:
            if entry.target:
                raise UserError("only a head has a `target`. Move the key to the head.")
            return None
        if entry.target and entry.target not in problems:
            raise UserError(
                f"there is no target {quoted(entry.target)}. {suggest(entry.target, problems)}"
            )
        candidates = self._without_head() if issubclass(kind, Head) else problems
        open_targets = [n for n in candidates if entry.target in (None, n)]
        if not open_targets:
            raise UserError("its target has a head already. Keep one head for each target.")
        for name in open_targets:
            if isinstance(problems[name], sockets.problems):
                return name
        name = open_targets[0]
        raise UserError(
            f"{entry.layer} cannot predict {quoted(name)}, a {self._config.targets[name].problem}"
            f" target. Use {problems[name].default_head}."
        )

    def _without_head(self) -> list[str]:
        served = {node.target for node in self.nodes.values()}
        return [name for name in self._codec.problems if name not in served]

    def _add_missing_heads(self) -> None:
        last = pooled = list(self.specs)[-1]
        place = self._places[last]
        for target in self._without_head():
            head = self._codec.problems[target].default_head
            fits = LAYERS[head].sockets().accepts(0, self.specs[last])
            if not fits and self.specs[pooled].axes:
                self._add(LayerEntry(layer="Pool", input=last), lambda *_: place)
                pooled = list(self.specs)[-1]
            entry = LayerEntry(layer=head, input=last if fits else pooled, target=target)
            self._add(entry, lambda *_: place)

    def _refuse_loose_ends(self) -> None:
        read = {source for node in self.nodes.values() for source in node.inputs}
        for name in self.specs:
            if name not in read:
                raise UserError(
                    f"{self._places[name]}: nothing reads the layer {quoted(name)}."
                    " Name it under a later layer's `input`, or remove it."
                )
        for name in self._config.inputs:
            if name not in read:
                raise UserError(
                    f"{self._config.where('inputs', name)}: no layer reads this input."
                    " Name it under a layer's `input`, or remove it."
                )


def _device() -> torch.device:
    return torch.empty(0).device


def _require_same_weights(module: nn.Module, original: nn.Module, name: str) -> None:
    if [p.shape for p in module.parameters()] != [p.shape for p in original.parameters()]:
        raise UserError(
            f"{quoted(name)} was built for inputs of another width, so its weights do not fit."
            " Give both inputs the same width, or use a new layer."
        )
