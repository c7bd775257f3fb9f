"""An id for each byte-pair piece of a text."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from learningmachine.config.sections import InputSection
from learningmachine.data.arrays.ragged import Columns, Ragged
from learningmachine.data.formats.merges import pieces_of, read_merges
from learningmachine.data.text.tokens import Tokens
from learningmachine.data.views.words import Words
from learningmachine.registry import VIEWS

_LONGEST_WORD = 100  # merging takes the square of a word's length


@VIEWS.register("byte_pairs")
@dataclass(eq=False)
class BytePairs(Words):
    """As `Words`, over pieces. The state holds the merges, so a stored model needs no file."""

    merges: Path = Path()
    max_pieces: int | None = None

    def __post_init__(self) -> None:
        self._ranks: dict[str, int] = {}
        super().__post_init__()

    def inherit(self, state: dict[str, Any]) -> None:
        super().inherit(state)
        self._rank(state["merges"])

    def observe(self, *fields: Tokens) -> None:
        if not self._ranks:
            self._rank(read_merges(self.merges))
        super().observe(self._cut(fields[0]))

    def fit(self, inputs: Sequence[InputSection]) -> dict[str, Any]:
        return super().fit(inputs) | {"merges": list(self._ranks)}

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        self._rank(state.get("merges", []))

    def encode(self, *fields: Tokens) -> Columns:
        return super().encode(self._cut(fields[0]))

    def _rank(self, merges: list[str]) -> None:
        self._ranks = {pair: rank for rank, pair in enumerate(dict.fromkeys(merges))}

    def _cut(self, text: Tokens) -> Tokens:
        words = Tokens.from_lists([pieces_of(w[:_LONGEST_WORD], self._ranks) for w in text.words])
        by_token = words.ids[text.ids.values]
        pieces = Ragged(by_token.values, by_token.offsets[text.ids.offsets])
        if self.max_pieces:
            rows, stops = np.arange(len(pieces)), np.minimum(pieces.lengths, self.max_pieces)
            pieces = pieces.slices(rows, np.zeros_like(stops), stops)
        return Tokens(words.words, pieces)
