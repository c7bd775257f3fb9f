"""Estimate how long training will take, from a few steps whose result is thrown away."""

import time

import numpy as np

from learningmachine import user_cache
from learningmachine.data.examples import evaluation_order
from learningmachine.dataset.dataset import Dataset
from learningmachine.events import Stepped
from learningmachine.fitters.fitter import Estimate
from learningmachine.fitters.gradient.constant_layers import constant_nodes, output_of, stub
from learningmachine.fitters.gradient.launcher import lone_process
from learningmachine.fitters.gradient.trainer import Trainer
from learningmachine.model.plan import Node
from learningmachine.model.retrieval_index import seconds_to_index
from learningmachine.network.network import Network

_MOST_STEPS, _MOST_SECONDS = 15, 2.0
_VALIDATION_COST = 0.4  # of a training step on as many rows
_BYTES_SAVED_A_SECOND = 4e8


@user_cache.bypassed()
def estimate(dataset: Dataset) -> Estimate:
    """Estimate the seconds of training, by timing the first steps."""
    with lone_process(dataset.plan.config) as dist:
        trainer = Trainer.build(dataset, dist, precomputed=False)
        network = trainer.network
        nodes = constant_nodes(network)
        once = sum(_seconds_to_precompute(network, node, dataset) for node in nodes)
        for node in nodes:
            # Or else only two or three steps fit the time, and the first makes later batches too.
            stub(network, node)
        first = _timed_steps(trainer, _MOST_STEPS)
        trainer.step = 0  # time a repeat, since each new size of batch is slow at first
        trainer.early_stopping.set_history([])
        steps = _timed_steps(trainer, len(first))
    batches = trainer.batches
    validations = batches.per_epoch / (trainer.cfg.validate_every_steps or batches.per_epoch)
    checking = _VALIDATION_COST * validations * len(dataset.valid.sizes) / batches.step_size
    epoch = sum(steps) / len(steps) * (batches.per_epoch + checking)
    epoch += validations * seconds_to_index(trainer.model)
    if every := trainer.cfg.checkpoints.every_epochs:  # much of a frozen encoder's epoch
        epoch += sum(p.nbytes for p in network.parameters()) / _BYTES_SAVED_A_SECOND / every
    all_steps = epoch * batches.last_step / batches.per_epoch if batches.last_step else None
    total = min(filter(None, [all_steps, trainer.cfg.max_seconds]), default=None)
    return Estimate(network.outline, total and total + once, epoch)


def _seconds_to_precompute(network: Network, node: Node, dataset: Dataset) -> float:
    """Estimate a frozen layer's seconds on all rows, from growing batches of typical examples."""
    sizes = dataset.train.sizes
    order = np.argsort(-sizes, kind="stable")
    totals = np.cumsum(sizes[order])
    shorter = order[np.searchsorted(totals, totals[-1] / 2) :]
    batch = shorter[next(evaluation_order(sizes[shorter]))]
    output_of(
        network, node, dataset.train.batch(batch[:1]).inputs[node.id]
    )  # the first call is slow
    for share in (16, 4, 1):
        sample, began = batch[: max(1, len(batch) // share)], time.perf_counter()
        output_of(network, node, dataset.train.batch(sample).inputs[node.id])
        if (seconds := time.perf_counter() - began) > _MOST_SECONDS / 4:
            break
    positions = sum(int(stored.sizes.sum()) for stored in dataset.sets)
    return seconds * positions / max(1, int(sizes[sample].sum()))


def _timed_steps(trainer: Trainer, max_steps: int) -> list[float]:
    seconds: list[float] = []
    began = time.perf_counter()
    for event in trainer.run():
        if isinstance(event, Stepped):
            seconds.append(time.perf_counter() - began)
            if len(seconds) == max_steps or (sum(seconds) > _MOST_SECONDS and len(seconds) > 1):
                break
        began = time.perf_counter()
    return seconds
