"""Start a module of ours as a process that does not outlive this one."""

import os
import subprocess
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO


@contextmanager
def started(
    module: str,
    *arguments: object,
    stderr: IO[bytes] | None = None,
    variables: Mapping[str, str] | None = None,
) -> Iterator[subprocess.Popen[bytes]]:
    """The process is killed when the block ends. It must call `end_with_the_parent`."""
    paths = os.pathsep.join([str(Path(__file__).parents[2]), *filter(None, sys.path)])
    with subprocess.Popen(
        [sys.executable, "-P", "-m", module, *map(str, arguments)],
        stdin=subprocess.PIPE,  # which closes when this process ends, however it ends
        stdout=subprocess.DEVNULL,
        stderr=stderr,
        env={**os.environ, "PYTHONPATH": paths, **(variables or {})},
        start_new_session=True,  # Ctrl-C is for this process, which tells the other
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def end_with_the_parent() -> None:
    """In a process from `started`: exit as soon as the one that started it is gone."""

    def wait() -> None:
        os.read(sys.stdin.fileno(), 1)
        os._exit(1)

    threading.Thread(target=wait, daemon=True).start()
