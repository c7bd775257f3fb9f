"""Which validation was the best, and when to give up."""

import math
from dataclasses import dataclass

from learningmachine.pipeline.scores import Scores


@dataclass
class Stopper:
    """Follows one metric. Only a strict improvement makes a new best."""

    metric: str
    higher_is_better: bool
    patience: int | None
    best: Scores | None = None
    waited: int = 0

    @property
    def exhausted(self) -> bool:
        """Whether training should stop."""
        return self.patience is not None and self.waited >= self.patience

    def observe(self, scores: Scores) -> bool:
        """Note a validation, and return whether it is the best so far."""
        improved = self.best is None or self._rank(scores) > self._rank(self.best)
        self.best, self.waited = (scores, 0) if improved else (self.best, self.waited + 1)
        return improved

    def _rank(self, scores: Scores) -> tuple[float, float]:
        # A young model can score 0, or have no score at all, for a while. Then its loss decides.
        score = scores[self.metric]
        if math.isnan(score):
            return -math.inf, -scores["loss"]
        return score if self.higher_is_better else -score, 0.0 if score else -scores["loss"]
