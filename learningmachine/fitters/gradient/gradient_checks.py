"""Check the gradients of the first step for parameters that cannot learn."""

import logging

from torch import Tensor, nn

from learningmachine.errors import listed, quoted
from learningmachine.layers.adapters import is_adapter_weight
from learningmachine.network.network import Network

log = logging.getLogger(__name__)

_CANCELLED = 1e-4  # of the weights' gradient: all that rounding leaves
_SWITCH = "`training.first_batch_checks: false` turns this check off."


def check_first_gradients(network: Network, idle_targets: list[str]) -> None:
    """Warn of parameters that cannot learn. `idle_targets` had no weight in this step."""
    cancelled = _cancelled_biases(network)
    for name in cancelled:
        log.warning(
            "%s feeds straight into batch normalisation, which cancels it. Give its layer"
            " `bias: false`. %s",
            *(quoted(name), _SWITCH),
        )
    heads = (node for node in network.nodes if node.signature.is_head)
    in_use = {node.id for node in heads if node.target not in idle_targets}
    for node in reversed(network.nodes):
        if node.id in in_use:
            in_use |= {node.owner, *node.inputs}
    if idle := [
        name
        for name, parameter in network.named_weights().items()
        if parameter.requires_grad and name.partition(".")[0] in in_use and name not in cancelled
        if not (_largest_gradient(parameter) or is_adapter_weight(name))  # half of one starts at 0
    ]:
        log.warning(
            "The first step gave no gradient to %s, so they may never learn. Check that their"
            " layer uses them, or freeze them. %s",
            *(listed(idle), _SWITCH),
        )


def _cancelled_biases(network: Network) -> list[str]:
    """Return the biases that batch normalisation cancels, as shown by their tiny gradients."""
    owners = {node.id: node.owner for node in network.nodes}
    sources = [
        owners[source]
        for node in network.nodes
        if any(isinstance(m, nn.BatchNorm1d) for m in network.layer(node.owner).modules())
        for source in node.inputs
    ]
    weights = network.named_weights()
    return [
        name
        for name, bias in weights.items()
        if name.partition(".")[0] in sources and name.endswith(".bias") and bias.requires_grad
        if _largest_gradient(bias) < _CANCELLED * _largest_in_layer(weights, name)
    ]


def _largest_in_layer(weights: dict[str, nn.Parameter], name: str) -> float:
    prefix = name.partition(".")[0] + "."
    return max(_largest_gradient(p) for other, p in weights.items() if other.startswith(prefix))


def _largest_gradient(parameter: Tensor) -> float:
    gradient = parameter.grad
    if gradient is None:
        return 0.0
    values = gradient._values() if gradient.is_sparse else gradient
    return float(values.abs().max()) if values.numel() else 0.0
