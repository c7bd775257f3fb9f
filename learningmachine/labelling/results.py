"""The tables that `label` writes, and the command that trains on them."""

import shlex
import uuid
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from learningmachine.config.writer import as_line
from learningmachine.data.tables.table import Table, fold
from learningmachine.data.tables.writer import write_draft
from learningmachine.data.task import Answer
from learningmachine.errors import UserError
from learningmachine.files import atomic, digest_of
from learningmachine.labelling.journal import Journal
from learningmachine.labelling.llm_check import CheckSession
from learningmachine.labelling.sample import FEWEST_TESTS
from learningmachine.labelling.session import Session
from learningmachine.storage.outputs import check_output


class TrainCommand(NamedTuple):
    """The arguments of the command that trains on a labelled table. `changes` are for `--set`."""

    table: Path
    target: str
    problem: str
    changes: list[str]
    files: dict[str, Path]
    """Further changes, which name files."""

    def __str__(self) -> str:
        files = [f"{key}={_spell(str(path))}" for key, path in self.files.items()]
        words = ["--data", str(self.table), "--target", self.target, "--problem", self.problem]
        return shlex.join(["learningmachine", "train", *words, "--set", *self.changes, *files])


class Results:
    """Writes the labelled rows to `out`, or after a review all rows, and the sample to `tests`.

    The log records each file's checksum, so that a file which the user has edited is not replaced.
    """

    def __init__(
        self, out: Path, journal: Journal, reads: list[Path], *, force: bool, raw: bool
    ) -> None:
        self.out, self.tests = out, out.with_stem(f"{out.stem}.test")
        self._journal, self._raw = journal, raw
        self._replaceable = self._logged_checksums
        for path in (self.out, self.tests):
            if path.resolve() == journal.path.resolve():
                raise UserError(f"{path}: this is the log. Choose another name for --out.")
            check_output(path, reads, replace=force or self._may_replace(path))
            if path.exists():
                self._replaceable.add(digest_of([path]))

    @property
    def is_written(self) -> bool:
        """Whether `out` is there, as this log once gave it."""
        return self.out.is_file() and digest_of([self.out]) in self._logged_checksums

    def write(self, session: Session) -> None:
        """Write both files anew. A review changes only the cells that were corrected."""
        by_key, pool, is_review = session.answers.by_key, session.pool, session.is_review

        def answer_of(key: str, in_the_row: Answer | None) -> Answer | None:
            if in_the_row is None and key in pool.given and is_review:
                return None  # the label of a twin is corrected, but not copied
            if key in by_key:
                return by_key[key].answer
            answer = pool.given.get(key) if in_the_row is None else in_the_row
            return None if answer is None else session.answers.renamed(answer)

        tables = list(pool.tables_with(answer_of, every_row=is_review))
        header = max((table.header for table in tables), key=len)

        def rows_of(keys: Iterable[str]) -> Table:
            """Return rows for the answers whose text the data no longer has."""
            gone = [by_key[key] for key in keys if key not in pool.texts]
            cells: dict[str, list[Any]] = {
                fold(pool.task.input): [saved.text for saved in gone],
                fold(pool.task.target): [
                    pool.label_column.cell_for(saved.answer, saved.text) for saved in gone
                ],
            }
            columns = [cells.get(fold(name), [""] * len(gone)) for name in header]
            return Table("", header, columns, list(range(len(gone))))

        # A correction does not bring back a row that has since been removed.
        new_answers = [key for key in by_key if key not in session.answers.reviewed]
        self._replace(self.out, [rows_of([]), *tables, rows_of(new_answers)])
        if isinstance(session, CheckSession):  # all its rows are for testing
            return
        # Training must leave out every labelled row of a tested group, not only those asked.
        groups = session.sample.groups
        tested = {groups[key] for key in session.tests}
        if tested or self.tests.exists():
            keys = {key for key, group in groups.items() if group in tested}
            tests = pool.tables_with(lambda key, old: answer_of(key, old) if key in keys else None)
            gone = rows_of(key for key in by_key if key in keys)
            self._replace(self.tests, [rows_of([]), *tests, gone])

    def train_command(
        self, session: Session, template: str | None, pool: Path | None, group_by: list[str] | None
    ) -> TrainCommand:
        """Return the `train` command. It tests on the random rows, once there are enough."""
        task = session.pool.task
        changes = [f"inputs={_spell([task.input])}"]
        if template:
            changes.append(f"template={template}")
        files = {"data.unlabelled": pool} if pool else {}
        if group_by is not None:
            changes.append(f"data.group_by={_spell(group_by)}")
        if task.kind == "labels":
            changes.append(f"target={_spell({'column': task.target, 'multi_label': True})}")
        if len(session.tests) >= FEWEST_TESTS:
            files |= dict.fromkeys(("data.test", "data.exclude"), self.tests)
        problem = "spans" if task.kind == "spans" else "classification"
        return TrainCommand(self.out, task.target, problem, changes, files)

    def _may_replace(self, path: Path) -> bool:
        return not path.is_file() or digest_of([path]) in self._replaceable

    def _replace(self, path: Path, tables: list[Table]) -> None:
        """Write a table over an earlier one, unless the user has changed that file."""
        try:
            if not self._may_replace(path):
                raise UserError(
                    f"{path}: this file has been changed, and is left as it is. Your answers are"
                    f" in {self._journal.path}. Run again with another --out, or with --force."
                )
            with atomic(path) as draft:
                write_draft(tables, draft, path, raw=self._raw)
                if (checksum := digest_of([draft])) not in self._logged_checksums:
                    event = {"id": uuid.uuid4().hex, "do": "write", "checksum": checksum}
                    self._journal.append(event)
                self._replaceable.add(checksum)
        except OSError as error:
            raise UserError(
                f"{path}: the table could not be written: {error.strerror}. Your answers are safe"
                f" in {self._journal.path}. Make room or fix the rights there, and try again."
            ) from None

    @property
    def _logged_checksums(self) -> set[str]:
        return {event["checksum"] for event in self._journal.events if event["do"] == "write"}


def _spell(value: Any) -> str:
    """Return a value as `--set` reads it."""
    return as_line("key", value).partition(": ")[2]
