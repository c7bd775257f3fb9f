"""Rows that a Python program gives in place of a file."""

import json
import os
import weakref
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np

from learningmachine.config.loader import ConfigSource, load_config
from learningmachine.config.sections import DataSection
from learningmachine.data.formats.sheet import Wanted
from learningmachine.data.tables import reader
from learningmachine.data.tables.cells import LISTS, for_json, whole_if_integer
from learningmachine.errors import Mistakes, UserError, listed, located, quoted
from learningmachine.files import scratch_folder


class GivenRows:
    """A config whose data sets may be rows in memory.

    The rows are written to files that last as long as this object does, since caches, checkpoints
    and other processes all know data by its files.
    """

    def __init__(self, source: ConfigSource) -> None:
        self._folder: Path | None = None
        self._unwritten: list[tuple[tuple[str, ...], Any, Path]] = []
        if isinstance(source, Mapping) and "data" in source:
            source = {**source, "data": self._with_paths(source["data"], ("data",))}
        self.config = load_config(source)
        while self._unwritten:
            keys, rows, path = self._unwritten.pop()
            with located(self.config.where(*keys)):
                _write_jsonl(rows, path, self.config.data.encoding)

    def _with_paths(self, value: Any, keys: tuple[str, ...]) -> Any:
        """Return `value` with each set of rows replaced by the path of a file yet to be written."""
        if isinstance(value, Mapping):
            return {key: self._with_paths(item, (*keys, str(key))) for key, item in value.items()}
        is_list_of_rows = isinstance(value, list) and value and isinstance(value[0], Mapping)
        if isinstance(value, list) and not is_list_of_rows:
            return [self._with_paths(item, (*keys, str(n))) for n, item in enumerate(value)]
        if hasattr(value, "ndim") and not hasattr(value, "itertuples"):
            raise UserError(
                f"config: {'.'.join(keys)}: rows need named columns. Pass a DataFrame, or a list of"
                " dicts."
            )
        if not (keys[1:] and (is_list_of_rows or hasattr(value, "itertuples"))):
            return value
        if self._folder is None:
            self._folder = (stack := ExitStack()).enter_context(scratch_folder())
            weakref.finalize(self, stack.close)
        suffix = f"-{len(self._unwritten)}" if len(keys) > 2 else ""
        path = self._folder / f"{keys[1]}{suffix}{reader.GIVEN_ROWS}"
        self._unwritten.append((keys, value, path))
        return path


def _write_jsonl(rows: reader.Source, path: Path, encoding: str) -> None:
    with path.open("w", encoding=encoding) as file:
        for table in reader.read_tables(rows, DataSection(), Wanted([], [], False)):
            Mistakes(table.mistakes({})).raise_any()
            if repeated := {name for name in table.header if table.header.count(name) > 1}:
                raise UserError(f"several columns are named {listed(sorted(repeated))}. Keep one.")
            for cells in zip(*table.columns, strict=True):
                row = dict(zip(table.header, map(whole_if_integer, cells), strict=True))
                file.write(json.dumps(row, default=for_json) + "\n")


def as_rows(data: Any, columns: Sequence[str]) -> reader.Source:
    """Return `data` as a source of rows. Bare texts become rows of the one column that is read."""
    if isinstance(data, str):
        try:
            is_there = data == "-" or any(file.exists() for file in reader.files_of(data))
        except (OSError, ValueError):  # no file could have such a name
            is_there = False
        if not is_there and not reader.has_a_known_extension(Path(data)):
            raise UserError(
                f"there is no file {quoted(data)}. If this is a text, pass it in a list."
            )
        return data
    data = wrap_single_row(_batch_as_frame(data), columns)
    if hasattr(data, "itertuples") or isinstance(data, os.PathLike):
        return data
    items = iter(data)
    first = list(islice(items, 1))
    if items is data:  # put back the item that was taken from a generator
        data = chain(first, items)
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


def _batch_as_frame(data: Any) -> Any:
    """Return an Arrow table or a dict of NumPy arrays as a DataFrame, and all else unchanged."""
    if hasattr(data, "to_pandas") and hasattr(data, "schema"):
        import pandas as pd

        return data.to_pandas(types_mapper=pd.ArrowDtype)  # or an id with gaps becomes a float
    arrays = list(data.values()) if isinstance(data, Mapping) else []
    if not arrays or not all(isinstance(a, np.ndarray) and a.ndim for a in arrays):
        return data
    if len(set(map(len, arrays))) > 1:
        return data
    import pandas as pd

    return pd.DataFrame({name: list(a) if a.ndim > 1 else a for name, a in data.items()})


def _are_texts(data: Any, first: Any) -> bool:
    """Return whether `data` holds bare texts, judged by its first item, which may be missing."""
    if hasattr(data, "to_frame"):
        return not isinstance(first, Mapping)
    return isinstance(first, str | float | None)


def wrap_single_row(data: Any, columns: Sequence[str]) -> Any:
    """Wrap a single row in a list, and refuse values that cannot be iterated as rows."""
    if hasattr(data, "to_frame") and all(name in data.index for name in columns):
        return [data.to_dict()]  # one row of a DataFrame
    if isinstance(data, bytes) or not isinstance(data, Iterable | os.PathLike):
        raise UserError(
            f"{type(data).__name__} holds no rows. Pass a list of texts or dicts, or a DataFrame."
        )
    if not isinstance(data, Mapping):
        return data
    lists = [cell for cell in data.values() if isinstance(cell, LISTS)]
    if len(lists) == len(data) and any(" " in str(item) for cell in lists for item in cell):
        raise UserError("a dict is one row, but this one holds columns. Make a DataFrame of it.")
    return [data]
