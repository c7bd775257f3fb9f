"""Which validation was the best, and when to give up."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from learningmachine.errors import UserError, quoted, suggest
from learningmachine.pipeline.codec import Codec
from learningmachine.pipeline.scores import Scorecard, Scores


@dataclass(frozen=True)
class Stopper:
    """Follows one score. Only a strict improvement makes a new best."""

    metric: str
    higher_is_better: bool
    patience: int | None

    @staticmethod
    def of(codec: Codec) -> "Stopper":
        """The stopper that a config asks for."""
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
        return Stopper(
            name, direction == "max" if direction else directions[name], settings.patience
        )

    def ranked(self, validations: Sequence[Scores]) -> list[int]:
        """The places of the validations, from the best on. Of equals, the earlier is better."""
        ranks = list(map(self._rank, validations))
        return sorted(range(len(ranks)), key=ranks.__getitem__, reverse=True)

    def gives_up(self, validations: Sequence[Scores]) -> bool:
        """Whether the patience has run out."""
        if self.patience is None or not validations:
            return False
        return len(validations) - 1 - self.ranked(validations)[0] >= self.patience

    def _rank(self, scores: Scores) -> tuple[float, float]:
        # A young model can score 0, or have no score at all, for a while. Then its loss decides.
        score = scores[self.metric]
        if math.isnan(score):
            return -math.inf, -scores["loss"]
        return score if self.higher_is_better else -score, 0.0 if score else -scores["loss"]
