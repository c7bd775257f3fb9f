"""Public data sets: the entries of catalog.yaml, and how their raw files become tables."""

import csv
import hashlib
import http.client
import logging
import shutil
import urllib.request
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

from learningmachine.config.document import read_document
from learningmachine.config.sections import DataSection
from learningmachine.config.writer import config_text
from learningmachine.data.formats.sheet import Wanted
from learningmachine.data.tables.reader import read_tables
from learningmachine.data.tables.table import Table
from learningmachine.data.tables.writer import write_file
from learningmachine.errors import UserError
from learningmachine.files import scratch_folder, write_text
from learningmachine.storage.outputs import check_new_files

SPLITS = ("train", "valid", "test")
Files = Mapping[str, Path]
Cells = Iterator[Sequence[Any]]
log = logging.getLogger(__name__)

_TIMEOUT_SECONDS = 30


@dataclass(frozen=True)
class RawFile:
    """A file as its authors published it."""

    path: str
    url: str
    sha256: str


@dataclass(frozen=True)
class PublicDataset:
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


def catalog() -> dict[str, PublicDataset]:
    """Return every public data set, by name."""
    entries = read_document(Path(__file__).with_name("catalog.yaml")).value
    return {
        name: PublicDataset(
            **cfg | {"files": {key: RawFile(**f) for key, f in cfg["files"].items()}}
        )
        for name, cfg in entries.items()
    }


def _read_rows(path: Path, wanted: list[str], /, **settings: Any) -> Cells:
    for table in read_tables(path, DataSection(**settings), Wanted(wanted, [], False)):
        yield from zip(*map(table.cells, wanted), strict=True)


def _read_lines(path: Path) -> Iterable[str]:
    return (line for (line,) in _read_rows(path, ["line"], format="text"))


def _convert_table(dataset: PublicDataset, files: Files, split: str) -> Cells:
    return _read_rows(files[split], dataset.columns, **dataset.settings)


def _convert_sst2(dataset: PublicDataset, files: Files, split: str) -> Cells:
    for line in _read_lines(files[split]):
        label, text = line.split(" ", 1)
        yield text, ("negative", "positive")[int(label)]


def _convert_sms_spam(dataset: PublicDataset, files: Files, split: str) -> Cells:
    """Join each text again: a comma has spilt the ends of fifty into columns with no name."""
    with files[split].open(encoding="latin-1", newline="") as file:
        for label, *parts in islice(csv.reader(file), 1, None):
            yield ",".join(filter(None, parts)), label


def _convert_goemotions(dataset: PublicDataset, files: Files, split: str) -> Cells:
    names, columns = list(_read_lines(files["labels"])), ["text", "labels", "id"]
    for text, labels, _ in _read_rows(files[split], columns, columns=columns, quoting="csv"):
        yield text, ",".join(names[int(number)] for number in labels.split(","))


def _convert_snips(dataset: PublicDataset, files: Files, split: str) -> Cells:
    parts = (_read_lines(files[key]) for key in (split, f"{split}_slots", f"{split}_intent"))
    for lines in zip(*parts, strict=True):
        yield [" ".join(line.split()) for line in lines]


def _convert_scan(dataset: PublicDataset, files: Files, split: str) -> Cells:
    for line in _read_lines(files[split]):
        yield line.removeprefix("IN: ").split(" OUT: ")


CONVERTERS: dict[str, Callable[[PublicDataset, Files, str], Cells]] = {
    "table": _convert_table,
    "sst2": _convert_sst2,
    "sms_spam": _convert_sms_spam,
    "goemotions": _convert_goemotions,
    "snips": _convert_snips,
    "scan": _convert_scan,
}


def fetch(dataset: PublicDataset, folder: Path, source: Path | None = None) -> list[Path]:
    """Write a data set's tables and configs, and return the configs' paths.

    The raw files are read from the folder `source`, or downloaded if there is none.
    """
    tables = {split: f"{split}.{dataset.extension}" for split in SPLITS if split in dataset.files}
    configs = {folder / f"{name}.yaml": cfg for name, cfg in dataset.configs.items()}
    check_new_files(dict.fromkeys([*configs, *(folder / name for name in tables.values())]))
    with scratch_folder() as scratch:
        files = {
            key: _find_local(file, source) if source else _download(file, Path(scratch, key))
            for key, file in dataset.files.items()
        }
        for key, file in dataset.files.items():
            _verify_checksum(files[key], file, str(files[key]) if source else file.url)
        for split, name in tables.items():
            rows = list(CONVERTERS[dataset.converter](dataset, files, split))
            columns = list(map(list, zip(*rows, strict=True)))
            table = Table(name, dataset.columns, columns, list(range(len(rows))))
            write_file([table], folder / name)

    data = tables | ({"predict": tables["test"]} if "test" in tables else {})
    for path, cfg in configs.items():
        write_text(path, config_text(cfg | {"data": data}, path))
    return list(configs)


def _find_local(file: RawFile, source: Path) -> Path:
    """Return a raw file's path under `source`: the data set's folder, or the one above it."""
    direct = source / file.path.partition("/")[2]
    for path in (source / file.path, direct):
        if path.is_file():
            return path
    raise UserError(f"{direct}: there is no such file. Get it from {file.url}")


def _download(file: RawFile, path: Path) -> Path:
    log.info("Downloading %s", file.url)
    try:
        with (
            urllib.request.urlopen(file.url, timeout=_TIMEOUT_SECONDS) as response,
            path.open("wb") as copy,
        ):
            shutil.copyfileobj(response, copy)
    except (OSError, http.client.HTTPException) as error:
        raise UserError(
            f"{file.url}: the download failed ({error}). Try again, or get the files"
            " another way and name their folder with --from."
        ) from None
    return path


def _verify_checksum(path: Path, file: RawFile, origin: str) -> None:
    with path.open("rb") as content:
        digest = hashlib.file_digest(content, "sha256").hexdigest()
    if digest != file.sha256:
        raise UserError(
            f"{origin}: its SHA-256 is {digest}, but the published file's is {file.sha256}."
            " The file is incomplete or changed. Get it again."
        )
