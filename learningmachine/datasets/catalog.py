"""The entries of catalog.yaml."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from learningmachine.config.document import read_document

SPLITS = ("train", "valid", "test")


@dataclass(frozen=True)
class RawFile:
    """A file as its authors published it."""

    path: str
    url: str
    sha256: str


@dataclass(frozen=True)
class Dataset:
    """A data set. `files` has one for each split, and any others that its converter needs."""

    about: str
    licence: str
    credit: str
    converter: str
    columns: list[str]
    files: dict[str, RawFile]
    configs: dict[str, dict[str, Any]]
    settings: dict[str, Any] = field(default_factory=dict)
    extension: str = "tsv"


def catalog() -> dict[str, Dataset]:
    """Every data set, by name."""
    entries = read_document(Path(__file__).with_name("catalog.yaml")).value
    return {
        name: Dataset(**keys | {"files": {key: RawFile(**f) for key, f in keys["files"].items()}})
        for name, keys in entries.items()
    }
