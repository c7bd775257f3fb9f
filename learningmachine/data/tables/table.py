"""A chunk of a user's table, with its cells as they were given."""

import math
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from learningmachine.data.arrays import Array
from learningmachine.data.tables.cells import as_input, as_tags, as_text
from learningmachine.errors import UserError, listed, quoted, suggest

_MISSING = {"", "nan", "na", "n/a", "#n/a", "<na>", "null", "none"}
_POINT_OR_THOUSANDS = re.compile(r"[-+]?[1-9][0-9]{0,2}\.[0-9]{3}")
_NUMBER = re.compile(r"[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?")


class Fault(NamedTuple):
    """Why the row at a line cannot be used. In a folder, the line is one of a `file`."""

    line: int
    reason: str
    file: str = ""


class Original(NamedTuple):
    """A sentence as it stood in a CoNLL file: its lines, and which of them are its tokens."""

    lines: list[str]
    tokens: list[int]
    is_conllu: bool


class TaggedColumns(NamedTuple):
    """The columns of a tagger's text, of its target, and of its prediction."""

    text: str
    target: str
    prediction: str


class StoredCells(list[Any]):
    """A column's cells, with the Arrow array that they were read from, to be written as it was."""

    def __init__(self, cells: Iterable[Any], array: Any) -> None:
        super().__init__(cells)
        self.array = array

    def __reduce__(self) -> tuple[Any, ...]:
        """Copy only the cells, since a copy may be changed, and a worker needs no more."""
        return list, (list(self),)


@dataclass(frozen=True)
class Table:
    """Named columns of cells.

    `lines` holds the line at which each row starts, and `faults` the lines that gave no row.
    In the columns named `tokenised`, a list stands for a text's tokens. To write CoNLL back,
    `originals` has the sentences by their lines, and `tagged` says where the new tags are.
    With `definite_lists`, the format gives `[]` only to rows that someone has judged. `lacking`
    names the columns whose key some of the file's JSON rows have lacked so far.
    """

    source: str
    header: list[str]
    columns: list[list[Any]]
    lines: list[int]
    faults: list[Fault] = field(default_factory=list)
    decimal_comma: bool = False
    tokenised: Sequence[str] = ()
    originals: Mapping[int, Original] = field(default_factory=dict)
    tagged: Sequence[TaggedColumns] = ()
    definite_lists: bool = False
    lacking: frozenset[str] = frozenset()

    def __len__(self) -> int:
        return len(self.lines)

    def has(self, name: str) -> bool:
        """Return whether there is such a column."""
        return find_column(self.header, name, self.source) is not None

    def cells(self, name: str) -> list[Any]:
        """Return a column's cells: text, or from JSON and data frames any value."""
        index = find_column(self.header, name, self.source)
        if index is None:
            raise UserError(f"{self.source}: {missing_column(name, self.header)}")
        return self.columns[index]

    def texts(self, name: str) -> list[str]:
        """Return a column's cells as text."""
        return [cell if type(cell) is str else as_text(cell) for cell in self.cells(name)]

    def inputs(self, name: str) -> list[str]:
        """Return the texts of an input, in which a list may be spelt out."""
        cells = self.cells(name)
        return [cell if type(cell) is str and "[" not in cell else as_input(cell) for cell in cells]

    def tags(self, name: str) -> list[str]:
        """Return a column of per-token tags, as text with spaces between them."""
        return list(map(as_tags, self.cells(name)))

    def numbers(self, name: str) -> tuple[Array, dict[int, str]]:
        """Return a column's numbers, with NaN for missing ones, and why any row is unreadable."""
        numbers, faults, cells = np.full(len(self), np.nan), {}, self.texts(name)
        has_commas = self.decimal_comma and any("," in cell for cell in cells)
        for row, cell in enumerate(cells):
            text = cell.strip().replace("\N{MINUS SIGN}", "-")
            dotted = text.replace(",", ".") if has_commas else text
            if has_commas and _POINT_OR_THOUSANDS.fullmatch(text):
                faults[row] = (
                    f"column {quoted(name)} holds {quoted(cell)} among decimal commas, so its dot"
                    " may mark thousands. Write numbers with no such marks."
                )
            elif _NUMBER.fullmatch(dotted) and math.isfinite(float(dotted)):
                numbers[row] = float(dotted)
            elif text.lower() not in _MISSING:
                faults[row] = (
                    f"column {quoted(name)} holds {quoted(cell)}, which is not a number. Write it"
                    " like 3.5, with no unit or mark for thousands, or leave the cell empty."
                )
        return numbers, faults

    def mistakes(self, row_faults: Mapping[int, str]) -> list[str]:
        """Return a message with file and line for each of its faults and `row_faults`, in order."""
        faults = [*self.faults, *(Fault(self.lines[row], why) for row, why in row_faults.items())]
        return [f"{file or self.source}:{line}: {reason}" for line, reason, file in sorted(faults)]

    def places(self) -> Iterator[str]:
        """Yield each row's `file:line`, as messages give it."""
        return (f"{self.source}:{line}" for line in self.lines)

    def short_places(self) -> Iterator[str]:
        """Yield each row's `file:line` without the folder, for what is stored or handed on."""
        name = Path(self.source).name
        return (f"{name}:{line}" for line in self.lines)

    def take(self, rows: Iterable[int]) -> "Table":
        """Return a table of the rows with these indices."""
        rows = list(rows)
        columns = [[column[row] for row in rows] for column in self.columns]
        return replace(self, columns=columns, lines=[self.lines[row] for row in rows], faults=[])

    def blank_row(self) -> "Table":
        """Return a table of the same columns, with one row of empty cells."""
        return replace(self, columns=[[""] for _ in self.header], lines=[0])

    def with_cells(self, name: str, cells: list[Any]) -> "Table":
        """Return the table with these cells in a column, which is added if it is new."""
        if (place := find_column(self.header, name, self.source)) is None:
            return replace(self, header=[*self.header, name], columns=[*self.columns, cells])
        return replace(self, columns=[*self.columns[:place], cells, *self.columns[place + 1 :]])

    def with_columns(self, added: dict[str, list[Any]]) -> "Table":
        """Append columns. An old column with the name of a new one is kept as `previous_NAME`."""
        new = set(map(fold, added))
        taken = new | set(map(fold, self.header))
        header = []
        for name in self.header:
            if fold(name) in new:
                while fold(name) in taken:
                    name = f"previous_{name.strip()}"
                taken.add(fold(name))
            header.append(name)
        return replace(self, header=header + list(added), columns=[*self.columns, *added.values()])


