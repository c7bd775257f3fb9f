"""Get a data set's raw files, verify them, and write its tables and configs."""

import hashlib
import http.client
import logging
import shutil
import tempfile
import urllib.request
from pathlib import Path

from learningmachine.config.writing import config_text
from learningmachine.data.tables.table import Table
from learningmachine.data.tables.writing import write_file
from learningmachine.datasets.catalog import SPLITS, Dataset, RawFile
from learningmachine.datasets.converters import CONVERTERS
from learningmachine.errors import UserError
from learningmachine.files import write_text
from learningmachine.storage.outputs import check_new_files

log = logging.getLogger(__name__)

_TIMEOUT_SECONDS = 30


def fetch(dataset: Dataset, folder: Path, source: Path | None = None) -> list[Path]:
    """Write the tables and configs, and return the configs. Without `source`, download."""
    tables = {s: f"{s}.{dataset.extension}" for s in SPLITS if s in dataset.files}
    configs = {folder / f"{name}.yaml": keys for name, keys in dataset.configs.items()}
    check_new_files(dict.fromkeys([*configs, *(folder / name for name in tables.values())]))
    with tempfile.TemporaryDirectory() as scratch:
        files = {
            key: _find(file, source) if source else _download(file, Path(scratch, key))
            for key, file in dataset.files.items()
        }
        for key, file in dataset.files.items():
            _verify(files[key], file, str(files[key]) if source else file.url)
        for split, name in tables.items():
            rows = list(CONVERTERS[dataset.converter](dataset, files, split))
            columns = list(map(list, zip(*rows, strict=True)))
            table = Table(name, dataset.columns, columns, list(range(len(rows))))
            write_file([table], folder / name)

    data = tables | ({"predict": tables["test"]} if "test" in tables else {})
    for path, keys in configs.items():
        write_text(path, config_text(keys | {"data": data}, path))
    return list(configs)


def _find(file: RawFile, source: Path) -> Path:
    """`source` may be the data set's own folder, or the one above it."""
    own = source / file.path.partition("/")[2]
    for path in (source / file.path, own):
        if path.is_file():
            return path
    raise UserError(f"{own}: there is no such file. Get it from {file.url}")


def _download(file: RawFile, path: Path) -> Path:
    log.info("Downloading %s", file.url)
    try:
        with (
            urllib.request.urlopen(file.url, timeout=_TIMEOUT_SECONDS) as answer,
            path.open("wb") as copy,
        ):
            shutil.copyfileobj(answer, copy)
    except (OSError, http.client.HTTPException) as error:
        raise UserError(
            f"{file.url}: the download failed ({error}). Try again, or get the files"
            " another way and name their folder with --from."
        ) from None
    return path


def _verify(path: Path, file: RawFile, origin: str) -> None:
    with path.open("rb") as content:
        found = hashlib.file_digest(content, "sha256").hexdigest()
    if found != file.sha256:
        raise UserError(
            f"{origin}: its SHA-256 is {found}, but the published file's is {file.sha256}."
            " The file is incomplete or changed. Get it again."
        )
