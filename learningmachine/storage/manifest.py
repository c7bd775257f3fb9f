"""The record of which files a run wrote. No other file in its folder is replaced or removed."""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from learningmachine.config.description import FORMAT_VERSION, refuse_later_format
from learningmachine.errors import UserError, argument
from learningmachine.files import atomic, digest_of, to_json, write_text
from learningmachine.storage.model_folder import is_model

MANIFEST = ".learningmachine.json"
Entries = dict[str, list[str] | None]
"""For each name, the digests that the file may have, or None if it grows in place."""


class Manifest:
    """The files that a run wrote in a folder. A file counts only while it is unchanged."""

    def __init__(self, folder: Path) -> None:
        self.folder, self._file = folder, folder / MANIFEST

    def owns(self, name: str) -> bool:
        """Return whether this file exists, and is as a run wrote it."""
        digests, path = self._entries().get(name, []), self.folder / name
        return digests != [] and path.is_file() and (not digests or digest_of([path]) in digests)

    def refuse_others(self, names: Iterable[str]) -> None:
        """Raise an error if a user's file has one of the names that are about to be written."""
        for name in names:
            if (self.folder / name).exists() and not self.owns(name):
                raise foreign_file_error(self.folder / name)

    @contextmanager
    def writing(self, name: str) -> Iterator[Path]:
        """Yield a temporary path to write to, then rename it to `name` and record it."""
        self.refuse_others([name])
        path = self.folder / name
        with atomic(path) as draft:
            yield draft
            # Both are listed, so that a kill before or after the rename leaves a known file.
            self._record(name, [digest_of([file]) for file in (path, draft) if file.exists()])

    def write_text(self, name: str, text: str) -> None:
        """Write a file of UTF-8 text."""
        with self.writing(name) as draft:
            draft.write_text(text, encoding="utf-8", newline="")

    def claim(self, name: str) -> Path:
        """Record a file that grows in place, such as a log, and return its path."""
        self._record(name, None)
        return self.folder / name

    def adopt(self, names: Iterable[str]) -> None:
        """Record some files of a new folder as they are."""
        self._write({name: [digest_of([self.folder / name])] for name in sorted(names)})

    def remove(self, *patterns: str) -> None:
        """Remove the files that match the patterns, if a run wrote them."""
        for path in [path for pattern in patterns for path in self.folder.glob(pattern)]:
            name = path.relative_to(self.folder).as_posix()
            if self.owns(name):
                path.unlink()
                self._record(name, [])

    def _record(self, name: str, digests: list[str] | None) -> None:
        self._write({n: d for n, d in (self._entries() | {name: digests}).items() if d != []})

    def _write(self, files: Entries) -> None:
        write_text(self._file, to_json({"format_version": FORMAT_VERSION, "files": files}) + "\n")

    def _entries(self) -> Entries:
        with suppress(OSError, ValueError, LookupError, TypeError):
            stored = json.loads(self._file.read_bytes())
            refuse_later_format(self._file, stored["format_version"])
            return dict(stored["files"])
        return dict.fromkeys(_guess_run_files(self.folder))


def foreign_file_error(path: Path) -> UserError:
    """Return the error for a user's file in a place where a run writes."""
    return UserError(
        f"{path}: a run did not write this file, or it was changed since, and this run would"
        f" replace it. Move it, or choose another folder with {argument('output')}."
    )


def _guess_run_files(folder: Path) -> Iterator[str]:
    """Yield the files of a run of format version 1, which has no manifest, by their contents."""

    def holds(name: str, sign: str) -> bool:
        return (folder / name).is_file() and sign.encode() in (folder / name).read_bytes()

    if is_model(folder / "model") and holds("history.jsonl", '"examples_per_second"'):
        yield from ("history.jsonl", "train.log")
        yield from (f"tensorboard/{p.name}" for p in folder.glob("tensorboard/events.out.*"))
        if holds("report.json", '"network"'):
            yield from ("report.json", "report.html")
    has_model = is_model(folder / "model") or is_model(folder / "fold-1/model")
    for name, sign in (("metrics.json", '"best_step"'), ("folds.json", '"folds"')):
        if has_model and holds(name, sign):
            yield name
            # `train --data` wrote its config right after the scores. A user's config came before.
            if holds("config.yaml", "\noutput: .\n"):
                delay = (folder / "config.yaml").stat().st_mtime - (folder / name).stat().st_mtime
                if 0 <= delay < 60:
                    yield "config.yaml"
    if folder.name == "tune" and holds("study.db", "settled"):
        yield from ("study.db", "best.yaml")
