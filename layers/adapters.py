"""LoRA adapters, made with peft.

A state dict holds the merged weights under the plain model's names, and also the adapters, so
that training can resume. A plain model ignores the adapters.
"""

import warnings
from typing import Any

import torch
from torch import Tensor, nn

from learningmachine.errors import import_extra

_BASE = "base_layer."


def add_adapters(transformer: nn.Module, rank: int) -> None:
    """Give each linear layer an adapter, and freeze all else."""
    peft = import_extra("peft", "lora", "`lora`")
    config = peft.LoraConfig(r=rank, lora_alpha=2 * rank, target_modules="all-linear")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "fan_in_fan_out")  # peft corrects this for GPT-2 itself
        peft.inject_adapter_in_model(config, transformer)
    for module in transformer.modules():
        if isinstance(module, peft.tuners.lora.LoraLayer):
            module.register_state_dict_post_hook(_merge)
            module.register_load_state_dict_pre_hook(_unmerge)


def drop_adapters(module: nn.Module, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
    """Remove the adapters' weights from a state dict. This is a plain model's pre-load hook."""
    for name in [name for name in state if name.startswith(prefix) and is_adapter_weight(name)]:
        del state[name]


def is_adapter_weight(name: str) -> bool:
    return ".lora_A." in name or ".lora_B." in name


@torch.no_grad()
def _merge(module: Any, state: dict[str, Tensor], prefix: str, _: Any) -> None:
    """Add the adapter into the base weight of a state dict that is being saved."""
    for name in module.base_layer.state_dict():
        state[prefix + name] = state.pop(prefix + _BASE + name)
    state[prefix + "weight"] = state[prefix + "weight"] + module.get_delta_weight("default")


@torch.no_grad()
def _unmerge(module: Any, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
    """Subtract the adapter from the merged weight of a state dict that is being loaded."""
    for name, parameter in module.named_parameters():
        if is_adapter_weight(prefix + name):
            parameter.copy_(state[prefix + name])
    for name in module.base_layer.state_dict():
        state[prefix + _BASE + name] = state.pop(prefix + name)
    key, base = f"{prefix}{_BASE}weight", module.base_layer.weight
    unmerged = state[key].to(base) - module.get_delta_weight("default")
    # Subtracting adds rounding error, so the current base weight is kept if it matches.
    state[key] = base if torch.allclose(unmerged, base, atol=1e-6) else unmerged
