"""The translation of a NeuronBlocks `architecture` into a graph of layers."""

import inspect
from dataclasses import dataclass
from typing import Annotated, Any

from learningmachine.config.document import KeyPath
from learningmachine.errors import UserError, counted, located, quoted, suggest
from learningmachine.neuronblocks.embedding_block import Embeddings
from learningmachine.neuronblocks.graph import BLOCKS, Block, Node, Tensor
from learningmachine.neuronblocks.project import Project
from learningmachine.options import Name, Rule

_PARENT_OF_PART = {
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
    """A translated architecture: the `nodes` of all entries, and the `outputs` that are learnt."""

    def __init__(self, project: Project) -> None:
        self._project, self._source = project, project.source
        self.nodes: list[Node] = []
        self.embeddings = Embeddings(project, self.nodes)
        self._tensors = dict(self.embeddings.branches)
        self._entries: dict[str, _Entry] = {}
        self._owners: dict[str, str] = {}
        self.places: dict[str, KeyPath] = {}
        for number in range(1, len(project.top.architecture)):
            self._add_entry(("architecture", number))
        self._output_ids = self._find_output_ids()
        self._scorer = self._find_scorer()
        for name in self._entries:
            self._translate(name)
        self.outputs = {name: self._tensors[name] for name in self._output_ids}

    def block(self, name: str) -> Block:
        """Return the Block that adds the layers of an entry."""
        owner = self._owners[name]
        bounded = any("max_length" in cfg for cfg in self.embeddings.inputs.values())
        flags = (owner == self._scorer, name in self._output_ids, bounded)
        return Block(self._source, self.nodes, name, owner, self.places[owner], *flags)

    def unused(self, needed: list[Node]) -> list[str]:
        """Return the ids of the entries whose output is not among the `needed` nodes."""
        unneeded = set(self.nodes) - set(needed)
        return [name for name in self._entries if self._tensors[name].node in unneeded]

    def _add_entry(self, place: KeyPath) -> None:
        """Read one entry of the architecture, and check its id and its inputs."""
        entry, where = self._source.section(_Entry, place), self._source.where
        name, known = entry.layer_id, [*self._tensors, *self._entries]
        if name in known:
            raise UserError(
                f"{where(*place, 'layer_id')}: {quoted(name)} is taken by a layer or a branch."
                " Choose another id."
            )
        if unknown := [source for source in entry.inputs if source not in known]:
            raise UserError(
                f"{where(*place, 'inputs')}: no branch or earlier layer is named"
                f" {quoted(unknown[0])}. {suggest(unknown[0], known)}"
            )
        shares = entry.layer in self._entries and (entry.conf is None or entry.layer not in BLOCKS)
        if shares and entry.conf:
            raise UserError(f"{where(*place, 'conf')}: a shared layer has no `conf`. Remove it.")
        if not shares and entry.layer not in BLOCKS:
            fault = f"NeuronBlocks has no block {quoted(entry.layer)}."
            fix = suggest(entry.layer, [*BLOCKS, *self._entries])
            if entry.layer in _PARENT_OF_PART:
                fault = f"{quoted(entry.layer)} cannot stand here."
                fix = f"It belongs in {_PARENT_OF_PART[entry.layer]}."
            raise UserError(f"{where(*place, 'layer')}: {fault} {fix}")
        self._owners[name] = self._owners[entry.layer] if shares else name
        self._entries[name], self.places[name] = entry, place

    def _find_output_ids(self) -> list[str]:
        flagged = [name for name, entry in self._entries.items() if entry.output_layer_flag]
        wanted = 2 if self._project.problem == "mrc" else 1
        if len(flagged) < wanted:
            raise UserError(
                f"{self._source.where('architecture')}: this needs"
                f" {counted(wanted, 'output layer')}."
                ' Mark the last with "output_layer_flag": true.'
            )
        return flagged[:wanted]

    def _block_type(self, name: str) -> str:
        return self._entries[self._owners[name]].layer

    def _find_scorer(self) -> str | None:
        """Return the id of the Linear that scores the classes, whose size depends on the data."""
        name = self._output_ids[0]
        while name in self._entries and self._block_type(name) in _KEEP_THE_WIDTH:
            name = self._entries[name].inputs[0]
        has_classes = self._project.problem in ("classification", "tagging")
        return self._owners.get(name) if has_classes else None

    def _translate(self, name: str) -> None:
        """Add the layers that stand for one block of NeuronBlocks."""
        entry, block, kind = self._entries[name], self.block(name), self._block_type(name)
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
