"""From the layout in which a split was published to rows of the catalog's columns."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from learningmachine.config.sections import DataSection
from learningmachine.data.formats.sheet import Wanted
from learningmachine.data.tables.reading import read_tables
from learningmachine.datasets.catalog import Dataset

Files = Mapping[str, Path]
Cells = Iterator[Sequence[Any]]


def _rows(path: Path, wanted: list[str], /, **settings: Any) -> Cells:
    for table in read_tables(path, DataSection(**settings), Wanted(wanted, [], False)):
        yield from zip(*map(table.cells, wanted), strict=True)


def _lines(path: Path) -> Iterable[str]:
    return (line for (line,) in _rows(path, ["line"], format="text"))


def _table(dataset: Dataset, files: Files, split: str) -> Cells:
    return _rows(files[split], dataset.columns, **dataset.settings)


def _sst2(dataset: Dataset, files: Files, split: str) -> Cells:
    for line in _lines(files[split]):
        label, text = line.split(" ", 1)
        yield text, ("negative", "positive")[int(label)]


def _goemotions(dataset: Dataset, files: Files, split: str) -> Cells:
    names, columns = list(_lines(files["labels"])), ["text", "labels", "id"]
    for text, labels, _ in _rows(files[split], columns, columns=columns, quoting="csv"):
        yield text, ",".join(names[int(number)] for number in labels.split(","))


def _snips(dataset: Dataset, files: Files, split: str) -> Cells:
    parts = (_lines(files[key]) for key in (split, f"{split}_slots", f"{split}_intent"))
    for lines in zip(*parts, strict=True):
        yield [" ".join(line.split()) for line in lines]


def _scan(dataset: Dataset, files: Files, split: str) -> Cells:
    for line in _lines(files[split]):
        yield line.removeprefix("IN: ").split(" OUT: ")


CONVERTERS: dict[str, Callable[[Dataset, Files, str], Cells]] = {
    "table": _table,
    "sst2": _sst2,
    "goemotions": _goemotions,
    "snips": _snips,
    "scan": _scan,
}
