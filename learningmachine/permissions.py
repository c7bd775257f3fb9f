"""File permissions that keep outputs as private as the data that they were made from."""

import os
import stat
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path

# Who may read beside the owner: the number of a group, or nobody. Unset means everybody. It is kept
# in the environment so that it reaches the processes of a search, as the umask does.
_READERS = "LEARNINGMACHINE_READERS"
_NOBODY = "nobody"
_ACCESS_LIST = "system.posix_acl_access"


class _Limits:
    """The reader limits of all running `as_private_as` blocks, which threads may overlap."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._active: list[str] = []
        self._usual_umask = 0
        self._inherited: str | None = None

    @contextmanager
    def adding(self, readers: str) -> Iterator[None]:
        """Add a limit on who may read new files, for the length of the block."""
        with self._lock:
            if not self._active:
                self._inherited = os.environ.get(_READERS)
                self._usual_umask = os.umask(stat.S_IRWXG | stat.S_IRWXO)
            self._active.append(readers)
            self._update_umask_and_environment()
        try:
            yield
        finally:
            with self._lock:
                self._active.remove(readers)
                self._update_umask_and_environment()

    def _update_umask_and_environment(self) -> None:
        if readers := _common_readers([self._inherited, *self._active]):
            os.environ[_READERS] = readers
        else:
            os.environ.pop(_READERS, None)
        os.umask(self._usual_umask | _closed_bits(readers, os.getegid()))


_LIMITS = _Limits()


def as_private_as(sources: Iterable[Path]) -> AbstractContextManager[None]:
    """Return a context in which new files are readable only by those who can read all sources."""
    if sys.platform == "win32":  # there, a file has the rights of its folder
        return nullcontext()
    readers = _common_readers(map(_readers_of, sources))
    return _LIMITS.adding(readers) if readers else nullcontext()


def restrict(path: Path) -> None:
    """Tighten the mode of a file or a whole folder to what the enclosing `as_private_as` allows.

    The umask is not enough for what exists already, nor in a folder that gives new files its own
    group or access list.
    """
    if not (readers := os.environ.get(_READERS)):
        return
    for entry in [path, *path.rglob("*")] if path.is_dir() else [path]:
        with suppress(OSError):  # it is not there yet, or is another user's
            status = entry.stat()
            allowed = _NOBODY if _has_access_list(entry) else readers
            if closed := status.st_mode & _closed_bits(allowed, status.st_gid):
                entry.chmod(stat.S_IMODE(status.st_mode) & ~closed)


def _closed_bits(readers: str | None, group: int) -> int:
    """Return the bits of the mode that a file of this group must not have."""
    if readers is None:
        return 0
    return stat.S_IRWXO if readers == str(group) else stat.S_IRWXG | stat.S_IRWXO


def _common_readers(limits: Iterable[str | None]) -> str | None:
    """Return the readers that all limits allow: a group's number, `_NOBODY`, or None for all."""
    distinct = set(filter(None, limits))
    return _NOBODY if len(distinct) > 1 else next(iter(distinct), None)


def _readers_of(source: Path) -> str | None:
    """Return who may read a file or a folder beside its owner, or None if everybody may."""
    try:
        status = source.stat()
    except OSError:  # the command says what is wrong with it
        return None
    if not (stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode)):
        return None  # the mode of a pipe or a terminal says nothing of its rows
    if not status.st_mode & stat.S_IRGRP:
        return _NOBODY
    if status.st_mode & stat.S_IROTH:
        return None
    return _NOBODY if _has_access_list(source) else str(status.st_gid)


def _has_access_list(path: Path) -> bool:
    """Return whether a file has a POSIX access list, whose mask its group bits then show."""
    with suppress(OSError):
        return sys.platform == "linux" and _ACCESS_LIST in os.listxattr(path)
    return False
