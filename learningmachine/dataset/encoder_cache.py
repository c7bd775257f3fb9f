"""A memory of frozen encoders and their vectors, for a process that fits many times."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from learningmachine.data.arrays import Array
from learningmachine.data.examples import Examples, Part
from learningmachine.model.processor import States


@dataclass
class EncoderCache:
    """Lets fits of one architecture load each frozen encoder once, and encode each text once."""

    tokenizers: States = field(default_factory=dict)
    layers: dict[str, Any] = field(default_factory=dict)
    """The loaded encoders, by their layers' ids."""
    _vectors: dict[tuple[Any, ...], Array] = field(default_factory=dict)

    def vectors(self, part: Part, examples: Examples, encode: Callable[[Examples], Any]) -> Array:
        """Return each example's vector, and `encode` only those whose tokens are new."""
        columns = [column for (owner, _), column in examples.columns.items() if owner == part]
        keys = [(part, *(cell.tobytes() for cell in cells)) for cells in zip(*columns, strict=True)]
        if new := {key: index for index, key in enumerate(keys) if key not in self._vectors}:
            self._vectors.update(zip(new, encode(examples[np.array([*new.values()])]), strict=True))
        return np.stack([self._vectors[key] for key in keys])
