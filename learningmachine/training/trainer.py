"""The training loop."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch

from learningmachine.config.config import Config
from learningmachine.data.examples import Batch
from learningmachine.errors import UserError
from learningmachine.network.network import Network, to_arrays, to_tensors
from learningmachine.pipeline.scores import Scores
from learningmachine.training.batches import Batches
from learningmachine.training.meter import Meter
from learningmachine.training.records import Record, Reported, Stepped, Validated
from learningmachine.training.stopping import Stopper
from learningmachine.training.updater import Updater


@dataclass
class Trainer:
    """Trains a network, and yields a record of each thing that happens."""

    config: Config
    network: Network
    batches: Batches
    updater: Updater
    meter: Meter
    stopper: Stopper
    validate: Callable[[], Scores]

    def run(self) -> Iterator[Record]:
        """Train until the epochs or the patience run out."""
        settings, step, started = self.config.training, 0, time.perf_counter()
        for epoch in range(1, settings.epochs + 1):
            for number, batch in enumerate(self.batches.of_epoch(epoch), 1):
                step += 1
                self._learn(batch, step)
                yield Stepped(epoch, step, number, len(self.batches))
                if step % settings.report_every == 0:
                    yield Reported(epoch, step, self.updater.rate, *self.meter.take_recent())

                is_last = step == settings.epochs * len(self.batches)
                if is_last or step % (settings.validate_every or len(self.batches)) == 0:
                    train, valid = self.meter.take_long(), self.validate()
                    seconds, best = time.perf_counter() - started, self.stopper.observe(valid)
                    yield Validated(epoch, step, self.updater.rate, seconds, train, valid, best)
                    if self.stopper.exhausted:
                        return
            self.updater.end_epoch(epoch)

    def _learn(self, batch: Batch, step: int) -> None:
        if not self.network.training:
            self.network.train()
        device = self.network.device
        outputs = self.network(to_tensors(batch.inputs, device), to_tensors(batch.labels, device))
        loss = torch.stack(
            [
                own["loss"].sum() / own["loss_weight"].sum().clamp(min=1e-12) * keys.weight
                for own, keys in ((outputs[name], k) for name, k in self.config.targets.items())
            ]
        ).sum()
        if not math.isfinite(loss.item()):
            raise UserError(
                f"{self.config.where('training')}: the loss is not a finite number at step {step}."
                " Lower the optimizer's lr, or set clip_grad_norm."
            )
        loss.backward()
        self.updater.step()
        self.meter.count(batch, {target: to_arrays(own) for target, own in outputs.items()})
