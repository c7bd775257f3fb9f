"""Early stopping, and which validation was the best."""

import math
from dataclasses import dataclass, field
from typing import Any

from learningmachine.config.config import Config
from learningmachine.dataset.dataset import Dataset
from learningmachine.errors import UserError, quoted, suggest
from learningmachine.model.scores import Scorecard, Scores

Line = dict[str, Any]
"""One validation, as history.jsonl has it."""
_FEW_EXAMPLES = 200


@dataclass
class EarlyStopping:
    """Tracks the best validation, and when to stop. The loss breaks ties of the score.

    On a few rows a score moves in large, lucky jumps. So with `watches_loss`, a new lowest loss
    renews the patience too.
    """

    metric: str
    higher_is_better: bool
    patience: int | None
    watches_loss: bool = False
    history: list[Line] = field(default_factory=list)
    should_stop: bool = False

    @staticmethod
    def of(config: Config, dataset: Dataset) -> "EarlyStopping":
        """Return the early stopping that a config asks for."""
        cfg, card = config.training, Scorecard(dataset.processor)
        directions = dict.fromkeys(card.compute(), False)  # for a loss, lower is better
        for target, collection in card.metrics.items():
            for name, metric in collection.metrics.items():
                directions[dataset.processor.key(target, name)] = metric.higher_is_better
        name = cfg.best_metric or next(iter(directions))
        if name not in directions:
            raise UserError(
                f"{config.where('training', 'best_metric')}: {quoted(name)} is not among the"
                f" scores that `metrics` asks for. {suggest(name, directions)}"
            )
        higher = cfg.best_direction == "max" if cfg.best_direction else directions[name]
        return EarlyStopping(name, higher, cfg.patience, len(dataset.valid.sizes) < _FEW_EXAMPLES)

    @property
    def last_step(self) -> int | None:
        """The step of the latest validation."""
        return self.history[-1]["step"] if self.history else None

    @property
    def best(self) -> Line:
        """The validation of the model that is stored."""
        return [line for line in self.history if line["best"]][-1]

    def is_new_best(self, scores: Scores) -> bool:
        """Return whether these scores beat those of every earlier validation."""
        return not self.history or self._rank(scores) > self._rank(self.best["valid"])

    def ranked(self) -> list[Line]:
        """Return the validations, best first. Of equals, the earlier is better."""
        return sorted(self.history, key=lambda line: self._rank(line["valid"]), reverse=True)

    def set_history(self, history: list[Line]) -> None:
        """Take a history, and work out whether the patience has run out."""
        self.history, self.should_stop = history, False
        if history and self.patience:
            since = self.best["step"]
            if self.watches_loss:
                since = max(since, min(history, key=lambda line: _loss(line["valid"]))["step"])
            self.should_stop = sum(line["step"] > since for line in history) >= self.patience

    def _rank(self, scores: Scores) -> tuple[float, float]:
        score = scores[self.metric] if self.higher_is_better else -scores[self.metric]
        return -math.inf if math.isnan(score) else score, -_loss(scores)


def _loss(scores: Scores) -> float:
    return math.inf if math.isnan(scores["loss"]) else scores["loss"]
