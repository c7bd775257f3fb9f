"""The training loop, and the whole of one step: from batches to new weights."""

import logging
import math
import time
from collections.abc import Generator, Iterator
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from learningmachine.data.arrays import Arrays
from learningmachine.data.examples import Batch
from learningmachine.dataset.dataset import Dataset
from learningmachine.dataset.encoded_rows import EncodedRows
from learningmachine.events import EpochEnded, Event, Paused, Progressed, Stepped, Validated
from learningmachine.fitters.fitter import peak_memory
from learningmachine.fitters.gradient.batches import Batches, MicroBatch
from learningmachine.fitters.gradient.constant_layers import precompute_constant_layers
from learningmachine.fitters.gradient.distributed import DistContext
from learningmachine.fitters.gradient.early_stopping import EarlyStopping
from learningmachine.fitters.gradient.ema import EMA
from learningmachine.fitters.gradient.gradient_checks import check_first_gradients
from learningmachine.fitters.gradient.initialization import initial_network
from learningmachine.fitters.gradient.meter import Meter, StepOutput, diverged, peak_gpu_memory
from learningmachine.fitters.gradient.optimizers import optimizer_groups, penalised_parameters
from learningmachine.fitters.gradient.parallel import Outputs, Parallel
from learningmachine.fitters.gradient.precision import set_precision
from learningmachine.fitters.gradient.schedulers import RateSchedule, ScheduleContext
from learningmachine.fitters.gradient.sparse_updates import NarrowedTable, make_tables_sparse
from learningmachine.model.calibration import calibrate
from learningmachine.model.model import Model
from learningmachine.model.retrieval_index import build_index, index_arrays, with_index
from learningmachine.model.scores import (
    Calibration,
    Predictions,
    Scores,
    score,
    without_abstention_metrics,
)
from learningmachine.network.network import Network
from learningmachine.network.predictor import TorchPredictor
from learningmachine.network.weights import load_weights, weights_of

log = logging.getLogger(__name__)


class Snapshot(NamedTuple):
    """A network's weights and calibration, with its validation predictions if they are at hand."""

    weights: Arrays
    calibration: Calibration
    predictions: Predictions | None = None


