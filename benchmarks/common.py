"""What the benchmarks share."""

import argparse
import platform
import re
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import torch

from learningmachine.datasets.catalog import catalog, fetch


def parser_for(description: str | None) -> argparse.ArgumentParser:
    """A parser that takes the folder of the raw data sets."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--from", dest="source", type=Path, help="raw files (default: download)")
    return parser


def dataset(name: str, scratch: str, source: Path | None) -> Path:
    """The folder of a data set's tables and configs."""
    folder = Path(scratch, name)
    if not folder.exists():
        fetch(catalog()[name], folder, source)
    return folder


def machine() -> str:
    """The processor, since every figure depends on it."""
    info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    name = named[1] if named else platform.processor()
    return f"{name}, {torch.get_num_threads()} threads, torch {torch.__version__}"


def memory_of(pid: int) -> float:
    """The GB that a process and its children hold. A page that they share counts once."""
    with suppress(OSError, TypeError):
        own = re.search(r"Pss:\s*(\d+)", Path(f"/proc/{pid}/smaps_rollup").read_text())[1]
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
        return int(own) * 1024 / 1e9 + sum(memory_of(int(child)) for child in children)
    return 0.0


def measure(*arguments: object) -> tuple[float, float]:
    """A command's seconds and peak memory, which is sampled four times a second."""
    started, peak = time.perf_counter(), 0.0
    command = [sys.executable, "-m", "learningmachine", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            peak = max(peak, memory_of(process.pid))
            with suppress(subprocess.TimeoutExpired):
                process.wait(0.25)
    if process.returncode:
        sys.exit(process.returncode)
    return time.perf_counter() - started, peak
