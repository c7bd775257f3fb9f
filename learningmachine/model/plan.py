"""The `Plan` of a config: its wired graph of layers, its featurizers and its problems.

Planning reads no data and imports no torch. Widths are left to `Network`, since only a layer's
constructor knows what it gives.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from learningmachine.config.config import Config
from learningmachine.config.sections import InputSection, LayerEntry
from learningmachine.data.featurizers.featurizer import Featurizer
from learningmachine.data.featurizers.subwords import ONE_VECTOR
from learningmachine.errors import UserError, listed, located, quoted, suggest
from learningmachine.layers.specs import Input, InputSignature, Seq, Spec, input_kind
from learningmachine.model.fitter_choice import FitterChoice, choose_fitter
from learningmachine.options import as_list, signature_in
from learningmachine.problems.capabilities import Blendable, Described, Searching
from learningmachine.problems.problem import Problem, Target
from learningmachine.registry import FEATURIZER_OF, LAYERS, PROBLEMS

_LINEAR_LAYERS = ("TfIdf", "OneHot", "Overlap", "Numbers", "Pretrained", "Concat")
_LINEAR_HEADS = {"Classifier": None, "Regressor": "MSELoss"}  # each with its default `loss`


@dataclass(frozen=True)
class Node:
    """One use of a layer. `owner` is the node whose weights it runs: itself, unless it reuses."""

    id: str
    layer: str
    owner: str
    inputs: list[str]
    options: dict[str, Any]
    target: str | None
    """What a head predicts, or what a Projection is sized for."""
    signature: InputSignature
    entry: LayerEntry
    """The layer as the config wrote it."""
    where: Callable[..., str]
    if_needed: bool = False
    """Marks the Pool before a default head, which is left out after a layer that gives a vector."""


@dataclass(frozen=True)
class Plan:
    """Everything that follows from a config alone. Its featurizers and problems are unfitted."""

    config: Config
    nodes: tuple[Node, ...]
    featurizers: Mapping[str, Featurizer]
    """For each layer that reads data, by its id."""
    problems: Mapping[str, Problem]
    fitter: FitterChoice

    @property
    def retrieves(self) -> bool:
        """Whether the model answers with candidates that it searches."""
        return _retrieves(self.problems)

    def with_nodes(self, nodes: Iterable[Node]) -> "Plan":
        """Return the plan with these nodes, and a config that spells out each option and wire."""
        nodes = tuple(nodes)
        entries = [
            replace(
                node.entry,
                id=node.id,
                input=node.inputs,
                target=node.target,
                options={} if node.entry.reuse else node.options,
            )
            for node in nodes
        ]
        return replace(self, nodes=nodes, config=replace(self.config, architecture=entries))


def plan_of(config: Config) -> Plan:
    """Return a config's plan, with default heads added. Refuse what cannot work on any data."""
    problems = problems_of(config)
    for name, problem in problems.items():
        if config.training.solver and problem.default_head not in _LINEAR_HEADS:
            raise UserError(
                f"{config.where('targets', name)}: a linear model predicts classes, labels or"
                f" numbers, and cannot do {problem.kind}. Choose another template."
            )
        if config.partners and not isinstance(problem, Blendable):
            raise UserError(
                f"{config.where('blend')}: answers of {problem.kind} cannot be pooled. Remove this"
                " key, or let `auto` pick one model."
            )
    for member in config.members:
        if config.partners and member.training.init_from:
            raise UserError(
                f"{member.where('training', 'init_from')}: the members of a blend need the same"
                " labels, so none starts from another model. Remove this key, or `blend`."
            )
    if _retrieves(problems) and len(config.targets) > 1:
        raise UserError(f"{config.where('targets')}: retrieval shares no model. Keep one target.")
    if not (config.architecture or _retrieves(problems)):
        raise UserError(
            f"{config.where('architecture')}: only retrieval can do with no layer. Add one, or"
            " choose another template."
        )
    nodes = _Wiring(config, problems).nodes if config.architecture else {}
    featurizers = {}
    for node in nodes.values():
        if node.signature.reads_data and node.owner == node.id:
            with located(node.where()):
                featurizers[node.id] = FEATURIZER_OF[node.layer](len(node.inputs), node.options)
    plan = Plan(config, tuple(nodes.values()), featurizers, problems, choose_fitter(config))
    return _as_linear_plan(plan) if config.training.solver else plan


def _retrieves(problems: Mapping[str, Problem]) -> bool:
    return any(isinstance(problem, Searching) for problem in problems.values())


