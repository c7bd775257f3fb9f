"""Made-up rows of many sizes, from a model's own words, to trace and to check a graph with."""

import random
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import Any

from learningmachine.data.rows import Rows
from learningmachine.data.tables.table import Table
from learningmachine.pipeline.codec import Codec

_WORDS_KEPT = 200
_STRANGERS = ["the", "of", "Zyxqt", "1999", ".", "a"]

TRACED = (11, 6, 9)
CHECKED = ((0,), (1,), (2, 1), (23, 0, 4, 17, 1, 8, 30), (70, 45))
"""The tokens in each row of some batches."""


def probe(codec: Codec, lengths: tuple[int, ...]) -> Rows:
    """Rows whose first text has these lengths. Any other text has lengths of its own."""
    draw, inputs = random.Random(str(lengths)), codec.config.inputs
    leaders = list(dict.fromkeys(keys.aligned_with or name for name, keys in inputs.items()))
    columns: dict[str, list[str]] = {}
    for name, keys in inputs.items():
        readers = (reader for reader in codec.readers.values() if name in reader.inputs)
        states = [codec.views[reader.view].state for reader in readers]
        known = list(islice(filter(str.isalnum, _texts_in(states)), _WORDS_KEPT)) + _STRANGERS
        more = leaders.index(keys.aligned_with or name)
        if keys.type == "number":
            cells = [draw.choice(["", f"{draw.gauss(0, 3):.2f}"]) for _ in lengths]
        else:
            sizes = [1 if keys.type == "category" else n + more * (n // 3) for n in lengths]
            cells = [" ".join(draw.choices(known, k=size)) for size in sizes]
        columns[keys.column] = cells
    table = Table("", list(columns), list(columns.values()), list(range(len(lengths))))
    # Cut at spaces, each feature stays with its token, and every length is as it was asked.
    plain = {
        n: replace(k, tokenizer="whitespace", clean=None, stop_words=None)
        for n, k in inputs.items()
    }
    return Rows.parse(table, plain)[0]


def _texts_in(state: Any) -> Iterator[str]:
    if isinstance(state, str):
        yield state
    elif isinstance(state, list | dict):
        for item in state:
            yield from _texts_in([item, state[item]] if isinstance(state, dict) else item)
