"""The predictor that runs a torch network, and the choice of its device."""

import re
import time
from typing import Any

import torch

from learningmachine.config.config import Config
from learningmachine.data.arrays import Arrays
from learningmachine.data.examples import Batch
from learningmachine.errors import UserError, argument, counted, located, quoted
from learningmachine.model.plan import Plan
from learningmachine.model.processor import Processor
from learningmachine.network.network import Network, to_arrays, to_tensors
from learningmachine.network.weights import load_weights, weights_of

_SECONDS_TO_TIME = 0.2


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
        return cls(network.to(device))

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


def measure_megaflops(device: torch.device) -> float:
    """Measure a device's speed in megaflops, on matrix products of an encoder's size."""
    rows, weights = (torch.ones(shape, device=device) for shape in ((1024, 384), (384, 1536)))
    float((rows @ weights)[0, 0])  # a warm-up, since the first product is slow
    began, count = time.perf_counter(), 0
    while (seconds := time.perf_counter() - began) < _SECONDS_TO_TIME:
        float((rows @ weights)[0, 0])  # reading the result waits for the device
        count += 1
    return 2e-6 * count * len(rows) * weights.numel() / seconds


def select_devices(config: Config | None, count: int) -> list[torch.device]:
    """Return `count` devices, starting at the one the config names. By default, CUDA if present."""
    name, gpus = config.training.device if config else "auto", torch.cuda.device_count()
    with located(config.where("training", "device") if config else "CUDA"):
        if not (match := re.fullmatch(r"auto|cpu|mps|cuda(?::([0-9]{1,3}))?", name)):
            raise UserError(f"{quoted(name)} is not known. Write auto, cpu, cuda, cuda:0 or mps.")
        if name == "mps":
            if not torch.backends.mps.is_available():
                raise UserError("torch finds no Apple GPU here. Write `device: cpu`.")
            if count > 1:
                raise UserError(
                    f"there is only one Apple GPU. Leave {argument('devices')} or torchrun out."
                )
            return [torch.device("mps")]
        if name == "cpu" or (name == "auto" and not torch.cuda.is_available()):
            return [torch.device("cpu")] * count
        first = int(match[1] or 0)
        if first + count > gpus:
            raise UserError(
                f"this run needs GPU {first + count - 1}, counted from 0, but torch finds"
                f" {counted(gpus, 'GPU')}. Ask for fewer or others, or write `device: cpu`."
            )
    return [torch.device("cuda", first + number) for number in range(count)]
