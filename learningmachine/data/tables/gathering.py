"""Gather a target's labels into its one column, from several columns or from repeated rows.

Whatever reads the rows later sees a plain table, with all of a row's labels in one cell.
"""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any

from learningmachine.data.tables.cells import as_name, parse_cell
from learningmachine.data.tables.table import Fault, Table, fold, missing_column
from learningmachine.data.tables.votes import Vote, as_votes
from learningmachine.errors import UserError, quoted

log = logging.getLogger(__name__)

TICKS = {"1", "1.0", "1,0", "true", "yes", "y", "x", "✓", "✔", "☑", "checked", "ja", "oui", "sí"}
CROSSES = {"0", "0.0", "0,0", "false", "no", "n", "-", "☐", "unchecked", "nein", "non", "não"}
CROSSES |= {"none", "not selected", "unselected", "off", "falsch", "faux", "falso"}
TICKS |= {"selected", "on", "wahr", "vrai", "verdadero"}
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

    def gathered(self, tables: Iterable[Table]) -> Iterator[Table]:
        """Yield one file's chunks with the target's column filled in."""
        for table in tables:
            yield self._filled(table, self._cell_of) if self._applies_to(table) else table

    def _applies_to(self, table: Table) -> bool:
        absent = self.missing_from(set(map(fold, table.header)))
        if absent and len(table):
            raise UserError(f"{table.source}: {missing_column(absent[0], table.header)}")
        return all(map(table.has, self.sources))

    def _filled(self, table: Table, cell_of: Callable[[Sequence[Any]], Any]) -> Table:
        """Return the table with the column. A row whose cell cannot be made is a bad row."""
        cells, kept, faults = [], [], list(table.faults)
        for row, sources in enumerate(zip(*map(table.cells, self.sources), strict=True)):
            try:
                cells.append(cell_of(sources))
                kept.append(row)
            except UserError as fault:
                faults.append(Fault(table.lines[row], str(fault)))
        table = table if len(kept) == len(table) else table.take(kept)
        return replace(table.with_cells(self.column, cells), faults=faults)

    def _cell_of(self, cells: Sequence[Any]) -> Any:
        """Return the target's cell, from those of the sources in one row."""
        raise NotImplementedError


class RaterColumns(Gathering):
    """Each source is a rater, and holds that rater's vote."""

    def _filled(self, table: Table, cell_of: Callable[[Sequence[Any]], Any]) -> Table:
        # Among numbers, and only there, a text such as NA is a missing vote.
        if any(table.numbers(source)[1] for source in self.sources):
            return super()._filled(table, cell_of)

        def without_gaps(cells: Sequence[Any]) -> Any:
            return cell_of([None if fold(as_name(cell)) in _BLANKS else cell for cell in cells])

        return super()._filled(table, without_gaps)

    def _cell_of(self, cells: Sequence[Any]) -> Any:
        votes = map(Vote, self.sources, cells)
        return [vote.as_cell() for vote in votes if as_name(vote.label)] or None


@dataclass(frozen=True)
class LevelColumns(Gathering):
    """Each source holds one level of a path."""

    separator: str = "/"

    def _cell_of(self, cells: Sequence[Any]) -> Any:
        names = list(map(as_name, cells))
        for name in (name for name in names if (self.separator.strip() or " ") in name):
            raise UserError(
                f"the level {quoted(name)} holds {quoted(self.separator)}, which parts the levels."
                ' Give the target another mark, as in `levels: "|"`.'
            )
        return self.separator.join(names)


