"""Names in a config resolve through these registries, never through imports or `eval`."""

import importlib
import pkgutil
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

from learningmachine.errors import UserError, quoted

Entry = TypeVar("Entry")


class Registry(Mapping[str, Any]):
    """Things of one kind, by name. Their modules are imported on the first look-up."""

    def __init__(self, kind: str, home: str) -> None:
        self.kind = kind
        self._home = f"learningmachine.{home}"
        self._entries: dict[str, Any] = {}
        self._discovered = False

    def register(self, name: str) -> Callable[[Entry], Entry]:
        """Return a decorator that enters its argument under `name`."""

        def enter(entry: Entry) -> Entry:
            if name in self._entries:
                raise UserError(f"A {self.kind} named {quoted(name)} exists. Choose another name.")
            self._entries[name] = entry
            return entry

        return enter

    def _all(self) -> dict[str, Any]:
        if not self._discovered:
            home = importlib.import_module(self._home)
            for module in pkgutil.walk_packages(getattr(home, "__path__", []), f"{self._home}."):
                importlib.import_module(module.name)
            self._discovered = True
        return self._entries

    def __getitem__(self, name: str) -> Any:
        return self._all()[name]

    def __iter__(self) -> Iterator[str]:
        return iter(sorted(self._all()))

    def __len__(self) -> int:
        return len(self._all())


LAYERS = Registry("layer", "layers")
LOSSES = Registry("loss", "layers.heads.losses")
OPTIMIZERS = Registry("optimizer", "training.optimization.optimizers")
SCHEDULERS = Registry("scheduler", "training.optimization.schedulers")
CALLBACKS = Registry("callback", "training.watchers.callbacks")
PROBLEMS = Registry("problem", "problems")
VIEWS = Registry("view", "data.views")
METRICS = Registry("metric", "problems.metrics")
