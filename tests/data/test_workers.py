import os
import sys

import pytest

from learningmachine.data.workers import in_workers, usable_cores


@pytest.mark.parametrize("platform", ["darwin", "win32"])
def test_other_systems_use_all_cores_and_fork_nothing(platform, monkeypatch):
    monkeypatch.setattr(sys, "platform", platform)
    monkeypatch.setattr(os, "cpu_count", lambda: 12)
    assert usable_cores() == 12
    assert set(in_workers(lambda _: os.getpid(), range(4), 2)) == {os.getpid()}