class TickedColumns(Gathering):
    """Each source is a label, and is ticked in the rows that have it."""

    def gathered(self, tables: Iterable[Table]) -> Iterator[Table]:
        marks: list[set[str]] = [set() for _ in self.sources]  # of each column, in the file so far
        for table in tables:
            if not self._applies_to(table):
                yield table
                continue
            for seen, source in zip(marks, self.sources, strict=True):
                seen |= {fold(as_name(cell)) for cell in table.cells(source)} - _BLANKS
            ticks = [seen if _is_the_text_of_an_option(seen) else TICKS for seen in marks]
            # Where crosses are written out, a row with no mark at all is one that nobody has read.
            has_crosses = any(seen & CROSSES for seen in marks)
            filled = self._filled(table, partial(self._ticked, ticks, has_crosses))
            yield replace(filled, definite_lists=has_crosses)

    def _ticked(self, ticks: list[set[str]], has_crosses: bool, cells: Sequence[Any]) -> Any:
        labels, marks = [], [fold(as_name(cell)) for cell in cells]
        for source, known, mark, cell in zip(self.sources, ticks, marks, cells, strict=True):
            if mark in known:
                labels.append(source)
            elif mark not in CROSSES and mark not in _BLANKS:
                raise UserError(
                    f"column {quoted(source)} holds {quoted(cell)}. Write 1 where its label"
                    " applies, and 0 or nothing where it does not."
                )
        return None if has_crosses and _BLANKS.issuperset(marks) else labels


def _is_the_text_of_an_option(marks: set[str]) -> bool:
    """Return whether a column has one text or nothing, which is how survey tools tick a box."""
    return len(marks) == 1 and marks.isdisjoint(CROSSES) and any(map(str.isalpha, min(marks)))


@dataclass(frozen=True)
class Votes(Gathering):
    """The column holds votes: several in a cell, or one in each of the rows that share a text.

    For repeated rows, any source names each row's rater, and `merge_repeated_rows` joins them.
    """

    separator: str | None = None

    @property
    def replaces_its_column(self) -> bool:
        return False

    def missing_from(self, names: set[str]) -> list[str]:
        return [] if fold(self.column) in names else [self.column]

    def gathered(self, tables: Iterable[Table]) -> Iterator[Table]:
        return iter(tables)

    def stand_in_rows(self, table: Table) -> bool:
        """Return whether a file that starts with this table has a row for each vote."""
        if not table.has(self.column) or any(map(table.has, self.sources)):
            return table.has(self.column)
        try:
            for cell in table.cells(self.column):
                labels = [as_name(vote.label) for vote in as_votes(cell, self.separator)]
                # A label may have a comma in its name, but then its parts differ.
                is_a_list = not isinstance(parse_cell(cell), str) or len(set(labels)) < len(labels)
                if len(labels) > 1 and is_a_list:
                    return False
        except UserError:
            return False
        return True

    def in_each_row(self, table: Table) -> Iterator[list[Any]]:
        """Yield each row's vote as the items of a cell, with its rater."""
        named = next(filter(table.has, self.sources), None)  # a file to score may lack it
        raters = list(map(as_name, table.cells(named))) if named else [""] * len(table)
        for rater, cell in zip(raters, table.cells(self.column), strict=True):
            try:
                votes = as_votes(cell, None)
            except UserError:  # the problem says so, with the row's line
                yield [cell]
            else:
                yield [Vote(vote.rater or rater, vote.label).as_cell() for vote in votes]


class AnswerLists(Gathering):
    """The column may list several whole answers to a question. Each of them becomes a row."""

    def gathered(self, tables: Iterable[Table]) -> Iterator[Table]:
        has_said = False
        for table in tables:
            cells = table.cells(self.column) if table.has(self.column) else []
            if not any(lists := list(map(texts_in, cells))):
                yield table
                continue
            if not has_said:
                log.info(
                    "%s: each answer in a list under %s is a row.",
                    table.source,
                    quoted(self.column),
                )
            has_said, answers = (
                True,
                [texts or [cell] for texts, cell in zip(lists, cells, strict=True)],
            )
            rows = [row for row, texts in enumerate(answers) for _ in texts]
            spread = table.take(rows).with_cells(self.column, list(chain.from_iterable(answers)))
            yield replace(spread, faults=table.faults)


def texts_in(cell: Any) -> list[str]:
    """Return the texts that a cell lists, or [] if it is no list of texts."""
    items = parse_cell(cell)
    return items if isinstance(items, list) and all(isinstance(i, str) for i in items) else []
