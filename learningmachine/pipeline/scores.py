"""The loss and metrics of all targets, accumulated together."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from learningmachine.data.arrays.ragged import Arrays
from learningmachine.pipeline.codec import Codec
from learningmachine.problems.metrics.metric import Metric

Scores = dict[str, float]

LOSS_KEYS = ("loss", "loss_weight")


class Scorecard:
    """Sums that give the same scores however the rows were batched."""

    def __init__(self, codec: Codec, wanted: Callable[[Metric], bool] = lambda _: True) -> None:
        self._codec = codec
        self.boards = codec.scoreboards(wanted)
        self._losses = {target: np.zeros(2) for target in codec.problems}

    def count_loss(self, target: str, outputs: Arrays) -> None:
        """Count the loss of a batch."""
        self._losses[target] += [outputs[key].sum(dtype=float) for key in LOSS_KEYS]

    @property
    def totals(self) -> dict[str, list[Any]]:
        """What has been counted for each target."""
        return {name: [self._losses[name], *board.totals] for name, board in self.boards.items()}

    def merge(self, totals: dict[str, list[Any]]) -> None:
        """Count the totals of another scorecard too."""
        for target, (losses, *statistics) in totals.items():
            self.boards[target].merge(statistics)
            self._losses[target] += losses

    def compute(self) -> Scores:
        """Each metric, then the loss: with several targets, each one's and their weighted sum."""
        scores: Scores = {}
        losses = []
        for target, board in self.boards.items():
            total, weight = self._losses[target].tolist()
            own = board.compute() | {"loss": total / weight if weight else math.nan}
            scores |= {self._codec.key(target, name): value for name, value in own.items()}
            if weight:
                losses.append(own["loss"] * self._codec.config.targets[target].weight)
        return scores | {"loss": sum(losses) if losses else math.nan}


def describe_scores(scores: Scores) -> str:
    """`accuracy 0.9132  loss 0.3104`."""
    shown = (
        pair for pair in scores.items() if not (pair[0].endswith("loss") and math.isnan(pair[1]))
    )
    return "  ".join(f"{name} {value:.4f}" for name, value in shown)