def fold(name: str) -> str:
    """Normalise a name for comparison, ignoring case, accents' composition and outer spaces."""
    return unicodedata.normalize("NFC", name).lstrip("\ufeff").strip().casefold()


def fold_text(text: str) -> str:
    """Normalise a text's case and spacing. Texts that are then equal are duplicates."""
    return " ".join(fold(text).split())


def find_column(header: Sequence[str], name: str, where: str) -> int | None:
    """Return the index of the column with this name, or None. Refuse a name that recurs."""
    matches = [index for index, title in enumerate(header) if fold(title) == fold(name)]
    if len(matches) > 1:
        raise UserError(
            f"{where}: the column {quoted(name)} appears {len(matches)} times. Rename all but one."
        )
    return matches[0] if matches else None


def missing_column(name: str, header: Sequence[str]) -> str:
    """Return the message for a missing column, which lists the columns that there are."""
    hint = suggest(name, header)
    fix = hint if hint.startswith("Did") else "Rename a column, or correct the name in the config."
    if len(header) == 1 and all(word.isidentifier() for word in (name, header[0])):
        fix = f"To read that one, rename it, or pass `--set data.paths.{name}={header[0]}`."
    return f"there is no column {quoted(name)}. The columns are {listed(header)}. {fix}"


def distinct_names(header: Sequence[str]) -> list[str]:
    """Number repeated names, for formats in which a name is a key."""
    names: dict[str, None] = {}
    for name in header:
        candidate, number = name, 1
        while candidate in names or (number > 1 and candidate in header):
            number += 1
            candidate = f"{name}_{number}"
        names[candidate] = None
    return list(names)
