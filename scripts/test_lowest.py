"""Run the quick tests on the lowest versions that pyproject.toml allows, in a venv of their own.

Usage: python scripts/test_lowest.py VENV [PYTEST ARGUMENTS]
"""

import re
import subprocess
import sys
import tomllib
import venv
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
TEST_TOOLS = ["krippendorff", "playwright", "pytest", "seqeval"]


def lowest_versions() -> list[str]:
    """Return a pin for each package that a user may install."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    required = [*project["dependencies"], *packages_of("all", project["optional-dependencies"])]
    if unbounded := [line for line in required if ">=" not in line]:
        sys.exit(f"pyproject.toml: give {', '.join(unbounded)} a lower bound with >=.")
    return [line.replace(">=", "==") for line in dict.fromkeys(required)]


def packages_of(extra: str, extras: dict[str, list[str]]) -> Iterator[str]:
    """Yield the requirements of an extra, and of the other extras that it names."""
    for line in extras[extra]:
        if others := re.fullmatch(r"learningmachine\[(.+)\]", line):
            for other in others[1].split(","):
                yield from packages_of(other.strip(), extras)
        else:
            yield line


def main(folder: str, *arguments: str) -> int:
    builder = venv.EnvBuilder(with_pip=True, symlinks=sys.platform != "win32")
    builder.create(folder)
    python = builder.ensure_directories(folder).env_exe
    install = ["pip", "install", "--quiet", "--editable", ".", *lowest_versions(), *TEST_TOOLS]
    for command in (install, ["pytest", *arguments]):
        if status := subprocess.run([python, "-m", *command], cwd=ROOT).returncode:
            return status
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if sys.argv[1:] else __doc__)
