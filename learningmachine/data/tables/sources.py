"""What rows can be read from."""

import glob
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Union

from learningmachine.errors import counted

if TYPE_CHECKING:
    from pandas import DataFrame

Source = Union[
    str, os.PathLike[str], Sequence[os.PathLike[str]], "DataFrame", Iterable[Mapping[str, Any]]
]

STANDARD_STREAM = "-"


def files_of(source: Source) -> list[Path]:
    """The files of a source, with patterns expanded. Rows in memory have none."""
    named: Any = source if isinstance(source, list | tuple) else [source]
    if not isinstance(source, str) and not all(isinstance(item, os.PathLike) for item in named):
        return []
    return list(dict.fromkeys(file for item in named for file in _matches(Path(item))))


def name_of(source: Source) -> str:
    """A source as messages name it."""
    match files_of(source):
        case []:
            return "<rows>"
        case [file]:
            return "<stdin>" if str(file) == STANDARD_STREAM else str(file)
        case files:
            return f"{files[0]} and {counted(len(files) - 1, 'more file')}"


def extension_of(path: Path) -> str:
    """The extension that tells the format: `tsv` for a.TSV and for a.tsv.gz."""
    return Path(path.name.lower().removesuffix(".gz")).suffix.lstrip(".")


def _matches(path: Path) -> list[Path]:
    """What exists is taken as it is spelt, so that names may hold brackets and stars."""
    if path.exists() or str(path) == STANDARD_STREAM:
        return [path]
    folder = next(parent for parent in path.parents if parent.exists())
    pattern = glob.iglob(str(path.relative_to(folder)), root_dir=folder, recursive=True)
    return sorted(folder / name for name in pattern if (folder / name).is_file()) or [path]
