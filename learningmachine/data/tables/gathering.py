"""Gather a target's labels into its one column, from several columns or from repeated rows.

Whatever reads the rows later sees a plain table, with all of a row's labels in one cell.
"""

import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

from learningmachine import limits
from learningmachine.data.tables.cells import as_name, parse_cell
from learningmachine.data.tables.table import Fault, Table, fold, fold_text, missing_column
from learningmachine.data.tables.votes import Vote, as_votes
from learningmachine.errors import UserError, counted, quoted

log = logging.getLogger(__name__)

TICKS = {"1", "1.0", "1,0", "true", "yes", "y", "x", "✓", "✔", "☑", "checked", "ja", "oui", "sí"}
CROSSES = {"0", "0.0", "0,0", "false", "no", "n", "-", "☐", "unchecked", "nein", "non", "não"}
_BLANKS = {"", "nan", "na", "n/a", "#n/a", "null"}


@dataclass(frozen=True)
class Gathering:
    """A way to fill a target's `column` from the columns that are its `sources`.

    A file that has the column and none of the sources is read as it is.
    """

    column: str
    sources: Sequence[str] = ()

    @property
    def replaces_its_column(self) -> bool:
        """Whether it makes the column anew, from sources that are other columns."""
        return bool(self.sources) and fold(self.column) not in map(fold, self.sources)

    def missing_from(self, names: set[str]) -> list[str]:
        """Return the columns that a header, whose folded `names` these are, would need too."""
        absent = [source for source in self.sources if fold(source) not in names]
        if len(absent) == len(self.sources) and fold(self.column) in names:
            return []
        return absent if self.sources else [self.column]

    def gathered(self, tables: Iterable[Table], inputs: Sequence[str]) -> Iterator[Table]:
        """Yield one file's chunks with the target's column filled in."""
        for table in tables:
            absent = self.missing_from(set(map(fold, table.header)))
            if absent and len(table):
                raise UserError(f"{table.source}: {missing_column(absent[0], table.header)}")
            yield self._filled(table) if all(map(table.has, self.sources)) else table

    def _filled(self, table: Table) -> Table:
        columns = list(map(table.cells, self.sources))
        return table.with_cells(self.column, list(map(self._cell_of, zip(*columns, strict=True))))

    def _cell_of(self, cells: Sequence[Any]) -> Any:
        """Return the target's cell, from those of the sources in one row."""
        raise NotImplementedError


class RaterColumns(Gathering):
    """Each source is a rater, and holds that rater's vote."""

    def _cell_of(self, cells: Sequence[Any]) -> Any:
        votes = map(Vote, self.sources, cells)
        return [vote.as_cell() for vote in votes if as_name(vote.label)] or None


@dataclass(frozen=True)
class LevelColumns(Gathering):
    """Each source holds one level of a path."""

    separator: str = "/"

    def _cell_of(self, cells: Sequence[Any]) -> Any:
        return self.separator.join(map(as_name, cells))


class TickedColumns(Gathering):
    """Each source is a label, and is ticked in the rows that have it."""

    def _filled(self, table: Table) -> Table:
        cells: list[Any] = [[] for _ in table.lines]
        is_judged, faults = [False] * len(table), {}
        has_crosses = False
        for source in self.sources:
            marks = [fold(as_name(cell)) for cell in table.cells(source)]
            others = set(marks) - TICKS - CROSSES - _BLANKS
            # Survey tools tick a box by writing the text of its option.
            is_a_text = len(others) == 1 and any(map(str.isalpha, min(others)))
            ticks = others if is_a_text and TICKS.isdisjoint(marks) else TICKS
            has_crosses |= not CROSSES.isdisjoint(marks)
            for row, mark in enumerate(marks):
                is_judged[row] |= mark not in _BLANKS
                if mark in ticks:
                    cells[row].append(source)
                elif mark in others:
                    faults[row] = (
                        f"column {quoted(source)} holds {quoted(table.cells(source)[row])}. Write 1"
                        " where its label applies, and 0 or nothing where it does not."
                    )
        if has_crosses:  # then a row with no mark at all is one that nobody has read
            cells = [
                cell if judged else None for cell, judged in zip(cells, is_judged, strict=True)
            ]
        table = replace(table.with_cells(self.column, cells), definite_lists=has_crosses)
        kept = table.take(row for row in range(len(table)) if row not in faults)
        bad_rows = (Fault(table.lines[row], reason) for row, reason in faults.items())
        return replace(kept, faults=[*table.faults, *bad_rows])


