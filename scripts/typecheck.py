"""Run mypy on the package as it is laid out once installed. mypy cannot follow `package-dir`."""

import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent

with tempfile.TemporaryDirectory() as folder:
    package = Path(folder, "learningmachine")
    package.mkdir()
    beside = [ROOT / name for name in ("layers", "problems", "model_zoo")]
    for path in [*(ROOT / "learningmachine").iterdir(), *beside]:
        (package / path.name).symlink_to(path)
    options = ["--config-file", ROOT / "pyproject.toml", "--cache-dir", ROOT / ".mypy_cache"]
    command = [sys.executable, "-m", "mypy", *options, "--package", "learningmachine"]
    sys.exit(subprocess.run(command, cwd=folder).returncode)
