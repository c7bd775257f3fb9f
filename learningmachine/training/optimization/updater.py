"""From gradients to new weights."""

import math
from contextlib import AbstractContextManager, ExitStack, nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.nn import utils

from learningmachine.config.config import Config
from learningmachine.errors import located
from learningmachine.network.network import Network
from learningmachine.training.optimization.averaging import Average
from learningmachine.training.optimization.groups import drives_of, selected
from learningmachine.training.optimization.schedule import Course
from learningmachine.training.optimization.sparse import make_tables_sparse, narrowed_to_used_rows


class Updater:
    """The optimizers, with the penalties and clipping before them and the average after."""

    def __init__(self, network: Network, config: Config, course: Course) -> None:
        settings = self._settings = config.training
        self._drives = drives_of(network, config, course)
        self._optimizers = [drive.optimizer for drive in self._drives.values()]
        trained = {name: p for name, p in network.named_weights().items() if p.requires_grad}
        self._parameters = list(trained.values())
        self._penalties = []
        for number, keys in enumerate(settings.penalties):
            with located(config.where("training", "penalties", number)):
                chosen = selected(network, keys).values()
            self._penalties += [(p, keys) for p in chosen if p.requires_grad]
        if settings.sparse_updates:
            for optimizer in self._optimizers:
                make_tables_sparse(network, optimizer, dense={p for p, _ in self._penalties})
        # Small gradients would round to 0 in float16, unless the loss is scaled up.
        self._scaler = torch.GradScaler(
            network.device.type, enabled=settings.precision == "float16"
        )
        self._average = Average(trained, settings.average_decay) if settings.average_decay else None

    @property
    def rates(self) -> dict[str, float]:
        """The learning rate of each optimizer."""
        return {
            n: float(drive.optimizer.param_groups[0]["lr"]) for n, drive in self._drives.items()
        }

    @property
    def layout(self) -> list[list[Any]]:
        """Each optimizer's kind and parameters, which its state depends on."""
        return [[type(drive.optimizer).__name__, drive.names] for drive in self._drives.values()]

    def follow_schedules(
        self, steps: int, epochs: int, history: list[dict[str, Any]], seconds: float
    ) -> None:
        """Set the rates for the step after so many steps, epochs, validations and seconds."""
        for drive in self._drives.values():
            for schedule in drive.schedules:
                schedule.follow(steps, epochs, history, seconds)

    def backward(self, loss: Tensor) -> None:
        """Add a loss's gradients to those of this step."""
        self._scaler.scale(loss).backward()

    def step(self) -> tuple[Tensor | float, Tensor | None]:
        """Apply the gradients, and clear them. Return the penalty, and their norm if it is used."""
        for optimizer in self._optimizers:
            self._scaler.unscale_(optimizer)
        penalty = self._penalise()
        if self._average:
            self._average.before_step()
        with ExitStack() as stack:
            for optimizer in self._optimizers:
                stack.enter_context(narrowed_to_used_rows(optimizer))
            norm = self._clip()
            if not self._scaler.is_enabled() or math.isfinite(norm or 0):  # else it scales down
                for optimizer in self._optimizers:
                    optimizer.step()
        self._scaler.update()
        for parameter in self._parameters:
            parameter.grad = None
        return penalty, norm

    def averaged(self) -> AbstractContextManager[None]:
        """Within the block, the network has the weights to predict with."""
        return self._average.applied() if self._average else nullcontext()

    def state_dict(self) -> dict[str, Any]:
        """What was learnt in training. Rates and the like are left to the config."""
        return {
            "optimizers": [optimizer.state_dict()["state"] for optimizer in self._optimizers],
            "scaler": self._scaler.state_dict(),
            "average": self._average and self._average.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Go on from a state."""
        for optimizer, own in zip(self._optimizers, state["optimizers"], strict=True):
            optimizer.load_state_dict(optimizer.state_dict() | {"state": own})
        if state["scaler"]:
            self._scaler.load_state_dict(state["scaler"])
        if self._average:
            self._average.load_state_dict(state["average"])

    @torch.no_grad()
    def _penalise(self) -> Tensor | float:
        """The gradients are added here, once, however many batches and processes a step has."""
        total: Tensor | float = 0.0
        for weights, keys in self._penalties:
            total += keys.l1 * weights.abs().sum() + keys.l2 * weights.square().sum()
            gradient = keys.l1 * weights.sign() + 2 * keys.l2 * weights
            weights.grad = gradient if weights.grad is None else weights.grad.add_(gradient)
        return total

    def _clip(self) -> Tensor | None:
        """Return the norm from before, if anything needs it."""
        settings, norm = self._settings, None
        if settings.clip_grad_norm or settings.tensorboard or self._scaler.is_enabled():
            gradients = [p.grad for p in self._parameters if p.grad is not None]
            norm = utils.get_total_norm(gradients)
            if limit := settings.clip_grad_norm:
                utils.clip_grads_with_norm_(self._parameters, limit, norm)
        if settings.clip_grad_value:
            utils.clip_grad_value_(self._parameters, settings.clip_grad_value)
        return norm