def _as_linear_plan(plan: Plan) -> Plan:
    """Return the plan without its default Pool. Refuse any graph that is not linear."""
    pools = {node.id: node.inputs[0] for node in plan.nodes if node.if_needed}
    nodes = [
        replace(node, inputs=[pools.get(name, name) for name in node.inputs])
        for node in plan.nodes
        if not node.if_needed
    ]
    for node in nodes:
        if node.layer not in (*_LINEAR_LAYERS, *_LINEAR_HEADS):
            raise UserError(
                f"{node.where()}: `training.solver` fits only {listed(_LINEAR_LAYERS)}"
                f" under a head, and not {node.layer}. Remove one or the other."
            )
        if node.layer == "Pretrained" and not (
            node.options["freeze"] is True and node.options["output"] in ONE_VECTOR
        ):
            raise UserError(
                f"{node.where()}: a solver trains no encoder, and takes one vector for a row."
                " Write `freeze: true` and `output: mean`."
            )
        needed = {"dim": 0, "projection": True, "loss": _LINEAR_HEADS.get(node.layer)}
        for option, value in needed.items():
            if node.options.get(option, value) != value:
                fix = "Write `dim: 0`" if option == "dim" else "Remove it"
                raise UserError(
                    f"{node.where()}: a linear model has no use for this {quoted(option)}. {fix}."
                )
    if plan.fitter.few_shot:
        _require_few_shot_parts(plan)
    return plan.with_nodes(nodes)


def _require_few_shot_parts(plan: Plan) -> None:
    where = plan.config.where("training", "solver")
    if not any(isinstance(problem, Described) for problem in plan.problems.values()):
        raise UserError(f"{where}: `few_shot` learns labels. For numbers, use `linear_pretrained`.")
    encoders = [n.options for n in plan.nodes if n.layer == "Pretrained"]
    if not (encoders and encoders[0]["normalize"] and not encoders[0]["apart"]):
        raise UserError(
            f"{where}: `few_shot` needs a Pretrained layer with `normalize: true`. Add one, or use"
            " `template: few_shot`."
        )


def problems_of(config: Config) -> dict[str, Problem]:
    """Return each target's problem, unfitted."""
    problems = {}
    for name, cfg in config.targets.items():
        with located(config.where("targets", name)):
            if any(cfg.column == other.column for other in config.inputs.values()):
                raise UserError(
                    f"the column {quoted(cfg.column)} is both an input and a target, so the model"
                    " would be given the answer. Remove it from the inputs."
                )
            target = Target(name, cfg, config.inputs, config.where("targets", name, "metrics"))
            problems[name] = PROBLEMS[cfg.problem](target, **cfg.options)
    return problems


def _signature(layer: str) -> InputSignature:
    return InputSignature.of(signature_in(LAYERS, layer))


