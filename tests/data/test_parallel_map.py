import os
import sys

import pytest

from learningmachine.data.parallel_map import map_in_workers, usable_cores, usable_threads


@pytest.mark.parametrize("platform", ["darwin", "win32"])
def test_other_systems_use_all_cores_and_fork_nothing(platform, monkeypatch):
    monkeypatch.setattr(sys, "platform", platform)
    monkeypatch.setattr(os, "cpu_count", lambda: 12)
    assert usable_cores() == 12
    assert set(map_in_workers(lambda _: os.getpid(), range(4), 2)) == {os.getpid()}


@pytest.mark.parametrize(
    ("value", "threads"), [("3", 3), ("5,2", 5), (" 5 , 2", 5), ("", 0), ("0", 0), ("many", 0)]
)
def test_omp_num_threads_may_be_a_list_or_malformed(value, threads, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", value)
    assert usable_threads() == (threads or usable_cores())
