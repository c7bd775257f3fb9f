"""The tables that `label` writes, and the command that trains on them."""

import shlex
import uuid
from pathlib import Path
from typing import Any

from learningmachine.config.formatting import as_line
from learningmachine.data.tables.table import Table, fold
from learningmachine.data.tables.writing import output_format, write_file
from learningmachine.errors import UserError
from learningmachine.files import digest_of, remove
from learningmachine.labelling.journal import Journal
from learningmachine.labelling.session import Session
from learningmachine.storage.outputs import check_output

_FEWEST_TESTS = 10


class Results:
    """`out` has every labelled row, and `tests` those of the random share once more.

    Both are made from the log, which notes their checksums: a file that has another is a user's.
    """

    def __init__(self, out: Path, journal: Journal, reads: list[Path], *, force: bool) -> None:
        if output_format(out) in ("conll", "conllu"):
            raise UserError(f"{out}: CoNLL cannot hold these rows. Write .tsv, .jsonl or .xlsx.")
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
        answers = {key: own.answer for key, own in by_key.items()}
        tables = list(pool.labelled(answers, session.answers.renamed))
        header = max((table.header for table in tables), key=len)

        def rows_of(keys: list[str]) -> Table:
            cells: dict[str, list[Any]] = {
                fold(pool.task.input): [by_key[key].text for key in keys],
                fold(pool.task.target): [pool.task.cell_of(answers[key]) for key in keys],
            }
            columns = [cells.get(fold(name), [""] * len(keys)) for name in header]
            return Table("", header, columns, list(range(len(keys))))

        gone = rows_of([key for key in by_key if key not in pool.texts])  # from the data, since
        self._replace(self.out, [rows_of([]), *tables, gone])
        if (keys := [key for key, own in by_key.items() if own.is_random]) or self.tests.exists():
            self._replace(self.tests, [rows_of(keys)])

    def command(self, session: Session, template: str | None) -> str:
        """With enough of them, the random rows are its test rows, and it does not learn them."""
        task = session.pool.task
        changes = [
            f"inputs={_value([task.input])}",
            *([f"template={template}"] if template else []),
        ]
        if task.kind == "labels":
            changes.append(f"target={_value({'column': task.target, 'multi_label': True})}")
        if sum(own.is_random for own in session.answers.by_key.values()) >= _FEWEST_TESTS:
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
        draft = path.with_name(f".{uuid.uuid4().hex[:8]}.{path.name}")
        try:
            write_file(tables, draft)
            if (checksum := digest_of([draft])) not in self._noted:
                self._journal.append({"id": uuid.uuid4().hex, "do": "write", "checksum": checksum})
            self._ours.add(checksum)
            draft.replace(path)
        finally:
            remove(draft)

    @property
    def _noted(self) -> set[str]:
        return {event["checksum"] for event in self._journal.events if event["do"] == "write"}


def _value(value: Any) -> str:
    """As `--set` reads it."""
    return as_line("key", value).partition(": ")[2]
