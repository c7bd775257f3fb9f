"""The log: on stderr, or in a notebook on stdout."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from learningmachine.permissions import restrict

SHOWN_IN_THE_BAR = "shown_in_the_bar"

LEAST_SHOWN = ContextVar("least_shown", default=logging.INFO)
"""The level from which lines are shown. A run's own log file has them all."""


class _Console(logging.Handler):
    """Prints each line, without breaking a progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        if not getattr(record, SHOWN_IN_THE_BAR, False):
            warns = record.levelno >= logging.WARNING
            # A notebook paints stderr as an error.
            in_a_notebook = type(sys.stdout).__module__.startswith("ipykernel")
            stream = sys.stdout if in_a_notebook and not warns else sys.stderr
            # Tqdm writes around its bars. It is slow to import, and until then there are none.
            write = sys.modules["tqdm"].tqdm.write if "tqdm" in sys.modules else print
            write(("warning: " if warns else "") + record.getMessage(), file=stream)


class _Forwarder(logging.Handler):
    """Passes lines to the handlers that a logger had when this was made."""

    def __init__(self, logger: logging.Logger) -> None:
        super().__init__()
        self._copy = logging.Logger(logger.name)
        self._copy.handlers, self._copy.parent = logger.handlers, logger.parent
        self._copy.propagate = logger.propagate

    def emit(self, record: logging.LogRecord) -> None:
        self._copy.handle(record)


class _LogFile(logging.FileHandler):
    def handleError(self, record: logging.LogRecord) -> None:  # noqa: N802
        """Stay silent on a full disk, since the next write of a model says so once."""


def log_file(path: Path | None, *, append: bool = False) -> logging.Handler:
    """Return a handler that writes the log to a file, or with no path to nowhere."""
    if path is None:
        return logging.NullHandler()
    path.parent.mkdir(parents=True, exist_ok=True)
    handler = _LogFile(path, "a" if append else "w", "utf-8", errors="backslashreplace")
    restrict(path)
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    return handler


def progress_bar(**options: Any) -> Any:
    """Return a progress bar, which shows on a terminal unless the log is quiet."""
    from tqdm import tqdm

    return tqdm(leave=False, disable=LEAST_SHOWN.get() > logging.INFO or None, **options)


@contextmanager
def logging_to(handler: logging.Handler) -> Iterator[None]:
    """Send the product's log to a handler."""
    logger = logging.getLogger("learningmachine")
    level = logger.level
    logger.setLevel(min(logger.getEffectiveLevel(), logging.INFO))
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)


@contextmanager
def _logging_only_to(handler: logging.Handler) -> Iterator[None]:
    logger = logging.getLogger("learningmachine")
    before = logger.handlers, logger.propagate
    logger.handlers, logger.propagate = [], False
    try:
        with logging_to(handler):
            yield
    finally:
        logger.handlers, logger.propagate = before


@contextmanager
def _showing(handler: logging.Handler, least: int) -> Iterator[logging.Handler]:
    """Raise the level from which lines are shown to `least`, within the block."""
    handler.setLevel(max(least, LEAST_SHOWN.get()))
    token = LEAST_SHOWN.set(handler.level)
    try:
        yield handler
    finally:
        LEAST_SHOWN.reset(token)


@contextmanager
def logging_to_console() -> Iterator[None]:
    """Show the log on the console within the block."""
    with _showing(_Console(), logging.INFO) as handler, logging_to(handler):
        yield


@contextmanager
def logging_for_a_program(least: int = logging.INFO) -> Iterator[None]:
    """Show the log at the level that a program gave our logger, through its handlers if any."""
    logger = logging.getLogger("learningmachine")
    handler = _Forwarder(logger) if logger.hasHandlers() else _Console()
    with _showing(handler, max(least, logger.level)), _logging_only_to(handler):
        yield


class _Recorder(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.lines: list[tuple[int, str]] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.lines.append((record.levelno, record.getMessage()))


@contextmanager
def log_held_back() -> Iterator[list[tuple[int, str]]]:
    """Show nothing of the log. Yield a list that gets each line's level and text."""
    recorder = _Recorder()
    with _logging_only_to(recorder):
        yield recorder.lines


@contextmanager
def warnings_noted() -> Iterator[list[tuple[int, str]]]:
    """Yield a list that gets the level and text of each warning, which is also shown as usual."""
    recorder = _Recorder()
    recorder.setLevel(logging.WARNING)
    with logging_to(recorder):
        yield recorder.lines
