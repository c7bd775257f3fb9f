"""A network at work in a model, and the device that it runs on."""

import re
import time
from typing import Any

import torch

from learningmachine.config.config import Config
from learningmachine.data.arrays import Arrays
from learningmachine.data.examples import Batch
from learningmachine.errors import UserError, counted, located, quoted
from learningmachine.network.network import Network, to_arrays, to_tensors
from learningmachine.network.weights import load_weights
from learningmachine.pipeline.plan import Plan
from learningmachine.pipeline.processor import Processor

_SECONDS_TO_TIME = 0.2


class TorchPredictor:
    """Runs a network without training it."""

    def __init__(self, network: Network) -> None:
        self.network = network

    @classmethod
    def from_weights(
        cls, plan: Plan, processor: Processor, weights: Arrays, device: torch.device
    ) -> "TorchPredictor":
        """Build a stored model's network."""
        with torch.random.fork_rng(devices=[]):
            network = Network(plan, processor)
        load_weights(network, weights)
        return cls(network.to(device))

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


def megaflops_of(device: torch.device) -> float:
    """Millions of operations a second, in products of matrices of an encoder's size."""
    rows, weights = (torch.ones(shape, device=device) for shape in ((1024, 384), (384, 1536)))
    float((rows @ weights)[0, 0])  # the first is slow
    began, count = time.perf_counter(), 0
    while (seconds := time.perf_counter() - began) < _SECONDS_TO_TIME:
        count += bool((rows @ weights)[0, 0])
    return 2e-6 * count * len(rows) * weights.numel() / seconds


def devices_of(config: Config | None, count: int) -> list[torch.device]:
    """So many devices, from the one that a config names on. By default CUDA, if there is one."""
    name, gpus = config.training.device if config else "auto", torch.cuda.device_count()
    with located(config.where("training", "device") if config else "CUDA"):
        if not (match := re.fullmatch(r"auto|cpu|mps|cuda(?::([0-9]{1,3}))?", name)):
            raise UserError(f"{quoted(name)} is not known. Write auto, cpu, cuda, cuda:0 or mps.")
        if name == "mps":
            if not torch.backends.mps.is_available():
                raise UserError("torch finds no Apple GPU here. Write `device: cpu`.")
            if count > 1:
                raise UserError("there is only one Apple GPU. Leave --devices or torchrun out.")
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
