"""Writes that appear whole or not at all."""

import hashlib
import json
import math
import os
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

PARTIAL_SUFFIX = ".partial"


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a path to write a file or a new folder at. It becomes `path` if the block succeeds."""
    path = Path(os.path.realpath(path))
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}{PARTIAL_SUFFIX}")
    try:
        yield draft
        if draft.is_file():
            with draft.open("rb+") as file:
                os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        if error.filename is None or PARTIAL_SUFFIX in str(error.filename):
            error.filename, error.filename2 = str(path), None
        raise
    finally:
        remove(draft)


def remove(path: Path) -> None:
    """Delete a file or a folder, if it is there."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def remove_if_empty(folder: Path) -> None:
    """Delete a folder that holds nothing."""
    with suppress(OSError):
        folder.rmdir()


def remove_drafts(folder: Path) -> None:
    """Delete what a killed process was writing."""
    for draft in folder.glob(f".*.{'[0-9a-f]' * 8}{PARTIAL_SUFFIX}"):
        remove(draft)


def link(source: Path, path: Path) -> None:
    """Give a file a second name, or else copy it. Files are only ever replaced, never changed."""
    with atomic(path) as draft:
        try:
            draft.hardlink_to(source)
        except OSError:
            shutil.copyfile(source, draft)


def digest_of(paths: Iterable[Path]) -> str:
    """A hash of the contents of some files."""
    total = hashlib.sha256()
    for path in paths:
        with path.open("rb") as file:
            total.update(hashlib.file_digest(file, "sha256").digest())
    return total.hexdigest()


def write_text(path: Path, text: str) -> None:
    """Write UTF-8 text atomically."""
    with atomic(path) as draft:
        draft.write_text(text, encoding="utf-8", newline="")


def to_json(value: Any, indent: int | None = None) -> str:
    """Strict JSON, in which a number that is undefined is null."""
    return json.dumps(_without_nan(value), indent=indent, allow_nan=False)


def _without_nan(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nan(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_without_nan, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value
