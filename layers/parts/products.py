"""The matrix product of a learnt map."""

import torch
from torch import Tensor, nn
from torch.nn import functional

_WORTH_A_KERNEL = 2**25  # multiplications; below that, making the kernel costs more than it saves
_HAS_ONEDNN = torch.backends.cpu.get_cpu_capability().startswith("AVX") and bool(
    torch.backends.mkldnn.is_available()
)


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
