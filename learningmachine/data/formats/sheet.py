"""What every format's reader takes and returns."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from learningmachine.config.sections import DataSection
from learningmachine.data.tables.gathering import Gathering
from learningmachine.data.tables.nested_cells import outer_column
from learningmachine.data.tables.table import Fault, Original, fold

Record = tuple[int, list[Any]] | Fault


@dataclass(frozen=True)
class Wanted:
    """The columns that the caller reads. Labels are optional when it predicts."""

    inputs: list[str]
    labels: list[str]
    labels_required: bool
    optional: Sequence[str] = ()
    gatherings: Sequence[Gathering] = ()
    """For each label that may lie in other columns, or in several rows, how to gather it."""

    @property
    def required(self) -> list[str]:
        """The columns that a file must have."""
        return self.inputs + self.labels if self.labels_required else self.inputs

    @property
    def folded_targets(self) -> set[str]:
        """The folded names of the label columns that are learnt or scored. Predicting has none."""
        return set(map(fold, self.labels)) if self.labels_required else set()


@dataclass(frozen=True)
class Request:
    """A file to read, with its format, the data settings and the columns that are wanted."""

    source: str
    format: str
    settings: DataSection
    wanted: Wanted
    rows_path: str | None = None
    """Where in a JSON file the rows lie, if the file's name says so."""
    usual_path: str | None = None
    """Or else, where they lie in the training file."""

    @property
    def is_a_pipe(self) -> bool:
        """Whether it is standard input, whose writer may wait for an answer before its next row."""
        return self.source == "<stdin>"

    @property
    def gatherings(self) -> Sequence[Gathering]:
        """The labels to gather. To predict there are none, since each row gets its own answer."""
        return self.wanted.gatherings if self.wanted.labels_required else ()

    @property
    def paths(self) -> dict[str, str]:
        """The entries of `data.paths` for the columns that are read."""
        wanted = self.wanted
        unread = set() if wanted.labels_required else set(map(fold, wanted.labels))
        return {n: path for n, path in (self.settings.paths or {}).items() if fold(n) not in unread}

    def missing_from(self, header: Iterable[str], needed: Iterable[str] | None = None) -> list[str]:
        """Return the required columns, or the `needed` ones, that a header cannot give."""
        names, missing = set(map(fold, header)), []
        names |= {fold(n) for n, path in self.paths.items() if fold(outer_column(path)) in names}
        gathered = {fold(gathering.column): gathering for gathering in self.gatherings}
        for name in self.wanted.required if needed is None else needed:
            if fold(name) in gathered:
                missing += gathered[fold(name)].missing_from(names)
            elif fold(name) not in names:
                missing.append(name)
        return missing

    def layouts(self) -> list[list[str]]:
        """Return what `data.columns` may mean, from every column to those that must be there."""
        wanted, layouts = self.wanted, [list(self.settings.columns or [])]
        for spare in (wanted.labels, wanted.optional):
            fewer = [name for name in layouts[-1] if name not in spare or name in wanted.required]
            if fewer != layouts[-1]:
                layouts.append(fewer)
        return layouts

    def names_for(self, text: str, label: str, *rest: str) -> list[str]:
        """Return the header of a format that has none, named after any lone input and label."""
        header = [text, label, *rest]
        for place, names in enumerate((self.wanted.inputs, self.wanted.labels)):
            if len(names) == 1 and fold(names[0]) not in header:
                header[place] = names[0]
        return header


@dataclass(frozen=True)
class Sheet:
    """A header, and each row with its line. Where rows name their cells, the header may grow.

    `definite_lists` and `lacking` are as in `Table`.
    """

    header: list[str]
    records: Iterator[Record]
    decimal_comma: bool = False
    originals: dict[int, Original] = field(default_factory=dict)
    definite_lists: bool = False
    lacking: set[str] = field(default_factory=set)
    take_arrays: Callable[[int], list[Any]] | None = None
    """Returns the Arrow arrays of the next so many rows, once `records` has given those."""


def split_on_spaces(line: str) -> list[str]:
    """Split a line at spaces and tabs only. Other whitespace, such as U+00A0, can be a word."""
    return list(filter(None, line.replace("\t", " ").split(" ")))
