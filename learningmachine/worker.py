"""Child processes that never outlive this one, and a `Worker` that runs calls in one."""

import functools
import importlib
import logging
import os
import pickle
import queue
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, Any, TypeVar

from learningmachine.console import LEAST_SHOWN, logging_to
from learningmachine.errors import SPELLS_FLAGS, LostProcessError, UserError
from learningmachine.events import Event, Listener, ignore

Result = TypeVar("Result")
Outcome = tuple[Any, Exception | None]
"""What a call has returned, or else the error that it has raised."""

_POLL_SECONDS = 0.05  # on Windows, Ctrl-C cannot interrupt one long wait
_KILLED = -9


class DeadlineError(Exception):
    """A call had not returned by its deadline, so its process was killed."""


@contextmanager
def started(
    module: str,
    *arguments: object,
    stdout: int = subprocess.DEVNULL,
    stderr: int | None = None,
    variables: Mapping[str, str] | None = None,
) -> Iterator[subprocess.Popen[bytes]]:
    """Run a module as a process until the block ends. The module calls `end_with_the_parent`.

    `multiprocessing` cannot do this: it would run the user's script again in the child.
    """
    paths = os.pathsep.join([str(Path(__file__).parents[2]), *filter(None, sys.path)])
    with subprocess.Popen(
        [sys.executable, "-P", "-m", module, *map(str, arguments)],
        stdin=subprocess.PIPE,  # which closes when this process ends, however it ends
        stdout=stdout,
        stderr=stderr,
        env={**os.environ, "PYTHONPATH": paths, **(variables or {})},
        start_new_session=True,  # Ctrl-C is for this process, which ends the other
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def end_with_the_parent() -> queue.SimpleQueue[bytes]:
    """Make a process from `started` exit with its parent. Return the queue of its messages."""
    return _receive(_take_over(0, "rb"), at_the_end=lambda _: os._exit(1))


class Worker:
    """Runs calls in a child process, one at a time, and kills it when a deadline passes.

    The process stays between calls, so it imports torch only once. After it has been killed or
    has crashed, the next call starts another. Functions, arguments and results must be picklable.
    The child's log lines are logged here too.

    Args:
        initializer: Each new process calls this first.
        events: It gets each event that the child passes to `send_to_parent`.
        variables: Environment variables to set in the child.
        is_silent: Discard what the child writes to stderr.
    """

    def __init__(
        self,
        initializer: Callable[[], object],
        events: Listener = ignore,
        *,
        variables: Mapping[str, str] | None = None,
        is_silent: bool = False,
    ) -> None:
        self._initializer, self._listener = initializer, events
        self._variables, self._stderr = variables, subprocess.DEVNULL if is_silent else None
        self._process: subprocess.Popen[bytes] | None = None
        self._events: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._cleanup = ExitStack()

    def __enter__(self) -> "Worker":
        self._start()  # it then does its imports while the caller prepares the first call
        return self

    def __exit__(self, *_: object) -> None:
        self._kill()

    def call(self, function: Callable[[], Result], is_late: Callable[[], bool] = bool) -> Result:
        """Run a function in the child, and return its `result`."""
        self.submit(function)
        result: Result = self.result(is_late)
        return result

    def result(self, is_late: Callable[[], bool] = bool) -> Any:
        """Wait for the submitted call. Return its value, or raise an error that a user can mend.

        Raises:
            DeadlineError: `is_late` became true first.
            LostProcessError: The process ended, as it does on any other error.
        """
        while (outcome := self.poll(_POLL_SECONDS)) is None:
            if is_late():
                self._kill()
                raise DeadlineError
        result, error = outcome
        if error:
            raise error
        return result

    def submit(self, function: Callable[[], object]) -> None:
        """Start a call, and do not wait for it."""
        process = self._process or self._start()
        assert process.stdin
        with suppress(OSError):  # if the process has ended, `poll` tells how
            _write(process.stdin, function)

    def poll(self, seconds: float = 0) -> Outcome | None:
        """Handle the child's events for up to so long. Return the call's outcome if it is there."""
        assert self._process
        until = time.monotonic() + seconds
        with suppress(queue.Empty):
            while message := self._events.get(timeout=max(0, until - time.monotonic())):
                event: logging.LogRecord | Event | Outcome = pickle.loads(message)
                if isinstance(event, logging.LogRecord):
                    logging.getLogger(event.name).handle(event)
                elif isinstance(event, Event):
                    self._listener(event)
                else:
                    return event
            status = self._process.wait()
            self._kill()
            hint = ", as when memory runs out" if status == _KILLED else ""
            return None, LostProcessError(f"its process ended with status {status}{hint}")
        return None

    def _start(self) -> subprocess.Popen[bytes]:
        child = started(
            *(__name__, LEAST_SHOWN.get(), int(SPELLS_FLAGS.get())),
            stdout=subprocess.PIPE,
            stderr=self._stderr,
            variables=self._variables,
        )
        self._process = process = self._cleanup.enter_context(child)
        assert process.stdout
        self._events = _receive(process.stdout, at_the_end=lambda events: events.put(b""))
        self.submit(self._initializer)
        return process

    def _kill(self) -> None:
        self._process = None
        with suppress(OSError):  # closing its stdin flushes what it never read
            self._cleanup.close()


def _take_over(descriptor: int, mode: str) -> IO[bytes]:
    """Move a standard stream's pipe to a private file, and put the null device in its place.

    On Windows, SciPy's libraries inspect the standard streams as they load, and would wait for
    ever behind a thread that reads one. A stray `print` must not land among the messages either.
    """
    pipe = os.fdopen(os.dup(descriptor), mode)
    with open(os.devnull, mode) as nothing:
        os.dup2(nothing.fileno(), descriptor)
    return pipe


def _write(pipe: IO[bytes], message: object) -> None:
    # It is pickled twice, so that the thread which reads it only gets bytes and imports nothing.
    pipe.write(pickle.dumps(pickle.dumps(message)))
    pipe.flush()


def _receive(
    pipe: IO[bytes], at_the_end: Callable[[queue.SimpleQueue[bytes]], object]
) -> queue.SimpleQueue[bytes]:
    """Return a queue that a thread fills with the pickled messages of a pipe."""
    messages: queue.SimpleQueue[bytes] = queue.SimpleQueue()

    def read() -> None:
        with suppress(EOFError, OSError, ValueError, pickle.UnpicklingError):
            while True:
                messages.put(pickle.load(pipe))
        at_the_end(messages)

    threading.Thread(target=read, daemon=True).start()
    return messages


def send_to_parent(message: Event | logging.LogRecord | Outcome) -> None:
    """In a worker's process, send an event to the listener of its `Worker`."""
    _write(_pipe_to_parent(), message)


@functools.cache
def _pipe_to_parent() -> IO[bytes]:
    return _take_over(1, "wb")


class _LogForwarder(logging.Handler):
    """Sends each line of the log to the parent."""

    def emit(self, record: logging.LogRecord) -> None:
        line = vars(record) | {"msg": record.getMessage(), "args": None, "exc_info": None}
        send_to_parent(logging.makeLogRecord(line))


def answer_calls(least_shown: int, spells_flags: int) -> None:
    """Run the calls of a `Worker`. This is the program of its process."""
    calls = end_with_the_parent()
    _pipe_to_parent()  # before anything can print
    LEAST_SHOWN.set(least_shown)  # a quiet parent wants no progress bars
    SPELLS_FLAGS.set(bool(spells_flags))
    with logging_to(_LogForwarder()):
        pickle.loads(calls.get())()  # the initializer
        while True:
            send_to_parent(_outcome_of(pickle.loads(calls.get())))


def _outcome_of(function: Callable[[], Any]) -> Outcome:
    try:
        return function(), None
    except (UserError, OSError, ModuleNotFoundError, LostProcessError) as error:
        return None, error


if __name__ == "__main__":
    # Calls import this module by its name, and must find the same pipe there.
    importlib.import_module("learningmachine.worker").answer_calls(*map(int, sys.argv[1:]))
