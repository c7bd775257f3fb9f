"""Parse a config into plain values that remember their lines, and apply `--set` to it."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from learningmachine import limits
from learningmachine.errors import UserError, quoted, suggest

KeyPath = tuple[str | int, ...]
OnRepeatedKey = Callable[[str], None] | None
"""A callback for a repeated key, whose last value then counts. With None, a repeat is an error."""

# YAML 1.2's scalars, not PyYAML's older ones: `1e-3` is a number; `no`, `on` and `007` are text.
_CONSTANTS = {"": None, "~": None, "null": None, "true": True, "false": False}
_INTEGER = re.compile(r"[-+]?(0|[1-9][0-9]{0,30})")
_FLOAT = re.compile(r"[-+]?([0-9]+\.[0-9]*|\.[0-9]+|[0-9]+(?=[eE]))([eE][-+]?[0-9]+)?")
COMMAND_LINE = "--set"


@dataclass(frozen=True)
class Place:
    """Where a value was written, and under which keys."""

    origin: str
    keys: KeyPath


@dataclass
class Document:
    """A config as plain values, with the place of each for error messages."""

    value: Any
    places: dict[KeyPath, Place] = field(repr=False)

    def where(self, *path: str | int) -> str:
        """Return `file:line: key.key` for a value, or for the nearest written value around it."""
        place = self.place(path)
        keys = ".".join(map(str, place.keys))
        return f"{place.origin}: {keys}" if keys else place.origin

    def adopt(self, path: KeyPath, source: "Document", source_path: KeyPath) -> None:
        """Record that the value at `path` was written at `source_path` in `source`."""
        depth = len(source_path)
        moved = {
            path + old[depth:]: place
            for old, place in source.places.items()
            if old[:depth] == source_path
        }
        self.places |= {**moved, path: source.place(source_path)}

    def place(self, path: KeyPath) -> Place:
        """Return where a value was written, or else where the nearest value around it was."""
        depth = next(n for n in range(len(path), -1, -1) if path[:n] in self.places)
        place = self.places[path[:depth]]
        return Place(place.origin, place.keys + path[depth:])


def read_document(path: Path) -> Document:
    """Read a config file: JSON if it is named so, and otherwise YAML."""
    parse = parse_json if path.suffix.lower() == ".json" else parse_yaml
    return parse(read_config_text(path), str(path))


def read_config_text(path: Path) -> str:
    """Return the text of a config file, which must be UTF-8 and within the size limit."""
    with path.open("rb") as file:
        content = file.read(limits.CONFIG_BYTES + 1)
    if len(content) > limits.CONFIG_BYTES:
        raise UserError(
            f"{path}: a config may hold {limits.CONFIG_BYTES:,} bytes at most. Is this a data file?"
        )
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise UserError(f"{path}: this is not UTF-8 text. Save the config as UTF-8.") from None


def document_from(value: Any, origin: str) -> Document:
    """Return a document with a copy of a config that was given as Python values."""
    with _within_depth(origin):
        plain = json.loads(json.dumps(value, default=str))
    return Document(plain, {(): Place(origin, ())})


def parse_yaml(text: str, origin: str, repeated: OnRepeatedKey = None) -> Document:
    """Parse YAML text. Tags are ignored, so nothing but plain values is ever built."""
    try:
        with _within_depth(origin):
            root = yaml.compose(text, Loader=yaml.BaseLoader)
    except yaml.MarkedYAMLError as error:
        mark = error.context_mark or error.problem_mark
        line = f":{mark.line + 1}" if mark else ""
        reason = ", ".join(filter(None, [error.context, error.problem]))
        raise UserError(
            f"{origin}{line}: this is not valid YAML: {reason}."
            " Check the brackets and quotes, and indent with spaces."
        ) from None
    except yaml.reader.ReaderError as error:
        line_number = text.count("\n", 0, error.position) + 1
        raise UserError(f"{origin}:{line_number}: remove the control character here.") from None
    builder = _Builder(origin, repeated)
    return Document(builder.build(root, ()) if root else None, builder.places)


def parse_json(text: str, origin: str, repeated: OnRepeatedKey = None) -> Document:
    """Parse JSON text."""
    try:
        with _within_depth(origin):
            value = json.loads(text)
    except json.JSONDecodeError as error:
        raise UserError(
            f"{origin}:{error.lineno}: this is not valid JSON: {error.msg} (column {error.colno})."
            " JSON allows no comments and no comma after the last item."
        ) from None
    # Apart from tabs, JSON is YAML, whose parser reports lines and lets us see repeated keys.
    return Document(value, parse_yaml(text.replace("\t", " "), origin, repeated).places)


def _too_deep_error(origin: str) -> UserError:
    return UserError(f"{origin}: a config may be nested {limits.CONFIG_DEPTH} levels deep at most.")


@contextmanager
def _within_depth(origin: str) -> Iterator[None]:
    """Report a `RecursionError` as a config that is nested too deeply."""
    try:
        yield
    except RecursionError:
        raise _too_deep_error(origin) from None


class _Builder:
    """A converter of YAML nodes to plain values, which records their places and checks limits."""

    def __init__(self, origin: str, repeated: OnRepeatedKey) -> None:
        self.origin, self._on_repeated_key = origin, repeated
        self.places: dict[KeyPath, Place] = {(): Place(origin, ())}
        self._count = 0

    def build(self, node: yaml.Node, path: KeyPath) -> Any:
        self._count += 1
        if self._count > limits.CONFIG_VALUES:
            raise UserError(
                f"{self.origin}: a config may hold {limits.CONFIG_VALUES:,} values at most,"
                " with its aliases expanded."
            )
        if len(path) > limits.CONFIG_DEPTH:
            raise _too_deep_error(self.origin)
        if isinstance(node, yaml.MappingNode):
            return self._build_mapping(node, path)
        if isinstance(node, yaml.SequenceNode):
            return [self._build_child(item, item, (*path, n)) for n, item in enumerate(node.value)]
        return _parse_scalar(node.value) if getattr(node, "style", None) is None else node.value

    def _line_of(self, node: yaml.Node) -> str:
        return f"{self.origin}:{node.start_mark.line + 1}"

    def _build_child(self, marker: yaml.Node, node: yaml.Node, path: KeyPath) -> Any:
        self.places[path] = Place(self._line_of(marker), path)
        return self.build(node, path)

    def _build_mapping(self, node: yaml.MappingNode, path: KeyPath) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise UserError(f"{self._line_of(key)}: a key must be text. Remove the brackets.")
            if key.value in mapping:
                first = self.places[*path, key.value].origin
                fault = f"{self._line_of(key)}: {quoted(key.value)} is repeated (first at {first})."
                if not self._on_repeated_key:
                    raise UserError(f"{fault} Keep one.")
                self._on_repeated_key(fault)
            mapping[key.value] = self._build_child(key, value, (*path, key.value))
        inherited = mapping.pop("<<") if isinstance(mapping.get("<<"), dict) else {}
        return inherited | mapping


def _parse_scalar(text: str) -> Any:
    if text.lower() in _CONSTANTS:
        return _CONSTANTS[text.lower()]
    if _INTEGER.fullmatch(text):
        return int(text)
    return float(text) if _FLOAT.fullmatch(text) else text


def as_overrides(values: Mapping[str, Any]) -> list[str]:
    """Return flags' values as `key=value` overrides, skipping those that are None."""
    flags = {key: value for key, value in values.items() if value is not None}
    return [f"{key}={json.dumps(value, default=str)}" for key, value in flags.items()]


