"""Made-up rows to try a model on."""

import random
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import Any

from learningmachine.data.rows import Rows
from learningmachine.data.tables.table import Table
from learningmachine.model.processor import Processor

_WORDS_KEPT = 200
_OTHER_WORDS = ["the", "of", "Zyxqt", "1999", ".", "a"]


def probe_rows(processor: Processor, lengths: tuple[int, ...]) -> Rows:
    """Make up rows whose first text has these lengths. Further texts get other lengths."""
    rng, inputs = random.Random(str(lengths)), processor.inputs
    leaders = list(dict.fromkeys(cfg.aligned_with or name for name, cfg in inputs.items()))
    columns: dict[str, list[str]] = {}
    for name, cfg in inputs.items():
        readers = (reader for reader in processor.readers.values() if name in reader.inputs)
        states = [processor.featurizers[reader.owner].state for reader in readers]
        words = list(islice(filter(str.isalnum, _texts_in(states)), _WORDS_KEPT)) + _OTHER_WORDS
        position = leaders.index(cfg.aligned_with or name)
        if cfg.type == "number":
            cells = [rng.choice(["", f"{rng.gauss(0, 3):.2f}"]) for _ in lengths]
        else:
            sizes = [1 if cfg.type == "category" else n + position * (n // 3) for n in lengths]
            cells = [" ".join(rng.choices(words, k=size)) for size in sizes]
        columns[cfg.column] = cells
    table = Table("", list(columns), list(columns.values()), list(range(len(lengths))))
    # Cut at spaces, each feature stays with its token, and every length is as it was asked.
    split_at_spaces = {
        name: replace(cfg, tokenizer="whitespace", clean=None, stop_words=None)
        for name, cfg in inputs.items()
    }
    return Rows.parse(table, split_at_spaces)[0]


def _texts_in(state: Any) -> Iterator[str]:
    """Yield every string in nested lists and dicts, keys included."""
    if isinstance(state, str):
        yield state
    elif isinstance(state, list | dict):
        for item in state:
            yield from _texts_in([item, state[item]] if isinstance(state, dict) else item)
