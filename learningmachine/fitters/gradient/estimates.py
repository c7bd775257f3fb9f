"""What a run will cost, from a few steps whose result is thrown away."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from learningmachine.data.examples import evaluation_order
from learningmachine.dataset.dataset import Dataset
from learningmachine.events import Stepped
from learningmachine.fitters.fitter import Estimate
from learningmachine.fitters.gradient.batches import MicroBatch
from learningmachine.fitters.gradient.launcher import lone_process
from learningmachine.fitters.gradient.precomputation import constant_nodes, output_of, stub
from learningmachine.fitters.gradient.trainer import Trainer
from learningmachine.model.plan import Node
from learningmachine.model.retrieval_index import seconds_to_index
from learningmachine.network.network import Network

_MOST_STEPS, _MOST_SECONDS = 15, 2.0
_VALIDATION_COST = 0.4  # of a training step on as many rows
_BYTES_SAVED_A_SECOND = 4e8


def estimate(data: Dataset) -> Estimate:
    """Take the first steps twice, and time the repeat: each new size of batch is slow at first."""
    with lone_process(data.plan.config) as dist:
        trainer = Trainer.build(data, dist, precomputed=False)
        network = trainer.network
        nodes = constant_nodes(network)
        once = sum(_seconds_to_precompute(network, node, data) for node in nodes)
        for node in nodes:
            # Or else only two or three steps fit the time, and the first makes later batches too.
            stub(network.layer(node.owner), network.device)
        first = _timed_steps(trainer, _MOST_STEPS)
        trainer.step = 0
        trainer.early_stopping.set_history([])
        steps = _timed_steps(trainer, len(first))
    batches = trainer.batches
    validations = batches.per_epoch / (trainer.cfg.validate_every_steps or batches.per_epoch)
    checking = _VALIDATION_COST * validations * len(data.valid.sizes) / batches.step_size
    epoch = sum(steps) / len(steps) * (batches.per_epoch + checking)
    epoch += validations * seconds_to_index(trainer.model)
    if every := trainer.cfg.checkpoints.every_epochs:  # much of a frozen encoder's epoch
        epoch += sum(p.nbytes for p in network.parameters()) / _BYTES_SAVED_A_SECOND / every
    limits = [
        batches.last_step and epoch * batches.last_step / batches.per_epoch,
        trainer.cfg.max_seconds,
    ]
    total = min(filter(None, limits), default=None)
    return Estimate(network.outline, total and total + once, epoch)


class Pace(NamedTuple):
    """Seconds to build the network, for a step and for a validation; and the config's steps."""

    building: float
    step: float
    validation: float
    steps: int | None


def pace_of(data: Dataset, seconds: float) -> Pace:
    """Time typical steps, for about so many seconds."""
    with lone_process(data.plan.config) as dist:
        began, trainer = time.perf_counter(), Trainer.build(data, dist)
        building = time.perf_counter() - began

        def timed(work: Callable[[Any], object], items: list[Any]) -> float:
            began = time.perf_counter()
            for item in items:
                work(item)
            return (time.perf_counter() - began) / len(items)

        def learn(micro_batches: list[MicroBatch]) -> float:
            return float(trainer.train_step(micro_batches).loss)  # which waits for a GPU

        first = timed(learn, trainer.batches.typical(1))
        steps = trainer.batches.typical(int(np.clip(seconds / first / 2, 3, _MOST_STEPS)))
        timed(learn, steps[::-1])  # each new size of batch is slow at first
        step = timed(learn, steps)
        scoring = timed(trainer.model.predictor.run, [own[0][0] for own in steps])
    size = np.mean([own[0][0].size for own in steps])
    steps_of_valid = data.valid.sizes.sum() / data.train.sizes.mean() / size
    return Pace(building, step, scoring * steps_of_valid, trainer.batches.last_step)


def _seconds_to_precompute(network: Network, node: Node, data: Dataset) -> float:
    """Time ever larger batches of the size of example that holds the median position."""
    sizes = data.train.sizes
    order = np.argsort(-sizes, kind="stable")
    totals = np.cumsum(sizes[order])
    shorter = order[np.searchsorted(totals, totals[-1] / 2) :]
    batch = shorter[next(evaluation_order(sizes[shorter]))]
    output_of(network, node, data.train, batch[:1])  # the first call is slow
    for share in (16, 4, 1):
        some, began = batch[: max(1, len(batch) // share)], time.perf_counter()
        output_of(network, node, data.train, some)
        if (seconds := time.perf_counter() - began) > _MOST_SECONDS / 4:
            break
    positions = sum(int(stored.sizes.sum()) for stored in data.sets)
    return seconds * positions / max(1, int(sizes[some].sum()))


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
