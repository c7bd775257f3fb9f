"""A model or an export as the contents of its files, to pickle or to send to another process."""

import hashlib
import threading
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from learningmachine.config.config import Config
from learningmachine.config.description import find_model
from learningmachine.files import scratch_folder
from learningmachine.model.model import Model
from learningmachine.registry import plugin_code, run_plugins
from learningmachine.storage.model_folder import files_in, load_model

_MODELS_KEPT_OPEN = 4
_open_models: dict[str, Model] = {}
_opening = threading.Lock()


@dataclass(frozen=True)
class PackedModel:
    """A model's files by their paths in its folder, and the code of the plugins that it needs."""

    files: dict[str, bytes]
    plugins: list[bytes] = field(default_factory=list)
    digest: str = ""

    @classmethod
    def of(cls, folder: Path, plugins: Iterable[Path] = ()) -> Self:
        """Read the model or export at a path."""
        folder, total = find_model(folder), hashlib.blake2b()
        files = {
            path.relative_to(folder).as_posix(): path.read_bytes() for path in files_in(folder)
        }
        for content in files.values():
            total.update(content)
        return cls(files, list(map(plugin_code, plugins)), total.hexdigest())

    def write(self, folder: Path) -> None:
        """Write the model's files into a folder."""
        for name, content in self.files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)

    def load(self, config: Config | None = None) -> Model:
        """Open the model anew. A `config` can name the device."""
        with scratch_folder() as folder:
            for number, code in enumerate(self.plugins):
                (path := folder / f"plugin_{number}.py").write_bytes(code)
                run_plugins([path])
            self.write(folder / "model")
            return load_model(folder, config)

    def open(self) -> Model:
        """Return the model. A worker that is sent it with every task opens it only once."""
        with _opening:
            model = _open_models.pop(self.digest, None) or self.load()
            _open_models[self.digest] = model
            for digest in list(_open_models)[:-_MODELS_KEPT_OPEN]:
                del _open_models[digest]
        return model