def apply_override(document: Document, override: str) -> None:
    """Apply one `key.key=value` override. The value is parsed as YAML."""
    dotted, equals, text = override.partition("=")
    keys = dotted.strip().split(".")
    if not equals or not all(keys):
        raise UserError(f"--set {quoted(override)}: write KEY=VALUE, as in training.epochs=3.")
    if keys[:2] == ["tune", "space"] and keys[2:]:  # the keys of a space contain dots
        keys[2:] = [".".join(keys[2:])]
    parent, path = document.value, KeyPath()
    for key in keys[:-1]:
        slot = _key_or_index(parent, key, dotted)
        if isinstance(parent, dict) and parent.get(slot) is None:
            parent[slot] = {}
        if (*path, slot) == ("target",) and isinstance(parent[slot], str):
            parent[slot] = {"column": parent[slot]}
        parent, path = parent[slot], (*path, slot)
    slot = _key_or_index(parent, keys[-1], dotted)
    parent[slot], path = parse_yaml(text, f"--set {dotted}").value, (*path, slot)
    document.places = {
        old: place for old, place in document.places.items() if old[: len(path)] != path
    }
    for depth in range(1, len(path) + 1):
        document.places.setdefault(path[:depth], Place(COMMAND_LINE, tuple(keys[:depth])))


def _key_or_index(parent: Any, key: str, dotted: str) -> Any:
    """Return `key` for a mapping, or for a list the index of the item with that number or `id`."""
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
