"""Arrays to arrays, by torch."""

from typing import Any

import torch

from learningmachine.data.examples import Batch
from learningmachine.data.ragged import Arrays
from learningmachine.errors import UserError
from learningmachine.network.network import Network, to_arrays, to_tensors
from learningmachine.pipeline.codec import Codec


class TorchPredictor:
    """Runs a network without training it."""

    def __init__(self, network: Network) -> None:
        self.network = network

    @classmethod
    def from_weights(cls, codec: Codec, weights: Arrays) -> "TorchPredictor":
        """Build a stored model's network."""
        with torch.random.fork_rng(devices=[]):
            network = Network(codec)
        load_weights(network, weights)
        return cls(network.to(default_device()))

    @torch.inference_mode()
    def run(self, batch: Batch) -> dict[str, Arrays]:
        """Each target's outputs."""
        if self.network.training:
            self.network.eval()
        device = self.network.device
        outputs = self.network(to_tensors(batch.inputs, device), to_tensors(batch.labels, device))
        return {target: to_arrays(tensors) for target, tensors in outputs.items()}

    @torch.inference_mode()
    def step(self, target: str, state: Arrays) -> Arrays:
        """One step of a head that generates."""
        head: Any = self.network.head(target)
        return to_arrays(head.step(to_tensors({target: state}, self.network.device)[target]))


def default_device() -> torch.device:
    """CUDA, if there is one."""
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def weights_of(network: Network) -> Arrays:
    """The arrays to store."""
    return to_arrays({name: tensor.contiguous() for name, tensor in network.state_dict().items()})


def load_weights(network: Network, weights: Arrays) -> None:
    """Take on stored arrays."""
    try:
        network.load_state_dict({name: torch.from_numpy(array) for name, array in weights.items()})
    except RuntimeError:
        raise UserError(
            "the weights do not fit the model's description. Copy the whole folder again."
        ) from None
