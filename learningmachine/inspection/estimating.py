"""What a run will cost, from a few steps whose result is thrown away."""

import time
from itertools import islice
from typing import NamedTuple

from learningmachine.pipeline.codec import Codec
from learningmachine.training.assembly import assemble
from learningmachine.training.devices.forming import team_for
from learningmachine.training.preparation import Prepared
from learningmachine.training.records import Stepped
from learningmachine.training.validation import peak_memory

_MOST_STEPS, _MOST_SECONDS = 30, 3.0
_VALIDATION_COST = 0.4  # of a training step on as many rows


class Estimate(NamedTuple):
    """Seconds for an epoch and for the whole budget, if it has an end, and the peak in GB."""

    epoch: float
    total: float | None
    memory: float | None


def estimate(codec: Codec, data: Prepared) -> Estimate:
    """Time the steps after the first, which also warms up."""
    with team_for(codec.config, 1) as team:
        trainer, _ = assemble(codec, data, team, precomputed=False)
        times = [time.perf_counter()]
        for _ in islice((r for r in trainer.run() if isinstance(r, Stepped)), _MOST_STEPS):
            times.append(time.perf_counter())
            if times[-1] - times[0] > _MOST_SECONDS and len(times) > 3:
                break
    steps = times[1:] if times[2:] else times
    batches, step = trainer.batches, (steps[-1] - steps[0]) / (len(steps) - 1)
    validations = batches.per_epoch / (trainer.settings.validate_every or batches.per_epoch)
    checking = _VALIDATION_COST * validations * len(data.valid.sizes) / batches.step_size
    epoch = step * (batches.per_epoch + checking)
    limits = [
        batches.last_step and epoch * batches.last_step / batches.per_epoch,
        trainer.settings.max_seconds,
    ]
    return Estimate(epoch, min(filter(None, limits), default=None), peak_memory())
