"""The batches of training."""

from collections.abc import Iterator
from functools import cached_property
from itertools import count, islice

import numpy as np

from learningmachine.config.training import TrainingSection
from learningmachine.data.arrays.examples import Batch, training_order
from learningmachine.data.arrays.ragged import Array
from learningmachine.data.workers import in_workers
from learningmachine.pipeline.stored_set import StoredSet
from learningmachine.training.devices.team import Team

_AUTO_BATCHES, _AUTO_SIZES = 64, (4, 128)
_MOST_STRETCH = 5
_MADE_AT_ONCE = 16

Round = list[Batch]
"""The batches that a process runs at once: one for each of its devices."""


class Batches:
    """Gives the examples of each step, which follow from the seed and the step's number alone."""

    def __init__(
        self, examples: StoredSet, settings: TrainingSection, team: Team, *, by_length: bool
    ) -> None:
        self._examples, self._settings, self._team = examples, settings, team
        sizes = examples.sizes
        self._sizes = sizes if by_length else np.zeros(len(sizes), dtype=np.int8)
        auto = int(np.clip(len(sizes) // _AUTO_BATCHES, *_AUTO_SIZES))
        batch_size = auto if settings.batch_size == "auto" else settings.batch_size
        self.step_size = batch_size * settings.accumulate
        self._per_pass = -(-len(sizes) // self.step_size)
        self.per_epoch = settings.batches_per_epoch or self._per_pass

    @cached_property
    def last_step(self) -> int | None:
        """Where the epochs or the step budget end, if either does."""
        epochs, wanted = self._settings.epochs or 0, self._settings.min_steps or 0
        epochs = int(np.clip(-(-wanted // self.per_epoch), epochs, _MOST_STRETCH * epochs))
        limits = [epochs * self.per_epoch, self._settings.max_steps]
        return min(filter(None, limits), default=None)

    def after(self, step: int) -> Iterator[tuple[int, list[Round]]]:
        """For each later step, without end: its size, and this process's part of it."""
        parts = in_workers(self._part, self._indices(step), self._settings.workers)
        while True:  # between two steps, the code for a batch would have left the CPU's caches
            yield from list(islice(parts, 1 if self._settings.workers else _MADE_AT_ONCE))

    def _indices(self, step: int) -> Iterator[Array]:
        passes, done = divmod(step, self._per_pass)
        for number in count(passes + 1):
            order = training_order(self._sizes, self.step_size, self._settings.seed, number)
            yield from islice(order, done, None)
            done = 0

    def _part(self, indices: Array) -> tuple[int, list[Round]]:
        own = indices[self._team.rank :: self._team.size]
        if not len(own):  # every process must take part in the step
            return len(indices), [[self._examples.batch(indices[:1]).weightless()]]
        rounds = _cut(own, self._settings.accumulate)
        shards = (_cut(part, len(self._team.devices)) for part in rounds)
        return len(indices), [list(map(self._examples.batch, parts)) for parts in shards]


def _cut(indices: Array, parts: int) -> list[Array]:
    return [indices] if parts == 1 else np.array_split(indices, min(parts, len(indices)))
