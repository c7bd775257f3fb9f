"""Store and load a network's weights, and copy them from one network to another."""

import logging
from collections.abc import Hashable, Sequence

import numpy as np
import torch
from torch import Tensor

from learningmachine.data.arrays import Arrays
from learningmachine.data.text.ngrams import hashed
from learningmachine.errors import UserError, listed, quoted
from learningmachine.layers.layer import Component
from learningmachine.network.network import Network, to_arrays

log = logging.getLogger(__name__)

Names = Sequence[Hashable]


def weights_of(network: Network) -> Arrays:
    """Return the arrays to store. A tensor with several names is stored under the first."""
    tensors = network.state_dict(keep_vars=True)
    return to_arrays({name: tensors[name].contiguous() for name in _first_names(tensors).values()})


def load_weights(network: Network, weights: Arrays) -> None:
    """Load stored arrays into a network, ignoring any that belong to no layer."""
    weights = {name: array for name, array in weights.items() if name.startswith("layers.")}
    firsts = _first_names(network.state_dict(keep_vars=True)).items()
    aliases = {name: weights[first] for name, first in firsts if first in weights}
    try:
        network.load_state_dict({n: torch.from_numpy(a) for n, a in (weights | aliases).items()})
    except RuntimeError:
        raise UserError(
            "the weights do not fit the model's description. Copy the whole folder again."
        ) from None


def _first_names(tensors: dict[str, Tensor]) -> dict[str, str]:
    """Map each tensor's name to the first name of that tensor, which differs if it is tied."""
    firsts: dict[int, str] = {}
    return {name: firsts.setdefault(id(tensor), name) for name, tensor in tensors.items()}


def transfer(source: Network, network: Network) -> list[str]:
    """Copy the layers whose ids match, and return the ids. New words and labels start afresh."""
    source_layers = dict(source.layers.named_children())
    with_weights = [name for name, layer in network.layers.named_children() if layer.state_dict()]
    shared = [name for name in with_weights if name in source_layers]
    if not shared:
        raise UserError(
            f"no layer has the id of one in this model, which has {listed(source_layers)}. Give the"
            " layers to copy their ids."
        )
    for name in shared:
        if not _copy_layer(source.layer(name), network.layer(name)):
            raise UserError(
                f"the layer {quoted(name)} has another kind or size in this model. Give it the same"
                " options, or another id to start it afresh."
            )
    log.info("These layers start from the earlier model: %s.", listed(shared))
    if fresh := [name for name in with_weights if name not in shared]:
        log.info("The earlier model lacks these layers, which start afresh: %s.", listed(fresh))
    return shared


def _copy_layer(source: Component, layer: Component) -> bool:
    """Copy a layer's weights, and return whether its kind and shapes allowed that."""
    source_state, state = source.state_dict(), layer.state_dict()
    source_axes, target_axes = source.named_axes(), layer.named_axes()
    if type(source) is not type(layer) or source_state.keys() != state.keys():
        return False
    for key, tensor in state.items():
        axes = list(zip(source_axes.get(key, []), target_axes.get(key, []), strict=True))
        if source_state[key].shape[len(axes) :] != tensor.shape[len(axes) :]:
            return False
        _copy_by_name(source_state[key].to(tensor.device), tensor, axes)
    return True


def _copy_by_name(source: Tensor, tensor: Tensor, axes: list[tuple[Names, Names]]) -> None:
    """Copy the entries whose word or label both tensors have, along each of the named `axes`."""
    sources, places = [], []
    for source_names, names in axes:
        # A model of an earlier format spelt out the rare words, which are now hashes.
        known = {name: place for place, name in enumerate(source_names)}
        if any(name not in known for name in names):
            known = {name: place for place, name in enumerate(_with_hashes(source_names))} | known
        places.append([place for place, name in enumerate(names) if name in known])
        sources.append([known[name] for name in names if name in known])
    tensor[np.ix_(*places)] = source[np.ix_(*sources)]


def _with_hashes(names: Names) -> Names:
    """Replace each word by its hash. An n-gram's name is a tuple that ends in its spelling."""
    words = [name[-1] if isinstance(name, tuple) else name for name in names]
    return [
        (*name[:-1], short) if isinstance(name, tuple) else short
        for name, short in zip(names, hashed(list(map(str, words))), strict=True)
    ]
