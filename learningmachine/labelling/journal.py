"""The append-only log of answers. docs/labelling.md describes its lines."""

import json
import os
import re
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any, get_args

from filelock import FileLock, Timeout

from learningmachine.config.description import FORMAT_VERSION, refuse_later_format
from learningmachine.errors import UserError
from learningmachine.labelling.task import Kind, Task
from learningmachine.permissions import restrict

Event = dict[str, Any]


class Journal:
    """A log of answers on disk. Its first line has the task, and each other line an event."""

    def __init__(self, path: Path) -> None:
        self.path, self._size = path, 0
        self.task: Task | None = None
        self.events: list[Event] = []
        content = path.read_bytes() if path.exists() else b""
        # A last line with no end was cut off as it was written, and so was never confirmed.
        *lines, last = content.split(b"\n")
        with suppress(ValueError):
            json.loads(last)
            lines.append(last)
        self._size = min(len(content), sum(len(line) + 1 for line in lines))
        self._lacks_newline = self._size > 0 and content[self._size - 1 : self._size] != b"\n"
        for number, line in enumerate(lines, 1):
            if line.strip():
                self._read_line(line, number)
        is_torn_start = content.startswith(b'{"format_version'[: len(content)])
        if content.strip() and not self.task and not is_torn_start:
            self._read_line(content, 1)  # which refuses a file that is no log

    @staticmethod
    @contextmanager
    def opened(path: Path) -> Iterator["Journal"]:
        """Open a log and lock other commands out. The lock of a killed command is freed."""
        with ExitStack() as stack:
            try:
                stack.enter_context(FileLock(path.with_name(f".{path.name}.lock"), timeout=0))
            except Timeout:
                raise UserError(
                    f"{path}: another `label` is at work on these answers. Use its page, or end it."
                ) from None
            restrict(path)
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
            self._size, self._lacks_newline = 0, False
            self._write({"format_version": FORMAT_VERSION} | asdict(task))
            self.task = task
            with suppress(OSError):  # Windows cannot open a folder, and has no need to
                os.fsync(folder := os.open(self.path.parent, os.O_RDONLY))
                os.close(folder)

    def record_group_columns(self, columns: list[str]) -> None:
        """Log the columns that group the rows, if they have changed."""
        if columns != self.group_columns:
            self.append({"id": uuid.uuid4().hex, "do": "group", "columns": columns})

    def append(self, event: Event) -> None:
        """Write an event and flush it to disk. If this raises, the event does not count."""
        self._write(event)
        self.events.append(event)

    def _write(self, value: dict[str, Any]) -> None:
        """Append one line to the log, and wait until it is on the disk."""
        line = json.dumps(value).encode() + b"\n"
        if self._lacks_newline:
            line = b"\n" + line
        # Opened anew each time, so that no answer goes to a file which has been removed.
        try:
            with self.path.open("r+b" if self._size else "wb") as file:
                if file.seek(0, os.SEEK_END) < self._size:
                    raise OSError(None, "another program has changed the log")
                file.truncate(file.seek(self._size))  # which drops what a failed write has left
                file.write(line)
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            error.filename = str(self.path)  # a full disk's error names no file
            raise
        self._size, self._lacks_newline = self._size + len(line), False

    def _read_line(self, line: bytes, number: int) -> None:
        """Take in a line as the task or as an event, or refuse it."""
        try:
            value = json.loads(line)
            if not self.task:
                refuse_later_format(self.path, value["format_version"])
        except (ValueError, LookupError, TypeError):
            value = None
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
