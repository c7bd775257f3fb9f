"""Choose the devices that a config's model runs on."""

import re

import torch

from learningmachine.config.config import Config
from learningmachine.errors import UserError, argument, counted, located, quoted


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
