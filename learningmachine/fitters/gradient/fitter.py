"""The fitter that takes gradient steps: it builds the network, and runs the `Trainer` on it."""

import logging
from contextlib import closing
from dataclasses import dataclass

from learningmachine.dataset.dataset import Dataset
from learningmachine.events import Ended, Event, Listener, Started
from learningmachine.fitters.fit import Fit, ValidatedOn
from learningmachine.fitters.fitter import Estimate
from learningmachine.fitters.gradient.distributed import DistContext
from learningmachine.fitters.gradient.estimates import estimate
from learningmachine.fitters.gradient.launcher import lone_process
from learningmachine.fitters.gradient.trainer import Trainer

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrainerBuilt(Event):
    """The loop is ready for its first step. A listener may still put it back to a checkpoint."""

    trainer: Trainer


@dataclass(frozen=True)
class GradientFitter:
    """Trains a network, and returns it as it was at its best validation.

    With `dist`, every process of that group must call `fit`.
    """

    dist: DistContext | None = None

    def fit(self, dataset: Dataset, events: Listener) -> Fit:
        if self.dist:
            return _train(dataset, self.dist, events)
        with lone_process(dataset.plan.config) as dist:
            return _train(dataset, dist, events)

    def estimate(self, dataset: Dataset) -> Estimate:
        return estimate(dataset)


def _train(dataset: Dataset, dist: DistContext, events: Listener) -> Fit:
    """Run the training loop to its end, and return the fit of its best validation."""
    trainer = Trainer.build(dataset, dist)
    events(TrainerBuilt(trainer))
    events(Started(trainer.epoch, trainer.step, trainer.network, trainer.stop))
    with closing(trainer.run()) as loop:  # however it ends, the loop gets to stop its workers
        for event in loop:
            events(event)
    events(Ended())
    reason = trainer.reason_to_end() or "it was stopped"
    log.info("Training ends at step %d: %s.", trainer.step, reason)

    assert trainer.best
    trainer.restore(trainer.best)
    # A best validation from before the run was resumed has left no predictions.
    valid = (
        trainer.best.predictions
        or trainer.model.predictions(dataset.valid, dist.map).for_validation()
    )
    return Fit(
        trainer.model,
        valid,
        ValidatedOn.HELD_OUT if dataset.holds_out else ValidatedOn.TRAIN,
        trainer.early_stopping.best["valid"],
        trainer.early_stopping.history,
        [trainer.network.outline],
        dataset.split,
    )
