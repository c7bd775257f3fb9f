"""Paths into nested JSON, such as `messages[role=user].content`, to a file's rows or to a cell.

A path is keys with dots between them. It goes on through every item of a list, unless brackets
pick some: `[key=value]` by a key, or `[0]` and `[-1]` by position. `*` is every key of a mapping.
"""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

from learningmachine.errors import UserError, quoted

EVERY_KEY = "*"
KEY_COLUMN = "key"
"""The column for the key that `*` has passed."""
_PLAIN_KEY = r'[^."\[\]]+'
_STEP = re.compile(
    rf'("(?:[^"\\]|\\.)*"|{_PLAIN_KEY})((?:\[(?:-?\d{{1,9}}|[^\[\]=]+=[^\[\]]*)\])*)'
)
_PATH = re.compile(rf"{_STEP.pattern}(\.{_STEP.pattern})*")


class Step(NamedTuple):
    """A key, and what stands in each pair of brackets after it."""

    key: str
    picks: tuple[str, ...] = ()

    def __str__(self) -> str:
        is_plain = re.fullmatch(_PLAIN_KEY, self.key)
        key = self.key if is_plain else json.dumps(self.key, ensure_ascii=False)
        return key + "".join(f"[{pick}]" for pick in self.picks)

    def picked(self, items: list[Any]) -> list[Any]:
        """Return the items that the brackets keep."""
        for pick in self.picks:
            key, is_by_key, wanted = pick.partition("=")
            if is_by_key:
                items = [i for i in items if isinstance(i, dict) and _spells(i.get(key), wanted)]
            else:
                items = items[int(pick) :][:1] if int(pick) >= -len(items) else []
        return items


def _spells(value: Any, text: str) -> bool:
    return str(value).casefold() == text.casefold()


@cache
def parse_path(path: str) -> tuple[Step, ...]:
    """Return the steps of a path."""
    if not _PATH.fullmatch(path):
        raise UserError(
            f"{quoted(path)} is no path. Write keys with dots between them, as in data.items or"
            " messages[role=user].content, and put a key that has a dot in double quotes."
        )
    return tuple(
        Step(
            key[1:-1].replace('\\"', '"') if key[0] == '"' else key,
            tuple(re.findall(r"\[(.*?)\]", picks)),
        )
        for key, picks in _STEP.findall(path)
    )


def spell_path(steps: Sequence[Step]) -> str:
    """Return a path as a config has it."""
    return ".".join(map(str, steps))


def values_at(value: Any, steps: Sequence[Step]) -> list[Any]:
    """Return each value that a path reaches. A list at its end is one, unless it is picked."""
    if not steps:
        return [] if value is None else [value]
    if isinstance(value, list):
        return [found for item in value for found in values_at(item, steps)]
    step, rest = steps[0], steps[1:]
    children = [child for _, child in _children(value, step)]
    if step.picks:
        children = [item for child in children for item in step.picked(_as_items(child))]
    return [found for child in children for found in values_at(child, rest)]


def cell_at(value: Any, steps: Sequence[Step]) -> Any:
    """Return what a path reaches as a cell: nothing, one value, or a list of several."""
    found = values_at(value, steps)
    return found if len(found) > 1 else next(iter(found), None)


def rows_at(
    value: Any, steps: Sequence[Step], above: Mapping[str, Any] | None = None
) -> Iterator[Any]:
    """Yield the rows at the end of a path. Each also has the keys of the items that it lies in.

    `above` has those keys so far, and is None for a whole file, whose keys are about no row.
    """
    if isinstance(value, list):
        for item in value:
            yield from rows_at(item, steps, above or {}) if steps else [item]
        return
    step, rest = steps[0], steps[1:]
    for key, child in _children(value, step):
        known = dict(above or {})
        if step.key == EVERY_KEY:
            known[KEY_COLUMN] = key
        elif above is not None:
            known |= {name: cell for name, cell in value.items() if name != key}
        if rest and not isinstance(child, list):
            yield from rows_at(child, rest, known or above)
            continue
        for item in step.picked(_as_items(child) if rest else _as_rows(child, step)):
            if rest:
                yield from rows_at(item, rest, known)
            elif isinstance(item, list):
                yield [*item, known] if known else item
            else:
                name = "text" if step.key == EVERY_KEY else key
                yield known | (item if isinstance(item, dict) else {name: item})


def transposed(value: Any) -> list[dict[str, Any]] | None:
    """Return the rows of a mapping with a list or a mapping for each column, as pandas has."""
    if not (isinstance(value, dict) and value):
        return None
    columns = list(value.values())
    if all(isinstance(column, dict) and column.keys() == columns[0].keys() for column in columns):
        columns = [list(map(column.get, columns[0])) for column in columns]
    if not all(isinstance(column, list) and len(column) == len(columns[0]) for column in columns):
        return None
    return [dict(zip(value, cells, strict=True)) for cells in zip(*columns, strict=True)]


def _children(value: Any, step: Step) -> list[tuple[str, Any]]:
    if not isinstance(value, dict):
        return []
    if step.key == EVERY_KEY:
        return list(value.items())
    return [(step.key, value[step.key])] if value.get(step.key) is not None else []


def _as_items(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _as_rows(value: Any, step: Step) -> list[Any]:
    """Return the rows at a path's last key. Under `*`, a mapping is one row."""
    return (step.key != EVERY_KEY and transposed(value)) or _as_items(value)
