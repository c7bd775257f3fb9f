"""Find the places in a nested JSON value where rows may lie."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from learningmachine.data.tables.paths import EVERY_KEY, Step, transposed

Steps = tuple[Step, ...]

SPLIT_NAMES = {
    "train": ("train", "training"),
    "valid": ("valid", "validation", "val", "dev"),
    "test": ("test", "testing"),
}
_DEEPEST, _MOST_KEYS, _MOST_NAMED_MAPPINGS, _ITEMS_SAMPLED = 6, 50, 8, 200


def row_paths(value: Any) -> list[Steps]:
    """Return the path of each list in a value, and of each mapping of like things, outer first."""
    return sorted(_paths_below([value], (), is_in_a_list=False), key=len)


def names_a_split(steps: Sequence[Step]) -> bool:
    """Return whether a path leads to one of a file's data sets, such as its test rows."""
    return any(step.key.casefold() in names for step in steps for names in SPLIT_NAMES.values())


def _paths_below(values: list[Any], path: Steps, *, is_in_a_list: bool) -> Iterator[Steps]:
    is_in_a_list |= any(isinstance(value, list) for value in values)
    items = (item for value in values for item in (value if isinstance(value, list) else [value]))
    mappings = [item for item in islice(items, _ITEMS_SAMPLED) if isinstance(item, dict)]
    keys = list(dict.fromkeys(key for mapping in mappings for key in mapping))
    if len(path) == _DEEPEST:
        return
    values = [child for mapping in mappings for child in mapping.values()]
    kinds = set(map(type, values)) if len(keys) > 1 and not is_in_a_list else set()
    are_ids = len(keys) > (_MOST_NAMED_MAPPINGS if kinds == {dict} else _MOST_KEYS)
    for key in [] if are_ids else keys:
        children = [mapping[key] for mapping in mappings if key in mapping]
        if any(
            isinstance(child, list) or (not is_in_a_list and transposed(child))
            for child in children
        ):
            yield (*path, Step(key))
        yield from _paths_below(children, (*path, Step(key)), is_in_a_list=is_in_a_list)
    if kinds in ({list}, {dict}):
        yield (*path, Step(EVERY_KEY))
        yield from _paths_below(values, (*path, Step(EVERY_KEY)), is_in_a_list=True)
