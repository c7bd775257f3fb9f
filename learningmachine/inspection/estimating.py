"""What a run will cost, from a few steps whose result is thrown away."""

import time
from typing import NamedTuple

from learningmachine.layers.layer import Layer
from learningmachine.network.network import Network
from learningmachine.pipeline.codec import Codec
from learningmachine.training.assembly import assemble
from learningmachine.training.devices.forming import team_for
from learningmachine.training.preparation import Prepared
from learningmachine.training.records import Stepped
from learningmachine.training.trainer import Trainer
from learningmachine.training.validation import peak_memory

_MOST_STEPS, _MOST_SECONDS = 15, 2.0
_VALIDATION_COST = 0.4  # of a training step on as many rows


class Estimate(NamedTuple):
    """Seconds for an epoch and for the whole budget, if it has an end, and the peak in GB."""

    epoch: float
    total: float | None
    memory: float | None


def estimate(codec: Codec, data: Prepared) -> Estimate:
    """Take the first steps twice, and time the repeat: each new size of batch is slow at first."""
    with team_for(codec.config, 1) as team:
        trainer, _ = assemble(codec, data, team, precomputed=False)
        first = _timed_steps(trainer, _MOST_STEPS)
        trainer.step = 0
        trainer.validator.set_history([])
        frozen = _seconds_of_constant_layers(trainer.learner.network)
        steps = _timed_steps(trainer, len(first))
    # Training runs those layers on each example once, and not in every epoch.
    step, once = (sum(steps) - sum(frozen)) / len(steps), sum(frozen) / len(steps)
    batches = trainer.batches
    validations = batches.per_epoch / (trainer.settings.validate_every_steps or batches.per_epoch)
    checking = _VALIDATION_COST * validations * len(data.valid.sizes) / batches.step_size
    epoch = step * (batches.per_epoch + checking)
    limits = [
        batches.last_step and epoch * batches.last_step / batches.per_epoch,
        trainer.settings.max_seconds,
    ]
    total = min(filter(None, limits), default=None)
    once *= sum(len(stored.sizes) for stored in data.sets) / batches.step_size
    return Estimate(epoch, total and total + once, peak_memory())


def _seconds_of_constant_layers(network: Network) -> list[float]:
    """A list whose sum is the time that they take from now on."""
    moments: list[float] = []
    for layer in network.layers.children():
        if isinstance(layer, Layer) and layer.constant:
            layer.register_forward_pre_hook(lambda *_: moments.append(-time.perf_counter()))
            layer.register_forward_hook(lambda *_: moments.append(time.perf_counter()))
    return moments


def _timed_steps(trainer: Trainer, most: int) -> list[float]:
    seconds: list[float] = []
    began = time.perf_counter()
    for record in trainer.run():
        if isinstance(record, Stepped):
            seconds.append(time.perf_counter() - began)
            if len(seconds) == most or (sum(seconds) > _MOST_SECONDS and seconds[1:]):
                break
        began = time.perf_counter()
    return seconds
