"""The featurizer that encodes a text or a pair for a pretrained encoder."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np

from learningmachine.config.sections import InputSection
from learningmachine.data.arrays import Array, Arrays, Columns, Ragged
from learningmachine.data.featurizers.featurizer import Featurizer
from learningmachine.data.rows import sliding_windows
from learningmachine.data.text.sentence_settings import sentence_settings
from learningmachine.data.text.subword_tokenizer import (
    Description,
    HasPretrainedTokenizer,
    SubwordTokenizer,
    describe,
    hidden_size_of,
    short_name,
)
from learningmachine.data.text.tokens import Tokens
from learningmachine.errors import UserError
from learningmachine.registry import FEATURIZER_OF, FEATURIZERS

Output = Literal["tokens", "first_pieces", "pieces", "mean", "first", "sentence"]
ONE_VECTOR = ("mean", "first", "sentence")
USUAL_WINDOW = 512

_NOWHERE = -1
_FIRST, _COUNT = 2, 3
"""After its id and type, a piece holds the first slot that it adds to, and to how many it adds."""


@FEATURIZERS.register("subwords")
@dataclass(eq=False)
class Subwords(Featurizer, HasPretrainedTokenizer):
    """Encodes a text or a pair as windows of subword pieces. Its state is the model's description.

    A batch holds `ids`, `types` and `attended` for each window, and links that pool the pieces:
    link `i` adds `shares[i]` of piece `sources[i]` to the output position `slots[i]`. `mask` flags
    the real positions, and a piece that adds to none is linked to one past them all.

    The tokenizer reads each text whole, unless a stored model was trained `word_by_word`.
    """

    name: str
    output: Output
    window: int | None
    word_by_word: bool = False
    truncate: bool = False
    apart: bool = False
    prefix: str | None = None
    blocks: int = 1
    """How many blocks' outputs stand side by side."""

    def __post_init__(self) -> None:
        self.state = {}

    def fetch_tokenizer(
        self, model: str | Path, kept: dict[str, Any] | None, revision: str | None = None
    ) -> None:
        self.word_by_word = bool(kept and kept["word_by_word"])
        description = kept["description"] if kept else describe(model, revision)
        if self.output == "sentence" and "sentence" not in description:
            description = _with_sentence_settings(description, model)
        self.restore(description)

    def tokenizer_to_keep(self) -> dict[str, Any] | None:
        return {"description": self.state, "word_by_word": self.word_by_word}

    def observe(self, *fields: Tokens) -> None:
        pass

    def fit(self, inputs: Sequence[InputSection]) -> dict[str, Any]:
        return self.state

    def restore(self, state: dict[str, Any]) -> None:
        if state != self.state or not state:
            self._tokenizer = SubwordTokenizer(state)
        super().restore(state)

    @property
    def sentence(self) -> dict[str, Any]:
        """The model's sentence-transformers settings if `output` is `sentence`, or else none."""
        return self.state["sentence"] if self.output == "sentence" else {}

    @property
    def limit(self) -> int:
        """The most pieces that a window holds."""
        window = self.window or (self.state["limit"] if self.sentence else USUAL_WINDOW)
        return min(window, self.state["limit"], self.sentence.get("limit") or window)

    @property
    def size(self) -> int:
        """The width of each vector that the layer gives."""
        width = hidden_size_of(self.state)
        width = self.blocks * min(width, self.sentence.get("features") or width)
        return 2 * width + 1 if self.apart else width

    def encode(self, *fields: Tokens) -> Columns:
        if not self.apart:
            return self._encode_jointly(*fields)
        first, second = map(self._encode_jointly, fields)
        second["pieces"].values[:, _FIRST] = 1
        joined = {key: _join_rows([first[key], second[key]]) for key in ("pieces", "windows")}
        return joined | {"slots": 2 * first["slots"]}

    def _encode_jointly(self, *fields: Tokens) -> Columns:
        """Encode the texts of each row as one sequence of pieces, cut into windows."""
        specials, special_types, text_types = self._tokenizer.frame(len(fields))
        room, truncate = self.limit - sum(map(len, specials)), self.truncate or bool(self.sentence)
        prefixes = [self._prefix_of(fields[0]), ""]
        texts = list(map(self._tokenize, fields, text_types, prefixes))
        for text in texts[:-1]:
            text.values[:, _COUNT] = 0
        owners, starts, sizes = _plan_windows([text.lengths for text in texts], room, truncate)
        parts = []
        for number, (ids, types) in enumerate(zip(specials, special_types, strict=True)):
            framing = np.column_stack([ids, types, np.zeros((len(ids), 2), dtype=np.int32)])
            parts.append(Ragged.from_lengths(framing, [len(ids)])[np.zeros_like(owners)])
            if number < len(texts):
                stops = starts[number] + sizes[number]
                parts.append(texts[number].slices(owners, starts[number], stops))
        windows = _join_rows(parts)
        by_example = Ragged.from_lengths(windows.lengths, np.bincount(owners))
        pieces = Ragged(windows.values, windows.offsets[by_example.offsets])
        slots = fields[-1].ids.lengths
        if self.output == "pieces":
            pieces.values[:, _FIRST], pieces.values[:, _COUNT] = pieces.positions, 1
            slots = pieces.lengths
        elif self.output in ONE_VECTOR:
            pooling = self.sentence.get("pooling", self.output)
            place = windows.lengths[windows.owners] - 1 if pooling == "lasttoken" else 0
            is_pooled = (windows.positions == place) | (pooling == "mean")
            pieces.values[:, _FIRST], pieces.values[:, _COUNT] = 0, is_pooled
            slots = np.ones_like(slots)
        else:  # the words of a text that has no piece at all take the first special token
            has_no_piece = (texts[-1].lengths[owners] == 0) & (windows.lengths > 0)
            pieces.values[windows.offsets[:-1][has_no_piece], _COUNT] = slots[owners[has_no_piece]]
        return {"pieces": pieces, "windows": by_example, "slots": slots}

    def sizes(self, columns: Columns) -> Array:
        return columns["pieces"].lengths

    def collate(self, columns: Columns) -> Arrays:
        windows = Ragged.from_lengths(columns["pieces"].values, columns["windows"].values)
        ids, types, firsts, counts = windows.padded(_NOWHERE).astype(np.int64).transpose(2, 0, 1)
        mask = np.arange(max(1, columns["slots"].max())) < columns["slots"][:, None]
        first_slots = columns["windows"].owners[:, None] * mask.shape[1]
        links = Ragged.from_lengths(np.empty(0), counts.clip(min=1).ravel())
        sources = links.owners
        slots = np.where(counts > 0, firsts + first_slots, mask.size).ravel()[sources]
        slots += np.arange(len(sources)) - links.offsets[sources]
        # Word by word, each piece has one link, and stored graphs take them in the shape of `ids`.
        shape = ids.shape if self.word_by_word else sources.shape
        return {
            "ids": np.where(ids == _NOWHERE, self.state["padding"], ids),
            "types": types.clip(min=0),
            "attended": np.arange(ids.shape[1]) < windows.lengths.clip(min=1)[:, None],
            "sources": sources,
            "slots": slots.reshape(shape),
            "shares": (1 / np.bincount(slots)[slots]).astype(np.float32).reshape(shape),
            "mask": mask,
        }

    def _prefix_of(self, text: Tokens) -> str:
        if text.source and text.source.are_candidates:
            return self.sentence.get("document", "")
        return self.sentence.get("query", "") if self.prefix is None else self.prefix

    def _tokenize(self, text: Tokens, type_id: int, prefix: str) -> Ragged:
        """Return each example's pieces as their id, type, first word and number of words."""
        pieces = self._cut_words(text) if self.word_by_word else self._cut_texts(text, prefix)
        ids, firsts, stops = pieces.values.T
        if self.output == "first_pieces":
            firsts = np.where(pieces.positions > 0, np.maximum(firsts, np.roll(stops, 1)), firsts)
        values = np.stack([ids, np.full_like(ids, type_id), firsts, stops - firsts], axis=1)
        return pieces.with_values(values.astype(np.int32))

    def _cut_words(self, text: Tokens) -> Ragged:
        """Tokenise word by word. Each piece has its id, its word, and the word after that."""
        words = self._tokenizer.of_words(text.words)[text.ids.values]
        places = text.ids.positions[words.owners]
        values = np.stack([words.values, places, places + 1], axis=1)
        return Ragged(values, words.offsets[text.ids.offsets])

    def _cut_texts(self, text: Tokens, prefix: str) -> Ragged:
        """Tokenise whole texts. Each piece has its id, first word, and the word after its last.

        An example that is a window of its row has that part of the whole text's pieces.
        """
        assert text.source
        texts, words, index = text.source.resolve()
        cased = map(str.lower, texts) if self.sentence.get("lowercase") else texts
        pieces = self._tokenizer.with_offsets([prefix + whole for whole in cased])
        pieces.values[:, 1:] = (pieces.values[:, 1:] - len(prefix)).clip(min=0)  # skip the prefix
        firsts, stops = _align(pieces, words, np.array(list(map(len, texts)), dtype=np.int64))
        start = words.offsets[index] + text.source.starts
        stop = start + text.ids.lengths
        # A piece of whitespace has no word. It goes with the next, or else with the text's end.
        low = np.searchsorted(np.maximum(stops, firsts + 1), start, side="right")
        high = np.searchsorted(firsts, stop)
        begin, end = pieces.offsets[index], pieces.offsets[index + 1]
        low = np.where(text.source.starts == 0, begin, low) - begin
        high = np.where(stop == words.offsets[index + 1], end, high) - begin
        aligned = pieces.with_values(np.stack([pieces.values[:, 0], firsts, stops], axis=1))
        sliced = aligned.slices(index, low, high)
        places = sliced.values[:, 1:] - start[sliced.owners, None]
        sliced.values[:, 1:] = places.clip(0, text.ids.lengths[sliced.owners, None])
        return sliced


