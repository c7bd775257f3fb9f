"""A whole run: from a config to a folder with the best model and its scores."""

import dataclasses
import logging
from typing import Any

import torch

from learningmachine.config.config import Config
from learningmachine.network.network import Network
from learningmachine.network.predictor import (
    TorchPredictor,
    default_device,
    load_weights,
    weights_of,
)
from learningmachine.pipeline.codec import Codec
from learningmachine.pipeline.model import Model
from learningmachine.pipeline.scores import describe_scores
from learningmachine.storage import model_folder
from learningmachine.storage.run_folder import RunFolder
from learningmachine.training.batches import Batches
from learningmachine.training.meter import Meter
from learningmachine.training.preparation import Prepared, prepare
from learningmachine.training.progress import with_progress
from learningmachine.training.records import Validated
from learningmachine.training.stopping import Stopper
from learningmachine.training.trainer import Trainer
from learningmachine.training.updater import Updater

log = logging.getLogger(__name__)


def train(config: Config, *, force: bool = False) -> tuple[Model, dict[str, Any]]:
    """Train, and return the best model and what `metrics.json` holds."""
    folder = RunFolder(config.output)
    if not force:
        folder.refuse_if_used()
    with folder.keeping_log():
        codec = Codec(config)
        data = prepare(codec)
        trainer, model = assemble(codec, data)
        folder.start()  # only now, so that a mistake in the config or data costs no earlier run

        metrics: dict[str, Any] = {}
        for record in with_progress(trainer.run()):
            if not isinstance(record, Validated):
                continue
            if record.best:
                model_folder.save_model(
                    folder.model, codec, weights_of(trainer.network), again=bool(metrics)
                )
                metrics = {"best_epoch": record.epoch, "valid": record.valid}
                states = {name: problem.state for name, problem in codec.problems.items()}
            folder.add_to_history(dataclasses.asdict(record))

        load_weights(trainer.network, model_folder.load_weights(folder.model))
        for name, problem in codec.problems.items():
            problem.state = states[name]
        if data.test:
            metrics["test"] = model.score(data.test)
            log.info("Test: %s", describe_scores(metrics["test"]))
        folder.write_metrics(metrics)
        log.info("The model of epoch %d is in %s", metrics["best_epoch"], folder.model)
    return model, metrics


def assemble(codec: Codec, data: Prepared) -> tuple[Trainer, Model]:
    """Build the loop's parts, and the model that they train."""
    config = codec.config
    torch.manual_seed(config.training.seed)
    network = Network(codec).to(default_device())
    model = Model(codec, TorchPredictor(network))
    batches = Batches(data.train, config.training, by_length=codec.padded)
    target, board = next(iter(codec.scoreboards().items()))
    name, metric = next(iter(board.metrics.items()))
    stopper = Stopper(codec.key(target, name), metric.higher_is_better, config.training.patience)
    log.info(
        "%s parameters on %s, in batches of %d. The best model is picked by %s.",
        f"{sum(p.numel() for p in network.parameters()):,}",
        *(network.device, batches.size, stopper.metric),
    )
    parts = (batches, Updater(network, config), Meter(codec), stopper)
    return Trainer(
        config, network, *parts, validate=lambda: model.score(data.valid, tune=True)
    ), model
