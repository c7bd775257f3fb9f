"""One step: from batches to new weights."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from learningmachine.config.config import Config
from learningmachine.data.arrays.examples import Batch
from learningmachine.errors import UserError
from learningmachine.network.network import Network
from learningmachine.training.batches import Round
from learningmachine.training.checks import check_first_gradients
from learningmachine.training.devices.parallel import Outputs, Parallel
from learningmachine.training.devices.team import Team
from learningmachine.training.optimization.updater import Updater


class Lesson(NamedTuple):
    """What a step found, still on the device: `seen` has this process's batches and outputs."""

    step: int
    seen: list[tuple[Batch, Outputs]]
    loss: Tensor
    penalty: Tensor | float
    gradient_norm: Tensor | None


class Learner:
    """Runs a step's batches forwards and backwards, and has the updater apply the gradients."""

    def __init__(self, network: Network, updater: Updater, config: Config, team: Team) -> None:
        self.network, self.updater = network, updater
        self._config, self._team = config, team
        self._parallel = Parallel(network, team)
        self._statistics = [
            module for module in network.modules() if isinstance(module, torch.nn.BatchNorm1d)
        ]

    def learn(self, rounds: list[Round], step: int) -> Lesson:
        """Take a step. Nothing is read back from the device, so the host need not wait for it."""
        self._begin(step)
        shares = self._shares([batch for batches in rounds for batch in batches])
        losses = []
        seen: list[tuple[Batch, Outputs]] = []
        for batches in rounds:
            with self._parallel.synchronising(batches is rounds[-1]):
                outputs = self._parallel(batches)
                parts = [own[t]["loss"].sum() * shares[t] for own in outputs for t in shares]
                loss = torch.stack(parts).sum()
                self.updater.backward(loss * self._team.size)  # processes average their gradients
            losses.append(loss.detach())
            seen += zip(batches, map(_copied, outputs), strict=True)
        if step == 1 and self._config.training.first_batch_checks:
            check_first_gradients(self.network, [t for t, share in shares.items() if not share])
        total = self._team.summed(torch.stack(losses).sum())
        return Lesson(step, seen, total, *self.updater.step())

    def settle(self, step: int) -> None:
        """Before weights are scored or stored: see that they are sound, and alike everywhere."""
        if not all(parameter.detach().sum().isfinite() for parameter in self.network.parameters()):
            raise diverged(self._config, "some weights are not finite numbers", step)
        for module in self._statistics:
            self._team.take_leaders(list(module.buffers()))

    def _begin(self, step: int) -> None:
        if not self.network.training:
            self.network.train()
        for module in self._statistics:
            module.train(module.weight.requires_grad)  # a frozen layer keeps its running means
        # Each step has a seed of its own, so no generator's state need be stored.
        place = [self._config.training.seed, step, self._team.rank]
        seed = int(np.random.SeedSequence(place).generate_state(1)[0])
        torch.default_generator.manual_seed(seed)
        for offset, device in enumerate(self._team.devices):
            if device.type == "cuda":
                torch.cuda.default_generators[device.index].manual_seed(seed + offset)

    def _shares(self, batches: list[Batch]) -> dict[str, float]:
        """The factor on each target's summed loss, from the step's batches in all processes."""
        targets = self._config.targets
        weights = [sum(self._weight(target, batch) for batch in batches) for target in targets]
        totals = zip(targets.items(), self._team.total(weights), strict=True)
        return {
            name: keys.weight / (total if keys.reduction == "mean" else 1) if total else 0.0
            for (name, keys), total in totals
        }

    def _weight(self, target: str, batch: Batch) -> float:
        labels: dict[str, Tensor] = {
            k: torch.from_numpy(a) for k, a in batch.labels[target].items()
        }
        return float(self.network.head(target).weights(labels).sum())


def diverged(config: Config, fault: str, step: int) -> UserError:
    """The error for numbers that have run away."""
    return UserError(
        f"{config.where('training')}: {fault} at step {step}. Lower the optimizer's lr, or set"
        " clip_grad_norm. The best model and the checkpoints so far are kept."
    )


def _copied(outputs: Outputs) -> Outputs:
    """Without their graph, and safe from the update, since an output can be a weight."""
    return {n: {key: t.detach().clone() for key, t in own.items()} for n, own in outputs.items()}
