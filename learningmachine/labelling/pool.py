"""The texts to label. Each distinct one is known by a hash, so answers follow their rows."""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from learningmachine.config.sections import DataSection
from learningmachine.data.formats.sheet import Wanted
from learningmachine.data.tables.cells import as_labels, as_name, as_text, is_multi_hot
from learningmachine.data.tables.reading import check_fits_in_memory, read_tables
from learningmachine.data.tables.span_cells import as_spans, placed
from learningmachine.data.tables.table import Table, find_column, fold, plain
from learningmachine.errors import Mistakes, UserError, quoted
from learningmachine.pipeline.corpus import leave_out
from learningmachine.problems.capabilities import SUSPECT
from learningmachine.problems.labels import faults_among, or_fault

Kind = Literal["classes", "labels", "spans"]
Answer = list[Any]
"""A row's labels, or its spans as start, end and label."""

ONE_IN = 7
"""So many texts hold one of the random share, which no model learns from or chooses."""
FEWEST_TESTS = 10
_ROWS_TO_CHOOSE_BY = 200


@dataclass(frozen=True)
class Task:
    """What is labelled, in which column, by which column's text."""

    kind: Kind
    target: str
    input: str

    def key_of(self, text: str) -> str:
        """Spans count characters. For labels, case and spacing make no other text."""
        kept = text if self.kind == "spans" else plain(text)
        return hashlib.blake2b(kept.encode(errors="surrogatepass"), digest_size=8).hexdigest()

    def answer_in(self, cell: Any, text: str) -> Answer | None:
        """What a cell says, or None if it is empty."""
        if self.kind == "spans":
            spans = as_spans(cell)
            if spans is None:
                return None
            return [list(span[:3]) for span in placed(spans, text, "characters")]
        if self.kind == "labels":
            labels = as_labels(cell, ",")
            if labels and is_multi_hot(labels):
                raise UserError("this cell has a 0 or a 1 for each label. Write their names.")
            return labels if labels is None else [name.strip() for name in labels]
        return [name] if (name := as_name(cell)) else None

    def fits(self, answer: Answer, text: str) -> bool:
        """Whether a list from the page or the log is an answer for a text."""
        if self.kind == "spans":
            return all(_is_a_span(own, len(text)) for own in answer)
        are_names = all(isinstance(own, str) for own in answer)
        return are_names and (self.kind == "labels" or len(answer) == 1)

    def labels_in(self, answer: Answer) -> list[str]:
        """Those of its spans, or else itself."""
        return [span[2] for span in answer] if self.kind == "spans" else answer

    def cell_of(self, answer: Answer) -> Any:
        """An answer as `train` reads it."""
        return answer[0] if self.kind == "classes" else answer


def _is_a_span(span: Any, length: int) -> bool:
    match span:
        case [int(start), int(end), str()]:
            return 0 <= start < end <= length
    return False


def is_random(key: str) -> bool:
    """Whether a text is of the random share."""
    return int(key, 16) % ONE_IN == 0


def input_of(path: Path, settings: DataSection, target: str) -> str:
    """The column with the most words."""
    try:  # a target that is there shows which line is the header
        table = next(read_tables(path, settings, Wanted([], [target], True)))
    except UserError:
        table = next(read_tables(path, settings, Wanted([], [target], False)))
    Mistakes(table.mistakes({}) if not len(table) else []).raise_any()
    words = {
        name.strip(): [
            (len(text.split()), len(text)) for text in map(as_text, cells[:_ROWS_TO_CHOOSE_BY])
        ]
        for name, cells in zip(table.header, table.columns, strict=False)
        if fold(name) != fold(target)
    }
    if not words:
        raise UserError(f"{path}: it has no column but the target. Name another with --target.")
    return max(words, key=lambda name: list(map(sum, zip(*words[name], strict=True))))


