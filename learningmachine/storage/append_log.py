"""A log of JSON lines that only grows, and loses no confirmed line when its writer is killed."""

import json
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from learningmachine.config.description import FORMAT_VERSION, refuse_later_format
from learningmachine.errors import UserError
from learningmachine.permissions import restrict


class AppendLog:
    """The file of a log. Its first line is a header, which starts with the format's version."""

    def __init__(self, path: Path) -> None:
        self.path = path
        content = path.read_bytes() if path.exists() else b""
        # A last line with no end was cut off as it was written, and so was never confirmed.
        *lines, last = content.split(b"\n")
        is_torn_header = content.startswith(b'{"format_version'[: len(content)])
        if _parse(last) is not None or not (is_torn_header or any(map(bytes.strip, lines))):
            lines.append(last)
        self._size = min(len(content), sum(len(line) + 1 for line in lines))
        self._lacks_newline = self._size > 0 and content[self._size - 1 : self._size] != b"\n"
        self._lines = lines

    def read(self) -> Iterator[tuple[int, Any]]:
        """Yield the number and value of each line that the file had. A damaged one gives None."""
        numbered = [(number, line) for number, line in enumerate(self._lines, 1) if line.strip()]
        for number, line in numbered:
            value = _parse(line)
            if number == numbered[0][0]:
                match value:
                    case {"format_version": int(version)}:
                        refuse_later_format(self.path, version)
                    case _:
                        value = None
            yield number, value

    def begin(self, header: dict[str, Any]) -> None:
        """Start the file with its header."""
        self._size, self._lacks_newline = 0, False
        self.append({"format_version": FORMAT_VERSION} | header)
        with suppress(OSError):  # Windows cannot open a folder, and has no need to
            os.fsync(folder := os.open(self.path.parent, os.O_RDONLY))
            os.close(folder)

    def append(self, value: dict[str, Any]) -> None:
        """Add a line, and wait until it is on the disk. If this raises, the line does not count."""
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


@contextmanager
def locked_log(path: Path, refusal: str) -> Iterator[None]:
    """Keep other commands from writing a log. The lock of a killed command is freed."""
    lock = FileLock(path.with_name(f".{path.name}.lock"), timeout=0, thread_local=False)
    with ExitStack() as stack:
        try:
            stack.enter_context(lock)
        except Timeout:
            raise UserError(f"{path}: {refusal}") from None
        restrict(path)
        yield


def _parse(line: bytes) -> Any:
    with suppress(ValueError, RecursionError):
        return json.loads(line)
    return None
