"""The pool of texts to label. A text is known by its hash, so answers follow their rows."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from learningmachine.config.sections import DataSection
from learningmachine.data.formats.sheet import Wanted
from learningmachine.data.tables.reader import check_fits_in_memory, read_tables
from learningmachine.data.tables.table import Table, find_column, fold
from learningmachine.data.task import Answer, Task
from learningmachine.errors import Mistakes, UserError, quoted
from learningmachine.labelling.label_column import LabelColumn
from learningmachine.model.corpus import leave_out
from learningmachine.problems.capabilities import SUSPECT
from learningmachine.problems.labels import faults_among, read_or_fault


class Variant(NamedTuple):
    """One of the answers that the table gives a text, and the lines that give it."""

    answer: Answer
    lines: list[int]


class _Chunk(NamedTuple):
    """Some rows, with each one's key and the answer in its cell, if it has one."""

    table: Table
    keys: list[str]
    answers: list[Answer | None]


class Pool:
    """A table, its distinct `texts` by their keys, and the answers that it has `given` already."""

    def __init__(
        self, path: Path, settings: DataSection, task: Task, *, reads_labels: bool = True
    ) -> None:
        self._reads_labels = reads_labels
        self.group_columns = settings.group_columns
        self.task, self.texts = task, dict[str, str]()
        self.given: dict[str, Answer] = {}
        self._spelling_counts: Counter[str] = Counter()
        self._chunks: list[_Chunk] = []
        mistakes = Mistakes()
        wanted = Wanted([task.input], [task.target], False, self.group_columns)
        check_fits_in_memory(path, settings, wanted, "label", "Draw a sample.")
        for table in read_tables(path, settings, wanted):
            mistakes.add(self._add_rows(table) if len(table) else table.mistakes({}))
        rows = sum(len(chunk.table) for chunk in self._chunks)
        leave_out(mistakes, rows, settings, "pass `--set data.bad_rows=skip`")
        if not self.texts:
            raise UserError(
                f"{path}: column {quoted(task.input)} holds no text. Name one with --input."
            )
        self.labels: dict[str, str] = {}
        """The commonest spelling of each label of any row, by its folded name."""
        for name, _ in self._spelling_counts.most_common():
            self.labels.setdefault(fold(name), name)
        self.conflicts = self._find_conflicts()
        """For each text whose rows disagree, what they say."""
        self.label_column = LabelColumn(task, self._labelled_cells(), self.labels)

    @property
    def columns(self) -> list[str]:
        """The names of the table's columns."""
        return self._chunks[-1].table.header

    def keyed_tables(self) -> Iterator[tuple[Table, list[str]]]:
        """Yield each part of the table with its rows' keys, which are empty for no text."""
        return ((table, keys) for table, keys, _ in self._chunks)

    def tables_with(
        self, answer_of: Callable[[str, Answer | None], Answer | None], *, every_row: bool = False
    ) -> Iterator[Table]:
        """Yield the rows to which `answer_of` gives an answer, from their key and old answer.

        A cell that says its answer already stays as it is. So do the other rows, with `every_row`.
        """
        task = self.task
        for table, keys, old_answers in self._chunks:
            if not table.has(task.target):
                table = table.with_columns({task.target: [None] * len(table)})
            place = find_column(table.header, task.target, table.source)
            assert place is not None
            cells, answered = list(table.columns[place]), []
            rows = zip(keys, old_answers, table.inputs(task.input), strict=True)
            for row, (key, old, text) in enumerate(rows):
                if (answer := answer_of(key, old)) is not None:
                    cells[row] = self.label_column.cell_for(answer, text, cells[row], old)
                    answered.append(row)
            columns = [*table.columns[:place], cells, *table.columns[place + 1 :]]
            yield replace(table, columns=columns).take(range(len(table)) if every_row else answered)

    def suspects(self, path: Path) -> dict[str, Answer]:
        """Return the texts that a table of `audit` doubts, in its order, and what it suggests."""
        task, suggested, has_suspects = self.task, dict[str, Answer](), False
        for table in read_tables(path, DataSection(), Wanted([task.input], [], False)):
            Mistakes(table.mistakes({})).raise_any()
            prefix = "" if table.has("suspicion") else f"{task.target}."
            if not table.has(f"{prefix}suspicion"):
                raise UserError(f"{path}: it has no column `suspicion`. Name a table from `audit`.")
            suspicions = table.numbers(f"{prefix}suspicion")[0]
            has_suspects |= bool((suspicions > SUSPECT).any())
            texts, cells = table.inputs(task.input), table.cells(f"{prefix}suggested")
            for text, cell, suspicion in zip(texts, cells, suspicions, strict=True):
                # In CSV, a text that looks like a formula has gained a quote.
                spellings = (text, text.removeprefix("'"))
                keys = [key for key in map(task.key_of, spellings) if key in self.texts]
                if keys and suspicion > SUSPECT:
                    (answer,) = read_or_fault(task.answer_in, [cell], [self.texts[keys[0]]])
                    suggested.setdefault(keys[0], answer if isinstance(answer, list) else [])
        if not has_suspects:
            raise UserError(f"{path}: the audit doubts no label. Leave --review out.")
        if not suggested:
            raise UserError(f"{path}: none of its suspects is a row of the data. Audit that file.")
        return suggested

    def _add_rows(self, table: Table) -> list[str]:
        """Take in a part of the table, and return the mistakes in its rows."""
        task, texts = self.task, table.inputs(self.task.input)
        keys = [task.key_of(text) if text.strip() else "" for text in texts]
        parsed: list[Any] = [None] * len(table)
        if self._reads_labels and table.has(task.target):
            parsed = list(read_or_fault(task.answer_in, table.cells(task.target), texts))
        for key, text, answer in zip(keys, texts, parsed, strict=True):
            self._spelling_counts.update(task.labels_in(answer) if isinstance(answer, list) else [])
            if key:
                self.texts.setdefault(key, text)
                if isinstance(answer, list):
                    self.given.setdefault(key, answer)
        answers = [answer if isinstance(answer, list) else None for answer in parsed]
        self._chunks.append(_Chunk(table, keys, answers))
        return table.mistakes(faults_among(parsed))

    def _labelled_cells(self) -> Iterator[tuple[Any, Answer]]:
        for table, _, answers in self._chunks:
            if table.has(self.task.target):
                pairs = zip(table.cells(self.task.target), answers, strict=True)
                yield from ((cell, answer) for cell, answer in pairs if answer is not None)

    def _find_conflicts(self) -> dict[str, list[Variant]]:
        rows = [
            (key, answer, line)
            for table, keys, answers in self._chunks
            for key, answer, line in zip(keys, answers, table.lines, strict=True)
            if key and answer is not None
        ]
        differing = {key for key, answer, _ in rows if answer != self.given[key]}
        variants: dict[str, dict[str, Variant]] = {key: {} for key in differing}
        for key, answer, line in rows:
            if key in differing:
                usual = sorted(self.task.respelt(answer, self.labels))
                variants[key].setdefault(repr(usual), Variant(usual, [])).lines.append(line)
        return {key: list(seen.values()) for key, seen in variants.items() if len(seen) > 1}
