"""A text or a pair as a pretrained encoder reads it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from learningmachine.config.sections import InputSection
from learningmachine.data.arrays.ragged import Array, Arrays, Columns, Ragged
from learningmachine.data.rows import sliding_windows
from learningmachine.data.text.pieces import Pieces
from learningmachine.data.text.tokens import Tokens
from learningmachine.data.views.view import View
from learningmachine.registry import VIEWS

Output = Literal["tokens", "first_pieces", "pieces", "mean", "first"]

_NOWHERE = -1


@VIEWS.register("subwords")
@dataclass(eq=False)
class Subwords(View):
    """A batch holds `ids`, `types` and `attended` for each window of at most `window` pieces.

    Each piece adds its `shares` to its item of `slots`: a place in the output, whose real places
    are the `mask`, or one past them all. The state is the model's description.
    """

    name: str
    output: Output
    window: int

    def __post_init__(self) -> None:
        self.state = {}

    def inherit(self, state: dict[str, Any]) -> None:
        if state["name"] == self.name:
            self.restore(state)

    def observe(self, *fields: Tokens) -> None:
        pass

    def fit(self, inputs: Sequence[InputSection]) -> dict[str, Any]:
        return self.state

    def restore(self, state: dict[str, Any]) -> None:
        if state != self.state or not state:
            self._pieces = Pieces(state)
        super().restore(state)

    def encode(self, *fields: Tokens) -> Columns:
        marks, mark_types, text_types = self._pieces.frame(len(fields))
        room = min(self.window, self.state["limit"]) - sum(map(len, marks))
        pairs = zip(fields, text_types, strict=True)
        texts = [self._cut(text, kind, text is fields[-1]) for text, kind in pairs]
        owners, starts, sizes = _windows([text.lengths for text in texts], room)
        parts = []
        for number, (ids, types) in enumerate(zip(marks, mark_types, strict=True)):
            framing = np.stack([ids, types, np.full_like(ids, _NOWHERE)], axis=1)
            parts.append(Ragged.from_lengths(framing, [len(ids)])[np.zeros_like(owners)])
            if number < len(texts):
                stops = starts[number] + sizes[number]
                parts.append(texts[number].slices(owners, starts[number], stops))
        windows = _side_by_side(parts)
        by_example = Ragged.from_lengths(windows.lengths, np.bincount(owners))
        pieces = Ragged(windows.values, windows.offsets[by_example.offsets])
        slots = fields[-1].ids.lengths
        if self.output == "pieces":
            pieces.values[:, 2], slots = pieces.positions, pieces.lengths
        elif self.output in ("mean", "first"):
            counted = (windows.positions == 0) | (self.output == "mean")
            pieces.values[:, 2], slots = np.where(counted, 0, _NOWHERE), np.ones_like(slots)
        return {"pieces": pieces, "windows": by_example, "slots": slots}

    def sizes(self, columns: Columns) -> Array:
        return columns["pieces"].lengths

    def collate(self, columns: Columns) -> Arrays:
        windows = Ragged.from_lengths(columns["pieces"].values, columns["windows"].values)
        ids, types, slots = windows.padded(_NOWHERE).astype(np.int64).transpose(2, 0, 1)
        mask = np.arange(max(1, columns["slots"].max())) < columns["slots"][:, None]
        first_slots = columns["windows"].owners[:, None] * mask.shape[1]
        slots = np.where(slots == _NOWHERE, mask.size, slots + first_slots)
        return {
            "ids": np.where(ids == _NOWHERE, self.state["padding"], ids),
            "types": types.clip(min=0),
            "attended": np.arange(ids.shape[1]) < windows.lengths.clip(min=1)[:, None],
            "slots": slots,
            "shares": (1 / np.bincount(slots.ravel())[slots]).astype(np.float32),
            "mask": mask,
        }

    def _cut(self, text: Tokens, kind: int, gives_words: bool) -> Ragged:
        """For each example's pieces: the id, the type, and the word whose vector it adds to."""
        words = self._pieces.of_words(text.words)[text.ids.values]
        counted = gives_words & ((words.positions == 0) | (self.output != "first_pieces"))
        slots = np.where(counted, text.ids.positions[words.owners], _NOWHERE)
        values = np.stack([words.values, np.full_like(slots, kind), slots], axis=1)
        return Ragged(values.astype(np.int32), words.offsets[text.ids.offsets])


def _side_by_side(parts: list[Ragged]) -> Ragged:
    """Join the parts row by row."""
    order = np.argsort(np.concatenate([part.owners for part in parts]), kind="stable")
    values = np.concatenate([part.values for part in parts])[order]
    return Ragged.from_lengths(values, np.sum([part.lengths for part in parts], axis=0))


def _windows(lengths: list[Array], room: int) -> tuple[Array, list[Array], list[Array]]:
    """Each window's example, and for each text where it starts and how many pieces it has.

    The first of a pair may take half of the room, and whatever the second leaves.
    """
    sizes = [np.minimum(lengths[0], room)]
    if lengths[1:]:
        sizes = [np.minimum(lengths[0], np.maximum(room // 2, room - lengths[1]))]
        sizes.append(np.minimum(lengths[1], room - sizes[0]))
    owners, starts = sliding_windows(lengths, sizes)
    return owners, starts, [size[owners] for size in sizes]
