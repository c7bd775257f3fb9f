"""Read parts of a NeuronBlocks config into typed keys, and note those that mean nothing."""

import functools
import logging
import operator
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from learningmachine.config.document import Document, KeyPath, parse_json, read_config_text
from learningmachine.config.validation import validate
from learningmachine.errors import UserError, located, suggest
from learningmachine.options import options_of, schema_of

log = logging.getLogger(__name__)

Keys = TypeVar("Keys")


class Source:
    """A config file. NeuronBlocks passes over any key that it does not know, and so does this."""

    def __init__(self, path: Path) -> None:
        self._warnings: list[str] = []
        self.document = parse_json(
            read_config_text(path),
            str(path),
            repeated=lambda fault: self._warnings.append(f"{fault} The last one counts."),
        )
        self._known: dict[KeyPath, set[str]] = defaultdict(set)

    def where(self, *path: str | int) -> str:
        """The file, line and key of a value."""
        return self.document.where(*path)

    def at(self, path: KeyPath) -> Any:
        """A value."""
        return functools.reduce(operator.getitem, path, self.document.value)

    def inside(self, parent: KeyPath, name: str) -> KeyPath:
        """The place of a section. Where it is left out, its keys may stand in its parent."""
        self._known[parent].add(name)
        return (*parent, name) if self.at(parent).get(name) is not None else parent

    def options(self, component: Callable[..., Any], path: KeyPath) -> dict[str, Any]:
        """The keys of a mapping that `component` takes, once they are checked."""
        value, known = self.at(path), options_of(component)
        if not isinstance(value, dict):
            raise UserError(f"{self.where(*path)}: expected a mapping of keys to values, in {{}}.")
        self._known[path] |= known.keys()
        part = Document({key: item for key, item in value.items() if key in known}, {})
        part.adopt((), self.document, path)
        validate(part, schema_of(component))
        return dict(part.value)

    def section(self, kind: Callable[..., Keys], path: KeyPath) -> Keys:
        """A mapping as a dataclass."""
        options = self.options(kind, path)
        with located(self.where(*path)):
            return kind(**options)

    def warn(self, path: KeyPath, text: str) -> None:
        """Note something to tell the user."""
        self._warnings.append(f"{self.where(*path)}: {text}")

    def report(self) -> None:
        """Log what was noted, and each key that nothing has read."""
        for path, known in self._known.items():
            for key in (key for key in self.at(path) if key not in known):
                hint = suggest(key, known - self.at(path).keys())
                hint = f" {hint}" if hint.startswith("Did") else ""
                self.warn((*path, key), f"this key is ignored, as NeuronBlocks ignores it.{hint}")
        for warning in dict.fromkeys(self._warnings):
            log.warning("%s", warning)
