"""The log, on stderr."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager

SHOWN_IN_THE_BAR = "shown_in_the_bar"


class _Console(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if not getattr(record, SHOWN_IN_THE_BAR, False):
            prefix = "warning: " if record.levelno >= logging.WARNING else ""
            # Tqdm writes around its bars. It is slow to import, and until then there are none.
            write = sys.modules["tqdm"].tqdm.write if "tqdm" in sys.modules else print
            write(prefix + record.getMessage(), file=sys.stderr)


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
def logging_to_console(*, unless_handled: bool = False) -> Iterator[None]:
    """Show the log. With `unless_handled`, leave that to a program that set up its own logging."""
    handled = unless_handled and logging.getLogger("learningmachine").hasHandlers()
    with logging_to(logging.NullHandler() if handled else _Console()):
        yield


class _Notes(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.lines: list[tuple[int, str]] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.lines.append((record.levelno, record.getMessage()))


@contextmanager
def log_held_back() -> Iterator[list[tuple[int, str]]]:
    """Show nothing of the log. Yield a list that gets each line's level and text."""
    logger, notes = logging.getLogger("learningmachine"), _Notes()
    before = logger.handlers, logger.propagate
    logger.handlers, logger.propagate = [], False
    try:
        with logging_to(notes):
            yield notes.lines
    finally:
        logger.handlers, logger.propagate = before
