"""Which validation was the best, and when to give up."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from learningmachine.errors import UserError, quoted, suggest
from learningmachine.pipeline.codec import Codec
from learningmachine.pipeline.scores import Scorecard, Scores

_FEW_EXAMPLES = 200


@dataclass(frozen=True)
class Stopper:
    """Follows one score, whose ties the loss breaks.

    On a few rows a score moves in large, lucky jumps. So with `watches_loss`, a new lowest loss
    renews the patience too.
    """

    metric: str
    higher_is_better: bool
    patience: int | None
    watches_loss: bool = False

    @staticmethod
    def of(codec: Codec, examples: int) -> "Stopper":
        """The stopper that a config asks for, with so many examples to validate on."""
        settings, card = codec.config.training, Scorecard(codec)
        directions = dict.fromkeys(card.compute(), False)  # the losses stay so
        for target, board in card.boards.items():
            for name, metric in board.metrics.items():
                directions[codec.key(target, name)] = metric.higher_is_better
        name = settings.best_metric or next(iter(directions))
        if name not in directions:
            raise UserError(
                f"{codec.config.where('training', 'best_metric')}: {quoted(name)} is not among the"
                f" scores that `metrics` asks for. {suggest(name, directions)}"
            )
        direction = settings.best_direction
        higher_is_better = direction == "max" if direction else directions[name]
        return Stopper(name, higher_is_better, settings.patience, examples < _FEW_EXAMPLES)

    def ranked(self, validations: Sequence[Scores]) -> list[int]:
        """The places of the validations, from the best on. Of equals, the earlier is better."""
        ranks = list(map(self._rank, validations))
        return sorted(range(len(ranks)), key=ranks.__getitem__, reverse=True)

    def gives_up(self, validations: Sequence[Scores]) -> bool:
        """Whether the patience has run out."""
        if self.patience is None or not validations:
            return False
        renewed = self.ranked(validations)[0]
        if self.watches_loss:
            losses = list(map(_loss, validations))
            renewed = max(renewed, losses.index(min(losses)))
        return len(validations) - 1 - renewed >= self.patience

    def _rank(self, scores: Scores) -> tuple[float, float]:
        score = scores[self.metric] if self.higher_is_better else -scores[self.metric]
        return -math.inf if math.isnan(score) else score, -_loss(scores)


def _loss(scores: Scores) -> float:
    return math.inf if math.isnan(scores["loss"]) else scores["loss"]
