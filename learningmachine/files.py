"""Atomic writes, which appear whole or not at all, and other helpers for files.

Unfinished work lies in a hidden folder, whose lock its process holds. The system frees the lock of
a process that is killed, so the next write beside that folder knows that it may remove it.
"""

import hashlib
import json
import math
import os
import re
import shutil
import signal
import sys
import tempfile
import threading
import uuid
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from learningmachine.errors import UserError
from learningmachine.permissions import restrict

PARTIAL_SUFFIX = ".partial"
LOCK = ".lock"
_HIDDEN = re.compile(r"\..*|.*~|__MACOSX|Thumbs\.db|desktop\.ini")


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a path to write a file at. It becomes `path` if the block succeeds."""
    with _drafted(path) as (draft, path):
        draft.touch()
        _copy_permissions(path, draft)
        yield draft
        restrict(draft)
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        draft.replace(path)


@contextmanager
def atomic_folder(path: Path, replacing: Iterable[str] = ("*",)) -> Iterator[Path]:
    """Yield an empty folder. It becomes `path` if the block succeeds.

    Of a folder that is there, the files that fit no pattern of `replacing` are kept.
    """
    with _drafted(path) as (draft, path):
        end_swap(path)
        draft.mkdir()
        yield draft
        try:
            if path.is_dir():
                for new in draft.iterdir():
                    _copy_permissions(path / new.name, new)
            restrict(draft)
            if path.is_dir():
                replaced = shutil.ignore_patterns(*replacing)
                shutil.copytree(path, draft, symlinks=True, ignore=replaced, dirs_exist_ok=True)
                path.rename(_backup_of(path))  # Windows renames nothing onto a folder
            draft.rename(path)
        finally:
            end_swap(path)


def end_swap(path: Path) -> None:
    """Drop the folder that was set aside for `path`, or put it back if the new one never came."""
    path = Path(os.path.realpath(path))
    if _backup_of(path).is_dir() and path.exists():
        remove(_backup_of(path))
    elif _backup_of(path).is_dir():
        _backup_of(path).rename(path)


def _backup_of(path: Path) -> Path:
    return path.with_name(f".{path.name}.replaced")


def drafts_in(folder: Path) -> list[Path]:
    """Return the drafts that some process is writing, or was writing when it was killed."""
    return list(folder.glob(f".*.{'[0-9a-f]' * 8}{PARTIAL_SUFFIX}"))


@contextmanager
def scratch_folder(parent: Path | None = None) -> Iterator[Path]:
    """Yield a private temporary folder. If this process is killed, the next call removes it."""
    with _working_beside(Path(parent or tempfile.gettempdir(), "learningmachine")) as workplace:
        folder = workplace / "scratch"
        folder.mkdir()
        yield folder


@contextmanager
def temporary_files_beside(draft: Path) -> Iterator[None]:
    """Make a library put its temporary files beside a draft, so that they are removed with it."""
    usual, tempfile.tempdir = tempfile.tempdir, str(draft.parent)
    try:
        yield
    finally:
        tempfile.tempdir = usual


@contextmanager
def _drafted(path: Path) -> Iterator[tuple[Path, Path]]:
    """Yield a free name in a private folder beside `path`, and the real path."""
    path = Path(os.path.realpath(path))
    new_folders = [folder for folder in path.parents if not folder.exists()]
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with _unwinding_on_sigterm(), _working_beside(path) as workplace:
            yield workplace / "draft", path
    except OSError as error:
        if error.filename is None or str(path.with_name(f".{path.name}.")) in str(error.filename):
            error.filename, error.filename2 = str(path), None
        raise
    finally:
        for folder in new_folders:
            remove_if_empty(folder)


@contextmanager
def _unwinding_on_sigterm() -> Iterator[None]:
    """Let SIGTERM end the process only after the block's clean-up, unless it has a handler."""
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield
        return
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


@contextmanager
def _working_beside(path: Path) -> Iterator[Path]:
    """Yield a new hidden folder, locked until it is removed. Those of dead processes go first."""
    remove_drafts(path.parent)
    workplace = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}{PARTIAL_SUFFIX}")
    workplace.mkdir(mode=0o700)
    try:
        with _trying_lock(workplace):
            yield workplace
    finally:
        shutil.rmtree(workplace, ignore_errors=True)  # an error would hide why the block failed


@contextmanager
def _trying_lock(folder: Path) -> Iterator[bool]:
    """Yield whether we hold a folder's lock: another may have it, or the file system has none."""
    from filelock import FileLock  # slow to import, and many commands write nothing

    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(folder / LOCK, blocking=False, thread_local=False))
            is_held = True
        except (OSError, NotImplementedError):
            is_held = False
        yield is_held


@contextmanager
def locked(folder: Path, refusal: str, seconds: float = 0.1) -> Iterator[None]:
    """Hold a folder's lock within the block, or refuse if another process keeps it for `seconds`.

    The app takes a run's lock for a moment, to see whether that run is in use.
    """
    from filelock import FileLock, Timeout

    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(folder / LOCK, timeout=seconds))
        except Timeout:
            raise UserError(refusal) from None
        yield


def remove_drafts(folder: Path) -> None:
    """Delete what killed processes of this user were writing in a folder."""
    for draft in drafts_in(folder):
        with suppress(OSError):  # another process may be removing it too
            if _is_abandoned(draft):
                remove(draft)


def _is_abandoned(draft: Path) -> bool:
    if draft.is_symlink() or (sys.platform != "win32" and draft.stat().st_uid != os.geteuid()):
        return False  # in a shared folder, it could lead anywhere
    if not draft.is_dir():
        return True
    # A process locks its folder before it puts anything in, so an empty one may be just begun.
    if all(entry.name == LOCK for entry in draft.iterdir()):
        return False
    with _trying_lock(draft) as is_free:
        return is_free


def _copy_permissions(old: Path, new: Path) -> None:
    """Give a replacement the mode and owner of what it replaces, as far as we may."""
    with suppress(OSError):
        shutil.copymode(old, new)
        if sys.platform != "win32":
            os.chown(new, old.stat().st_uid, old.stat().st_gid)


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


def link(source: Path, path: Path) -> None:
    """Give a file a second name, or else copy it. Files are only ever replaced, never changed."""
    with _drafted(path) as (draft, path):
        try:
            draft.hardlink_to(source)
        except OSError:
            shutil.copy(source, draft)
        restrict(draft)
        draft.replace(path)


def visible_files(folder: Path) -> list[Path]:
    """Return the files at any depth, in order, but not those that systems and editors leave."""
    paths = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    visible = (path.parts for path in paths if not any(map(_HIDDEN.fullmatch, path.parts)))
    return [folder.joinpath(*parts) for parts in sorted(visible)]


def digest_of(paths: Iterable[Path]) -> str:
    """Return a hash of the contents of some files. In a folder, their names count too."""
    total = hashlib.sha256()
    for path in paths:
        if path.is_dir():
            files = visible_files(path)
            names = [file.relative_to(path).as_posix() for file in files]
            total.update(ascii([names, digest_of(files)]).encode())
            continue
        with path.open("rb") as file:
            total.update(hashlib.file_digest(file, "sha256").digest())
    return total.hexdigest()


def write_text(path: Path, text: str) -> None:
    """Write UTF-8 text atomically."""
    with atomic(path) as draft:
        draft.write_text(text, encoding="utf-8", newline="")


def to_json(value: Any, indent: int | None = None) -> str:
    """Return strict JSON, in which NaN and the infinities are null."""
    return json.dumps(_without_nan(value), indent=indent, allow_nan=False)


def _without_nan(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nan(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_without_nan, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value