class Trainer:
    """Trains a network by gradient steps, and yields an event for each thing that happens.

    The number of the step is its whole position: batches, dropout and schedules follow from it.
    """

    def __init__(self, network: Network, dataset: Dataset, dist: DistContext) -> None:
        config, cfg = dataset.plan.config, dataset.plan.config.training
        self.config, self.cfg = config, cfg
        self.network, self.dataset, self.dist = network, dataset, dist
        self.model = Model(config, dataset.processor, TorchPredictor(network))
        """The network as it is now, under the calibration of the last validation."""
        self.batches = Batches(dataset, cfg, dist)
        self.early_stopping = stopping = EarlyStopping.of(config, dataset)
        self.meter = Meter(config, dataset.processor, dist)
        context = ScheduleContext(
            self.batches.last_step,
            self.batches.per_epoch,
            cfg.max_seconds,
            stopping.metric,
            stopping.higher_is_better,
        )
        self.groups = optimizer_groups(network, config, context)
        self.optimizers = [group.optimizer for group in self.groups.values()]
        self._trained = network.trainable_weights()
        self._penalties = penalised_parameters(network, config)
        if cfg.sparse_updates:
            for optimizer in self.optimizers:
                make_tables_sparse(network, optimizer, dense={p for p, _ in self._penalties})
        # Small gradients would round to 0 in float16, unless the loss is scaled up.
        self._scaler = torch.GradScaler(network.device.type, enabled=cfg.precision == "float16")
        self._ema = EMA(self._trained, cfg.average_decay) if cfg.average_decay else None
        self._parallel = Parallel(network, dist)
        self._batch_norms = [m for m in network.modules() if isinstance(m, nn.BatchNorm1d)]
        self.step, self.seconds, self._asked_to_stop = 0, 0.0, False
        self.best: Snapshot | None = None
        """The model as it was at its best validation."""

    @staticmethod
    def build(dataset: Dataset, dist: DistContext, *, precomputed: bool = True) -> "Trainer":
        """Return the loop around a network with its initial weights."""
        network = initial_network(dataset, dist.devices[0])
        if precomputed:
            precompute_constant_layers(network, dataset)
        set_precision(network, dataset.plan.config)
        trainer = Trainer(network, dataset, dist)
        other_devices = dist.world_size * len(dist.devices) - 1
        log.info(
            "%s parameters on %s%s, in steps of %d examples. The best model is picked by %s%s.",
            f"{sum(p.numel() for p in network.parameters()):,}",
            *(network.device, f" and {other_devices} more" if other_devices else ""),
            *(trainer.batches.step_size, trainer.early_stopping.metric),
            "" if dataset.holds_out else " on the training rows",
        )
        return trainer

    def stop(self) -> None:
        """End the loop after the current step, with a last validation."""
        self._asked_to_stop = True

    def change_schedule(self, options: dict[str, Any]) -> None:
        """Change some options of every group's scheduler, for the steps that are still to come."""
        for group in self.groups.values():
            for schedule in group.schedules:
                if isinstance(schedule, RateSchedule):
                    schedule.change(options)

    def run(self) -> Generator[Event, None, None]:
        """Train until a budget or the patience runs out."""
        cfg, per_epoch = self.cfg, self.batches.per_epoch
        self._started = time.perf_counter() - self.seconds
        steps = self.batches.after(self.step)
        if self.step == 0 and cfg.validate_first:
            yield from self._validate()
        while True:
            self._read_clock()
            last = bool(self.dist.all_max(bool(self._asked_to_stop or self.reason_to_end())))
            yield Paused(self.step, self.seconds, last)
            if last:  # after the pause, since a run that is extended would not validate here
                yield from self._validate()
                return
            yield self._next_step(steps)
            if self.step % cfg.log_every_steps == 0:
                yield Progressed(self.epoch, self.step, self._lr, *self.meter.take(Meter.RECENT))
            if self.step % (cfg.validate_every_steps or per_epoch) == 0:
                yield from self._validate()
            if self.step % per_epoch == 0:
                yield EpochEnded(self.epoch, self.step)

    def _next_step(self, steps: Iterator[tuple[int, list[MicroBatch]]]) -> Stepped:
        started, per_epoch = time.perf_counter(), self.batches.per_epoch
        # Each process has a clock of its own, and all must take the same rate.
        seconds = self.dist.all_max(self.seconds) if self.cfg.max_seconds else 0
        history = self.early_stopping.history
        for group in self.groups.values():
            for schedule in group.schedules:
                schedule.follow(self.step, self.step // per_epoch, history, seconds)
        self.step += 1
        examples, micro_batches = next(steps)
        output = self.train_step(micro_batches)
        self.meter.count(output, examples, time.perf_counter() - started)
        place = (self.epoch, self.step, (self.step - 1) % per_epoch + 1, per_epoch)
        return Stepped(*place, output.loss + output.penalty, self._rates, output.gradient_norm)

    def train_step(self, micro_batches: list[MicroBatch]) -> StepOutput:
        """Run the forward pass, the backward pass and the update. Only float16 waits for a GPU."""
        self._begin_step()
        shares = self._loss_shares([batch for batches in micro_batches for batch in batches])
        losses = []
        seen: list[tuple[Batch, Outputs]] = []

        # Gradient accumulation. Under DDP, only the last micro-batch shares its gradients.
        for batches in micro_batches:
            with self._parallel.no_sync(batches is not micro_batches[-1]):
                outputs = self._parallel(batches)
                parts = [output[t]["loss"].sum() * shares[t] for output in outputs for t in shares]
                loss = torch.stack(parts).sum()
                self._scaler.scale(loss * self.dist.world_size).backward()  # DDP takes the mean
            losses.append(loss.detach())
            seen += zip(batches, map(_detached_copy, outputs), strict=True)
        if self.step == 1 and self.cfg.first_batch_checks:
            check_first_gradients(self.network, [t for t, share in shares.items() if not share])
        total = self.dist.all_reduce(torch.stack(losses).sum())

        for optimizer in self.optimizers:
            self._scaler.unscale_(optimizer)
        penalty = self._add_penalties()
        if self._ema:
            self._ema.before_step()
        with ExitStack() as stack:
            tables = [
                stack.enter_context(table)
                for optimizer in self.optimizers
                for table in NarrowedTable.all_of(optimizer, self.cfg.catch_up)
            ]
            norm = self._clip_gradients()
            if not self._scaler.is_enabled() or math.isfinite(norm or 0):  # else it scales down
                for table in tables:
                    table.catch_up()
                for optimizer in self.optimizers:
                    optimizer.step()
        self._scaler.update()
        for parameter in self._trained.values():
            parameter.grad = None
        return StepOutput(self.step, seen, total, penalty, norm)

    def _begin_step(self) -> None:
        """Put the network in training mode, and seed this step's random draws."""
        if not self.network.training:
            self.network.train()
        for module in self._batch_norms:
            module.train(module.weight.requires_grad)  # a frozen layer keeps its running means
        # Each step has a seed of its own, so no generator's state need be stored.
        place = [self.cfg.seed, self.step, self.dist.rank]
        seed = int(np.random.SeedSequence(place).generate_state(1)[0])
        torch.default_generator.manual_seed(seed)
        for offset, device in enumerate(self.dist.devices):
            if device.type == "cuda":
                torch.cuda.default_generators[device.index].manual_seed(seed + offset)
            elif device.type == "mps":
                torch.mps.manual_seed(seed)

    def _loss_shares(self, batches: list[Batch]) -> dict[str, float]:
        """Return the factor on each target's summed loss, from all processes' batches."""

        def weight(target: str, batch: Batch) -> float:
            labels = {key: torch.from_numpy(a) for key, a in batch.labels[target].items()}
            return float(self.network.head(target).weights(labels).sum())

        targets = self.config.targets
        totals = self.dist.all_sum([sum(weight(name, b) for b in batches) for name in targets])
        return {
            name: cfg.weight / (total if cfg.reduction == "mean" else 1) if total else 0.0
            for (name, cfg), total in zip(targets.items(), totals, strict=True)
        }

    @torch.no_grad()
    def _add_penalties(self) -> Tensor | float:
        """Add the L1 and L2 gradients, once a step, and return the penalty."""
        total: Tensor | float = 0.0
        for weights, cfg in self._penalties:
            total += cfg.l1 * weights.abs().sum() + cfg.l2 * weights.square().sum()
            gradient = cfg.l1 * weights.sign() + 2 * cfg.l2 * weights
            weights.grad = gradient if weights.grad is None else weights.grad.add_(gradient)
        return total

    def _clip_gradients(self) -> Tensor | None:
        """Clip the gradients. Return their norm before clipping, if anything needs it."""
        cfg, parameters, norm = self.cfg, list(self._trained.values()), None
        if cfg.clip_grad_norm or cfg.tensorboard or self._scaler.is_enabled():
            norm = nn.utils.get_total_norm([p.grad for p in parameters if p.grad is not None])
            if cfg.clip_grad_norm:
                nn.utils.clip_grads_with_norm_(parameters, cfg.clip_grad_norm, norm)
        if cfg.clip_grad_value:
            nn.utils.clip_grad_value_(parameters, cfg.clip_grad_value)
        return norm

    def _validate(self) -> Iterator[Event]:
        """Calibrate and score the model on the validation rows, and keep it if it is the best."""
        dataset, stopping = self.dataset, self.early_stopping
        if stopping.last_step == self.step:
            return
        speed, train = self.meter.take(Meter.LONG)
        self._check_weights()
        with self.averaged():
            seconds, self.model = self._read_clock(), build_index(self.model)
            predictions = self.model.predictions(dataset.valid, self.dist.map).for_validation()
            if dataset.holds_out:  # rows that were trained on would make the model too sure
                self.model = replace(self.model, calibration=calibrate(predictions))
            scores = score(predictions, self.model.calibration)
            valid = without_abstention_metrics(scores, stopping.metric)
            if best := stopping.is_new_best(valid):
                self.best = self._snapshot(predictions)
            monitored = dataset.monitored.items()
            test = dataset.test if best and self.cfg.test_each_best else None
            record = Validated(
                *(self.epoch, self.step, self._lr, seconds, train, valid, best, speed),
                peak_memory_gb=peak_memory(),
                peak_gpu_memory_gb=peak_gpu_memory(self.dist.devices),
                monitor={name: self._score(rows) for name, rows in monitored} or None,
                test=self._score(test) if test else None,
            )
            stopping.set_history([*stopping.history, record.as_line()])
            yield record

    def _snapshot(self, predictions: Predictions) -> Snapshot:
        """Copy the weights that training changes. Frozen ones are shared, to save memory."""
        frozen = {name for name, p in self.network.named_parameters() if not p.requires_grad}
        weights = {
            name: array if name in frozen else array.copy()
            for name, array in weights_of(self.network).items()
        }
        return Snapshot(index_arrays(self.model) | weights, self.model.calibration, predictions)

    def restore(self, snapshot: Snapshot) -> None:
        """Give the network and the model a snapshot's weights and calibration."""
        load_weights(self.network, snapshot.weights)
        model = replace(self.model, calibration=snapshot.calibration)
        self.model = with_index(model, snapshot.weights)

    def _score(self, rows: EncodedRows) -> Scores:
        predictions = self.model.predictions(rows, self.dist.map)
        return without_abstention_metrics(score(predictions, self.model.calibration))

    def _check_weights(self) -> None:
        """Refuse weights that are not finite, and share the batch norms' running means."""
        if not all(parameter.detach().sum().isfinite() for parameter in self.network.parameters()):
            raise diverged(self.config, "some weights are not finite numbers", self.step)
        for module in self._batch_norms:
            self.dist.broadcast_tensors(list(module.buffers()))

    def averaged(self) -> AbstractContextManager[None]:
        """Return a context in which the network has its averaged weights (EMA), if it keeps any."""
        return self._ema.applied() if self._ema else nullcontext()

    def reason_to_end(self) -> str | None:
        """Return which limit is reached, in words for the log, or None."""
        if self.step >= (self.batches.last_step or math.inf):
            return "`epochs` or `max_steps` is reached"
        if self.step and self.seconds >= (self.cfg.max_seconds or math.inf):
            return "`max_seconds` is reached"
        return "the `patience` has run out" if self.early_stopping.should_stop else None

    def state_dict(self) -> dict[str, Any]:
        """Return all that resuming needs beside the weights. Every process must call this."""
        self._check_weights()
        return {
            "step": self.step,
            "seconds": self.seconds,
            "history": self.early_stopping.history,
            "meter": self.meter.state_dict(),
            "updater": {  # rates and the like are left to the config
                "optimizers": [optimizer.state_dict()["state"] for optimizer in self.optimizers],
                "scaler": self._scaler.state_dict(),
                "average": self._ema and self._ema.state_dict(),
            },
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore the loop's position, history and optimizers from a checkpoint."""
        self.step, self.seconds, updates = state["step"], state["seconds"], state["updater"]
        self.early_stopping.set_history(state["history"])
        self.meter.load_state_dict(state["meter"])
        for optimizer, stored in zip(self.optimizers, updates["optimizers"], strict=True):
            optimizer.load_state_dict(optimizer.state_dict() | {"state": stored})
        if updates["scaler"]:
            self._scaler.load_state_dict(updates["scaler"])
        if self._ema:
            self._ema.load_state_dict(updates["average"])

    @property
    def epoch(self) -> int:
        """The epoch of the last step, from 1."""
        return -(-self.step // self.batches.per_epoch)

    @property
    def _rates(self) -> dict[str, float]:
        groups = self.groups.items()
        return {name: float(group.optimizer.param_groups[0]["lr"]) for name, group in groups}

    @property
    def _lr(self) -> float:
        return next(iter(self._rates.values()))

    def _read_clock(self) -> float:
        self.seconds = time.perf_counter() - self._started
        return self.seconds


def _detached_copy(outputs: Outputs) -> Outputs:
    """Copy outputs without their graph. An output can be a weight, which the update changes."""
    return {
        target: {key: tensor.detach().clone() for key, tensor in tensors.items()}
        for target, tensors in outputs.items()
    }
