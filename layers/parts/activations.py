"""Activation functions, under torch's names."""

from typing import Literal

from torch import nn

ActivationName = Literal[
    "ReLU", "GELU", "GELUTanh", "SiLU", "Tanh", "Sigmoid", "PReLU", "LeakyReLU", "ReLU6", "ELU",
    "SELU", "Hardtanh", "LogSigmoid", "Softplus", "Softshrink", "Softsign", "Tanhshrink",
    "CELU", "Mish", "Hardshrink", "Softmax", "LogSoftmax", "Softmin",
]  # fmt: skip

_ALONG_FEATURES = ("Softmax", "LogSoftmax", "Softmin")


def activation_named(name: ActivationName | None) -> nn.Module:
    """The module for a name. None leaves values as they are."""
    if name == "GELUTanh":
        return nn.GELU(approximate="tanh")
    kind: type[nn.Module] = getattr(nn, name or "Identity")
    return kind(dim=-1) if name in _ALONG_FEATURES else kind()


def keeps_order(activation: nn.Module) -> bool:
    """Whether it is known never to give less for more, so that a maximum can be taken first."""
    return isinstance(activation, nn.Identity | nn.ReLU | nn.LeakyReLU | nn.Tanh | nn.Sigmoid)
