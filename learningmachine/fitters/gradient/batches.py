"""Make the batches of each training step."""

from collections.abc import Iterator
from functools import cached_property
from itertools import count, islice

import numpy as np

from learningmachine.config.training_section import TrainingSection
from learningmachine.data.arrays import Array
from learningmachine.data.examples import Batch, training_order
from learningmachine.data.parallel_map import map_in_workers
from learningmachine.dataset.dataset import Dataset
from learningmachine.fitters.gradient.distributed import DistContext

_AUTO_BATCHES, _AUTO_SIZES = 64, (4, 128)
_MOST_STRETCH = 5
_MADE_AT_ONCE = 16

MicroBatch = list[Batch]
"""The batches that a process runs at once: one for each of its devices."""


class Batches:
    """Gives the examples of each step, which follow from the seed and the step's number alone."""

    def __init__(self, dataset: Dataset, cfg: TrainingSection, dist: DistContext) -> None:
        self._examples, self._cfg, self._dist, sizes = dataset.train, cfg, dist, dataset.train.sizes
        by_length = any(featurizer.padded for featurizer in dataset.processor.featurizers.values())
        self._sizes = sizes if by_length else np.zeros(len(sizes), dtype=np.int8)
        auto = int(np.clip(len(sizes) // _AUTO_BATCHES, *_AUTO_SIZES))
        batch_size = auto if cfg.batch_size == "auto" else cfg.batch_size
        self.step_size = batch_size * cfg.accumulate
        self._per_pass = -(-len(sizes) // self.step_size)
        self.per_epoch = cfg.batches_per_epoch or self._per_pass

    @cached_property
    def last_step(self) -> int | None:
        """The step at which `epochs` or `max_steps` ends training, if either does."""
        epochs, wanted = self._cfg.epochs or 0, self._cfg.min_steps or 0
        epochs = int(np.clip(-(-wanted // self.per_epoch), epochs, _MOST_STRETCH * epochs))
        limits = [epochs * self.per_epoch, self._cfg.max_steps]
        return min(filter(None, limits), default=None)

    def after(self, step: int) -> Iterator[tuple[int, list[MicroBatch]]]:
        """Yield each later step's size and this process's micro-batches, without end."""
        parts = map_in_workers(self._micro_batches, self._indices(step), self._cfg.workers)
        while True:  # between two steps, the code for a batch would have left the CPU's caches
            yield from list(islice(parts, 1 if self._cfg.workers else _MADE_AT_ONCE))

    def _indices(self, step: int) -> Iterator[Array]:
        passes, done = divmod(step, self._per_pass)
        for number in count(passes + 1):
            order = training_order(self._sizes, self.step_size, self._cfg.seed, number)
            yield from islice(order, done, None)
            done = 0

    def _micro_batches(self, indices: Array) -> tuple[int, list[MicroBatch]]:
        return len(indices), list(map(self._share_of, _split_evenly(indices, self._cfg.accumulate)))

    def _share_of(self, indices: Array) -> MicroBatch:
        """Return this process's batches of the examples that all devices run at once."""
        share = indices[self._dist.rank :: self._dist.world_size]
        if not len(share):  # every process must take part
            return [self._examples.batch(indices[:1]).weightless()]
        return list(map(self._examples.batch, _split_evenly(share, len(self._dist.devices))))


def _split_evenly(indices: Array, parts: int) -> list[Array]:
    return [indices] if parts == 1 else np.array_split(indices, min(parts, len(indices)))
