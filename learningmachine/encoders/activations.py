"""Bound the memory that a pretrained model's training step keeps for its backward pass."""

import ctypes
import itertools
import sys
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import torch
from torch import Tensor
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from learningmachine.data.text.subword_tokenizer import Description, hidden_size_of, size_in
from learningmachine.encoders.bert import Bert

_BYTES_ON_A_CPU, _SHARE_OF_A_GPU = 600 * 10**6, 0.2
_GROUPS_A_TRIM = 3
_VECTORS_A_BLOCK = 20  # that the backward pass needs of a piece, beside its attention weights
_ATTENTION_COPIES = 4  # that transformers keeps: for the softmax, its dropout and a position bias
_SCORE_COPIES, _VECTORS_OF_A_SOURCE = 3, 4

Output = TypeVar("Output")


class ActivationBudget(NamedTuple):
    """Runs a large batch in groups of rows. Only one group keeps its activations.

    The others are computed again for the backward pass. Unlike smaller batches, that leaves the
    gradient as it is, also where rows are each other's negatives.
    """

    blocks: int
    width: int
    weights_a_pair: int
    """The attention weights that a block keeps for each two pieces."""

    @staticmethod
    def of(description: Description, blocks: int) -> "ActivationBudget":
        """Return the budget for so many blocks of a model."""
        copies = 1 if Bert.of(description["config"]) else _ATTENTION_COPIES
        weights = copies * size_in(description, "num_attention_heads")
        return ActivationBudget(blocks, hidden_size_of(description), weights)

    def run(self, encode: Callable[..., Tensor], attended: Tensor, *inputs: Tensor) -> Tensor:
        """Return `encode(attended, *inputs)`. Each tensor starts with `[windows, pieces]`."""
        pieces = attended.shape[1]

        def encode_group(*parts: Tensor) -> Tensor:
            is_a_part = attended.is_cpu and len(parts[0]) < len(attended)
            length = int(parts[0].sum(1).max()) if is_a_part else pieces
            output = encode(*(part[:, :length] for part in parts))
            return functional.pad(output, (0, 0, 0, pieces - length)) if is_a_part else output

        outputs = _in_groups(encode_group, self._numbers(pieces, pieces), attended, *inputs)
        return torch.cat(outputs) if outputs[1:] else outputs[0]

    def run_decoder(
        self, decode: Callable[..., Output], vocabulary: int, tokens: Tensor, *inputs: Tensor
    ) -> list[Output]:
        """Return `decode(tokens, *inputs)` for each group. It attends to the first input."""
        steps, source = tokens.shape[1], inputs[0].shape[1]
        numbers = self._numbers(steps, steps + source) + _SCORE_COPIES * steps * vocabulary
        numbers += self.blocks * source * _VECTORS_OF_A_SOURCE * self.width
        return _in_groups(decode, numbers, tokens, *inputs)

    def _numbers(self, pieces: int, attended: int) -> int:
        a_piece = _VECTORS_A_BLOCK * self.width + self.weights_a_pair * attended
        return self.blocks * pieces * a_piece


def _in_groups(function: Callable[..., Output], numbers: int, *tensors: Tensor) -> list[Output]:
    """Apply a function to groups of rows, for each of which it keeps so many `numbers`."""
    rows, calls = len(tensors[0]), itertools.count(1)
    size = max(1, int(_most_bytes(tensors[0].device) // max(1, 4 * numbers)))
    if rows <= size:
        return [function(*tensors)]

    def run(*parts: Tensor) -> Output:
        if next(calls) % _GROUPS_A_TRIM == 0:  # fresh pages are slow, so not before each
            _return_free_memory()
        return function(*parts)

    outputs = []
    # The last group is full and is kept. Its backward pass comes first, and frees its memory.
    for stop in range(rows % size or size, rows + 1, size):
        parts = [tensor[max(0, stop - size) : stop] for tensor in tensors]
        outputs.append(
            run(*parts) if stop == rows else checkpoint(run, *parts, use_reentrant=False)
        )
    return outputs


def _most_bytes(device: torch.device) -> float:
    if device.type == "cuda":
        return float(_SHARE_OF_A_GPU * torch.cuda.get_device_properties(device).total_memory)
    return _BYTES_ON_A_CPU


def _return_free_memory() -> None:
    """Have glibc give back the gaps that earlier groups left, which would add up to gigabytes."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)
