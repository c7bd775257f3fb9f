"""End the graph in a head, in the place of the output layers."""

from dataclasses import replace
from typing import Any

from learningmachine.errors import UserError, located
from learningmachine.neuronblocks.architecture import Architecture
from learningmachine.neuronblocks.blocks.taggers import HEADS
from learningmachine.neuronblocks.graph import Node, Tensor
from learningmachine.neuronblocks.keys import Project
from learningmachine.neuronblocks.losses import translate_loss

_HEADS = {
    "classification": "Classifier",
    "regression": "Regressor",
    "tagging": "Tagger",
    "mrc": "Span",
}


def add_head(project: Project, architecture: Architecture) -> tuple[Node, dict[str, Any]]:
    """The head, and the keys that its loss gives to the target."""
    name, x = list(architecture.outputs.items())[-1]
    block, layer, options = architecture.block(name), _HEADS[project.problem], {}
    with located(project.source.where(*architecture.places[name])):
        if x.node.layer in HEADS:
            if layer != "Tagger":
                raise UserError("this block needs the dataset_type sequence_tagging.")
            layer, options = x.node.layer, x.node.options
            x = _input_of(x, architecture)
        x = block.of_rank(3 if project.problem in ("tagging", "mrc") else 2, x)
        widths = {own.width for own in architecture.outputs.values()}
        if layer in ("Regressor", "Span") and (x.node.layer == "Projection" or widths - {1, None}):
            raise UserError("an output must have the size 1 here. Write that as its hidden_dim.")
        if layer == "Span":
            x = block.concat(*architecture.outputs.values())
    if _only_projects(x.node, layer, architecture.nodes):
        x = _input_of(x, architecture)
    elif layer != "TagDecoder":
        options |= {"projection": False}
    if project.problem == "tagging" and architecture.embeddings.marked:
        x = block.add("Boundaries", x, role="tokens", action="remove")
    loss, target = translate_loss(project, list(architecture.outputs), layer)
    options |= loss | ({"scaled": False} if layer == "Regressor" else {})
    return block.add(layer, x, role="head", **options).node, target


def _input_of(x: Tensor, architecture: Architecture) -> Tensor:
    """Take a tensor's layer out of the graph, for the head to do its work."""
    architecture.nodes.remove(x.node)
    (source,) = x.node.inputs
    assert isinstance(source, Node)
    return replace(x, node=source)


def _only_projects(node: Node, head: str, nodes: list[Node]) -> bool:
    """Whether a layer does just what the head's own projection would, and for nothing else."""
    if any(node in other.inputs or other.weights == node.weights for other in set(nodes) - {node}):
        return False
    if head == "Regressor":
        return node.layer == "Linear" and node.options == {"dim": 1, "activation": None}
    return node.layer == "Projection" and head != "TagDecoder"
