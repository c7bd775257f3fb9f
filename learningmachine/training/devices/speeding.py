"""Have the layers train in shorter numbers, or compiled."""

import torch

from learningmachine.config.training import TrainingSection
from learningmachine.layers.layer import Layer
from learningmachine.network.network import Network


def speed_up(network: Network, settings: TrainingSection) -> None:
    """Apply `precision` and `compile`. Heads are left alone, since losses need all the digits."""
    layers = {n: layer for n, layer in network.layers.named_children() if isinstance(layer, Layer)}
    if settings.precision == "auto":
        if _has_bfloat16(network.device):
            gain = [n for n, layer in layers.items() if layer.heavy or network.device.type != "cpu"]
            network.narrowed = dict.fromkeys(gain, torch.bfloat16)
    elif settings.precision != "float32":
        network.narrowed = dict.fromkeys(layers, getattr(torch, settings.precision))
    for layer in layers.values() if settings.compile else []:
        layer.compile(dynamic=True)  # type: ignore[no-untyped-call]


def _has_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))
