"""`--set key.key=value`."""

import json
from collections.abc import Mapping
from typing import Any

from learningmachine.config.document import Document, KeyPath, Place, parse_yaml
from learningmachine.errors import UserError, quoted, suggest

COMMAND_LINE = "--set"


def as_overrides(values: Mapping[str, Any]) -> list[str]:
    """Spell the values of flags as `--set` takes them. None stands for a flag that is not given."""
    given = {key: value for key, value in values.items() if value is not None}
    return [f"{key}={json.dumps(value, default=str)}" for key, value in given.items()]


def apply_override(document: Document, override: str) -> None:
    """Set one value. The value is YAML, and an item of a list is picked by number or `id`."""
    dotted, equals, text = override.partition("=")
    keys = dotted.strip().split(".")
    if not equals or not all(keys):
        raise UserError(f"--set {quoted(override)}: write KEY=VALUE, as in training.epochs=3.")
    if keys[:2] == ["tune", "space"] and keys[2:]:  # whose keys have dots of their own
        keys[2:] = [".".join(keys[2:])]
    parent, path = document.value, KeyPath()
    for key in keys[:-1]:
        slot = _slot(parent, key, dotted)
        if isinstance(parent, dict) and parent.get(slot) is None:
            parent[slot] = {}
        if (*path, slot) == ("target",) and isinstance(parent[slot], str):
            parent[slot] = {"column": parent[slot]}
        parent, path = parent[slot], (*path, slot)
    slot = _slot(parent, keys[-1], dotted)
    parent[slot], path = parse_yaml(text, f"--set {dotted}").value, (*path, slot)
    document.places = {
        old: place for old, place in document.places.items() if old[: len(path)] != path
    }
    for depth in range(1, len(path) + 1):
        document.places.setdefault(path[:depth], Place(COMMAND_LINE, tuple(keys[:depth])))


def _slot(parent: Any, key: str, dotted: str) -> Any:
    if isinstance(parent, dict):
        return key
    if not isinstance(parent, list):
        raise UserError(f"--set {dotted}: {quoted(parent)} has no keys. Set the whole value.")
    slots = {str(number): number for number in range(len(parent))}
    for number, item in enumerate(parent):
        if isinstance(item, dict) and isinstance(item.get("id"), str):
            slots[item["id"]] = number
    if key not in slots:
        raise UserError(
            f"--set {dotted}: the list has no item {quoted(key)}. {suggest(key, slots)}"
        )
    return slots[key]