@dataclass(frozen=True)
class Votes(Gathering):
    """The column holds votes: several in a cell, or one in each of the rows that share a text.

    For repeated rows, any source names each row's rater.
    """

    separator: str = ","

    @property
    def replaces_its_column(self) -> bool:
        return False

    def missing_from(self, names: set[str]) -> list[str]:
        return [] if fold(self.column) in names else [self.column]

    def gathered(self, tables: Iterable[Table], inputs: Sequence[str]) -> Iterator[Table]:
        tables = iter(tables)
        first = next(tables)
        has_lists = first.has(self.column) and any(map(self._is_a_list, first.cells(self.column)))
        tables = chain([first], tables)
        # Lists stream, but the copies of a text may lie anywhere in the file.
        return tables if has_lists or not inputs else self._merged(tables, inputs)

    def _is_a_list(self, cell: Any) -> bool:
        with suppress(UserError):
            return len(as_votes(cell, self.separator)) > 1
        return True

    def _merged(self, tables: Iterable[Table], inputs: Sequence[str]) -> Iterator[Table]:
        """Yield the first row of each text, with the votes of all its rows."""
        votes_of: dict[tuple[str, ...], list[Any]] = {}
        kept, count = [], 0
        for table in tables:
            if not (len(table) and table.has(self.column)):
                kept.append(table)
                continue
            texts = zip(*(map(fold_text, table.inputs(name)) for name in inputs), strict=True)
            firsts, cells = [], []
            for row, (key, votes) in enumerate(zip(texts, self._votes_in(table), strict=True)):
                if key not in votes_of:
                    firsts.append(row)
                    cells.append(votes_of.setdefault(key, []))
                votes_of[key] += votes
            count += len(table)
            if len(votes_of) > limits.ROWS_IN_MEMORY:
                raise UserError(
                    f"{table.source}: the votes of repeated rows are gathered for"
                    f" {limits.ROWS_IN_MEMORY:,} texts at most. List them in one row a text."
                )
            merged = table.take(firsts).with_cells(self.column, cells)
            kept.append(replace(merged, faults=table.faults))
        if count > len(votes_of):
            source, texts_found = kept[0].source, counted(len(votes_of), "text")
            log.info("%s: %s rows hold the votes on %s.", source, f"{count:,}", texts_found)
        yield from kept

    def _votes_in(self, table: Table) -> Iterator[list[Any]]:
        named = next(filter(table.has, self.sources), None)  # a file to score may lack it
        raters = list(map(as_name, table.cells(named))) if named else [""] * len(table)
        for rater, cell in zip(raters, table.cells(self.column), strict=True):
            try:
                votes = as_votes(cell, self.separator)
            except UserError:  # the problem says so, with the row's line
                yield [cell]
            else:
                yield [Vote(vote.rater or rater, vote.label).as_cell() for vote in votes]


class AnswerLists(Gathering):
    """The column may list several whole answers to a question. Each of them becomes a row."""

    def gathered(self, tables: Iterable[Table], inputs: Sequence[str]) -> Iterator[Table]:
        for table in tables:
            answers = (
                list(map(texts_in, table.cells(self.column))) if table.has(self.column) else []
            )
            if not any(answers):
                yield table
                continue
            cells = [
                texts or [cell]
                for texts, cell in zip(answers, table.cells(self.column), strict=True)
            ]
            rows = [row for row, texts in enumerate(cells) for _ in texts]
            spread = table.take(rows).with_cells(self.column, list(chain.from_iterable(cells)))
            yield replace(spread, faults=table.faults)


def texts_in(cell: Any) -> list[str]:
    """Return the texts that a cell lists, or [] if it is no list of texts."""
    items = parse_cell(cell)
    return items if isinstance(items, list) and all(isinstance(i, str) for i in items) else []