class _Wiring:
    """An architecture's nodes, with ids, inputs and targets resolved from the top down."""

    def __init__(self, config: Config, problems: Mapping[str, Problem]) -> None:
        self._config, self._problems = config, problems
        self._inputs: Mapping[str, InputSection] = config.inputs
        self.nodes: dict[str, Node] = {}
        for number, entry in enumerate(config.architecture):
            self._add(entry, partial(config.where, "architecture", number))
        self._add_default_heads()
        self._refuse_unread()

    @property
    def _readable_layers(self) -> list[str]:
        """The ids of the layers so far that a later layer can read: all but the heads."""
        return [name for name, node in self.nodes.items() if not node.signature.is_head]

    def _add(self, entry: LayerEntry, where: Callable[..., str], if_needed: bool = False) -> str:
        """Add the node for an entry, and return its id."""
        with located(where()):
            reused = self._reused_node(entry)
            layer = reused.layer if reused else str(entry.layer)
            signature, name = _signature(layer), self._choose_id(entry, layer)
            if signature.reads_data and layer not in FEATURIZER_OF:
                raise UserError(
                    f"{layer} reads an input, but FEATURIZER_OF lacks it. Add it there."
                )
        with located(where("input") if entry.input else where()):
            inputs = as_list(entry.input) if entry.input else self._default_inputs(signature)
            signature.check(layer, inputs, list(map(self._kind_of, inputs)))
        with located(where()):
            target = self._choose_target(entry, signature)
        options = signature_in(LAYERS, layer)["defaults"] | (reused or entry).options
        owner = reused.owner if reused else name
        self.nodes[name] = Node(
            name, layer, owner, inputs, options, target, signature, entry, where, if_needed
        )
        return name

    def _reused_node(self, entry: LayerEntry) -> Node | None:
        if (entry.layer is None) == (entry.reuse is None):
            raise UserError("give either `layer`, the kind of layer, or `reuse`, an earlier id.")
        if entry.reuse is None:
            return None
        if entry.options:
            raise UserError(f"a reused layer keeps its options. Remove {listed(entry.options)}.")
        if entry.reuse not in self._readable_layers:
            raise UserError(self._explain_unknown_source(entry.reuse, self._readable_layers))
        return self.nodes[entry.reuse]

    def _choose_id(self, entry: LayerEntry, layer: str) -> str:
        taken = {*self.nodes, *self._inputs}
        if entry.id in taken:
            raise UserError(
                f"{quoted(entry.id)} is taken by a layer or an input. Choose another id."
            )
        if entry.id and "." in entry.id:
            raise UserError(f"the id {quoted(entry.id)} holds a dot. Write _ in its place.")
        taken |= {str(other.id) for other in self._config.architecture}
        name, number = layer.lower(), 1
        while name in taken:
            number += 1
            name = f"{layer.lower()}_{number}"
        return entry.id or name

    def _default_inputs(self, signature: InputSignature) -> list[str]:
        if self._readable_layers and not signature.reads_data:
            return self._readable_layers[-1:]
        accepted = [name for name in self._inputs if signature.accepts(0, self._kind_of(name))]
        if not signature.takes(len(accepted)):  # then a text is meant, not features that follow it
            accepted = [name for name in accepted if not self._inputs[name].aligned_with]
        if len(accepted) > 1 and not signature.takes(len(accepted)):
            raise UserError(f"add `input`, to say which of {listed(accepted)} this layer reads.")
        return accepted or list(self._inputs)[:1]

    def _kind_of(self, source: str) -> type[Spec] | type[Input]:
        if source in self._inputs:
            return input_kind(self._inputs[source])
        if source not in self._readable_layers:
            choices = [*self._inputs, *self._readable_layers]
            raise UserError(self._explain_unknown_source(source, choices))
        return Spec

    def _explain_unknown_source(self, name: str, choices: list[str]) -> str:
        if name in self.nodes:
            return f"{quoted(name)} is a head, which ends the graph. Name a layer before it."
        if any(entry.id == name for entry in self._config.architecture):
            return (
                f"{quoted(name)} does not stand above this layer. The list is read top down and"
                " can hold no cycle: move it up, or name an earlier layer."
            )
        return f"nothing above is named {quoted(name)}. {suggest(name, choices)}"

    def _choose_target(self, entry: LayerEntry, signature: InputSignature) -> str | None:
        problems = self._problems
        if not signature.problems:
            if entry.target:
                raise UserError("only a head has a `target`. Move the key to the head.")
            return None
        if entry.target and entry.target not in problems:
            raise UserError(
                f"there is no target {quoted(entry.target)}. {suggest(entry.target, problems)}"
            )
        candidates = self._targets_without_head() if signature.is_head else problems
        open_targets = [name for name in candidates if entry.target in (None, name)]
        if not open_targets:
            raise UserError("its target has a head already. Keep one head for each target.")
        for name in open_targets:
            if signature.serves(type(problems[name])):
                return name
        problem = problems[open_targets[0]]
        raise UserError(
            f"{entry.layer} cannot predict {quoted(problem.name)}, a {problem.target.cfg.problem}"
            f" target. Use {problem.default_head}."
        )

    def _targets_without_head(self) -> list[str]:
        served = {node.target for node in self.nodes.values() if node.signature.is_head}
        return [name for name in self._problems if name not in served]

    def _add_default_heads(self) -> None:
        last, pool = self._readable_layers[-1], None

        def where(*_: str) -> str:
            return self.nodes[last].where()

        for target in self._targets_without_head():
            head, source = self._problems[target].default_head, last
            if not _signature(head).accepts(0, Seq):
                entry = LayerEntry(layer="Pool", input=last)
                source = pool = pool or self._add(entry, where, if_needed=True)
            self._add(LayerEntry(layer=head, input=source, target=target), where)

    def _refuse_unread(self) -> None:
        read = {source for node in self.nodes.values() for source in node.inputs}
        fix = "Name it under a layer's `input`, or remove it."
        for name in self._readable_layers:
            if name not in read:
                where = self.nodes[name].where()
                raise UserError(f"{where}: nothing reads the layer {quoted(name)}. {fix}")
        for name in self._inputs:
            if name not in read:
                where = self._config.where("inputs", name)
                raise UserError(f"{where}: no layer reads this input. {fix}")
