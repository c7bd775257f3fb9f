"""Run the quick tests on the lowest versions that pyproject.toml allows, in a venv of their own.

Usage: python scripts/test_lowest.py VENV [PYTEST ARGUMENTS]
"""

import subprocess
import sys
import tomllib
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
TEST_TOOLS = ["playwright", "pytest", "seqeval"]


def lowest_versions() -> list[str]:
    """A pin for each package that a user may install."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    extras = project["optional-dependencies"]
    for_users = extras["all"][0].removeprefix("learningmachine[").removesuffix("]").split(",")
    required = [*project["dependencies"], *(line for name in for_users for line in extras[name])]
    if unbounded := [line for line in required if ">=" not in line]:
        sys.exit(f"pyproject.toml: give {', '.join(unbounded)} a lower bound with >=.")
    return [line.replace(">=", "==") for line in required]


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
