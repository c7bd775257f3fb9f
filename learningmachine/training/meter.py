"""Scores of the training batches, as they stream by."""

import time
from operator import attrgetter

from learningmachine.data.examples import Batch
from learningmachine.data.ragged import Arrays
from learningmachine.pipeline.codec import Codec
from learningmachine.pipeline.scores import Scorecard, Scores


class Meter:
    """Keeps two windows: since the last report, and since the last validation.

    The second can be a whole epoch, so it leaves out the metrics that must keep every row.
    """

    def __init__(self, codec: Codec) -> None:
        self._codec = codec
        self._recent, self._long = self._card("streams"), self._card("bounded")
        self._examples, self._since = 0, time.perf_counter()

    def count(self, batch: Batch, outputs: dict[str, Arrays]) -> None:
        """Count one batch."""
        self._examples += batch.size
        for target, problem in self._codec.problems.items():
            outcome = problem.preview(outputs[target], batch.labels[target])
            for card in (self._recent, self._long):
                card.count_loss(target, outputs[target])
                card.boards[target].update(outcome)

    def take_recent(self) -> tuple[float, Scores]:
        """Examples a second and scores, since this was last called."""
        now, scores = time.perf_counter(), self._recent.compute()
        speed = self._examples / (now - self._since)
        self._recent, self._examples, self._since = self._card("streams"), 0, now
        return speed, scores

    def take_long(self) -> Scores:
        """The scores since this was last called."""
        scores, self._long = self._long.compute(), self._card("bounded")
        return scores

    def _card(self, trait: str) -> Scorecard:
        return Scorecard(self._codec, attrgetter(trait))
