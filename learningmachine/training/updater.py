"""From gradients to new weights."""

import torch
from torch import nn

from learningmachine.config.config import Config
from learningmachine.errors import located
from learningmachine.registry import OPTIMIZERS
from learningmachine.training.sparse import make_tables_sparse, narrowed_to_used_rows


class Updater:
    """The optimizer, with clipping and the decay of its rate."""

    def __init__(self, network: nn.Module, config: Config) -> None:
        self._settings = config.training
        self._parameters = [p for p in network.parameters() if p.requires_grad]
        options = dict(self._settings.optimizer)
        with located(config.where("training", "optimizer")):
            self._optimizer = OPTIMIZERS[options.pop("name")](self._parameters, **options)
        if self._settings.sparse_updates:
            make_tables_sparse(network, self._optimizer)

    @property
    def rate(self) -> float:
        """The learning rate."""
        return float(self._optimizer.param_groups[0]["lr"])

    def step(self) -> None:
        """Apply the gradients, and clear them."""
        with narrowed_to_used_rows(self._optimizer):
            if limit := self._settings.clip_grad_norm:
                torch.nn.utils.clip_grad_norm_(self._parameters, limit, foreach=True)
            self._optimizer.step()
        for parameter in self._parameters:
            parameter.grad = None

    def end_epoch(self, epoch: int) -> None:
        """Decay the rate, but not below the minimum."""
        if epoch >= self._settings.epoch_start_lr_decay:
            for group in self._optimizer.param_groups:
                floor = min(group["lr"], self._settings.minimum_lr)
                group["lr"] = max(group["lr"] * self._settings.lr_decay, floor)
