"""A folder of encoded data, with an entry for each combination of contents and settings."""

import hashlib
import json
import re
from collections.abc import Callable, Container
from contextlib import suppress
from pathlib import Path
from typing import Any

from filelock import FileLock

from learningmachine.files import atomic_folder, remove, remove_drafts, remove_if_empty
from learningmachine.permissions import restrict

_LISTING = "listing.json"
_KEY_LENGTH = 24
_ENTRY_NAME = re.compile(rf"[0-9a-f]{{{_KEY_LENGTH}}}(\.lock)?")


def cached(folder: Path, settings: Any, build: Callable[[Path], None]) -> Path:
    """Return the entry for some settings, and `build` it if needed, in one process only."""
    entry = _entry_path(folder, settings)
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(entry.with_suffix(".lock")):
        if not _is_whole(entry):
            remove(entry)
            with atomic_folder(entry) as draft:
                build(draft)
                (draft / _LISTING).write_text(json.dumps(_file_sizes(draft)), encoding="ascii")
        restrict(entry)  # it may be from when the table was more open
    return entry


def find_entry(folder: Path, settings: Any) -> Path | None:
    """Return the entry for some settings, or None if it is missing or incomplete."""
    entry = _entry_path(folder, settings)
    return entry if _is_whole(entry) else None


def _entry_path(folder: Path, settings: Any) -> Path:
    key = hashlib.sha256(json.dumps(settings, default=str).encode()).hexdigest()
    return folder / key[:_KEY_LENGTH]


def clear(folder: Path, keeping: Container[Path] = ()) -> None:
    """Remove the cache's entries, except those in `keeping`. No other run may be using it."""
    remove_drafts(folder)
    for path in list(folder.glob("*")):
        if _ENTRY_NAME.fullmatch(path.name) and path not in keeping:
            with suppress(OSError):  # Windows keeps what an earlier run of this process has mapped
                remove(path)
    remove_if_empty(folder)


def _file_sizes(entry: Path) -> dict[str, int]:
    files = (path for path in entry.rglob("*") if path.is_file() and path.name != _LISTING)
    return {path.relative_to(entry).as_posix(): path.stat().st_size for path in files}


def _is_whole(entry: Path) -> bool:
    try:
        return bool(json.loads((entry / _LISTING).read_bytes()) == _file_sizes(entry))
    except (OSError, ValueError):
        return False
