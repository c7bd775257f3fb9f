"""The fitter that takes gradient steps: it builds the network, and runs the `Trainer` on it."""

import functools
import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack

import torch

from learningmachine.config.description import find_model
from learningmachine.dataset.dataset import Prepared, Setup
from learningmachine.errors import located
from learningmachine.fitters.callbacks import Callback, Records, Run, callbacks_of, with_callbacks
from learningmachine.fitters.fit import Fit
from learningmachine.fitters.gradient.distributed import DistContext
from learningmachine.fitters.gradient.precision import set_precision
from learningmachine.fitters.gradient.precomputation import precompute
from learningmachine.fitters.gradient.trainer import Trainer
from learningmachine.model.plan import Plan, plan_of
from learningmachine.network.network import Network
from learningmachine.network.weights import load_weights, transfer
from learningmachine.runs.checkpointer import Checkpointer
from learningmachine.runs.monitoring import with_progress, with_samples, with_tensorboard
from learningmachine.storage import model_folder
from learningmachine.storage.run_folder import RunFolder

log = logging.getLogger(__name__)

Hook = Callable[[Records], Records]


class GradientFitter:
    """Trains under the hooks, and goes back to the best validation's weights."""

    def __init__(
        self,
        dist: DistContext,
        folder: RunFolder,
        resume: bool | str,
        callbacks: Sequence[Callback],
    ) -> None:
        self.dist, self.folder, self.callbacks = dist, folder, callbacks
        self.checkpointer = Checkpointer(folder, dist, resume)

    def set_up(self, plan: Plan) -> Setup:
        """Check all that needs no row. A resumed run is set up as it began."""
        self.setup = self.checkpointer.set_up(plan)
        self.checkpointer.check(self.setup.plan.config, self.setup.digests)
        return self.setup

    def fit(self, data: Prepared) -> Fit:
        """Fit, calibrate and store a model."""
        trainer = trainer_for(self.setup, data, self.dist)
        self.checkpointer.restore(trainer)
        hooks = [self.checkpointer.hook, *(self._hooks(trainer) if self.dist.is_main else [])]
        # This comes last, so that a mistake in the config or data costs no earlier run.
        self.checkpointer.start()
        with ExitStack() as stack:  # however the loop ends, it and each hook get to tidy up
            stack.callback((records := trainer.run()).close)
            for hook in hooks:
                stack.callback((records := hook(records)).close)
            for _ in records:
                pass
        reason = trainer.reason_to_end() or "it was stopped"
        log.info("Training ends at step %d: %s.", trainer.step, reason)

        self.checkpointer.load_best()
        best = trainer.early_stopping.best
        metrics = {"best_epoch": best["epoch"], "best_step": best["step"], "valid": best["valid"]}
        metrics |= {} if data.holds_out else {"validated_on": "train"}
        metrics |= {"monitor": best["monitor"]} if "monitor" in best else {}
        # The best may have come before the run was resumed.
        valid = (
            trainer.best_predictions or trainer.model.predictions(data.valid, self.dist.map).kept()
        )
        return Fit(trainer.model, metrics, valid, [trainer.network.outline], self.folder.model)

    def _hooks(self, trainer: Trainer) -> Iterator[Hook]:
        rows = "valid" if trainer.data.holds_out else "on the training rows"
        yield functools.partial(with_progress, validated_on=rows)
        yield functools.partial(with_samples, trainer=trainer)
        if trainer.cfg.tensorboard:
            yield functools.partial(with_tensorboard, trainer=trainer, folder=self.folder)
        stop = functools.partial(setattr, trainer, "asked_to_stop", True)
        run = Run(self.folder.path, trainer.network, stop, trainer.epoch, trainer.step)
        callbacks = [*callbacks_of(trainer.cfg), *self.callbacks]
        yield functools.partial(with_callbacks, callbacks=callbacks, run=run)


def trainer_for(
    setup: Setup, data: Prepared, dist: DistContext, *, precomputed: bool = True
) -> Trainer:
    """The loop, around a network with its initial weights."""
    config = setup.plan.config
    network = initial_network(setup, data).to(dist.devices[0])
    if precomputed:
        precompute(network, data)
    set_precision(network, config)
    trainer, count = Trainer(setup.plan, network, data, dist), dist.world_size * len(dist.devices)
    if config.template:
        log.info("The network is a template, which `zoo show %s` prints.", config.template)
    log.info(
        "%s parameters on %s%s, in steps of %d examples. The best model is picked by %s%s.",
        f"{sum(p.numel() for p in network.parameters()):,}",
        *(network.device, f" and {count - 1} more" if count > 1 else "", trainer.batches.step_size),
        *(trainer.early_stopping.metric, "" if data.holds_out else " on the training rows"),
    )
    return trainer


def initial_network(setup: Setup, data: Prepared) -> Network:
    """With random weights, or those of an encoder or an earlier model."""
    config = setup.plan.config
    torch.manual_seed(config.training.seed)
    network, copied = Network(setup.plan, data.processor), []
    network.require_memory_to_train()
    if setup.earlier and config.training.init_from:
        with located(config.where("training", "init_from")):
            folder = find_model(config.training.init_from)
            earlier = Network(plan_of(model_folder.load_config_of(folder)), setup.earlier)
            load_weights(earlier, model_folder.load_weights(folder))
            copied = transfer(earlier, network)
    for node in network.nodes:
        if node.id == node.owner:
            with located(node.where()):
                if node.id not in copied:
                    network.layer(node.id).initialize()
                network.layer(node.id).prepare_to_train()
    return network
