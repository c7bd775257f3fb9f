"""What the benchmarks share."""

import argparse
import multiprocessing
import platform
import re
import resource
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import torch

from learningmachine.datasets.catalog import catalog
from learningmachine.datasets.fetching import fetch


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


def alone(function: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
    """Call a function in a new process. Return its result and the peak memory in GB."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_with_peak_memory, function, *arguments).result()


def _with_peak_memory(function: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
    result = function(*arguments)
    bytes_per_unit = 1 if platform.system() == "Darwin" else 1024
    return result, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * bytes_per_unit / 1e9
