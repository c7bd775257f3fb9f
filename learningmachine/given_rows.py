"""Rows that a Python program gives in place of a file."""

import json
import os
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any

from learningmachine.config.loading import ConfigSource, load_config
from learningmachine.config.sections import DataSection
from learningmachine.data.formats.sheet import Wanted
from learningmachine.data.tables.cells import LISTS, for_json, whole_if_integer
from learningmachine.data.tables.reading import (
    GIVEN_ROWS,
    Source,
    files_of,
    has_a_known_extension,
    read_tables,
)
from learningmachine.errors import Mistakes, UserError, listed, located, quoted


class GivenRows:
    """A config whose data sets may be rows in memory.

    They become files that last as long as this does, since caches, checkpoints and other
    processes all know data by its files.
    """

    def __init__(self, source: ConfigSource) -> None:
        self._folder: tempfile.TemporaryDirectory[str] | None = None
        self._waiting: list[tuple[tuple[str, ...], Any, Path]] = []
        if isinstance(source, Mapping) and "data" in source:
            source = {**source, "data": self._with_paths(source["data"], ("data",))}
        self.config = load_config(source)
        while self._waiting:
            keys, rows, path = self._waiting.pop()
            with located(self.config.where(*keys)):
                _write(rows, path, self.config.data.encoding)

    def _with_paths(self, value: Any, keys: tuple[str, ...]) -> Any:
        if isinstance(value, Mapping):
            return {key: self._with_paths(own, (*keys, str(key))) for key, own in value.items()}
        is_listed = isinstance(value, list) and value and isinstance(value[0], Mapping)
        if isinstance(value, list) and not is_listed:
            return [self._with_paths(own, (*keys, str(n))) for n, own in enumerate(value)]
        if hasattr(value, "ndim") and not hasattr(value, "itertuples"):
            raise UserError(
                f"config: {'.'.join(keys)}: rows need named columns. Pass a DataFrame, or a list of"
                " dicts."
            )
        if not (keys[1:] and (is_listed or hasattr(value, "itertuples"))):
            return value
        self._folder = self._folder or tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        number = f"-{len(self._waiting)}" * (len(keys) > 2)
        self._waiting.append(
            (keys, value, Path(self._folder.name, f"{keys[1]}{number}{GIVEN_ROWS}"))
        )
        return self._waiting[-1][2]


def _write(rows: Source, path: Path, encoding: str) -> None:
    with path.open("w", encoding=encoding) as file:
        for table in read_tables(rows, DataSection(), Wanted([], [], False)):
            Mistakes(table.mistakes({})).raise_any()
            if twice := {name for name in table.header if table.header.count(name) > 1}:
                raise UserError(f"several columns are named {listed(sorted(twice))}. Keep one.")
            for cells in zip(*table.columns, strict=True):
                row = dict(zip(table.header, map(whole_if_integer, cells), strict=True))
                file.write(json.dumps(row, default=for_json) + "\n")


def as_rows(data: Any, columns: Sequence[str]) -> Source:
    """Texts become rows of the one column that is read. Any other source stays as it is."""
    if isinstance(data, str):
        try:
            is_there = data == "-" or any(file.exists() for file in files_of(data))
        except (OSError, ValueError):  # no file could have such a name
            is_there = False
        if not is_there and not has_a_known_extension(Path(data)):
            raise UserError(
                f"there is no file {quoted(data)}. If this is a text, pass it in a list."
            )
        return data
    data = as_several(data, columns)
    if hasattr(data, "itertuples") or isinstance(data, os.PathLike):
        return data
    first = list(islice(items := iter(data), 1))
    data = chain(first, items) if items is data else data  # a generator has lost its first
    if not (first and _are_texts(data, first[0])):
        return data
    if len(columns) != 1:
        raise UserError(
            f"this needs the columns {listed(columns)}, so texts alone will not do. Pass a"
            " DataFrame or a list of dicts, or for files a list of `Path` objects."
        )
    if hasattr(data, "to_frame"):
        return data.to_frame(columns[0])
    return [{columns[0]: text} for text in data]


def _are_texts(data: Any, first: Any) -> bool:
    """The first may be a gap."""
    if hasattr(data, "to_frame"):
        return not isinstance(first, Mapping)
    return isinstance(first, str | float | None)


def as_several(data: Any, columns: Sequence[str]) -> Any:
    """One row becomes a list of it. Refuse what a loop would take apart wrongly."""
    if hasattr(data, "to_frame") and all(name in data.index for name in columns):
        return [data.to_dict()]  # one row of a DataFrame
    if isinstance(data, bytes) or not isinstance(data, Iterable | os.PathLike):
        raise UserError(
            f"{type(data).__name__} holds no rows. Pass a list of texts or dicts, or a DataFrame."
        )
    if not isinstance(data, Mapping):
        return data
    lists = [own for own in data.values() if isinstance(own, LISTS)]
    if len(lists) == len(data) and any(" " in str(item) for own in lists for item in own):
        raise UserError("a dict is one row, but this one holds columns. Make a DataFrame of it.")
    return [data]
