"""The predictor that runs a torch network."""

from typing import Any

import torch

from learningmachine.data.arrays import Arrays
from learningmachine.data.examples import Batch
from learningmachine.model.plan import Plan
from learningmachine.model.processor import Processor
from learningmachine.network.network import Network, to_arrays, to_tensors
from learningmachine.network.weights import load_weights, weights_of


class TorchPredictor:
    """A predictor that runs a torch network in inference mode."""

    def __init__(self, network: Network) -> None:
        self.network = network

    @classmethod
    def from_weights(
        cls, plan: Plan, processor: Processor, weights: Arrays, device: torch.device
    ) -> "TorchPredictor":
        """Build a network, and load a stored model's weights into it."""
        with torch.random.fork_rng(devices=[]):
            network = Network(plan, processor)
        load_weights(network, weights)
        network.to(device).hand_over_frozen_blocks()
        return cls(network)

    def weights(self) -> Arrays:
        """Return the arrays to store."""
        return weights_of(self.network)

    @torch.inference_mode()
    def run(self, batch: Batch) -> dict[str, Arrays]:
        """Return each target's outputs for a batch."""
        if self.network.training:
            self.network.eval()
        device = self.network.device
        outputs = self.network(to_tensors(batch.inputs, device), to_tensors(batch.labels, device))
        return {target: to_arrays(tensors) for target, tensors in outputs.items()}

    @torch.inference_mode()
    def step(self, target: str, state: Arrays) -> Arrays:
        """Run one decoding step of a target's generative head."""
        head: Any = self.network.head(target)
        return to_arrays(head.step(to_tensors({target: state}, self.network.device)[target]))
