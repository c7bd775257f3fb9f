"""The cache on disk that all commands share."""

import multiprocessing
import os
import signal
import sqlite3
import stat
import sys
from pathlib import Path

import pytest

from learningmachine import UserError, user_cache
from learningmachine.user_cache import find, key_of, store

FILE = Path("cache/encoders.db")
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it needs forks and modes")


@pytest.fixture(autouse=True)
def empty_cache(monkeypatch, tmp_path):
    monkeypatch.setenv(user_cache.FOLDER, str(tmp_path / "cache"))


def entries(numbers):
    return {key_of(b"%d" % number): b"%08d" % number * 1000 for number in numbers}


def test_the_oldest_entries_give_way_at_the_limit(monkeypatch):
    for start in range(0, 1000, 50):
        monkeypatch.setenv(user_cache.MEGABYTES, "3" if start < 500 else "1")
        store(entries(range(start, start + 50)))
    assert FILE.stat().st_size <= 10**6
    assert find(entries([0, *range(950, 1000)])) == entries(range(950, 1000))


def test_a_limit_of_0_writes_nothing_and_a_bad_one_is_refused(monkeypatch):
    monkeypatch.setenv(user_cache.MEGABYTES, "0")
    assert user_cache.remembered(b"key", lambda: b"value") == b"value"
    assert not FILE.parent.exists()
    monkeypatch.setenv(user_cache.MEGABYTES, "4GB")
    with pytest.raises(UserError, match="LEARNINGMACHINE_CACHE_MB"):
        find([b"key"])


@on_linux
def test_only_its_owner_can_read_it():
    usual = os.umask(0)
    try:
        store(entries([1]))
    finally:
        os.umask(usual)
    assert [stat.S_IMODE(path.stat().st_mode) for path in (FILE.parent, FILE)] == [0o700, 0o600]


def test_a_damaged_file_costs_one_warning(caplog):
    FILE.parent.mkdir()
    FILE.write_bytes(b"no database" * 1000)
    assert [user_cache.remembered(b"key", lambda: b"value") for _ in range(2)] == [b"value"] * 2
    assert caplog.text.count("cannot be used") == 1


@on_linux
def test_writers_side_by_side_lose_nothing_and_a_kill_leaves_no_half_entry(caplog):
    def write(first):
        for start in range(first, 400, 20):
            store(entries(range(start, start + 10)))

    class Killing(dict):
        def items(self):
            yield from entries(range(1000, 2000)).items()  # more than SQLite holds in memory
            os.kill(os.getpid(), signal.SIGKILL)

    jobs = [(write, 0), (write, 10), (store, Killing())]
    processes = [multiprocessing.get_context("fork").Process(target=f, args=[a]) for f, a in jobs]
    for action in ("start", "join"):
        for process in processes:
            getattr(process, action)()
    assert [process.exitcode for process in processes] == [0, 0, -signal.SIGKILL]
    assert find(entries(range(2000))) == entries(range(400))
    assert not caplog.text


def test_a_file_whose_creation_was_cut_off_is_completed():
    FILE.parent.mkdir()
    sqlite3.connect(FILE).executescript("PRAGMA auto_vacuum = FULL")
    store(entries([1]))
    assert find(entries([1])) == entries([1])
