"""The log of a person's answers. docs/reference/labelling.md describes its lines."""

import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any, get_args

from learningmachine.data.task import Kind, Task
from learningmachine.errors import UserError
from learningmachine.storage.append_log import AppendLog, locked_log

Event = dict[str, Any]


class Journal:
    """A log of answers on disk. Its first line has the task, and each other line an event."""

    def __init__(self, path: Path) -> None:
        self.path, self._file = path, AppendLog(path)
        self.task: Task | None = None
        self.events: list[Event] = []
        for number, value in self._file.read():
            self._take_line(value, number)

    @staticmethod
    @contextmanager
    def opened(path: Path) -> Iterator["Journal"]:
        """Open a log, and lock other commands out."""
        refusal = "another `label` is at work on these answers. Use its page, or end it."
        with locked_log(path, refusal):
            yield Journal(path)

    @property
    def has_reviews(self) -> bool:
        """Whether any action was taken under `--review`."""
        return any(event.get("reviewed") for event in self.events)

    @property
    def group_columns(self) -> list[str]:
        """The columns that last grouped the rows. Logs before format version 4 had none."""
        return next((e["columns"] for e in reversed(self.events) if e["do"] == "group"), [])

    def begin(self, task: Task) -> None:
        """Write the task as the first line, unless the log has one."""
        if not self.task:
            self._file.begin(asdict(task))
            self.task = task

    def record_group_columns(self, columns: list[str]) -> None:
        """Log the columns that group the rows, if they have changed."""
        if columns != self.group_columns:
            self.append({"id": uuid.uuid4().hex, "do": "group", "columns": columns})

    def append(self, event: Event) -> None:
        """Write an event and flush it to disk. If this raises, the event does not count."""
        self._file.append(event)
        self.events.append(event)

    def _take_line(self, value: Any, number: int) -> None:
        """Take in a line as the task or as an event, or refuse it."""
        match value:
            case {"id": str()} if self.task and _is_valid_event(value, self.task):
                self.events.append(value)
            case {"kind": kind, "target": str(target), "input": str(column)} if (
                not self.task and kind in get_args(Kind)
            ):
                self.task = Task(kind, target, column)
            case _:
                raise UserError(
                    f"{self.path}:{number}: this is no line of a log of answers. Repair or remove"
                    " the line, or name another file with --log."
                )


def _is_valid_event(event: Event, task: Task) -> bool:
    match event:
        case {"do": "answer", "key": str(key), "text": str(text), "answer": list(answer)}:
            is_a_hash = re.fullmatch("[0-9a-f]{16}", key)
            return bool(is_a_hash and "random" in event and task.fits(answer, text))
        case {"do": "skip", "key": str()} | {"do": "undo", "of": str()}:
            return True
        case {"do": "group", "columns": list(columns)}:
            return all(isinstance(column, str) for column in columns)
        case {"do": "write", "checksum": str()}:
            return True
        case {"do": "add", "label": str()} | {"do": "rename", "label": str(), "to": str()}:
            return True
    return False
