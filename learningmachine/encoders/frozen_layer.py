"""The frozen part of a Pretrained layer, which needs no torch."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from learningmachine.data.arrays import Array, Arrays, unit_rows
from learningmachine.data.featurizers.subwords import ONE_VECTOR, Subwords
from learningmachine.encoders.blocks import Blocks
from learningmachine.encoders.encoder import Encoder, Pooling, Tap

COMPUTED = "computed"
"""The key under which a batch holds the whole output of a layer that reads data."""
STATES, LOWER = "states", "lower"
"""The keys for each piece's output from the blocks that are read, and from the last frozen one."""

_POOLINGS: dict[str, Pooling] = {
    "mean": "mean",
    "first": "first",
    "cls": "first",
    "lasttoken": "last",
}


@dataclass(frozen=True)
class FrozenLayer:
    """Runs the frozen blocks of a Pretrained layer, and leaves the rest to its torch module."""

    encoder: Encoder
    subwords: Subwords
    options: Mapping[str, Any]

    @property
    def key(self) -> str:
        """The key under which it adds its output to a batch."""
        if self.options["freeze"] is not True:
            return LOWER
        return COMPUTED if self.subwords.output in ONE_VECTOR else STATES

    @property
    def taps(self) -> list[Tap]:
        """What it needs of the encoder."""
        subwords = self.subwords
        blocks = Blocks.of(subwords.state, self.options["blocks"], self.options["freeze"])
        if self.key == LOWER:
            return [Tap(blocks.precomputed, "pieces")]
        pooling = _POOLINGS.get(subwords.sentence.get("pooling", subwords.output), "pieces")
        return [Tap(block, pooling) for block in blocks.read]

    def __call__(self, arrays: Arrays) -> Arrays:
        """Return what to add to the arrays of the layer's featurizer, unless they have it."""
        if COMPUTED in arrays:
            return {}
        ids, attended = arrays["ids"], arrays["attended"]
        by_tap = self.encoder.encode(ids, arrays["types"], attended.sum(axis=1), self.taps)
        if self.key == COMPUTED:
            return {COMPUTED: self._pool(np.stack(list(map(np.stack, by_tap)), 1), arrays)}
        states = np.zeros((*ids.shape, len(by_tap), self.encoder.width), np.float32)
        for number, windows in enumerate(by_tap):
            states[attended, number] = np.concatenate(windows)
        return {self.key: states.reshape(*ids.shape, -1)}

    def vectors(self, arrays: Arrays) -> Array:
        """Return each example's vector, if the layer is wholly frozen and gives just one."""
        return self(arrays)[COMPUTED]

    def _pool(self, pooled: Array, arrays: Arrays) -> Array:
        """Pool `[windows, blocks, features]` into each example's vector, as the layer does."""
        count, slots = arrays["mask"].size, arrays["slots"].ravel()
        is_real = slots < count
        windows = arrays["sources"][is_real] // arrays["ids"].shape[1]
        shares = np.bincount(windows, arrays["shares"].ravel()[is_real], len(pooled))
        window_slots = np.full(len(pooled), count)
        window_slots[windows] = slots[is_real]
        sums = np.zeros((count + 1, *pooled.shape[1:]), np.float32)
        np.add.at(sums, window_slots, pooled * shares.astype(np.float32)[:, None, None])
        sentence, normalize = self.subwords.sentence, self.options["normalize"]
        vectors = sums[:-1].reshape(-1, pooled.shape[2])
        if normalize or sentence.get("normalize"):
            vectors = unit_rows(vectors)
        if features := sentence.get("features"):
            vectors = unit_rows(vectors[:, :features]) if normalize else vectors[:, :features]
        if not self.subwords.apart:
            return vectors.reshape(count, -1)
        first, second = vectors.reshape(-1, 2, pooled.shape[1] * vectors.shape[1]).transpose(
            1, 0, 2
        )
        cosine = (unit_rows(first) * unit_rows(second)).sum(axis=1, keepdims=True)
        return np.concatenate([abs(first - second), first * second, cosine], axis=1)


def weight_prefix(layer: str) -> str:
    """Return how the stored names of a Pretrained layer's weights start."""
    return f"layers.{layer}.transformer."
