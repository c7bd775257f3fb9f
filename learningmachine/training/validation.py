"""Score the model in training, and keep the history of those scores."""

import sys
from dataclasses import dataclass, field
from typing import Any

import torch

from learningmachine.pipeline.model import Answered, Model
from learningmachine.pipeline.scores import Scores
from learningmachine.training.preparation import Prepared
from learningmachine.training.records import Validated
from learningmachine.training.stopping import Stopper


@dataclass
class Validator:
    """The best model and the patience that is left follow from the `history` alone."""

    model: Model
    data: Prepared
    stopper: Stopper
    history: list[dict[str, Any]] = field(default_factory=list)
    gives_up: bool = False
    best_answers: list[Answered] = field(default_factory=list)
    """Those of the best validation, if it was in this process."""

    @property
    def scores(self) -> list[Scores]:
        """Those of each validation."""
        return [line["valid"] for line in self.history]

    @property
    def last_step(self) -> int | None:
        """The step of the latest validation."""
        return self.history[-1]["step"] if self.history else None

    @property
    def best(self) -> dict[str, Any]:
        """The line of the model that is stored."""
        return [line for line in self.history if line["best"]][-1]

    def ranked(self) -> list[dict[str, Any]]:
        """The history, from the best validation on."""
        return [self.history[place] for place in self.stopper.ranked(self.scores)]

    def set_history(self, history: list[dict[str, Any]]) -> None:
        """Take a history, and work out whether the patience has run out."""
        self.history = history
        self.gives_up = self.stopper.gives_up(self.scores)

    def validate(self, **progress: Any) -> Validated:
        """Score each set. `progress` is the rest of the record."""
        model, data = self.model, self.data
        answers: list[Answered] = []
        # Rows that were trained on would make the model seem surer than it is.
        valid = model.score(data.valid, tune=data.valid is not data.train, keep=answers)
        best = not self.history or self.stopper.ranked([self.best["valid"], valid])[0] == 1
        self.best_answers = answers if best else self.best_answers
        tested = best and model.codec.config.training.test_each_best
        record = Validated(
            **progress,
            valid=valid,
            best=best,
            monitor={name: model.score(rows) for name, rows in data.monitored.items()} or None,
            test=model.score(data.test) if tested and data.test else None,
            peak_memory_gb=peak_memory(),
            peak_gpu_memory_gb=_peak_gpu_memory(),
        )
        self.set_history([*self.history, record.as_line()])
        return record


def peak_memory() -> float | None:
    """The most GB that this process has held."""
    if sys.platform == "win32":
        return None
    import resource

    unit = 1 if sys.platform == "darwin" else 1024
    return round(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9, 3)


def _peak_gpu_memory() -> float | None:
    if not torch.cuda.is_initialized():
        return None
    return round(torch.cuda.max_memory_allocated() / 1e9, 3)
