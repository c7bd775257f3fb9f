"""The batches of training."""

from collections.abc import Iterator

import numpy as np

from learningmachine.config.sections import TrainingSection
from learningmachine.data.examples import Batch, Examples, training_order

_AUTO_BATCHES, _AUTO_SIZES = 64, (4, 128)


class Batches:
    """Gives each epoch's batches, whose order follows from the seed and the epoch alone."""

    def __init__(self, examples: Examples, settings: TrainingSection, *, by_length: bool) -> None:
        self._examples, self._seed = examples, settings.seed
        self._sizes = examples.sizes if by_length else np.zeros(len(examples), dtype=np.int8)
        auto = int(np.clip(len(examples) // _AUTO_BATCHES, *_AUTO_SIZES))
        self.size = auto if settings.batch_size == "auto" else settings.batch_size

    def __len__(self) -> int:
        return -(-len(self._examples) // self.size)

    def of_epoch(self, epoch: int) -> Iterator[Batch]:
        """One pass over the examples."""
        return map(self._examples.batch, training_order(self._sizes, self.size, self._seed, epoch))