@FEATURIZER_OF.register("Pretrained")
def _for_pretrained(inputs: int, options: dict[str, Any]) -> Subwords:
    output: Output = options["output"] or "tokens"
    flags = {name: options[name] for name in ("truncate", "apart")}
    if any(flags.values()) and output not in ONE_VECTOR:
        name = "truncate" if flags["truncate"] else "apart"
        raise UserError(f"`{name}` needs one vector for a text. Remove it, or set `output: mean`.")
    if flags["apart"] and inputs != 2:
        raise UserError("`apart` is for a pair of texts. Remove it, or name two under `input`.")
    blocks = len(options["blocks"] or [-1])
    name, prefix = short_name(options["model"]), options["prefix"]
    return Subwords(name, output, options["window"], prefix=prefix, blocks=blocks, **flags)


def _with_sentence_settings(description: Description, model: str | Path) -> Description:
    """Return the description with its `sentence` settings.

    Their limit on pieces overrides the tokenizer's, as far as the model has positions.
    """
    settings = sentence_settings(model, description.get("commit"))
    limit = settings["limit"] or 0
    if (positions := description["config"].get("max_position_embeddings") or 0) > 0:
        limit = min(limit, positions - 2)  # RoBERTa and its kin start counting at 2
    return description | {"limit": max(limit, description["limit"]), "sentence": settings}


