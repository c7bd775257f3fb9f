"""Turn each entry of an architecture into layers."""

import inspect
from dataclasses import dataclass
from typing import Annotated, Any

from learningmachine.config.document import KeyPath
from learningmachine.errors import UserError, counted, located, quoted, suggest
from learningmachine.neuronblocks.embedding_block import Embeddings
from learningmachine.neuronblocks.graph import BLOCKS, Block, Node, Tensor
from learningmachine.neuronblocks.project import Project
from learningmachine.options import Name, Rule

_PARTS = {
    "CNNCharEmbedding": "the Embedding's char",
    "LSTMCharEmbedding": "the Embedding's char",
    "MultiHeadAttention": "Transformer",
    "MLP": "Transformer",
    "SLUEncoder": "EncoderDecoder",
    "SLUDecoder": "EncoderDecoder",
    "Embedding": "the first entry",
}
_KEEP_THE_WIDTH = {"CRF", "Dropout", "HighwayLinear", "LayerNorm"}


@dataclass(frozen=True, kw_only=True)
class _Entry:
    layer_id: Name
    layer: Name
    conf: dict[str, Any] | None = None
    inputs: Annotated[list[Name], Rule(minItems=1)]
    output_layer_flag: bool = False


class Architecture:
    """The `nodes` of all entries, and the ids and tensors of the `outputs` that are learnt."""

    def __init__(self, project: Project) -> None:
        self._project, self._source = project, project.source
        self.nodes: list[Node] = []
        self.embeddings = Embeddings(project, self.nodes)
        self._tensors = dict(self.embeddings.branches)
        self._entries: dict[str, _Entry] = {}
        self._owners: dict[str, str] = {}
        self.places: dict[str, KeyPath] = {}
        for number in range(1, len(project.top.architecture)):
            self._enter(("architecture", number))
        self._output_ids = self._flagged()
        self._scorer = self._find_scorer()
        for name in self._entries:
            self._translate(name)
        self.outputs = {name: self._tensors[name] for name in self._output_ids}

    def block(self, name: str) -> Block:
        """What adds the layers of an entry."""
        owner = self._owners[name]
        bounded = any("max_length" in cfg for cfg in self.embeddings.inputs.values())
        roles = (owner == self._scorer, name in self._output_ids, bounded)
        return Block(self._source, self.nodes, name, owner, self.places[owner], *roles)

    def unused(self, needed: list[Node]) -> list[str]:
        """The entries that have layers, none of which is needed."""
        unneeded = set(self.nodes) - set(needed)
        return [name for name in self._entries if self._tensors[name].node in unneeded]

    def _enter(self, place: KeyPath) -> None:
        entry, where = self._source.section(_Entry, place), self._source.where
        name, known = entry.layer_id, [*self._tensors, *self._entries]
        if name in known:
            raise UserError(
                f"{where(*place, 'layer_id')}: {quoted(name)} is taken by a layer or a branch."
                " Choose another id."
            )
        for source in (source for source in entry.inputs if source not in known):
            raise UserError(
                f"{where(*place, 'inputs')}: no branch or earlier layer is named {quoted(source)}."
                f" {suggest(source, known)}"
            )
        shares = entry.layer in self._entries and not (
            entry.conf is not None and entry.layer in BLOCKS
        )
        if shares and entry.conf:
            raise UserError(f"{where(*place, 'conf')}: a shared layer has no `conf`. Remove it.")
        if not shares and entry.layer not in BLOCKS:
            fault = f"NeuronBlocks has no block {quoted(entry.layer)}."
            fix = suggest(entry.layer, [*BLOCKS, *self._entries])
            if entry.layer in _PARTS:
                fault = f"{quoted(entry.layer)} cannot stand here."
                fix = f"It belongs in {_PARTS[entry.layer]}."
            raise UserError(f"{where(*place, 'layer')}: {fault} {fix}")
        self._owners[name] = self._owners[entry.layer] if shares else name
        self._entries[name], self.places[name] = entry, place

    def _flagged(self) -> list[str]:
        flagged = [name for name, entry in self._entries.items() if entry.output_layer_flag]
        wanted = 2 if self._project.problem == "mrc" else 1
        if len(flagged) < wanted:
            raise UserError(
                f"{self._source.where('architecture')}: this needs"
                f" {counted(wanted, 'output layer')}."
                ' Mark the last with "output_layer_flag": true.'
            )
        return flagged[:wanted]

    def _kind(self, name: str) -> str:
        return self._entries[self._owners[name]].layer

    def _find_scorer(self) -> str | None:
        """The Linear that scores the classes, whose last size follows the data."""
        name = self._output_ids[0]
        while name in self._entries and self._kind(name) in _KEEP_THE_WIDTH:
            name = self._entries[name].inputs[0]
        has_classes = self._project.problem in ("classification", "tagging")
        return self._owners.get(name) if has_classes else None

    def _translate(self, name: str) -> None:
        entry, block, kind = self._entries[name], self.block(name), self._kind(name)
        has_conf = self._entries[block.owner].conf is not None
        options = self._source.options(BLOCKS[kind], (*block.place, "conf")) if has_conf else {}
        inputs, before = [self._tensors[source] for source in entry.inputs], len(self.nodes)
        with located(self._source.where(*self.places[name])):
            try:
                inspect.signature(BLOCKS[kind]).bind(block, *inputs)
            except TypeError:
                fault = f"{kind} cannot take {counted(len(inputs), 'input')}. Check its `inputs`."
                raise UserError(fault) from None
            result: Tensor = BLOCKS[kind](block, *inputs, **options)
        if result.node in self.nodes[before:]:
            result.node.name, result.node.named_by_user = name, True
        self._tensors[name] = result
