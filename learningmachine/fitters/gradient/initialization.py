"""Build a network with the weights that its training starts from."""

import torch

from learningmachine.config.description import find_model
from learningmachine.dataset.dataset import Dataset
from learningmachine.errors import located
from learningmachine.model.plan import plan_of
from learningmachine.network.devices import select_devices
from learningmachine.network.network import Network
from learningmachine.network.weights import load_weights, transfer
from learningmachine.storage import model_folder


def initial_network(dataset: Dataset, device: torch.device | None = None) -> Network:
    """Return a network with random weights, or those of an encoder or of an earlier model."""
    config, earlier_processor = dataset.plan.config, dataset.setup.earlier
    torch.manual_seed(config.training.seed)
    network, copied = Network(dataset.plan, dataset.processor), []
    network.require_memory_to_train()
    if earlier_processor and config.training.init_from:
        with located(config.where("training", "init_from")):
            folder = find_model(config.training.init_from)
            earlier = Network(plan_of(model_folder.load_config_of(folder)), earlier_processor)
            load_weights(earlier, model_folder.load_weights(folder))
            copied = transfer(earlier, network)
    for node in network.nodes:
        if node.id == node.owner:
            with located(node.where()):
                if node.id not in copied:
                    network.layer(node.id).initialize()
                network.layer(node.id).prepare_to_train()
    network.to(device or select_devices(config, 1)[0]).hand_over_frozen_blocks()
    return network
