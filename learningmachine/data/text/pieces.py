"""Cut many texts at their spaces and number the pieces, with no Python work for each."""

from collections.abc import Sequence

import numpy as np

from learningmachine.data.arrays import Array, Ragged

_IS_SPACE = bytes(byte < 128 and chr(byte).isspace() for byte in range(256))
_WORD = 8  # bytes
_MOST_SLOT_BITS = 17  # so that the table stays in the processor's cache
_MIXERS = np.array([0x9E3779B97F4A7C15, 0xC2B2AE3D27D4EB4F], np.uint64)


def numbered_pieces(texts: Sequence[str]) -> tuple[list[str], Ragged]:
    """Split texts at ASCII whitespace. Return the distinct pieces, and each text's piece ids."""
    encoded = [text.encode("utf-8", "surrogatepass") for text in texts]
    joined = b" ".join([b"", *encoded, b" " * _WORD])
    spaces = np.frombuffer(joined.translate(_IS_SPACE), bool)
    starts, stops = (np.flatnonzero(spaces[1:] != spaces[:-1]) + 1).reshape(-1, 2).T.copy()
    earliest = _first_places(_hash_pieces(joined, starts, stops))
    firsts = np.flatnonzero(earliest == np.arange(len(earliest)))
    numbers = np.empty(len(earliest), np.int32)
    numbers[firsts] = np.arange(len(firsts))
    pieces = b" ".join(_slices(joined, starts[firsts], stops[firsts]))
    edges = np.cumsum([0, *map(len, encoded)]) + np.arange(len(texts) + 1)
    ids = Ragged(numbers[earliest], np.searchsorted(starts, edges, side="right"))
    return pieces.decode("utf-8", "surrogatepass").split(" ") if pieces else [], ids


def _first_places(keys: Array) -> Array:
    """Return where each key first occurs. A hash table takes a third of the time of a sort."""
    bits = min(len(keys).bit_length() + 1, _MOST_SLOT_BITS)
    slots = (keys >> np.uint64(64 - bits)).view(np.int64)
    table = np.empty(2**bits, np.int64)
    table[slots[::-1]] = np.arange(len(keys))[::-1]  # of several values, the last one stays
    firsts = table[slots]
    if len(displaced := np.flatnonzero(keys[firsts] != keys)):
        firsts[displaced] = displaced[_first_places(_mix_bits(keys[displaced]))]
    return firsts


def _hash_pieces(joined: bytes, starts: Array, stops: Array) -> Array:
    """Hash each piece to 64 bits: in NumPy up to 16 bytes, and by Python's `hash` beyond that."""
    words = np.ndarray(len(joined) - _WORD + 1, "<u8", joined, strides=(1,))
    lengths = stops - starts
    spare_bits = 8 * (_WORD - np.minimum(lengths, _WORD))
    keys = _mix_bits(words[starts] << spare_bits.view(np.uint64)) + lengths.view(np.uint64)
    longer = np.flatnonzero(lengths > _WORD)
    keys[longer] = _mix_bits(_mix_bits(keys[longer]) ^ words[stops[longer] - _WORD])
    longest = longer[lengths[longer] > 2 * _WORD]
    hashes = map(hash, _slices(joined, starts[longest], stops[longest]))
    keys[longest] = np.fromiter(hashes, np.int64, len(longest)).view(np.uint64)
    return keys


def _mix_bits(keys: Array) -> Array:
    """Scramble 64-bit keys one to one, so that each bit affects all the others."""
    for mixer in _MIXERS:
        keys = (keys ^ keys >> np.uint64(32)) * mixer
    return keys


def _slices(joined: bytes, starts: Array, stops: Array) -> list[bytes]:
    return [joined[start:stop] for start, stop in zip(starts.tolist(), stops.tolist(), strict=True)]
