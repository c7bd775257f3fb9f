"""A network's weights: on their way to and from storage, and from one network to another."""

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
    """The arrays to store. A tensor with several names is stored under the first."""
    tensors = network.state_dict(keep_vars=True)
    return to_arrays({name: tensors[name].contiguous() for name in _first_names(tensors).values()})


def load_weights(network: Network, weights: Arrays) -> None:
    """Take on stored arrays. Those that are no layer's are passed over."""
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
    firsts: dict[int, str] = {}
    return {name: firsts.setdefault(id(tensor), name) for name, tensor in tensors.items()}


def transfer(source: Network, network: Network) -> list[str]:
    """Copy and name each layer that has the same id. New words and labels keep fresh weights."""
    theirs = dict(source.layers.named_children())
    ours = [name for name, layer in network.layers.named_children() if layer.state_dict()]
    shared = [name for name in ours if name in theirs]
    if not shared:
        raise UserError(
            f"no layer has the id of one in this model, which has {listed(theirs)}. Give the"
            " layers to copy their ids."
        )
    for name in shared:
        if not _copy(source.layer(name), network.layer(name)):
            raise UserError(
                f"the layer {quoted(name)} has another kind or size in this model. Give it the same"
                " options, or another id to start it afresh."
            )
    log.info("These layers start from the earlier model: %s.", listed(shared))
    if fresh := [name for name in ours if name not in shared]:
        log.info("The earlier model lacks these layers, which start afresh: %s.", listed(fresh))
    return shared


def _copy(source: Component, layer: Component) -> bool:
    given, own = source.state_dict(), layer.state_dict()
    their_axes, our_axes = source.named_axes(), layer.named_axes()
    if type(source) is not type(layer) or given.keys() != own.keys():
        return False
    for key, tensor in own.items():
        axes = list(zip(their_axes.get(key, []), our_axes.get(key, []), strict=True))
        if given[key].shape[len(axes) :] != tensor.shape[len(axes) :]:
            return False
        _copy_by_name(given[key].to(tensor.device), tensor, axes)
    return True


def _copy_by_name(given: Tensor, tensor: Tensor, axes: list[tuple[Names, Names]]) -> None:
    sources, places = [], []
    for theirs, ours in axes:
        # A model of an earlier format spelt out the rare words, which are hashes in ours.
        known = {name: place for place, name in enumerate(theirs)}
        if any(name not in known for name in ours):
            known = {name: place for place, name in enumerate(_with_hashes(theirs))} | known
        places.append([place for place, name in enumerate(ours) if name in known])
        sources.append([known[name] for name in ours if name in known])
    tensor[np.ix_(*places)] = given[np.ix_(*sources)]


def _with_hashes(names: Names) -> Names:
    """Replace each word by its hash. An n-gram's name is a tuple that ends in its spelling."""
    words = [name[-1] if isinstance(name, tuple) else name for name in names]
    return [
        (*name[:-1], short) if isinstance(name, tuple) else short
        for name, short in zip(names, hashed(list(map(str, words))), strict=True)
    ]
