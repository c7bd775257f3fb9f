"""The folder that the app keeps to. Every path from a page or a config is checked here."""

import itertools
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from learningmachine.config.config import paths_in
from learningmachine.config.loader import data_keys_from_overrides
from learningmachine.data.tables.reader import extension_of, files_of, has_a_known_extension
from learningmachine.errors import UserError, quoted
from learningmachine.llm.settings import AskLLM
from learningmachine.storage.model_folder import is_model
from learningmachine.storage.run_folder import FOLDS, HISTORY, LOG

ANSWERS, EXPORTS = ".answers.jsonl", "exports"
_DEEPEST, _MOST_FOLDERS, _MOST_LISTED = 3, 500, 500
_BYTES_TO_TELL_A_CONFIG, _KEYS_OF_A_CONFIG = 16384, (b"data", b"inputs", b"targets?")


@dataclass(frozen=True)
class Folder:
    """A real path, and the only LLM that the texts in it may be sent to."""

    root: Path
    llm: AskLLM | None = None

    def inside(self, name: str | Path) -> Path:
        """Return a path, unless it or anything that it stands for lies outside the folder."""
        path = Path(os.path.abspath(self.root / name))
        self._refuse_if_outside(path, name)  # before a pattern is expanded
        for file in files_of(path):
            self._refuse_if_outside(file, name)
            for parent, folders, files in os.walk(file):
                entries = (Path(parent, entry) for entry in (*folders, *files))
                for link in filter(Path.is_symlink, entries):
                    self._refuse_if_outside(link, self.name_of(link))
                    if link.is_dir():  # its own links were not walked
                        raise UserError(f"{quoted(self.name_of(link))} links to a folder. Copy it.")
        return path

    def _refuse_if_outside(self, path: Path, name: str | Path) -> None:
        if "\0" in str(path) or not self._holds(path):
            raise UserError(
                f"{quoted(str(name))} leads outside the app's folder. Copy the file into the"
                " folder, or use the commands."
            )

    def _holds(self, path: Path) -> bool:
        return Path(os.path.realpath(path)).is_relative_to(self.root)

    def reading(self, overrides: Sequence[str]) -> dict[str, Any]:
        """Return the keys under `data` that overrides set, which may name no file outside."""
        keys = data_keys_from_overrides(overrides)
        for path in paths_in(keys):
            self.inside(path)
        return keys

    def name_of(self, path: Path) -> str:
        """Return the name by which the pages know a path."""
        return Path(os.path.relpath(path, self.root)).as_posix()

    def shortened(self, message: str) -> str:
        """Return a message with its paths as the pages know them."""
        return message.replace(os.path.join(self.root, ""), "") if self.root.name else message

    def contents(self) -> dict[str, list[str]]:
        """Return the names of the `tables`, `configs` and `runs`, the newest of each first."""
        found: dict[str, list[tuple[float, str]]] = {"tables": [], "configs": [], "runs": []}
        for kind, path in self._walk():
            try:
                found[kind].append((-path.stat().st_mtime, self.name_of(path)))
            except OSError:  # it has just gone, or is a link to nothing
                continue
        return {kind: [n for _, n in sorted(own)[:_MOST_LISTED]] for kind, own in found.items()}

    def _walk(self) -> Iterator[tuple[str, Path]]:
        """Go through the upper folders first, since the folder may be a whole home."""
        waiting = [self.root]
        for folder in itertools.islice(waiting, _MOST_FOLDERS):
            _, folders, files = next(os.walk(folder), ("", [], []))
            if folder != self.root:
                if is_model(folder):
                    continue
                if {LOG.name, HISTORY, FOLDS}.intersection(files):
                    yield "runs", folder
                    continue
                if _is_a_data_set(files):
                    yield "tables", folder
                    continue
            for path in (folder / name for name in files if not name.startswith(".")):
                if (kind := _kind_of(path) if self._holds(path) else None) is not None:
                    yield kind, path
            if len(folder.relative_to(self.root).parts) < _DEEPEST:
                inner = (folder / name for name in sorted(folders) if not name.startswith("."))
                waiting += [p for p in inner if not p.is_symlink() and p != self.root / EXPORTS]


def _is_a_data_set(files: list[str]) -> bool:
    """Return whether the files of a folder are read together, as brat's and Spark's are."""
    return "_SUCCESS" in files or any(name.endswith(".ann") for name in files)


def _kind_of(path: Path) -> str | None:
    if not can_be_read(path) or path.name.endswith((ANSWERS, ".schema.json")):
        return None
    if extension_of(path) not in ("yaml", "yml", "json") or not path.is_file():
        return "tables"
    try:
        with path.open("rb") as file:
            head = file.read(_BYTES_TO_TELL_A_CONFIG)
    except OSError:
        return None
    has_the_keys = all(re.search(rb"\b%b[\"']?\s*:" % key, head) for key in _KEYS_OF_A_CONFIG)
    return "configs" if has_the_keys and b"problem" in head else "tables"


def can_be_read(path: Path) -> bool:
    """Return whether a file's name is that of a table or a config."""
    return has_a_known_extension(path) or extension_of(path) == "txt"


def numbered(path: Path) -> Iterator[Path]:
    """Yield `a.tsv`, and then `a-2.tsv`, `a-3.tsv` and so on."""
    yield path
    stem = stem_of(path)
    for number in itertools.count(2):
        yield path.with_name(f"{stem}-{number}{path.name.removeprefix(stem)}")


def free_path(path: Path) -> Path:
    """Return a path like this one at which there is nothing, so that nothing is replaced."""
    return next(other for other in numbered(path) if not os.path.lexists(other))


def stem_of(path: Path) -> str:
    """Return a file's name without its extension, and without a `.gz` after that."""
    return Path(path.stem).stem if path.suffix.lower() == ".gz" else path.stem
