import gc
import os
import signal
import subprocess
import sys
import tempfile
from typing import NamedTuple

import pytest
import torch

from learningmachine.cli.main import main
from learningmachine.registry import CALLBACKS, LAYERS, METRICS, PROBLEMS
from tests.forking import Forked
from tests.support import PUBLIC_DATA, SMALL_TAGGER, trained

# Test processes run side by side, and threads that outnumber the cores spin.
torch.set_num_threads(1)
os.environ["OMP_NUM_THREADS"] = "1"
_USER_CACHE = tempfile.TemporaryDirectory()
os.environ["LEARNINGMACHINE_CACHE"] = _USER_CACHE.name

# A shell starts a background job with Ctrl-C ignored, and every child process would inherit that.
if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
    signal.signal(signal.SIGINT, signal.default_int_handler)

# These use Linux's signals, limits or /proc.
_OF_LINUX = """
    app/* dataset/test_large_data.py docs/* fitters/gradient/test_devices.py gpu/* labelling/*
    robustness/test_limits_and_faults.py robustness/test_lost_work.py runs/test_resumption.py
    search/* web/*
"""
collect_ignore_glob = [] if sys.platform == "linux" else _OF_LINUX.split()


def pytest_collection_finish():
    # Or each full collection would search all that has been imported, for a quarter of a second.
    gc.freeze()
    gc.set_threshold(50_000)


class Result(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def without_earlier_plugins(monkeypatch):
    for registry in (CALLBACKS, LAYERS, METRICS, PROBLEMS):
        list(registry.values())  # imports the product's own
        monkeypatch.setattr(registry, "_entries", dict(registry._entries))
    monkeypatch.setattr("learningmachine.registry._already_run", set())


@pytest.fixture
def cli(capfd):
    """Runs a command in this process."""

    def run(*arguments):
        capfd.readouterr()
        status = main(list(map(str, arguments)))
        sys.stdout.flush()
        return Result(status, *capfd.readouterr())

    return run


@pytest.fixture
def refused(cli):
    """Runs a command that must end in one message and status 2, and returns the message."""

    def run(*arguments):
        result = cli(*arguments)
        assert result.status == 2, result
        assert result.err.count("error: ") == 1
        assert not result.out
        return result.err.partition("error: ")[2]

    return run


@pytest.fixture(scope="session")
def classifier(tmp_path_factory):
    """The run folder of a model that tells the intent of `text`."""
    folder = tmp_path_factory.mktemp("classifier")
    trained("classification", output=folder, epochs=3)
    return folder


@pytest.fixture(scope="session")
def tagger(tmp_path_factory):
    """The run folder of a model that tags the slots of `text`."""
    folder = tmp_path_factory.mktemp("tagger")
    trained("tagging", output=folder, epochs=6, **SMALL_TAGGER)
    return folder


@pytest.fixture
def public_data():
    if not PUBLIC_DATA.is_dir():
        pytest.skip("the raw public data sets are not in ../shared/data")
    return PUBLIC_DATA


@pytest.fixture
def forked_followers(monkeypatch):
    """The further processes of `--devices`, and the worker of `auto`, start at once."""
    monkeypatch.setattr(subprocess, "Popen", Forked)
