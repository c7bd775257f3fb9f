"""A program that was written against a release keeps working."""

import subprocess
import sys

from scripts.write_promises import SURFACE
from tests.support import ROOT


def test_nothing_public_is_gone_and_nothing_new_is_unrecorded():
    # In this process, other tests' plugins have registered names.
    code = "from scripts.write_promises import surface; print(*surface(), sep='\\n')"
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True)
    promised, today = set(SURFACE.read_text().splitlines()), set(printed.splitlines())
    assert not promised - today, "A release had these. Bring them back."
    assert not today - promised, "If these are to stay for good, run `make promises`."
