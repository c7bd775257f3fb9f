"""LoRA, by peft. A state dict has the merged weights, under the names of the plain model.

Beside them it has the adapters, from which training goes on. A plain model passes over those.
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
        warnings.filterwarnings("ignore", "fan_in_fan_out")  # it sets that right for GPT-2 itself
        peft.inject_adapter_in_model(config, transformer)
    for module in transformer.modules():
        if isinstance(module, peft.tuners.lora.LoraLayer):
            module.register_state_dict_post_hook(_merge)
            module.register_load_state_dict_pre_hook(_unmerge)


def drop_adapters(module: nn.Module, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
    """A hook for the plain model, before it loads a state."""
    for name in [name for name in state if name.startswith(prefix) and is_an_adapter(name)]:
        del state[name]


def is_an_adapter(name: str) -> bool:
    return ".lora_A." in name or ".lora_B." in name


@torch.no_grad()
def _merge(module: Any, state: dict[str, Tensor], prefix: str, _: Any) -> None:
    for name in module.base_layer.state_dict():
        state[prefix + name] = state.pop(prefix + _BASE + name)
    state[prefix + "weight"] = state[prefix + "weight"] + module.get_delta_weight("default")


@torch.no_grad()
def _unmerge(module: Any, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
    """A base weight that fits is kept, since to take the adapter out would round it."""
    for name, parameter in module.named_parameters():
        if is_an_adapter(prefix + name):
            parameter.copy_(state[prefix + name])
    for name in module.base_layer.state_dict():
        state[prefix + _BASE + name] = state.pop(prefix + name)
    key, base = f"{prefix}{_BASE}weight", module.base_layer.weight
    unmerged = state[key].to(base) - module.get_delta_weight("default")
    state[key] = base if torch.allclose(unmerged, base, atol=1e-6) else unmerged
