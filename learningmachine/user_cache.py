"""The cache on disk that all of a user's commands share.

It is one SQLite file, whose transactions survive a kill and let several processes write. An entry
can always be computed again, so a cache that fails only costs time.
"""

import functools
import hashlib
import logging
import os
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from contextvars import ContextVar
from pathlib import Path

from learningmachine.errors import UserError, first_line, quoted

log = logging.getLogger(__name__)

FOLDER, MEGABYTES = "LEARNINGMACHINE_CACHE", "LEARNINGMACHINE_CACHE_MB"
USUAL_MEGABYTES = 4000
_FILE = "encoders.db"
_SECONDS_TO_WAIT = 10
_DROPPED_AT_ONCE = 16
_IS_BYPASSED = ContextVar("is_bypassed", default=False)
_LAYOUT = "PRAGMA page_size = 16384; PRAGMA auto_vacuum = FULL"
_TABLE = "CREATE TABLE IF NOT EXISTS entries (key BLOB UNIQUE NOT NULL, value BLOB NOT NULL)"
_DROP_OLDEST = (
    "DELETE FROM entries WHERE rowid IN (SELECT rowid FROM entries ORDER BY rowid LIMIT ?)"
)
_BYTES_IN_USE = """
    SELECT (page_count - freelist_count) * page_size
    FROM pragma_page_count, pragma_freelist_count, pragma_page_size
"""
_failed: set[Path] = set()


def key_of(*parts: bytes) -> bytes:
    """Return the key of an entry, from all that its value depends on."""
    total = hashlib.sha256()
    for part in parts:
        total.update(len(part).to_bytes(8))
        total.update(part)
    return total.digest()[:16]


def is_on() -> bool:
    """Return whether entries are looked up and stored."""
    return not _IS_BYPASSED.get() and most_bytes() > 0 and _path() not in _failed


def is_writable() -> bool:
    """Return whether the cache is on, once it has been tried."""
    store({})
    return is_on()


@contextmanager
def bypassed() -> Iterator[None]:
    """Keep the block from reading and writing the cache."""
    token = _IS_BYPASSED.set(True)
    try:
        yield
    finally:
        _IS_BYPASSED.reset(token)


def find(keys: Iterable[bytes]) -> dict[bytes, bytes]:
    """Return the entries that the cache has under these keys."""
    found: dict[bytes, bytes] = {}

    def read(database: sqlite3.Connection) -> None:
        for key in keys:
            found.update(database.execute("SELECT key, value FROM entries WHERE key = ?", [key]))

    _in_transaction("BEGIN", read)
    return found


def store(entries: Mapping[bytes, bytes]) -> None:
    """Add entries, and drop the oldest ones while the cache is past its limit."""
    limit = most_bytes()

    def write(database: sqlite3.Connection) -> None:
        fitting = (entry for entry in entries.items() if len(entry[1]) < limit / 2)
        database.executemany("INSERT OR IGNORE INTO entries VALUES (?, ?)", fitting)
        while database.execute(_BYTES_IN_USE).fetchone()[0] > limit:
            if not database.execute(_DROP_OLDEST, [_DROPPED_AT_ONCE]).rowcount:
                break

    _in_transaction("BEGIN IMMEDIATE", write)


def remembered(key: bytes, compute: Callable[[], bytes]) -> bytes:
    """Return the entry under a key. If there is none, compute and store it."""
    if (value := find([key]).get(key)) is None:
        store({key: (value := compute())})
    return value


def _in_transaction(begin: str, work: Callable[[sqlite3.Connection], None]) -> None:
    """Do some work on the cache, if it is on. A new connection each time is safe in a fork."""
    if not is_on():
        return
    path = _path()
    try:
        is_new = _create_private_file(path)
        with closing(sqlite3.connect(path, _SECONDS_TO_WAIT)) as database, database:
            if is_new:
                database.executescript(_LAYOUT)
            database.execute(_TABLE)
            database.execute(begin)
            work(database)
    except (OSError, sqlite3.Error) as error:
        _failed.add(path)
        log.warning(
            "%s: this cache cannot be used (%s), so texts are encoded anew. Remove the file, or"
            " name another folder in %s.",
            *(path, first_line(error), FOLDER),
        )


def _create_private_file(path: Path) -> bool:
    """Make sure that the file is there, for its owner alone. Return whether it is empty."""
    if not path.exists():  # closing a file would drop the locks that other threads hold on it
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        path.touch(0o600)
    path.chmod(0o600)  # which fails if the file is another user's
    return not path.stat().st_size


def _path() -> Path:
    return Path(os.environ.get(FOLDER) or _usual_folder(), _FILE)


@functools.cache
def _usual_folder() -> Path:
    return Path(
        os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "learningmachine"
    )


def most_bytes() -> int:
    """Return the limit on the size of the cache."""
    written = os.environ.get(MEGABYTES) or str(USUAL_MEGABYTES)
    if not written.isdecimal():
        raise UserError(
            f"{MEGABYTES} is {quoted(written)}. Write a whole number, or 0 for no cache."
        )
    return int(written) * 10**6
