"""The translation of NeuronBlocks' output layers and losses into a head."""

from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Literal

from learningmachine.config.document import KeyPath
from learningmachine.errors import UserError, listed, located, quoted, suggest
from learningmachine.neuronblocks.architecture import Architecture
from learningmachine.neuronblocks.graph import Node, Tensor
from learningmachine.neuronblocks.project import Entries, Project
from learningmachine.neuronblocks.sequence_blocks import HEADS
from learningmachine.options import Fraction, Name, NonNegativeFloat, Rule
from learningmachine.registry import LOSSES

_SAME_NAME = ["CrossEntropyLoss", "NLLLoss", "MSELoss", "L1Loss", "SmoothL1Loss", "PoissonNLLLoss"]
_SAME_NAME += ["KLDivLoss", "BCELoss", "BCEWithLogitsLoss", "HingeEmbeddingLoss", "SoftMarginLoss"]
_LOSSES = {name: name for name in (*_SAME_NAME, "MultiMarginLoss")} | {
    "NLLLoss2d": "NLLLoss",
    "MultiLabelMarginLoss": "MultiMarginLoss",  # the same, where a row has one label
    "MultiLabelSoftMarginLoss": "BCEWithLogitsLoss",
    "FocalLoss": "Focal",
    "CRFLoss": "",
}
_THREE_TENSOR_LOSSES = ("MarginRankingLoss", "CosineEmbeddingLoss", "TripletMarginLoss")
_NO_CLASS = -100
_HEADS = {
    "classification": "Classifier",
    "regression": "Regressor",
    "tagging": "Tagger",
    "mrc": "Span",
}


@dataclass(frozen=True, kw_only=True)
class _Section:
    losses: Entries
    weights: list[NonNegativeFloat] | None = None
    multi_loss_op: Literal["weighted_sum"] | None = None


@dataclass(frozen=True, kw_only=True)
class _Entry:
    type: Name
    conf: dict[str, Any] = field(default_factory=dict)
    inputs: Annotated[list[Name], Rule(minItems=2, maxItems=2)]


@dataclass(frozen=True, kw_only=True)
class _Shared:
    size_average: bool | None = True
    reduce: bool | None = True
    reduction: Literal["elementwise_mean", "mean", "sum"] = "mean"
    weight: list[NonNegativeFloat] | None = None
    ignore_index: int = _NO_CLASS


@dataclass(frozen=True, kw_only=True)
class _Focal:
    gamma: NonNegativeFloat = 0.0
    alpha: Fraction = 0.5


@dataclass
class _Term:
    cfg: dict[str, Any]
    weight: float
    summed: bool
    class_weights: list[float] | None


