"""The graph that NeuronBlocks blocks are translated into, and the registry of those blocks."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from learningmachine.config.document import KeyPath
from learningmachine.errors import UserError
from learningmachine.layers.blocks import ActivationName
from learningmachine.neuronblocks.project import Keys, Source
from learningmachine.options import options_of
from learningmachine.registry import LAYERS, Registry

BLOCKS = Registry("block", "neuronblocks.sequence_blocks", "neuronblocks.combining_blocks")

Activation = ActivationName | None
FEATURES = "the features of "
"""The prefix of the name of an axis that runs over features, and so has a known length."""

# These have no weights to share, so a block that is applied again simply repeats them.
_WEIGHTLESS = {"Align", "Compare", "Concat", "Dropout", "Flatten", "Interaction", "Join"}
_WEIGHTLESS |= {"MatrixProduct", "Pool", "SlidingPool"}


@dataclass(eq=False)
class Node:
    """One use of a layer. Nodes with the same `weights` key share one layer."""

    name: str
    layer: str
    inputs: list["Node | str"]
    options: dict[str, Any]
    weights: tuple[str, str]
    place: KeyPath
    named_by_user: bool = False


@dataclass(frozen=True)
class Tensor:
    """The output of a block. `axes` names its positions, and a `width` of None depends on data.

    A `matrix` is a grid of one feature, which NeuronBlocks takes for a sequence of its rows.
    """

    node: Node
    width: int | None
    axes: tuple[str, ...] = ()
    matrix: bool = False

    @property
    def rank(self) -> int:
        """The rank as NeuronBlocks counts it, including the batch axis."""
        return len(self.axes) + (1 if self.matrix else 2)

    def require_width(self) -> int:
        """Return the width, and refuse a width that depends on the data."""
        if self.width:
            return self.width
        raise UserError("its input's width depends on the data. Put a Linear of a set size first.")


@dataclass(frozen=True)
class Block:
    """One use of a NeuronBlocks block, which adds its layers to the graph as nodes.

    `owner` is the id of the block whose weights it uses, and `place` is the path of that block's
    entry. With `gives_scores`, the output has one feature for each class.
    """

    source: Source
    nodes: list[Node]
    name: str
    owner: str
    place: KeyPath
    gives_scores: bool = False
    is_output: bool = False
    has_lengths: bool = True
    _layer_counts: Counter[str] = field(default_factory=Counter)

    def add(self, layer: str, *inputs: "Tensor | str", role: str = "", **options: Any) -> Tensor:
        """Add a layer, and return a tensor shaped like its first input. The caller adjusts that."""
        self._layer_counts[layer] += 1
        uses = self._layer_counts[layer]
        role = role or layer.lower() + (str(uses) if uses > 1 else "")
        sources = [x if isinstance(x, str) else x.node for x in inputs]
        node = Node(f"{self.name}_{role}", layer, sources, options, (self.owner, role), self.place)
        self.nodes.append(node)
        first = inputs[0]
        return Tensor(node, None, (first,)) if isinstance(first, str) else replace(first, node=node)

    def subsection(self, kind: Callable[..., Keys], key: str) -> Keys:
        """Read a mapping within the block's `conf` as a dataclass."""
        mapping = (self.source.at(self.place).get("conf") or {}).get(key)
        return self.source.section(kind, (*self.place, "conf", key)) if mapping else kind()

    def warn(self, text: str) -> None:
        """Record a warning about this block."""
        self.source.warn(self.place, text)

    def as_sequence(self, x: Tensor) -> Tensor:
        """Turn a matrix into a sequence of its rows, and return any other tensor unchanged."""
        return self.flatten(x, kept=1) if x.matrix else x

    def flatten(self, x: Tensor, kept: int = 0) -> Tensor:
        """Flatten the positions into features, except for the first `kept` axes."""
        if not self.has_lengths and not all(axis.startswith(FEATURES) for axis in x.axes[kept:]):
            raise UserError(
                "this needs to know how long its input is. Give each branch a length in"
                " training_params.fixed_lengths."
            )
        flattened = self.add("Flatten", x, over="second" if kept else "tokens")
        return Tensor(flattened.node, None, x.axes[:kept])

    def require_rank(self, rank: int, x: Tensor) -> Tensor:
        """Refuse an input of another rank. Return the input, with a matrix made a sequence."""
        if x.rank != rank:
            fix = "Put a Pooling before it" if x.rank > rank else "Connect it to an earlier layer"
            raise UserError(
                f"this needs a tensor of rank {rank}, but its input has rank {x.rank}. {fix}."
            )
        return self.as_sequence(x)

    def align(self, first: Tensor, *others: Tensor) -> list[Tensor]:
        """Line inputs up position by position. The first input sets the length."""
        if all(x.matrix and x.axes == first.axes for x in (first, *others)):
            return [first, *others]
        first = self.as_sequence(first)
        others = tuple(self.require_rank(first.rank, x) for x in others)
        return [
            replace(self.add("Align", x, first), axes=first.axes)
            if first.rank == 3 and x.axes != first.axes
            else x
            for x in (first, *others)
        ]

    def concat(self, *inputs: Tensor) -> Tensor:
        """Concatenate the features of the inputs."""
        if len(inputs) == 1:
            return inputs[0]
        inputs = tuple(self.align(*map(self.as_sequence, inputs)))
        widths = [x.width or 0 for x in inputs]
        return replace(self.add("Concat", *inputs), width=sum(widths) if all(widths) else None)


def ancestors_of(last: Node, nodes: list[Node]) -> list[Node]:
    """Return `last` and the nodes that it depends on, in their original order."""
    needed: set[Node | str] = {last}
    for node in reversed(nodes):
        if node in needed:
            needed.update(node.inputs)
    return [node for node in nodes if node in needed]


def architecture_entries(nodes: list[Node], inputs: Iterable[str]) -> list[dict[str, Any]]:
    """Return the nodes as entries of `architecture`, without the keys that go without saying."""
    names: dict[Node | str, str] = {name: name for name in inputs}
    for node in sorted(nodes, key=lambda node: not node.named_by_user):
        name = node.name.replace(".", "_")
        while name in names.values():
            name += "_"
        names[node] = name
    entries: list[dict[str, Any]] = []
    owners: dict[tuple[str, str], Node] = {}
    referred: set[Node | str] = set()
    for above, node in zip([None, *nodes], nodes, strict=False):
        owner = node if node.layer in _WEIGHTLESS else owners.setdefault(node.weights, node)
        entry: dict[str, Any] = {"id": names[node]}
        entry |= {"layer": node.layer} if owner is node else {"reuse": names[owner]}
        if node.inputs != [above]:
            sources = [names[source] for source in node.inputs]
            entry["input"] = sources if len(sources) > 1 else sources[0]
            referred.update(node.inputs)
        if owner is node:
            entry |= _options_to_write(node)
        else:
            referred.add(owner)
        entries.append(entry)
    for node, entry in zip(nodes, entries, strict=True):
        if node not in referred and not node.named_by_user:
            del entry["id"]
    return entries


def _options_to_write(node: Node) -> dict[str, Any]:
    """Return the options that differ from their defaults, and the sizes that a reader expects."""
    defaults = {name: option.default for name, option in options_of(LAYERS[node.layer]).items()}
    shown = ("dim", "hidden_dim", "p", "window", "windows", "kind", "function")
    return {k: v for k, v in node.options.items() if k in shown or v != defaults[k]}
