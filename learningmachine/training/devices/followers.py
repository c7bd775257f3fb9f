"""The further processes of a run on one machine."""

import os
import pickle
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from learningmachine.errors import LostProcessError

_POLL_SECONDS, _ENDING_SECONDS = 0.05, 2


class Followers:
    """Each is given its orders on stdin, and ends when that pipe closes."""

    def __init__(self, scratch: Path, size: int, threads: int, orders: dict[str, Any]) -> None:
        self._scratch = scratch
        self._processes: dict[int, subprocess.Popen[bytes]] = {}
        environment = os.environ | {
            "PYTHONPATH": os.pathsep.join(
                [str(Path(__file__).parents[3]), *filter(None, sys.path)]
            ),
            "OMP_NUM_THREADS": str(threads),
        }
        for rank in range(1, size):
            with self._errors(rank).open("wb") as errors:
                self._processes[rank] = subprocess.Popen(
                    [sys.executable, "-P", "-m", "learningmachine.training.follower"],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.DEVNULL,
                    stderr=errors,
                    env=environment,
                    start_new_session=True,  # Ctrl-C is for the leader, who tells the others
                )
        for rank, process in self._processes.items():
            assert process.stdin
            with suppress(BrokenPipeError):
                pickle.dump(orders | {"rank": rank}, process.stdin)
                process.stdin.flush()

    def wait_until_ready(self) -> None:
        """Wait for each to start, since torch would wait in vain for one that has died."""
        while not all(ready_sign(self._scratch, rank).exists() for rank in self._processes):
            if any(process.poll() is not None for process in self._processes.values()):
                raise LostProcessError(self.last_words())
            time.sleep(_POLL_SECONDS)

    def last_words(self) -> str:
        """Which have failed, and what they said."""
        lines = []
        for rank, process in self._processes.items():
            with suppress(subprocess.TimeoutExpired):
                if status := process.wait(_ENDING_SECONDS):
                    said = self._errors(rank).read_text(errors="replace").strip().splitlines()
                    lines.append(f"Process {rank} ended with status {status}. {''.join(said[-1:])}")
        return "\n".join(line.strip() for line in lines)

    def close(self) -> None:
        """End them all. They hold nothing that could be lost."""
        for process in self._processes.values():
            process.kill()
            process.communicate()

    def _errors(self, rank: int) -> Path:
        return self._scratch / f"{rank}.errors"


def ready_sign(scratch: Path, rank: int) -> Path:
    """The file by which a follower says that it has started."""
    return scratch / f"{rank}.ready"
