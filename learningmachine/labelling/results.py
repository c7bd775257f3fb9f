"""The tables that `label` writes, and the command that trains on them."""

import shlex
import uuid
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from learningmachine.config.formatting import as_line
from learningmachine.data.tables.table import Table, fold
from learningmachine.data.tables.writing import write_draft
from learningmachine.errors import UserError
from learningmachine.files import atomic, digest_of
from learningmachine.labelling.journal import Journal
from learningmachine.labelling.pool import FEWEST_TESTS, Answer
from learningmachine.labelling.session import Session
from learningmachine.storage.outputs import check_output


class Results:
    """`out` has every labelled row, and `tests` those of the random share once more.

    Both are made from the log, which notes their checksums: a file that has another is a user's.
    """

    def __init__(self, out: Path, journal: Journal, reads: list[Path], *, force: bool) -> None:
        self.out, self.tests = out, out.with_stem(f"{out.stem}.test")
        self._journal = journal
        self._ours = self._noted
        for path in (self.out, self.tests):
            if path.resolve() == journal.path.resolve():
                raise UserError(f"{path}: this is the log. Choose another name for --out.")
            check_output(path, reads, replace=force or self._is_ours(path))
            self._ours |= {digest_of([path])} if path.exists() else set()

    def write(self, session: Session) -> None:
        """Each file is replaced whole."""
        by_key, pool = session.answers.by_key, session.pool

        def answer_of(key: str, own: Answer | None) -> Answer | None:
            if key in by_key:
                return by_key[key].answer
            return None if own is None else session.answers.renamed(own)

        at_random = {key: own.answer for key, own in by_key.items() if own.is_random}
        tables = list(pool.labelled(answer_of))
        header = max((table.header for table in tables), key=len)

        def rows_of(keys: Iterable[str]) -> Table:
            """Those whose text the data has no longer."""
            gone = [by_key[key] for key in keys if key not in pool.texts]
            cells: dict[str, list[Any]] = {
                fold(pool.task.input): [own.text for own in gone],
                fold(pool.task.target): [pool.task.cell_of(own.answer) for own in gone],
            }
            columns = [cells.get(fold(name), [""] * len(gone)) for name in header]
            return Table("", header, columns, list(range(len(gone))))

        self._replace(self.out, [rows_of([]), *tables, rows_of(by_key)])
        if at_random or self.tests.exists():
            tests = pool.labelled(lambda key, _: at_random.get(key))
            self._replace(self.tests, [rows_of([]), *tests, rows_of(at_random)])

    def command(self, session: Session, template: str | None, unlabelled: Path | None) -> str:
        """With enough of them, the random rows are its test rows, and it does not learn them."""
        task = session.pool.task
        changes = [
            f"inputs={_value([task.input])}",
            *([f"template={template}"] if template else []),
            *([f"data.unlabelled={_value(str(unlabelled))}"] if unlabelled else []),
        ]
        if task.kind == "labels":
            changes.append(f"target={_value({'column': task.target, 'multi_label': True})}")
        if sum(own.is_random for own in session.answers.by_key.values()) >= FEWEST_TESTS:
            changes += [f"data.{key}={_value(str(self.tests))}" for key in ("test", "exclude")]
        problem = "spans" if task.kind == "spans" else "classification"
        words = ["--data", str(self.out), "--target", task.target, "--problem", problem]
        return shlex.join(["learningmachine", "train", *words, "--set", *changes])

    def _is_ours(self, path: Path) -> bool:
        return not path.is_file() or digest_of([path]) in self._ours

    def _replace(self, path: Path, tables: list[Table]) -> None:
        if not self._is_ours(path):
            raise UserError(
                f"{path}: this file has been changed, and is left as it is. Your answers are in"
                f" {self._journal.path}. Run again with another --out, or with --force."
            )
        with atomic(path) as draft:
            write_draft(tables, draft, path)
            if (checksum := digest_of([draft])) not in self._noted:
                self._journal.append({"id": uuid.uuid4().hex, "do": "write", "checksum": checksum})
            self._ours.add(checksum)

    @property
    def _noted(self) -> set[str]:
        return {event["checksum"] for event in self._journal.events if event["do"] == "write"}


def _value(value: Any) -> str:
    """As `--set` reads it."""
    return as_line("key", value).partition(": ")[2]
