"""One step: from batches to new weights."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from learningmachine.config.config import Config
from learningmachine.data.examples import Batch
from learningmachine.data.ragged import Arrays
from learningmachine.errors import UserError
from learningmachine.network.network import Network, to_arrays
from learningmachine.training.batches import Round
from learningmachine.training.checks import check_first_gradients
from learningmachine.training.devices.parallel import Parallel
from learningmachine.training.devices.team import Team
from learningmachine.training.optimization.updater import Update, Updater


class Learner:
    """Runs a step's batches forwards and backwards, and has the updater apply the gradients."""

    def __init__(self, network: Network, updater: Updater, config: Config, team: Team) -> None:
        self.network, self.updater = network, updater
        self._config, self._team = config, team
        self._parallel = Parallel(network, team, config.training.precision)
        self._statistics = [
            module for module in network.modules() if isinstance(module, torch.nn.BatchNorm1d)
        ]

    def learn(
        self, rounds: list[Round], step: int, count: Callable[[Batch, dict[str, Arrays]], None]
    ) -> tuple[float, Update]:
        """Take a step, and return its loss. `count` is given each batch and its outputs."""
        self._begin(step)
        shares, total = self._shares([batch for batches in rounds for batch in batches]), 0.0
        for batches in rounds:
            with self._parallel.synchronising(batches is rounds[-1]):
                outputs = self._parallel(batches)
                parts = [own[t]["loss"].sum() * shares[t] for own in outputs for t in shares]
                loss = torch.stack(parts).sum()
                self.updater.backward(loss * self._team.size)  # processes average their gradients
            total += loss.item()
            if math.isfinite(total):
                for batch, own in zip(batches, outputs, strict=True):
                    count(batch, {target: to_arrays(tensors) for target, tensors in own.items()})
        (total,) = self._team.total([total])
        if not math.isfinite(total):
            raise self._diverged("the loss is not a finite number", step)
        if step == 1 and self._config.training.first_batch_checks:
            check_first_gradients(self.network, [t for t, share in shares.items() if not share])
        return total, self.updater.step()

    def settle(self, step: int) -> None:
        """Before weights are scored or stored: see that they are sound, and alike everywhere."""
        if not all(parameter.detach().sum().isfinite() for parameter in self.network.parameters()):
            raise self._diverged("some weights are not finite numbers", step)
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

    def _diverged(self, fault: str, step: int) -> UserError:
        return UserError(
            f"{self._config.where('training')}: {fault} at step {step}. Lower the optimizer's lr,"
            " or set clip_grad_norm. The best model and the checkpoints so far are kept."
        )
