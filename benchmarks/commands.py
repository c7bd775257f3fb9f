"""Run whole commands, of this checkout or of an earlier release, and time them."""

import argparse
import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple


class Ran(NamedTuple):
    """A command's seconds, and what it has printed."""

    seconds: float
    out: str

    @property
    def metrics(self) -> dict[str, Any]:
        """The JSON that it has printed."""
        return json.loads(self.out)


def add_earlier(parser: argparse.ArgumentParser) -> None:
    """Let a benchmark also run an earlier release."""
    parser.add_argument("--earlier", type=Path, help="a checkout of an earlier release, to run too")


def timed(command: list[object], **variables: object) -> Ran:
    """Run a command with further environment variables. It must succeed."""
    environment = os.environ | {name: str(value) for name, value in variables.items()}
    began = time.monotonic()
    done = subprocess.run(
        list(map(str, command)), env=environment, check=True, stdout=subprocess.PIPE, text=True
    )
    return Ran(time.monotonic() - began, done.stdout)


def ours(*arguments: object, cache: Path, checkout: Path | None = None) -> Ran:
    """Run a command with its own `cache` of encoded texts, from this checkout or from another."""
    command = [sys.executable, "-P", "-m", "learningmachine", *arguments]
    home = checkout or Path(__file__).parents[1]
    return timed(command, LEARNINGMACHINE_CACHE=cache, PYTHONPATH=home.absolute())


@contextmanager
def busy(processes: int) -> Iterator[None]:
    """Keep so many other processes busy."""
    with ExitStack() as stack:
        for _ in range(processes):
            rival = subprocess.Popen([sys.executable, "-c", "while True: pass"])
            stack.callback(stack.enter_context(rival).kill)
        yield
