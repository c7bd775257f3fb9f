"""Build the parts of the loop."""

import logging
from dataclasses import replace

import torch

from learningmachine.config.config import Config
from learningmachine.config.description import find_model
from learningmachine.errors import located
from learningmachine.network.network import Network
from learningmachine.network.predictor import TorchPredictor, load_weights
from learningmachine.network.transfer import transfer
from learningmachine.pipeline.codec import Codec
from learningmachine.pipeline.model import Model
from learningmachine.storage import model_folder
from learningmachine.training.batches import Batches
from learningmachine.training.devices.speeding import speed_up
from learningmachine.training.devices.team import Team
from learningmachine.training.learner import Learner
from learningmachine.training.meter import Meter
from learningmachine.training.optimization.schedule import Course
from learningmachine.training.optimization.updater import Updater
from learningmachine.training.precomputing import precompute
from learningmachine.training.preparation import Prepared
from learningmachine.training.stopping import Stopper
from learningmachine.training.trainer import Trainer
from learningmachine.training.validation import Validator

log = logging.getLogger(__name__)


def codec_for(config: Config) -> Codec:
    """A codec that has yet to be fitted. It keeps the words of the model that it starts from."""
    with located(config.where("training", "init_from")):
        earlier = config.training.init_from
        ancestor = model_folder.load_codec(find_model(earlier)) if earlier else None
    return Codec(config, ancestor)


def assemble(
    codec: Codec, data: Prepared, team: Team, *, precomputed: bool = True
) -> tuple[Trainer, Model]:
    """The loop, and the model that it trains."""
    config, settings = codec.config, codec.config.training
    network = _network(codec).to(team.devices[0])
    model = Model(codec, TorchPredictor(network))
    if precomputed:
        precompute(network, data)
    speed_up(network, config)
    batches, stopper = (
        Batches(data.train, settings, team, by_length=codec.padded),
        Stopper.of(codec, len(data.valid.sizes)),
    )
    course = Course(
        batches.last_step,
        batches.per_epoch,
        stopper.metric,
        stopper.higher_is_better,
        settings.max_seconds,
    )
    learner = Learner(network, Updater(network, config, course), config, team)
    validator = Validator(replace(model, share=team.map), data, stopper)
    count = team.size * len(team.devices)
    if config.template:
        log.info("The network is a template, which `zoo show %s` prints.", config.template)
    log.info(
        "%s parameters on %s%s, in steps of %d examples. The best model is picked by %s%s.",
        f"{sum(p.numel() for p in network.parameters()):,}",
        *(network.device, f" and {count - 1} more" if count > 1 else "", batches.step_size),
        *(stopper.metric, " on the training rows" if data.valid is data.train else ""),
    )
    return Trainer(settings, team, batches, learner, Meter(codec, team), validator), model


def _network(codec: Codec) -> Network:
    config = codec.config
    torch.manual_seed(config.training.seed)
    network, copied = Network(codec), []
    if codec.ancestor and config.training.init_from:
        with located(config.where("training", "init_from")):
            earlier = Network(codec.ancestor)
            load_weights(earlier, model_folder.load_weights(find_model(config.training.init_from)))
            copied = transfer(earlier, network)
    for number, node in enumerate(network.nodes):
        if node.id == node.owner and node.id not in copied:
            with located(config.where("architecture", number)):
                network.layer(node.id).initialize()
    return network
