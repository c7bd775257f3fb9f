"""The small torch modules and functions that many layers are built of."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from learningmachine.data.text.vocabulary import UNKNOWN
from learningmachine.layers.value import Value

ActivationName = Literal[
    "ReLU", "GELU", "GELUTanh", "SiLU", "Tanh", "Sigmoid", "PReLU", "LeakyReLU", "ReLU6", "ELU",
    "SELU", "Hardtanh", "LogSigmoid", "Softplus", "Softshrink", "Softsign", "Tanhshrink",
    "CELU", "Mish", "Hardshrink", "Softmax", "LogSoftmax", "Softmin",
]  # fmt: skip

_ALONG_FEATURES = ("Softmax", "LogSoftmax", "Softmin")
_WORTH_A_KERNEL = 2**25  # multiplications; below that, making the kernel costs more than it saves
_HAS_ONEDNN = torch.backends.cpu.get_cpu_capability().startswith("AVX") and bool(
    torch.backends.mkldnn.is_available()
)
_LEVELS = 2**16
PoolKind = Literal["max", "mean", "sum", "first", "last"]


def activation_named(name: ActivationName | None) -> nn.Module:
    """The module for a name. None leaves values as they are."""
    if name == "GELUTanh":
        return nn.GELU(approximate="tanh")
    kind: type[nn.Module] = getattr(nn, name or "Identity")
    return kind(dim=-1) if name in _ALONG_FEATURES else kind()


def keeps_order(activation: nn.Module) -> bool:
    """Whether it is known never to give less for more, so that a maximum can be taken first."""
    return isinstance(activation, nn.Identity | nn.ReLU | nn.LeakyReLU | nn.Tanh | nn.Sigmoid)


def product(values: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`functional.linear`. On AMD processors oneDNN is up to twice as quick as torch's choice."""
    if (
        _HAS_ONEDNN
        and values.is_cpu
        and values.dtype == torch.float32
        and not _is_being_recorded()
        and not torch.is_autocast_enabled("cpu")
        and values.numel() * weight.shape[0] >= _WORTH_A_KERNEL
    ):
        rows = functional.linear(values.flatten(0, -2).to_mkldnn(), weight, bias).to_dense()
        return rows.unflatten(0, values.shape[:-1])
    return functional.linear(values, weight, bias)


class Dense(nn.Linear):
    """`nn.Linear`, by the quicker product."""

    def forward(self, input: Tensor) -> Tensor:
        return product(input, self.weight, self.bias)


def has_bfloat16(device: torch.device) -> bool:
    """Return whether a device computes in bfloat16 without emulating it."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def widest_float(device: torch.device) -> torch.dtype:
    """Apple's GPUs have no float64."""
    return torch.float32 if device.type == "mps" else torch.float64


def in_float64(tensor: Tensor) -> Tensor:
    """On the CPU, where its own device has none."""
    return (tensor if widest_float(tensor.device) == torch.float64 else tensor.cpu()).double()


def with_spare_rows(table: Tensor) -> Tensor:
    """Add rows that nothing reads. Each new size costs a new kernel, and so there are few sizes.

    They copy the first, since a function that suits real rows may have no gradient at zeros.
    """
    if _is_being_recorded():
        return table
    step = 2 ** max(0, len(table).bit_length() - 3)  # four sizes for each doubling
    return torch.cat([table, table[:1].detach().expand(-len(table) % step, -1)])


def _is_being_recorded() -> bool:
    return torch.jit.is_tracing() or torch.compiler.is_compiling()  # type: ignore[attr-defined,no-untyped-call]


class EmbeddingTable(nn.Embedding):
    """A learnt vector for each id, drawn at first from ±`bound`, or else to have length about 1.

    The optimizer's builder turns `sparse` on where it can use it.
    """

    only_looked_up = True
    """Says of any `nn.Embedding` that its gradient can be sparse."""

    def __init__(self, size: int, width: int, bound: float | None = None) -> None:
        bound = bound or (3 / width) ** 0.5
        super().__init__(size, width, _weight=torch.empty(size, width).uniform_(-bound, bound))


class Drop(nn.Module):
    """In training, zero each number with probability `p` and scale the rest up."""

    def __init__(self, p: float) -> None:
        super().__init__()
        self.p = p

    def forward(self, values: Tensor) -> Tensor:
        if not self.training or not self.p:
            return values
        if not values.is_cpu or torch.compiler.is_compiling():
            return functional.dropout(values, self.p)
        # Drawing is the slow part. This generator is quick, and each draw decides four numbers.
        generator = np.random.SFC64(int(torch.randint(2**62, ())))
        levels = generator.random_raw(values.numel() // 4 + 1).view(np.uint16)[: values.numel()]
        kept = torch.from_numpy((levels >= int(self.p * _LEVELS)).view(np.uint8))
        return (values * kept.view(values.shape).to(values.dtype)).mul_(1 / (1 - self.p))


class WordDropout(nn.Module):
    """In training, take an id seen n times for unknown, with probability `rate / (rate + n)`."""

    rates: Tensor

    def __init__(self, counts: Sequence[int], rate: float) -> None:
        super().__init__()
        rates = [rate / (rate + count) if count else 0.0 for count in counts]
        self.register_buffer("rates", torch.tensor(rates), persistent=False)

    def forward(self, index: Tensor, ids: Tensor | None = None) -> Tensor:
        """`index` holds ids, or places in `ids`, among which the unknown id is its own place."""
        if not self.training:
            return index
        rates = (self.rates if ids is None else self.rates[ids])[index]
        return index.masked_fill(torch.rand_like(rates) < rates, UNKNOWN)


def batch_normalised(x: Value, norm: nn.Module) -> Value:
    """Apply a `BatchNorm1d` over the real positions. `Identity` stands for none."""
    if not isinstance(norm, nn.BatchNorm1d):
        return x
    if norm.training and len(real := x.values[x.mask]) > 1:  # one position has no spread
        normalised = norm(real)
        return x.with_values(x.values.to(normalised.dtype).index_put((x.mask,), normalised))
    state = (norm.running_mean, norm.running_var, norm.weight, norm.bias)
    return x.mapped(lambda v: functional.batch_norm(v.flatten(0, -2), *state).view(v.shape))


def batch_norms(widths: list[int], wanted: bool) -> nn.ModuleList:
    """A normalisation for each width, or nothing in the place of each."""
    return nn.ModuleList(nn.BatchNorm1d(width) if wanted else nn.Identity() for width in widths)


def pool(x: Value, kind: PoolKind, axis: int = 1) -> Tensor:
    """Remove an axis. Where it has no real position the result is zero."""
    count = x.mask.sum(axis)[..., None]
    if kind == "max":
        barred = x.values + x.mask.float().log()[..., None]  # quicker than filling
        best = barred.max(axis).values if barred.requires_grad else barred.amax(axis)
        return torch.where(count > 0, best, 0.0)
    if kind in ("first", "last"):
        wanted = 1 if kind == "first" else x.mask.sum(axis, keepdim=True)
        x = Value(x.values, x.mask & (x.mask.long().cumsum(axis) == wanted))
    total = x.filled().sum(axis)
    return total / count.clamp(min=1) if kind == "mean" else total


def pool_all(x: Value, kind: PoolKind) -> Tensor:
    """Remove every axis of positions."""
    return pool(Value(x.values.flatten(1, -2), x.mask.flatten(1)), kind)


def pool_axis(x: Value, kind: PoolKind, axis: int) -> Value:
    """Remove one of several axes of positions."""
    return Value(pool(x, kind, axis), x.mask.any(axis))
