"""The registries that map the names in a config to layers, losses, problems and other parts."""

import functools
import importlib
import importlib.util
import json
import pkgutil
import runpy
import sys
import traceback
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import filterfalse
from os import PathLike
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

from learningmachine.errors import UserError, quoted

Entry = TypeVar("Entry")
SIGNATURES = Path(__file__).with_name("signatures.json")
_already_run: set[bytes] = set()
_code_by_path: dict[Path, bytes] = {}


class Registry(Mapping[str, Any]):
    """A mapping from names to parts of one kind, which the modules under `homes` register.

    For the kinds that a config names, signatures.json says what each entry takes, so that a config
    is checked before torch or NumPy is loaded. A module that is new or changed is imported.
    """

    def __init__(self, kind: str, *homes: str) -> None:
        self.kind = kind
        self._homes = [f"learningmachine.{home}" for home in homes]
        self._entries: dict[str, Any] = {}
        self._discovered = False

    def register(self, name: str) -> Callable[[Entry], Entry]:
        """Return a decorator that registers its argument under `name`."""

        def enter(entry: Entry) -> Entry:
            home = self.stored.get(name, {}).get("module")
            if name in self._entries or (home and getattr(entry, "__module__", home) != home):
                raise UserError(f"A {self.kind} named {quoted(name)} exists. Choose another name.")
            self._entries[name] = entry
            return entry

        return enter

    @functools.cached_property
    def checksums(self) -> dict[str, int]:
        """The CRC of each module's source under the homes. Listing them imports only packages."""
        names = list(self._homes)
        for home in self._homes:
            folders = _find_spec(home).submodule_search_locations or []
            names += (module.name for module in pkgutil.walk_packages(folders, f"{home}."))
        texts = {name: Path(_find_spec(name).origin).read_text(encoding="utf-8") for name in names}
        return {name: zlib.crc32(text.encode()) for name, text in texts.items()}

    @functools.cached_property
    def stored(self) -> dict[str, dict[str, Any]]:
        """The entries of signatures.json whose modules have not changed since, by name."""
        entries = _signatures().get(self.kind, {}).get("entries", {})
        return {name: entry for name, entry in entries.items() if self._is_fresh(entry["module"])}

    def _is_fresh(self, module: str) -> bool:
        listed = _signatures().get(self.kind, {}).get("modules", {})
        return module in listed and listed[module] == self.checksums.get(module)

    def _names(self) -> set[str]:
        """Return all registered names, after importing any module that is new or changed."""
        if not self._discovered:
            for module in filterfalse(self._is_fresh, self.checksums):
                importlib.import_module(module)
            self._discovered = True
        return {*self._entries, *self.stored}

    def __getitem__(self, name: str) -> Any:
        if name not in self._entries and name in self._names() and name in self.stored:
            importlib.import_module(self.stored[name]["module"])
        return self._entries[name]

    def __contains__(self, name: object) -> bool:
        return name in self._names()

    def __iter__(self) -> Iterator[str]:
        return iter(sorted(self._names()))

    def __len__(self) -> int:
        return len(self._names())


@functools.cache
def _signatures() -> dict[str, Any]:
    return json.loads(SIGNATURES.read_bytes())


def _find_spec(module: str) -> Any:
    return importlib.util.find_spec(module)


LAYERS = Registry("layer", "layers")
LOSSES = Registry("loss", "layers.heads.losses")
OPTIMIZERS = Registry("optimizer", "fitters.gradient.optimizers")
SCHEDULERS = Registry("scheduler", "fitters.gradient.schedulers")
CALLBACKS = Registry("callback")
PROBLEMS = Registry("problem", "problems")
METRICS = Registry("metric", "problems.metrics")
FEATURIZERS = Registry("featurizer", "data.featurizers")
FEATURIZER_OF = Registry("layer's featurizer", "data.featurizers")
"""For each layer that reads data: a function from its input count and options to its featurizer."""


def run_plugins(paths: Iterable[str | PathLike[str]]) -> None:
    """Run each plugin file, unless the same code has run already."""
    for path in map(Path, paths):
        if not path.is_file():
            raise UserError(f"there is no file {path}. Check the path.")
        code = _code_by_path[path.absolute()] = path.read_bytes()
        if code in _already_run:
            continue
        module = ModuleType(f"plugin_{zlib.crc32(code):08x}")
        try:
            names = runpy.run_path(str(path), run_name=module.__name__)
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            lines = [f":{frame.lineno}" for frame in frames if frame.filename == str(path)]
            kind = "" if isinstance(error, UserError) else f"{type(error).__name__}: "
            raise UserError(f"{path}{''.join(lines[-1:])}: {kind}{error}") from error
        vars(module).update(names)
        sys.modules[module.__name__] = module  # by which a worker process finds its classes
        _already_run.add(code)


def plugin_code(path: Path) -> bytes:
    """Return a plugin's code as it was last run, though its file may have changed since."""
    return _code_by_path[path.absolute()]
