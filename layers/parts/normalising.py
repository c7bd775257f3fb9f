"""Batch normalisation that ignores padding."""

from torch import nn
from torch.nn import functional

from learningmachine.layers.value import Value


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
