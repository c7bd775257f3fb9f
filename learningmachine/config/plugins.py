"""Run a user's plugin files."""

import runpy
import traceback
from collections.abc import Iterable
from os import PathLike
from pathlib import Path

from learningmachine.errors import UserError

_already_run: set[bytes] = set()


def run_plugins(paths: Iterable[str | PathLike[str]]) -> None:
    """Run each file, unless the same code has run already."""
    for path in map(Path, paths):
        if not path.is_file():
            raise UserError(f"there is no file {path}. Check the path.")
        if (code := path.read_bytes()) in _already_run:
            continue
        try:
            runpy.run_path(str(path), run_name=f"plugin_{path.stem}")
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            lines = [f":{frame.lineno}" for frame in frames if frame.filename == str(path)]
            kind = "" if isinstance(error, UserError) else f"{type(error).__name__}: "
            raise UserError(f"{path}{''.join(lines[-1:])}: {kind}{error}") from error
        _already_run.add(code)
