"""The `Encoder`, which runs frozen weights on the fastest back end, and caches what they give."""

import hashlib
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from importlib.metadata import version
from typing import Literal, NamedTuple, Protocol

import numpy as np

from learningmachine import user_cache
from learningmachine.data.arrays import Array, Arrays
from learningmachine.data.text.subword_tokenizer import Description, hidden_size_of
from learningmachine.encoders import onnx_backend
from learningmachine.encoders.bert import Bert, weight_names
from learningmachine.encoders.precision import Precision, has_onnx

Pooling = Literal["pieces", "mean", "first", "last"]

_BYTES_IN_A_GRAPH = 600 * 10**6  # in float32, building a graph copies its weights several times


class Tap(NamedTuple):
    """What to take of a block's output: each piece's vector, or one vector for the window."""

    block: int
    pooling: Pooling


class Backend(Protocol):
    """A way to run an encoder."""

    pieces_at_once: int
    calls_at_once: int

    def run(self, ids: Array, types: Array, blocks: Sequence[int]) -> list[Array]:
        """Return `[windows, pieces, features]` for each block. The windows have no padding."""


class Encoder:
    """A pretrained encoder that does not learn.

    Only windows of one length run together. So no work goes into padding, and a window's output
    is the same whatever lies beside it.

    Args:
        description: The model.
        weights: Its weights, under the names of transformers.
        depth: The last block that is needed, counted from 1.
        precision: The numbers that it computes in. 8 bits always run on the CPU.
        device: The name of a torch device.
    """

    def __init__(
        self,
        description: Description,
        weights: Arrays,
        depth: int,
        precision: Precision,
        device: str,
    ) -> None:
        self.weights, self.depth, self.precision = weights, depth, precision
        self._description, self._device = description, device
        self.bert, self.width = Bert.of(description["config"]), hidden_size_of(description)
        is_small = sum(array.nbytes for array in weights.values()) < _BYTES_IN_A_GRAPH
        suits_onnx = self.bert and is_small and precision == "float32" and device == "cpu"
        self._is_onnx = precision == "int8" or bool(suits_onnx and has_onnx())

    def encode(
        self, ids: Array, types: Array, lengths: Array, taps: Sequence[Tap]
    ) -> list[list[Array]]:
        """Return each tap's output for each window. `ids` and `types` are `[windows, pieces]`."""
        windows = [
            ids[n, :size].tobytes() + types[n, :size].tobytes() for n, size in enumerate(lengths)
        ]
        places = {window: place for place, window in enumerate(windows)}
        keys, known = {}, {}
        if user_cache.is_on():
            keys = {
                (w, tap): user_cache.key_of(self._key_of(tap), w) for w in places for tap in taps
            }
            found = user_cache.find(keys.values())
            known = {
                e: self._from_bytes(found[key], e[1]) for e, key in keys.items() if key in found
            }
        new = [p for w, p in places.items() if any((w, tap) not in known for tap in taps)]
        computed = {
            (windows[place], tap): output
            for place, outputs in self._compute(ids, types, lengths, np.array(new, int), taps)
            for tap, output in zip(taps, outputs, strict=True)
        }
        if keys and computed:
            user_cache.store({keys[entry]: output.tobytes() for entry, output in computed.items()})
        known |= computed
        return [[known[window, tap] for window in windows] for tap in taps]

    def load(self) -> None:
        """Build the back end now, and not when the first window is missing from the cache."""
        _ = self._backend

    def bytes_a_piece(self, tap: Tap) -> int:
        """Return how much a tap's entry in the cache grows with each piece of its window."""
        return self.width * np.dtype(self._type_of(tap)).itemsize if tap.pooling == "pieces" else 0

    def _compute(
        self, ids: Array, types: Array, lengths: Array, places: Array, taps: Sequence[Tap]
    ) -> Iterator[tuple[int, Sequence[Array]]]:
        """Yield the place of each of these windows, with its output for each tap."""
        if not len(places):
            return
        backend, blocks = self._backend, sorted({tap.block for tap in taps})

        def run(batch: Array) -> list[Array]:
            size = lengths[batch[0]]
            states = backend.run(ids[batch, :size], types[batch, :size], blocks)
            return [self._pooled(states[blocks.index(tap.block)], tap) for tap in taps]

        batches: list[Array] = []
        for length in np.unique(lengths[places])[::-1]:
            alike = places[lengths[places] == length]
            count = -(-len(alike) // max(1, backend.pieces_at_once // length))
            batches += np.array_split(alike, count)
        with ThreadPoolExecutor(backend.calls_at_once) as threads:
            outputs = list((threads.map if backend.calls_at_once > 1 else map)(run, batches))
        for batch, by_tap in zip(batches, outputs, strict=True):
            yield from zip(batch, zip(*by_tap, strict=True), strict=True)

    def _pooled(self, states: Array, tap: Tap) -> Array:
        if tap.pooling == "pieces":
            return states.astype(self._type_of(tap), copy=False)
        if tap.pooling == "mean":
            return states.mean(axis=1)
        return states[:, 0 if tap.pooling == "first" else -1].copy()

    def _type_of(self, tap: Tap) -> type:
        """Return the type of a tap's numbers. After 8 bits, half as many bytes lose nothing."""
        return np.float16 if tap.pooling == "pieces" and self.precision == "int8" else np.float32

    def _from_bytes(self, stored: bytes, tap: Tap) -> Array:
        values: Array = np.frombuffer(stored, self._type_of(tap))
        return values.reshape(-1, self.width) if tap.pooling == "pieces" else values

    def _key_of(self, tap: Tap) -> bytes:
        return self._digests[min(tap.block, len(self._digests) - 1)] + repr(tuple(tap)).encode()

    @cached_property
    def _digests(self) -> list[bytes]:
        """For each block, a hash of all that its output depends on. Only a BERT has several."""
        if self._is_onnx:
            code = onnx_backend.code_key()
        else:
            code = f"{version('torch')} {version('transformers')} {self._device}".encode()
        settings = self.bert or sorted(self._description["config"].items())
        total, digests = hashlib.sha256(code + f"{self.precision} {settings}".encode()), []
        groups = map(weight_names, range(self.depth + 1)) if self.bert else [sorted(self.weights)]
        for names in groups:
            for name in names:
                total.update(np.ascontiguousarray(self.weights[name]).data)
            digests.append(total.digest())
        return digests

    @cached_property
    def _backend(self) -> Backend:
        """The back end, which is not built while the cache has every window."""
        if not self._is_onnx:
            from learningmachine.encoders.torch_backend import TorchBackend  # this needs torch

            parts = self._description, self.weights, self.depth, self._device
            return TorchBackend(*parts, bfloat16=self.precision == "bfloat16")

        def build() -> bytes:
            assert self.bert
            return onnx_backend.graph_bytes(self.bert, self.weights, self.depth, int8=is_int8)

        if (is_int8 := self.precision == "int8") and user_cache.is_on():
            key = user_cache.key_of(b"graph", self._digests[-1])
            return onnx_backend.OnnxBackend(user_cache.remembered(key, build))
        return onnx_backend.OnnxBackend(build())