def translate_loss(
    project: Project, outputs: list[str], head: str
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Translate the `loss` section into options for the head, and keys for the target."""
    source = project.source
    if not project.top.loss:
        return {}, {}
    section = source.section(_Section, ("loss",))
    weights = section.weights if section.weights and len(section.losses) > 1 else None
    if weights and len(weights) != len(section.losses):
        raise UserError(f"{source.where('loss', 'weights')}: give each loss one weight.")
    terms = [
        _translate_term(project, ("loss", "losses", number), weight, outputs)
        for number, weight in enumerate(weights or [1.0] * len(section.losses))
    ]
    if (head == "CRF") != (not terms[0].cfg["name"]):
        fault = "a CRF and CRFLoss, as the first loss, go together. Use both or neither."
        raise UserError(f"{source.where('loss', 'losses', 0)}: {fault}")
    if head == "CRF":
        return {}, {"reduction": "sum"}
    target: dict[str, Any] = {"reduction": "sum"} if all(t.summed for t in terms) else {}
    if head == "Span":
        return {}, target | _span_weight(project, terms)
    if any(term.class_weights != terms[0].class_weights for term in terms):
        source.warn(("loss",), "the class weights of the first loss apply to all.")
    for term in terms:  # beside a mean, a sum counts once for each row
        if term.summed and not target:
            term.weight *= project.training.batch_size
    losses = [term.cfg | ({"weight": term.weight} if term.weight != 1 else {}) for term in terms]
    loss: Any = losses
    if len(losses) == 1:
        loss = losses[0] if len(losses[0]) > 1 else losses[0]["name"]
    default = "MSELoss" if head == "Regressor" else "CrossEntropyLoss"
    cfg = {} if loss == default else {"loss": loss}
    if terms[0].class_weights and head != "Regressor":
        cfg["class_weights"] = terms[0].class_weights
    return cfg, target


def _span_weight(project: Project, terms: list[_Term]) -> dict[str, Any]:
    """Check mrc's two losses, and return their mean weight as a key for the target."""
    if len(terms) != 2 or any(t.cfg["name"] not in ("CrossEntropyLoss", "NLLLoss") for t in terms):
        fault = "mrc learns from two of CrossEntropyLoss, for the start and the end. Write those."
        raise UserError(f"{project.source.where('loss', 'losses')}: {fault}")
    if terms[0].weight != terms[1].weight:
        project.source.warn(("loss", "weights"), "the start and the end both take their mean.")
    weight = (terms[0].weight + terms[1].weight) / 2
    return {"weight": weight} if weight != 1 else {}


def _translate_term(project: Project, place: KeyPath, weight: float, outputs: list[str]) -> _Term:
    """Translate one of the losses that a config sums up."""
    source, conf = project.source, (*place, "conf")
    entry = source.section(_Entry, place)
    if entry.type not in _LOSSES:
        fault = f"NeuronBlocks has no loss {quoted(entry.type)}. {suggest(entry.type, _LOSSES)}"
        if entry.type in _THREE_TENSOR_LOSSES:
            fault = "this loss takes three tensors, and a config can give it two. Choose another."
        raise UserError(f"{source.where(*place, 'type')}: {fault}")
    targets = project.inputs.target if project.problem == "mrc" else project.inputs.target[:1]
    if entry.inputs[0] not in outputs or entry.inputs[1] not in targets:
        raise UserError(
            f"{source.where(*place, 'inputs')}: a loss takes the output layer ({listed(outputs)}),"
            f" and then the target ({listed(targets)})."
        )
    name = _LOSSES[entry.type]
    shared = source.section(_Shared, conf) if entry.conf else _Shared()
    if shared.reduce is False:
        raise UserError(f"{source.where(*conf, 'reduce')}: this cannot be trained. Remove it.")
    summed = shared.size_average is False or shared.reduction == "sum"
    term = _Term({"name": name}, weight, summed, _class_weights(project, shared))
    if name == "Focal":
        focal = source.section(_Focal, conf) if entry.conf else _Focal()
        term.cfg |= {"gamma": focal.gamma, "detached": True}
        term.weight /= 2  # so the two shares are doubled, and an even split needs none
        term.class_weights = None if focal.alpha == 0.5 else [2 * focal.alpha, 2 - 2 * focal.alpha]
    elif name and entry.conf:
        term.cfg |= source.options(LOSSES[name], conf)
    return term


def _class_weights(project: Project, cfg: _Shared) -> list[float] | None:
    """Return a loss's class weights, from the commonest class on, with 0 at `ignore_index`."""
    weights = list(cfg.weight or [])
    if cfg.ignore_index >= 0:
        weights += [1.0] * (cfg.ignore_index + 1 - len(weights))
        weights[cfg.ignore_index] = 0.0
    first = 1 if project.problem == "tagging" else 0  # NeuronBlocks' first tag is the padding
    return weights[first:] or None


def add_head(project: Project, architecture: Architecture) -> tuple[Node, dict[str, Any]]:
    """Add the head to the graph. Return it, and the keys that its loss gives to the target."""
    name, x = list(architecture.outputs.items())[-1]
    block, layer, options = architecture.block(name), _HEADS[project.problem], {}
    with located(project.source.where(*architecture.places[name])):
        if x.node.layer in HEADS:
            if layer != "Tagger":
                raise UserError("this block needs the dataset_type sequence_tagging.")
            layer, options = x.node.layer, x.node.options
            x = _remove_layer(x, architecture)
        x = block.require_rank(3 if project.problem in ("tagging", "mrc") else 2, x)
        widths = {output.width for output in architecture.outputs.values()}
        if layer in ("Regressor", "Span") and (x.node.layer == "Projection" or widths - {1, None}):
            raise UserError("an output must have the size 1 here. Write that as its hidden_dim.")
        if layer == "Span":
            x = block.concat(*architecture.outputs.values())
    if _only_projects(x.node, layer, architecture.nodes):
        x = _remove_layer(x, architecture)
    elif layer != "TagDecoder":
        options |= {"projection": False}
    if project.problem == "tagging" and architecture.embeddings.has_boundaries:
        x = block.add("Boundaries", x, role="tokens", action="remove")
    loss, target = translate_loss(project, list(architecture.outputs), layer)
    options |= loss | ({"scaled": False} if layer == "Regressor" else {})
    return block.add(layer, x, role="head", **options).node, target


def _remove_layer(x: Tensor, architecture: Architecture) -> Tensor:
    """Remove a tensor's layer from the graph, so that the head does its work. Return its input."""
    architecture.nodes.remove(x.node)
    (source,) = x.node.inputs
    assert isinstance(source, Node)
    return replace(x, node=source)


def _only_projects(node: Node, head: str, nodes: list[Node]) -> bool:
    """Whether a layer does only what the head's projection would, and nothing else uses it."""
    if any(node in other.inputs or other.weights == node.weights for other in set(nodes) - {node}):
        return False
    if head == "Regressor":
        return node.layer == "Linear" and node.options == {"dim": 1, "activation": None}
    return node.layer == "Projection" and head != "TagDecoder"
