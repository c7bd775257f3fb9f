"""Rows whose inputs are tokenised, and the windows that make examples of them."""

import functools
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from learningmachine.config.sections import InputSection
from learningmachine.data.arrays import Array, Ragged
from learningmachine.data.tables.cells import as_name
from learningmachine.data.tables.table import Table
from learningmachine.data.text.tokenizers import cleaned, normalize, stop_words_of, token_offsets
from learningmachine.data.text.tokens import Tokens
from learningmachine.errors import counted, quoted


@dataclass(frozen=True)
class Rows:
    """A table, beside each input's parsed column."""

    table: Table
    fields: dict[str, Any]
    inputs: Mapping[str, InputSection]

    @staticmethod
    def parse(table: Table, inputs: Mapping[str, InputSection]) -> tuple["Rows", dict[int, str]]:
        """Parse the inputs, and give the reason for each row in which they are malformed."""
        fields: dict[str, Any] = {}
        faults: dict[int, str] = {}
        for name, cfg in inputs.items():
            if cfg.type == "number":
                fields[name], unreadable = table.numbers(cfg.column)
                faults |= unreadable
            elif cfg.type == "category":
                names = map(as_name, table.cells(cfg.column))
                fields[name] = np.array([normalize(n, cfg.lowercase) for n in names], dtype=object)
            else:
                fields[name] = Tokens.from_texts(_cleaned_texts(table, cfg), cfg)
        rows = Rows(table, fields, inputs)
        return rows, rows._alignment_faults() | faults

    def __len__(self) -> int:
        return len(self.table)

    def __getitem__(self, rows: Array) -> "Rows":
        fields = {name: field[rows] for name, field in self.fields.items()}
        return Rows(self.table.take(rows.tolist()), fields, self.inputs)

    def without(self, rows: Collection[int]) -> "Rows":
        """Return all the rows but those with these indices."""
        return self[np.setdiff1d(np.arange(len(self)), list(rows))] if rows else self

    def lengths(self, name: str) -> Array:
        """Return the number of tokens in each row of a text input."""
        tokens: Tokens = self.fields[name]
        return tokens.ids.lengths

    def texts(self, name: str) -> list[str]:
        """Return an input's cells as text, after any of its `clean` steps."""
        return _cleaned_texts(self.table, self.inputs[name])

    def offsets(self, name: str) -> Iterator[list[tuple[int, int]]]:
        """Yield for each row where the tokens of a text input start and stop in its text."""
        cfg = self.inputs[name]
        stop_words = stop_words_of(cfg.stop_words)

        @functools.lru_cache(maxsize=1)  # questions about one passage tend to follow each other
        def find(text: str) -> list[tuple[int, int]]:
            offsets = token_offsets(text, cfg.tokenizer)
            return [(start, stop) for start, stop in offsets if text[start:stop] not in stop_words]

        return map(find, self.texts(name))

    def _alignment_faults(self) -> dict[int, str]:
        faults = {}
        for name, cfg in self.inputs.items():
            if cfg.aligned_with:
                lengths, expected = self.lengths(name), self.lengths(cfg.aligned_with)
                for row in np.flatnonzero(lengths != expected).tolist():
                    faults[row] = (
                        f"this row has {counted(expected[row], 'token')}, but column"
                        f" {quoted(cfg.column)} has {lengths[row]}. Give each token one."
                    )
        return faults


def _cleaned_texts(table: Table, cfg: InputSection) -> list[str]:
    texts = table.tags(cfg.column) if cfg.aligned_with else table.inputs(cfg.column)
    return cleaned(texts, cfg.clean)


@dataclass(frozen=True)
class Windows:
    """Which tokens of which row each example holds. A row has one example or more, in order."""

    rows: Array
    starts: dict[str, Array]
    stops: dict[str, Array]

    @staticmethod
    def over(rows: Rows) -> "Windows":
        """Return windows that cover each token of the rows, unless its input truncates it."""
        texts = [name for name, field in rows.fields.items() if isinstance(field, Tokens)]
        lengths, sizes = [], []
        for name in texts:
            cfg, length = rows.inputs[rows.inputs[name].aligned_with or name], rows.lengths(name)
            sizes.append(np.minimum(length, cfg.max_length) if cfg.max_length else length)
            lengths.append(sizes[-1] if cfg.truncate else length)
        owners, firsts = sliding_windows(lengths, sizes) if texts else (np.arange(len(rows)), [])
        starts = dict(zip(texts, firsts, strict=True))
        stops = {name: starts[name] + size[owners] for name, size in zip(texts, sizes, strict=True)}
        return Windows(owners, starts, stops)

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def sizes(self) -> Array:
        """The number of tokens in each example, over all inputs."""
        lengths = (self.stops[name] - self.starts[name] for name in self.starts)
        return sum(lengths, np.zeros(len(self), dtype=np.int64))

    def cut(self, name: str, per_token: Ragged) -> Ragged:
        """Cut values that are aligned with an input's tokens into each example's window."""
        return per_token.slices(self.rows, self.starts[name], self.stops[name])

    def field(self, rows: Rows, name: str) -> Any:
        """Return each example's part of an input."""
        field = rows.fields[name]
        if name in self.starts:
            return field.slices(self.rows, self.starts[name], self.stops[name])
        return field[self.rows]

    def mean_by_row(self, per_example: Array) -> Array:
        """Average the examples of each row."""
        counts = np.bincount(self.rows)
        if len(counts) == len(self):
            return per_example
        totals = np.add.reduceat(per_example, np.cumsum(counts) - counts)
        return (totals.T / counts).T


def sliding_windows(lengths: list[Array], sizes: list[Array]) -> tuple[Array, list[Array]]:
    """Return each window's row and its start in each text. Windows overlap by a quarter or more."""
    slacks = [length - size for length, size in zip(lengths, sizes, strict=True)]
    strides = (np.maximum(1, size * 3 // 4) for size in sizes)
    moves = np.max([-(-slack // step) for slack, step in zip(slacks, strides, strict=True)], axis=0)
    windows = Ragged.from_lengths(np.empty(len(moves) + moves.sum()), moves + 1)
    owners, gaps = windows.owners, np.maximum(moves, 1)
    return owners, [slack[owners] * windows.positions // gaps[owners] for slack in slacks]
