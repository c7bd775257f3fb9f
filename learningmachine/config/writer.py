"""Write a config for people to read: a line for each layer, input and setting."""

import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from learningmachine.config.document import KeyPath, parse_yaml
from learningmachine.files import to_json

SECTION_END = ""
"""The stand-in key for comments that go at the end of a section."""

_BARE = re.compile(r"[\w./][\w./@-]*")
_MULTILINE_SECTIONS = ("data", "inputs", "targets", "training")


def config_text(
    config: dict[str, Any], path: Path | None, comments: Mapping[KeyPath, list[str]] | None = None
) -> str:
    """Return a config as the text of a file at `path`, with paths relative to its folder.

    In YAML, comments stand above the key that they belong to, and those of `()` at the top.
    """
    config = _relative_paths(config, path.parent if path else Path())
    if path and path.suffix.lower() == ".json":
        return to_json(config, indent=2) + "\n"

    def comment_lines(*keys: str) -> list[str]:
        indent = "  " * (len(keys) - 1)
        notes = (comments or {}).get(keys, [])
        return [f"{indent}# {''.join(filter(str.isprintable, note))}" for note in notes]

    lines = comment_lines()
    for key, value in config.items():
        lines += comment_lines(key)
        if key == "architecture":
            lines += [f"{key}:", *(f"  - {_inline(entry)}" for entry in value)]
        elif key == "blend" and value:
            lines.append(f"{key}:")
            for member in value:
                first, *rest = config_text(member, path).splitlines()
                lines += [f"  - {first}", *(f"    {line}" for line in rest)]
        elif key in _MULTILINE_SECTIONS and isinstance(value, dict) and value:
            lines.append(f"{key}:")
            for name, item in value.items():
                lines += [*comment_lines(key, name), f"  {as_line(name, item)}"]
            lines += comment_lines(key, SECTION_END)
        else:
            lines.append(f"{key}: {_inline(value)}")
    return "\n".join(lines) + "\n"


def as_line(key: str, value: Any) -> str:
    """Return a key and its value as one line of YAML."""
    return f"{_inline(key)}: {_inline(value)}"


def _relative_paths(value: Any, folder: Path) -> Any:
    """Return a value with each `Path` in it as text, relative to `folder` if they share a root."""
    if isinstance(value, dict):
        return {key: _relative_paths(item, folder) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_relative_paths(item, folder) for item in value]
    if not isinstance(value, Path):
        return value
    path, start = Path(os.path.abspath(value.expanduser())), Path(os.path.abspath(folder))
    related = path.parts[:2] == start.parts[:2]
    return Path(os.path.relpath(path, start) if related else path).as_posix()


def _inline(value: Any) -> str:
    """Return a value as YAML on one line."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_inline(k)}: {_inline(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_inline, value)) + "]"
    if isinstance(value, str) and _BARE.fullmatch(value) and parse_yaml(value, "").value == value:
        return value
    text = json.dumps(value, ensure_ascii=False)
    return "".join(c if c.isprintable() else f"\\U{ord(c):08x}" for c in text)
