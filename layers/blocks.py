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


def make_activation(name: ActivationName | None) -> nn.Module:
    """Build the activation module of this name. None gives the identity."""
    if name == "GELUTanh":
        return nn.GELU(approximate="tanh")
    kind: type[nn.Module] = getattr(nn, name or "Identity")
    return kind(dim=-1) if name in _ALONG_FEATURES else kind()


def is_monotonic(activation: nn.Module) -> bool:
    """Whether an activation is known never to decrease, so that max pooling can come first."""
    return isinstance(activation, nn.Identity | nn.ReLU | nn.LeakyReLU | nn.Tanh | nn.Sigmoid)


def fast_linear(values: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Compute `functional.linear`, with oneDNN if it pays: on AMD it is up to twice as fast."""
    if (
        _HAS_ONEDNN
        and values.is_cpu
        and values.dtype == torch.float32
        and not is_tracing()
        and not torch.is_autocast_enabled("cpu")
        and values.numel() * weight.shape[0] >= _WORTH_A_KERNEL
    ):
        rows = functional.linear(values.flatten(0, -2).to_mkldnn(), weight, bias).to_dense()
        return rows.unflatten(0, values.shape[:-1])
    return functional.linear(values, weight, bias)


class Dense(nn.Linear):
    """An `nn.Linear` that computes with `fast_linear`."""

    def forward(self, input: Tensor) -> Tensor:
        return fast_linear(input, self.weight, self.bias)


def has_bfloat16(device: torch.device) -> bool:
    """Return whether a device computes in bfloat16 without emulating it."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def widest_float(device: torch.device) -> torch.dtype:
    """Return float64, or float32 on an Apple GPU, which has no float64."""
    return torch.float32 if device.type == "mps" else torch.float64


def to_float64(tensor: Tensor) -> Tensor:
    """Convert a tensor to float64, moving it to the CPU if its device lacks that type."""
    return (tensor if widest_float(tensor.device) == torch.float64 else tensor.cpu()).double()


def pad_rows(table: Tensor) -> Tensor:
    """Pad a table with unused rows to one of a few sizes, since each size costs a new kernel.

    The new rows copy the first row, because a later function may have no gradient at zeros.
    """
    if is_tracing():
        return table
    step = 2 ** max(0, len(table).bit_length() - 3)  # four sizes for each doubling
    return torch.cat([table, table[:1].detach().expand(-len(table) % step, -1)])


def is_tracing() -> bool:
    """Return whether the code is being exported or compiled, and so must not read its data."""
    return torch.jit.is_tracing() or torch.compiler.is_compiling()  # type: ignore[attr-defined,no-untyped-call]


class EmbeddingTable(nn.Embedding):
    """An embedding table, initialised uniformly in ±`bound`, or else with rows of length about 1.

    The optimizer's builder turns `sparse` on where it can use it.
    """

    only_looked_up = True
    """Tells the optimizer's builder that this embedding's gradient can be sparse."""

    def __init__(self, size: int, width: int, bound: float | None = None) -> None:
        bound = bound or (3 / width) ** 0.5
        super().__init__(size, width, _weight=torch.empty(size, width).uniform_(-bound, bound))


class Drop(nn.Module):
    """Dropout with probability `p`, which draws its mask faster on a CPU than torch's does."""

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
    """In training, replace an id seen n times by unknown, with probability `rate / (rate + n)`."""

    rates: Tensor

    def __init__(self, counts: Sequence[int], rate: float) -> None:
        super().__init__()
        rates = [rate / (rate + count) if count else 0.0 for count in counts]
        self.register_buffer("rates", torch.tensor(rates), persistent=False)

    def forward(self, index: Tensor, ids: Tensor | None = None) -> Tensor:
        """Drop words from `index`, which holds ids or, if `ids` is given, indices into `ids`."""
        if not self.training:
            return index
        rates = (self.rates if ids is None else self.rates[ids])[index]
        # UNKNOWN serves as an index too, because `ids[UNKNOWN]` is UNKNOWN.
        return index.masked_fill(torch.rand_like(rates) < rates, UNKNOWN)


def masked_batch_norm(x: Value, norm: nn.Module) -> Value:
    """Apply a `BatchNorm1d` over the real positions. With `nn.Identity`, return `x` unchanged."""
    if not isinstance(norm, nn.BatchNorm1d):
        return x
    if norm.training and len(real := x.values[x.mask]) > 1:  # one position has no spread
        normalised = norm(real)
        return x.with_values(x.values.to(normalised.dtype).index_put((x.mask,), normalised))
    state = (norm.running_mean, norm.running_var, norm.weight, norm.bias)
    return x.mapped(lambda v: functional.batch_norm(v.flatten(0, -2), *state).view(v.shape))


def make_batch_norms(widths: list[int], enabled: bool) -> nn.ModuleList:
    """Build a `BatchNorm1d` for each width, or an `nn.Identity` if they are not enabled."""
    return nn.ModuleList(nn.BatchNorm1d(width) if enabled else nn.Identity() for width in widths)


def pool(x: Value, kind: PoolKind, axis: int = 1) -> Tensor:
    """Pool over the real positions of an axis. Where there are none, the result is zero."""
    count = x.mask.sum(axis)[..., None]
    if kind == "max":
        masked = x.values + x.mask.float().log()[..., None]  # quicker than filling
        best = masked.max(axis).values if masked.requires_grad else masked.amax(axis)
        return torch.where(count > 0, best, 0.0)
    if kind in ("first", "last"):
        ordinal = 1 if kind == "first" else x.mask.sum(axis, keepdim=True)
        x = Value(x.values, x.mask & (x.mask.long().cumsum(axis) == ordinal))
    total = x.filled().sum(axis)
    return total / count.clamp(min=1) if kind == "mean" else total


def pool_all(x: Value, kind: PoolKind) -> Tensor:
    """Pool over all positions, which leaves one vector per row."""
    return pool(Value(x.values.flatten(1, -2), x.mask.flatten(1)), kind)


def pool_axis(x: Value, kind: PoolKind, axis: int) -> Value:
    """Pool over one axis of positions, and return a value that keeps the other axes."""
    return Value(pool(x, kind, axis), x.mask.any(axis))
