"""What the benchmarks share."""

import argparse
import platform
import re
from pathlib import Path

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
