"""The `Worker`, which runs calls in a child process that never outlives its parent."""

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
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, TypeVar

from learningmachine.console import LEAST_SHOWN, logging_to
from learningmachine.errors import SPELLS_FLAGS, LostProcessError, UserError
from learningmachine.events import Event, Listener, ignore

Result = TypeVar("Result")
CallOutcome = tuple[Any, Exception | None]
"""What a call has returned, or else the error that it has raised."""

_POLL_SECONDS = 0.05  # on Windows, Ctrl-C cannot interrupt one long wait
_KILLED = -9


class DeadlineError(Exception):
    """A call had not returned by its deadline, so its process was killed."""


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
        self._variables, self._is_silent = variables or {}, is_silent
        self._process: subprocess.Popen[bytes] | None = None
        self._messages: queue.SimpleQueue[bytes] = queue.SimpleQueue()

    def __enter__(self) -> "Worker":
        self._start()  # it then does its imports while the caller prepares the first call
        return self

    def __exit__(self, *_: object) -> None:
        self.end()

    def call(self, function: Callable[[], Result], is_late: Callable[[], bool] = bool) -> Result:
        """Run a function in the child, and wait for its result."""
        self.submit(function)
        result: Result = self.result(is_late)
        return result

    def result(self, is_late: Callable[[], bool] = bool) -> Any:
        """Wait for the submitted call. Return its value, or raise an error that a user can mend.

        Raises:
            DeadlineError: `is_late` became true first.
            LostProcessError: The process ended, as it does on any other error.
        """
        try:
            while (outcome := self.poll(_POLL_SECONDS)) is None:
                if is_late():
                    raise DeadlineError
        except BaseException:  # or the next call would get this one's result
            self.end()
            raise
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

    def poll(self, seconds: float = 0) -> CallOutcome | None:
        """Handle the child's events for up to `seconds`. Return the call's outcome, if any."""
        assert self._process
        until = time.monotonic() + seconds
        with suppress(queue.Empty):
            while message := self._messages.get(timeout=max(0, until - time.monotonic())):
                event: logging.LogRecord | Event | CallOutcome = pickle.loads(message)
                if isinstance(event, logging.LogRecord):
                    logging.getLogger(event.name).handle(event)
                elif isinstance(event, Event):
                    self._listener(event)
                else:
                    return event
            status = self._process.wait()
            self.end()
            hint = ", as when memory runs out" if status == _KILLED else ""
            return None, LostProcessError(f"its process ended with status {status}{hint}")
        return None

    def _start(self) -> subprocess.Popen[bytes]:
        """Start the child. `multiprocessing` would run the user's script again in it."""
        paths = os.pathsep.join([str(Path(__file__).parents[1]), *filter(None, sys.path)])
        settings = str(LEAST_SHOWN.get()), str(int(SPELLS_FLAGS.get()))
        self._process = process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, *settings],
            stdin=subprocess.PIPE,  # which closes when this process ends, however it ends
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL if self._is_silent else None,
            env={**os.environ, "PYTHONPATH": paths, **self._variables},
            start_new_session=True,  # Ctrl-C is for this process, which ends the child
        )
        assert process.stdout
        self._messages = _receive(process.stdout, at_the_end=lambda messages: messages.put(b""))
        self.submit(self._initializer)
        return process

    def end(self) -> None:
        """Kill the process, if there is one. The next call starts another."""
        process, self._process = self._process, None
        if process:
            with suppress(OSError), process:  # closing its stdin flushes what it never read
                process.kill()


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


def send_to_parent(message: Event | logging.LogRecord | CallOutcome) -> None:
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
    # Its stdin closes when the parent ends, and then this process ends too.
    calls = _receive(_take_over(0, "rb"), at_the_end=lambda _: os._exit(1))
    _pipe_to_parent()  # before anything can print
    LEAST_SHOWN.set(least_shown)  # a quiet parent wants no progress bars
    SPELLS_FLAGS.set(bool(spells_flags))
    with logging_to(_LogForwarder()):
        pickle.loads(calls.get())()  # the initializer
        while True:
            send_to_parent(_outcome_of(pickle.loads(calls.get())))


def _outcome_of(function: Callable[[], Any]) -> CallOutcome:
    """Call a function, and catch the errors that the parent is to raise."""
    try:
        return function(), None
    except (UserError, OSError, ModuleNotFoundError, LostProcessError) as error:
        return None, error


if __name__ == "__main__":
    # Calls import this module by its name, and must find the same pipe there.
    importlib.import_module("learningmachine.worker").answer_calls(*map(int, sys.argv[1:]))
