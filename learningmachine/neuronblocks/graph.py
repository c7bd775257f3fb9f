"""The blocks by name, and the kinds of value that their keys share."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Literal

from learningmachine.config.document import KeyPath
from learningmachine.errors import UserError
from learningmachine.layers.blocks import ActivationName
from learningmachine.neuronblocks.project import Keys, Source
from learningmachine.options import Count, PositiveInt, Rule, options_of
from learningmachine.registry import LAYERS, Registry

BLOCKS = Registry("block", "neuronblocks.sequence_blocks", "neuronblocks.combining_blocks")

Activation = ActivationName | None
PoolType = Literal["max", "mean"]
Pair = PositiveInt | Annotated[list[PositiveInt], Rule(minItems=2, maxItems=2)]
Margins = Count | Annotated[list[Count], Rule(minItems=2, maxItems=2)]
FEATURES = "the features of "
"""Starts the name of an axis whose length is a width."""

# These have no weights to share, so a block that is applied again simply repeats them.
_WEIGHTLESS = {"Align", "Compare", "Concat", "Dropout", "Flatten", "Interaction", "Join"}
_WEIGHTLESS |= {"MatrixProduct", "Pool", "SlidingPool"}


@dataclass(eq=False)
class Node:
    """One use of a layer. The nodes of one `weights` are one layer, used again."""

    name: str
    layer: str
    inputs: list["Node | str"]
    options: dict[str, Any]
    weights: tuple[str, str]
    place: KeyPath
    named_by_user: bool = False


@dataclass(frozen=True)
class Tensor:
    """What a block gives. `axes` names its positions, and a `width` of None is set by the data.

    A `matrix` is a grid of one feature, which NeuronBlocks takes for a sequence of its rows.
    """

    node: Node
    width: int | None
    axes: tuple[str, ...] = ()
    matrix: bool = False

    @property
    def rank(self) -> int:
        """As NeuronBlocks counts it, with the batch."""
        return len(self.axes) + 2 - self.matrix


@dataclass(frozen=True)
class Block:
    """One use of a block, which adds nodes to the graph. `owner` is the block that it shares.

    `place` is that of the owner's entry. With `gives_scores`, its features are the classes.
    """

    source: Source
    nodes: list[Node]
    name: str
    owner: str
    place: KeyPath
    gives_scores: bool = False
    is_output: bool = False
    has_lengths: bool = True
    _roles: Counter[str] = field(default_factory=Counter)

    def add(self, layer: str, *inputs: "Tensor | str", role: str = "", **options: Any) -> Tensor:
        """Apply a layer. The result has the shape of its first input, until that is replaced."""
        self._roles[layer] += 1
        role = role or f"{layer.lower()}{self._roles[layer] if self._roles[layer] > 1 else ''}"
        sources = [x if isinstance(x, str) else x.node for x in inputs]
        node = Node(f"{self.name}_{role}", layer, sources, options, (self.owner, role), self.place)
        self.nodes.append(node)
        first = inputs[0]
        return Tensor(node, None, (first,)) if isinstance(first, str) else replace(first, node=node)

    def part(self, kind: Callable[..., Keys], key: str) -> Keys:
        """The keys of a mapping within the block's `conf`."""
        given = (self.source.at(self.place).get("conf") or {}).get(key)
        return self.source.section(kind, (*self.place, "conf", key)) if given else kind()

    def warn(self, text: str) -> None:
        """Tell the user something about this block."""
        self.source.warn(self.place, text)

    def rows(self, x: Tensor) -> Tensor:
        """A matrix as a sequence, and anything else as it is."""
        if not x.matrix:
            return x
        return self.flat(x, kept=1)

    def flat(self, x: Tensor, kept: int = 0) -> Tensor:
        """Put the positions side by side, but for so many axes."""
        if not self.has_lengths and not all(axis.startswith(FEATURES) for axis in x.axes[kept:]):
            raise UserError(
                "this needs to know how long its input is. Give each branch a length in"
                " training_params.fixed_lengths."
            )
        flattened = self.add("Flatten", x, over="second" if kept else "tokens")
        return Tensor(flattened.node, None, x.axes[:kept])

    def of_rank(self, rank: int, x: Tensor) -> Tensor:
        """Refuse an input of another rank."""
        if x.rank != rank:
            fix = "Put a Pooling before it" if x.rank > rank else "Connect it to an earlier layer"
            raise UserError(
                f"this needs a tensor of rank {rank}, but its input has rank {x.rank}. {fix}."
            )
        return self.rows(x)

    def aligned(self, first: Tensor, *others: Tensor) -> list[Tensor]:
        """Inputs that are taken position by position. The first one sets the length."""
        if all(x.matrix and x.axes == first.axes for x in (first, *others)):
            return [first, *others]
        first = self.rows(first)
        others = tuple(self.of_rank(first.rank, x) for x in others)
        return [
            replace(self.add("Align", x, first), axes=first.axes)
            if first.rank == 3 and x.axes != first.axes
            else x
            for x in (first, *others)
        ]

    def concat(self, *inputs: Tensor) -> Tensor:
        """Features side by side."""
        if not inputs[1:]:
            return inputs[0]
        inputs = tuple(self.aligned(*map(self.rows, inputs)))
        widths = [x.width or 0 for x in inputs]
        return replace(self.add("Concat", *inputs), width=sum(widths) if all(widths) else None)


def known_width(x: Tensor) -> int:
    """The width of a tensor that a layer's size follows from."""
    if not x.width:
        raise UserError("its input's width depends on the data. Put a Linear of a set size first.")
    return x.width


def needed_by(last: Node, nodes: list[Node]) -> list[Node]:
    """The nodes that lead to one, in order."""
    needed: set[Node | str] = {last}
    for node in reversed(nodes):
        if node in needed:
            needed.update(node.inputs)
    return [node for node in nodes if node in needed]


def entries_of(nodes: list[Node], inputs: Iterable[str]) -> list[dict[str, Any]]:
    """The architecture, without any key that goes without saying."""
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
        owner = owners.setdefault(node.weights, node) if node.layer not in _WEIGHTLESS else node
        entry: dict[str, Any] = {"id": names[node]} | (
            {"layer": node.layer} if owner is node else {"reuse": names[owner]}
        )
        if node.inputs != [above]:
            sources = [names[source] for source in node.inputs]
            entry["input"] = sources if sources[1:] else sources[0]
            referred.update(node.inputs)
        if owner is not node:
            referred.add(owner)
        entries.append(entry | (_unusual(node) if owner is node else {}))
    for node, entry in zip(nodes, entries, strict=True):
        if node not in referred and not node.named_by_user:
            del entry["id"]
    return entries


def _unusual(node: Node) -> dict[str, Any]:
    """Sizes are always written, since a reader looks for them."""
    defaults = {name: option.default for name, option in options_of(LAYERS[node.layer]).items()}
    shown = ("dim", "hidden_dim", "p", "window", "windows", "kind", "function")
    return {k: v for k, v in node.options.items() if k in shown or v != defaults[k]}