def _align(pieces: Ragged, words: Ragged, lengths: Array) -> tuple[Array, Array]:
    """Return each piece's first word and the word after its last, numbered across all texts.

    A piece has the words that its characters overlap. A word that the tokenizer drops, such as a
    zero-width space, goes to the piece before it, or at the start of a text to the first.
    """
    bases = np.cumsum(lengths) - lengths
    word_starts, word_stops = (words.values + bases[words.owners, None]).T
    piece_starts, piece_stops = (pieces.values[:, 1:] + bases[pieces.owners, None]).T
    firsts = np.maximum.accumulate(np.searchsorted(word_stops, piece_starts, side="right"))
    stops = np.searchsorted(word_starts, piece_stops)
    filled = np.flatnonzero(pieces.lengths)
    firsts[pieces.offsets[filled]] = words.offsets[filled]
    following = np.roll(firsts, -1)
    following[pieces.offsets[filled + 1] - 1] = words.offsets[filled + 1]
    return firsts, np.maximum.accumulate(np.maximum(stops, following))


def _join_rows(parts: list[Ragged]) -> Ragged:
    """Join the parts row by row."""
    order = np.argsort(np.concatenate([part.owners for part in parts]), kind="stable")
    values = np.concatenate([part.values for part in parts])[order]
    return Ragged.from_lengths(values, np.sum([part.lengths for part in parts], axis=0))


def _plan_windows(
    lengths: list[Array], room: int, truncate: bool
) -> tuple[Array, list[Array], list[Array]]:
    """Return each window's example, and for each text its start and its number of pieces.

    The first of a pair may take half of the room, and whatever the second leaves.
    """
    sizes = [np.minimum(lengths[0], room)]
    if len(lengths) > 1:
        sizes = [np.minimum(lengths[0], np.maximum(room // 2, room - lengths[1]))]
        sizes.append(np.minimum(lengths[1], room - sizes[0]))
    owners, starts = sliding_windows(sizes if truncate else lengths, sizes)
    return owners, starts, [size[owners] for size in sizes]
