"""Explain a prediction by leaving out each word, and measuring how much support it loses."""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from learningmachine.config.sections import text_inputs
from learningmachine.data.rows import Rows
from learningmachine.data.text.tokens import Tokens
from learningmachine.problems.capabilities import Explainable

_MOST_PARTS = 64  # a longer text is left out by phrases, so that time grows with its length alone
_TOKENS_AT_ONCE, _SHOWN = 200_000, 5

Decode = Callable[[Rows], dict[str, Any]]


class _Omission(NamedTuple):
    """A range of tokens to leave out of one input of one row."""

    row: int
    input: str
    start: int
    stop: int


def explain_rows(
    rows: Rows, decoded: dict[str, Any], problems: dict[str, Explainable], decode: Decode
) -> dict[str, list[list[dict[str, Any]]]]:
    """Return, for each target and row, the words that affect the prediction most.

    A negative effect means that the word spoke against the prediction.
    """
    texts = text_inputs(rows.inputs)
    scored: dict[str, list[list[tuple[float, _Omission]]]]
    scored = {target: [[] for _ in range(len(rows))] for target in problems}
    all_rows = np.arange(len(rows))
    full_support = {t: p.support(decoded[t], decoded[t], all_rows) for t, p in problems.items()}
    for omissions in _omission_batches(rows, texts):
        row_numbers = np.array([omission.row for omission in omissions])
        without = decode(_apply_omissions(rows[row_numbers], omissions))
        for target, problem in problems.items():
            remaining = problem.support(without[target], decoded[target], row_numbers)
            effects = full_support[target][row_numbers] - remaining
            for effect, omission in zip(effects.tolist(), omissions, strict=True):
                scored[target][omission.row].append((effect, omission))
    cells = {name: list(zip(rows.texts(name), rows.offsets(name), strict=True)) for name in texts}

    def describe(effect: float, part: _Omission) -> dict[str, Any]:
        text, offsets = cells[part.input][part.row]
        start, end = offsets[part.start][0], offsets[part.stop - 1][1]
        entry = {"text": text[start:end], "effect": float(f"{effect:.3}")}
        if len(texts) > 1:
            entry["input"] = part.input
        return entry | {"start": start, "end": end}

    return {
        target: [
            [describe(*pair) for pair in sorted(pairs, key=lambda p: -abs(p[0]))[:_SHOWN]]
            for pairs in by_row
        ]
        for target, by_row in scored.items()
    }


def _omission_batches(rows: Rows, texts: list[str]) -> Iterator[list[_Omission]]:
    """Yield, in batches, each word or phrase that is to be left out of its row."""
    lengths = np.array([rows.lengths(name) for name in texts]).reshape(len(texts), len(rows))
    batch: list[_Omission] = []
    tokens = 0
    for row, row_lengths in enumerate(lengths.T.tolist()):
        for name, length in zip(texts, row_lengths, strict=True):
            size = max(1, math.ceil(length / _MOST_PARTS))
            for start in range(0, length, size):
                batch.append(_Omission(row, name, start, min(start + size, length)))
                tokens += sum(row_lengths)
                if tokens > _TOKENS_AT_ONCE:
                    yield batch
                    batch, tokens = [], 0
    if batch:
        yield batch


def _apply_omissions(rows: Rows, omissions: list[_Omission]) -> Rows:
    """Cut each row's omission out of its text, and out of the features aligned with it."""
    _, names, starts, stops = map(np.array, zip(*omissions, strict=True))
    fields, cells = dict(rows.fields), {}  # a member of a blend may read the cells its own way
    for name, field in fields.items():
        if isinstance(field, Tokens):
            cut = names == (rows.inputs[name].aligned_with or name)
            fields[name] = field.without(np.where(cut, starts, 0), np.where(cut, stops, 0))
            cuts = zip(rows.texts(name), rows.offsets(name), cut, starts, stops, strict=True)
            cells[rows.inputs[name].column] = [
                text[: places[start][0]] + text[places[stop - 1][1] :] if is_cut else text
                for text, places, is_cut, start, stop in cuts
            ]
    return Rows(rows.table.with_columns(cells), fields, rows.inputs)
