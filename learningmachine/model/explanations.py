"""Which words drove a prediction: leave each out, and see how far the answer loses support."""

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
    row: int
    input: str
    start: int
    stop: int


def explanations(
    rows: Rows, decoded: dict[str, Any], problems: dict[str, Explainable], decode: Decode
) -> dict[str, list[list[dict[str, Any]]]]:
    """For each target and row, the words of the largest effect. A negative one spoke against."""
    texts = text_inputs(rows.inputs)
    found: dict[str, list[list[tuple[float, _Omission]]]]
    found = {target: [[] for _ in range(len(rows))] for target in problems}
    everything = np.arange(len(rows))
    whole = {t: p.support(decoded[t], decoded[t], everything) for t, p in problems.items()}
    for omissions in _in_batches(rows, texts):
        owners = np.array([omission.row for omission in omissions])
        without = decode(_without(rows[owners], omissions))
        for target, problem in problems.items():
            effects = whole[target][owners] - problem.support(
                without[target], decoded[target], owners
            )
            for effect, omission in zip(effects.tolist(), omissions, strict=True):
                found[target][omission.row].append((effect, omission))
    cells = {name: list(zip(rows.texts(name), rows.offsets(name), strict=True)) for name in texts}

    def described(effect: float, part: _Omission) -> dict[str, Any]:
        text, offsets = cells[part.input][part.row]
        start, end = offsets[part.start][0], offsets[part.stop - 1][1]
        place = {"input": part.input} if texts[1:] else {}
        return {
            "text": text[start:end],
            "effect": float(f"{effect:.3}"),
            **place,
            "start": start,
            "end": end,
        }

    return {
        target: [
            [described(*pair) for pair in sorted(own, key=lambda p: -abs(p[0]))[:_SHOWN]]
            for own in by_row
        ]
        for target, by_row in found.items()
    }


def _in_batches(rows: Rows, texts: list[str]) -> Iterator[list[_Omission]]:
    lengths = np.array([rows.lengths(name) for name in texts]).reshape(len(texts), len(rows))
    batch: list[_Omission] = []
    tokens = 0
    for row, own in enumerate(lengths.T.tolist()):
        for name, length in zip(texts, own, strict=True):
            size = max(1, -(-length // _MOST_PARTS))
            for start in range(0, length, size):
                batch.append(_Omission(row, name, start, min(start + size, length)))
                if (tokens := tokens + sum(own)) > _TOKENS_AT_ONCE:
                    yield batch
                    batch, tokens = [], 0
    if batch:
        yield batch


def _without(rows: Rows, omissions: list[_Omission]) -> Rows:
    """Each row less its omission, also in the features that follow those tokens."""
    _, names, starts, stops = map(np.array, zip(*omissions, strict=True))
    fields, cells = dict(rows.fields), {}  # a member of a blend may read the cells its own way
    for name, field in fields.items():
        if isinstance(field, Tokens):
            own = names == (rows.inputs[name].aligned_with or name)
            fields[name] = field.without(starts * own, stops * own)
            cuts = zip(rows.texts(name), rows.offsets(name), own, starts, stops, strict=True)
            cells[rows.inputs[name].column] = [
                text[: places[start][0]] + text[places[stop - 1][1] :] if is_cut else text
                for text, places, is_cut, start, stop in cuts
            ]
    return Rows(rows.table.with_columns(cells), fields, rows.inputs)
