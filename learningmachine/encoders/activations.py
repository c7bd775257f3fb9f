"""Bound the memory that an encoder's training step keeps for its backward pass."""

import ctypes
import itertools
import sys
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from learningmachine.data.text.subword_tokenizer import Description, hidden_size_of, size_in

_BYTES_ON_A_CPU, _SHARE_OF_A_GPU = 600 * 10**6, 0.2
_GROUPS_A_TRIM = 3
_VECTORS_A_BLOCK = 20  # that the backward pass needs of a piece, beside its attention weights


class ActivationBudget(NamedTuple):
    """Runs a large batch in groups of windows. Only one group keeps its activations.

    The others are computed again for the backward pass. Unlike smaller batches, that leaves the
    gradient as it is, also where rows are each other's negatives.
    """

    blocks: int
    width: int
    heads: int

    @staticmethod
    def of(description: Description, blocks: int) -> "ActivationBudget":
        """Return the budget for so many blocks of a model."""
        heads = size_in(description, "num_attention_heads")
        return ActivationBudget(blocks, hidden_size_of(description), heads)

    def run(self, encode: Callable[..., Tensor], attended: Tensor, *inputs: Tensor) -> Tensor:
        """Return `encode(attended, *inputs)`. Each tensor starts with `[windows, pieces]`."""
        windows, pieces = attended.shape
        numbers = self.blocks * pieces * (_VECTORS_A_BLOCK * self.width + self.heads * pieces)
        size = max(1, int(_most_bytes(attended.device) // max(1, 4 * numbers)))
        if windows <= size:
            return encode(attended, *inputs)

        calls = itertools.count(1)

        def encode_group(*parts: Tensor) -> Tensor:
            if next(calls) % _GROUPS_A_TRIM == 0:  # fresh pages are slow, so not before each
                _return_free_memory()
            return encode(*parts)

        outputs = []
        # The last group is full and is kept. Its backward pass comes first, and frees its memory.
        for stop in range(windows % size or size, windows + 1, size):
            group = slice(max(0, stop - size), stop)
            length = int(attended[group].sum(1).max()) if attended.is_cpu else pieces
            parts = [tensor[group, :length] for tensor in (attended, *inputs)]
            is_kept = stop == windows
            output = (
                encode_group(*parts)
                if is_kept
                else checkpoint(encode_group, *parts, use_reentrant=False)
            )
            outputs.append(functional.pad(output, (0, 0, 0, pieces - length)))
        return torch.cat(outputs)


def _most_bytes(device: torch.device) -> float:
    if device.type == "cuda":
        return float(_SHARE_OF_A_GPU * torch.cuda.get_device_properties(device).total_memory)
    return _BYTES_ON_A_CPU


def _return_free_memory() -> None:
    """Have glibc give back the gaps that earlier groups left, which would add up to gigabytes."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)
