"""Mixed precision (AMP), and `torch.compile`."""

import logging

import torch

from learningmachine.config.config import Config
from learningmachine.errors import UserError, first_line, listed, located
from learningmachine.layers.blocks import has_bfloat16
from learningmachine.layers.layer import Layer
from learningmachine.network.network import Network

log = logging.getLogger(__name__)


def set_precision(network: Network, config: Config) -> None:
    """Apply `precision` and `compile`. Heads are left alone, since losses need all the digits."""
    cfg = config.training
    layers = {n: layer for n, layer in network.layers.named_children() if isinstance(layer, Layer)}
    if cfg.precision == "auto":
        if has_bfloat16(network.device):
            gain = [n for n, layer in layers.items() if layer.heavy or network.device.type != "cpu"]
            network.amp_dtypes = dict.fromkeys(gain, torch.bfloat16)
    elif cfg.precision != "float32":
        network.amp_dtypes = dict.fromkeys(layers, getattr(torch, cfg.precision))
    if network.amp_dtypes:
        numbers = str(next(iter(network.amp_dtypes.values()))).removeprefix("torch.")
        log.info("These layers train in %s: %s.", numbers, listed(network.amp_dtypes))
    if cfg.compile:
        with located(config.where("training", "compile")):
            _try_compiling(network.device)
        for layer in layers.values():
            layer.compile(dynamic=True)


def _try_compiling(device: torch.device) -> None:
    try:
        torch.compile(torch.cos)(torch.ones(2, device=device))
    except RuntimeError as error:
        raise UserError(
            "torch cannot compile here. Install a C++ compiler, or remove this key."
            f" ({first_line(error)})"
        ) from None