class Pool:
    """A table, its distinct `texts` by their keys, and the answers that it has `given` already."""

    def __init__(self, path: Path, settings: DataSection, task: Task) -> None:
        self.task, self.texts = task, dict[str, str]()
        self.given: dict[str, Answer] = {}
        self.labels: set[str] = set()
        """Those of any row, also of one whose text is empty or came before."""
        self._tables: list[tuple[Table, list[str], list[Any]]] = []
        mistakes, wanted = Mistakes(), Wanted([task.input], [task.target], False)
        check_fits_in_memory(path, settings, wanted, "label", "Draw a sample.")
        for table in read_tables(path, settings, wanted):
            mistakes.add(self._add(table) if len(table) else table.mistakes({}))
        rows = sum(len(table) for table, _, _ in self._tables)
        leave_out(mistakes, rows, settings, "pass `--set data.bad_rows=skip`")
        if not self.texts:
            raise UserError(
                f"{path}: column {quoted(task.input)} holds no text. Name one with --input."
            )
        # By their hashes, which is at random and stays so when the table is reordered or grows.
        unlabelled = sorted(self.texts.keys() - self.given.keys())
        self.random = [key for key in unlabelled if is_random(key)]
        self.others = [key for key in unlabelled if not is_random(key)]
        self._searched = [(key, self.texts[key].casefold()) for key in self.others]

    @property
    def columns(self) -> list[str]:
        """Those of the table."""
        return self._tables[-1][0].header

    def matches(self, query: str) -> list[str]:
        """The unlabelled texts that have every word. The random share must not be picked from."""
        found = self._searched
        for word in query.casefold().split():
            found = [own for own in found if word in own[1]]
        return [key for key, _ in found]

    def labelled(self, answer_of: Callable[[str, Answer | None], Answer | None]) -> Iterator[Table]:
        """The rows that get an answer, from their key and their own label or else a twin's."""
        for table, keys, given in self._tables:
            found = (
                answer_of(key, cell if isinstance(cell, list) else self.given.get(key))
                for key, cell in zip(keys, given, strict=True)
            )
            own = {row: answer for row, answer in enumerate(found) if answer is not None}
            some, cells = table.take(own), list(map(self.task.cell_of, own.values()))
            place = find_column(table.header, self.task.target, table.source)
            if place is None:
                yield some.with_columns({self.task.target: cells})
            else:
                yield replace(
                    some, columns=[*some.columns[:place], cells, *some.columns[place + 1 :]]
                )

    def suspects(self, path: Path) -> dict[str, Answer]:
        """From a table of `audit`, in its order: the texts that it doubts, and what it suggests."""
        task, found, has_suspects = self.task, dict[str, Answer](), False
        for table in read_tables(path, DataSection(), Wanted([task.input], [], False)):
            Mistakes(table.mistakes({})).raise_any()
            if not (prefix := [p for p in ("", f"{task.target}.") if table.has(f"{p}suspicion")]):
                raise UserError(f"{path}: it has no column `suspicion`. Name a table from `audit`.")
            suspicions = table.numbers(f"{prefix[0]}suspicion")[0]
            has_suspects |= bool((suspicions > SUSPECT).any())
            for text, cell, suspicion in zip(
                table.inputs(task.input),
                table.cells(f"{prefix[0]}suggested"),
                suspicions,
                strict=True,
            ):
                # In CSV, a text that looks like a formula has gained a quote.
                keys = [key for key in map(task.key_of, (text, text[1:])) if key in self.texts]
                if keys and suspicion > SUSPECT:
                    (answer,) = or_fault(task.answer_in, [cell], [self.texts[keys[0]]])
                    found.setdefault(keys[0], answer if isinstance(answer, list) else [])
        if not has_suspects:
            raise UserError(f"{path}: the audit doubts no label. Leave --review out.")
        if not found:
            raise UserError(f"{path}: none of its suspects is a row of the data. Audit that file.")
        return found

    def _add(self, table: Table) -> list[str]:
        task, texts = self.task, table.inputs(self.task.input)
        keys = [task.key_of(text) if text.strip() else "" for text in texts]
        given: list[Any] = [None] * len(table)
        if table.has(task.target):
            given = list(or_fault(task.answer_in, table.cells(task.target), texts))
        for key, text, answer in zip(keys, texts, given, strict=True):
            self.labels.update(task.labels_in(answer) if isinstance(answer, list) else [])
            if key:
                self.texts.setdefault(key, text)
                if isinstance(answer, list):
                    self.given.setdefault(key, answer)
        self._tables.append((table, keys, given))
        return table.mistakes(faults_among(given))
