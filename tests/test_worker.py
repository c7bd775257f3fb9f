"""The worker process. These tests also run on Windows and macOS."""

import logging
import os
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import pytest
from filelock import FileLock

from learningmachine.errors import LostProcessError, UserError, argument, spelling_flags
from learningmachine.registry import run_plugins
from learningmachine.worker import DeadlineError, Worker
from tests.support import ROOT


@pytest.fixture
def worker():
    with Worker(os.getpid) as started:
        yield started


def run(code):
    return partial(exec, code, {})


def test_one_process_answers_every_call_whatever_they_print(worker):
    pid = worker.call(os.getpid)
    worker.call(partial(print, "noise", flush=True))
    assert worker.call(partial(bytes, 10**6)) == bytes(10**6)
    with pytest.raises(UserError, match=r"absent\.py"):
        worker.call(partial(run_plugins, ["absent.py"]))
    assert worker.call(os.getpid) == pid != os.getpid()


def test_the_log_of_a_call_arrives_while_it_runs(worker, caplog):
    say = "import logging, time; logging.getLogger('learningmachine.x').warning('%d rows', 3)"
    with pytest.raises(DeadlineError):
        worker.call(run(f"{say}; time.sleep(10**6)"), is_late=lambda: bool(caplog.records))
    assert caplog.record_tuples == [("learningmachine.x", logging.WARNING, "3 rows")]


def test_no_thread_holds_stdin_while_scipy_is_imported(worker):
    assert worker.call(partial(os.read, 0, 1)) == b""
    worker.call(run("import scipy.sparse.linalg"))


def test_a_deadline_kills_the_process_and_the_next_call_gets_another(worker):
    holding = "import filelock, time; lock = filelock.FileLock('lock'); lock.acquire()"
    with pytest.raises(DeadlineError):
        worker.call(run(f"{holding}; open('late', 'w'); time.sleep(10**6)"), Path("late").exists)
    with FileLock("lock"):
        assert worker.call(partial(abs, -1)) == 1


def test_a_crash_is_an_error_of_one_call(worker):
    with pytest.raises(LostProcessError, match="status 7"):
        worker.call(partial(os._exit, 7))
    assert worker.call(partial(abs, -1)) == 1


_PARENT = """
import os, time
from functools import partial
from learningmachine.worker import Worker

worker = Worker(os.getpid)
worker.call(os.getpid)
worker.call(partial(time.sleep, 10**6), is_late=partial(os._exit, 0))
"""


def test_a_busy_worker_ends_with_its_parent():
    # The worker shares its parent's stderr, so this returns only when both have ended.
    done = subprocess.run([sys.executable, "-c", _PARENT], cwd=ROOT, stderr=subprocess.PIPE)
    assert (done.returncode, done.stderr) == (0, b"")


def test_a_child_names_arguments_as_its_caller_writes_them():
    with Worker(int) as worker:
        assert worker.call(partial(argument, "force")) == "force=True"
    with spelling_flags(), Worker(int) as worker:
        assert worker.call(partial(argument, "force")) == "--force"


def test_a_call_that_was_broken_off_does_not_answer_the_next():
    with Worker(int) as worker:
        with pytest.raises(ZeroDivisionError):
            worker.call(partial(time.sleep, 0.5), is_late=lambda: 1 / 0)
        assert worker.call(partial(str, "next")) == "next"
