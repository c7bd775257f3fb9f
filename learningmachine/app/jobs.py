"""The app's slow calls. Each runs in a `Worker`, so that the pages always answer at once."""

import logging
import os
import time
import traceback
import uuid
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, chdir
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from learningmachine.app.folder import Folder
from learningmachine.console import logging_to
from learningmachine.errors import (
    LostProcessError,
    RefusedError,
    UserError,
    explain_os_error,
    first_line,
    is_lack_of_memory,
    spelling_flags,
)
from learningmachine.events import Event
from learningmachine.files import scratch_folder
from learningmachine.worker import DeadlineError, Worker, send_to_parent

STOPPED = "It was stopped."
_KEPT_WARM = ("tables", "proposals", "model")  # someone waits for each of their calls
_LINES_KEPT, _JOBS_KEPT, _NICENESS = 200, 50, 5

_stop_file = Path()


@dataclass(frozen=True)
class Told(Event):
    """A job has news for its page: some values, or a line of its log."""

    values: dict[str, Any]
    line: str | None = None


def tell(**values: Any) -> None:
    """In a job, update the values that its page sees."""
    send_to_parent(Told(values))


def is_asked_to_stop() -> bool:
    """In a job that has told `can_stop_well`, return whether the user has pressed Stop."""
    return _stop_file.exists()


@dataclass
class Job:
    """A call that is waiting, under way or done."""

    task: str
    stop_file: Path
    began: float = field(default_factory=time.monotonic)
    values: dict[str, Any] = field(default_factory=dict)
    lines: list[str] = field(default_factory=list)
    is_stopping: bool = False
    is_killed: bool = False
    outcome: Future[dict[str, Any]] = field(default_factory=Future)
    """Its `result` or its `error`."""

    def stop(self) -> None:
        """Ask it to end with what it has. If it cannot, or has been asked before, kill it."""
        self.is_killed = self.is_stopping or not self.values.get("can_stop_well")
        self.is_stopping = True
        self.stop_file.touch()

    def state(self) -> dict[str, Any]:
        """Return all that its page may show."""
        state = {"id": self.stop_file.name, "task": self.task, "lines": list(self.lines)}
        seen = {"seconds": time.monotonic() - self.began, "is_stopping": self.is_stopping}
        done = self.outcome.result() | {"is_done": True} if self.outcome.done() else {}
        return self.values | state | seen | done


class _Lane:
    """A worker that does its jobs one after another."""

    def __init__(self, folder: Folder, *, stays_warm: bool) -> None:
        self._folder, self._stays_warm = folder, stays_warm
        self._worker = Worker(int if stays_warm else _yield_to_the_pages, self._hear)
        self.thread = ThreadPoolExecutor(1)
        self._job: Job | None = None

    def run(self, job: Job, call: Callable[[], Any], on_error: "OnError") -> dict[str, Any]:
        """Do a job, and return its outcome."""
        self._job, job.began = job, time.monotonic()
        try:
            if job.is_killed:
                raise DeadlineError
            with spelling_flags():
                whole = partial(_in_the_worker, call, self._folder.root, job.stop_file)
                return {"result": self._worker.call(whole, lambda: job.is_killed)}
        except DeadlineError:
            return {"error": STOPPED}
        except (UserError, LostProcessError, OSError) as error:
            message = explain_os_error(error) if isinstance(error, OSError) else str(error)
            if isinstance(error, LostProcessError):
                message = f"It broke off: {message}."
            on_error(job, message := self._folder.shortened(message))
            return {"error": message}
        finally:
            if not self._stays_warm:  # it may hold gigabytes
                self._worker.end()

    def warm_up(self, call: Callable[[], Any]) -> None:
        """Have the worker do its imports before the first job."""
        with spelling_flags():
            self._worker.call(call)

    def _hear(self, event: Event) -> None:
        if self._job and isinstance(event, Told):
            self._job.values = self._job.values | event.values
            if event.line:
                line = self._folder.shortened(event.line)
                self._job.lines = [*self._job.lines[1 - _LINES_KEPT :], line]

    def close(self) -> None:
        """Wait for the jobs, which have been killed, and end the worker."""
        self.thread.shutdown()
        self._worker.end()


OnError = Callable[[Job, str], None]


class Jobs(ExitStack):
    """All jobs of the app. Those of one lane wait for each other, and leaving kills them all."""

    def __init__(self, folder: Folder, on_error: OnError) -> None:
        super().__init__()
        self._folder, self._on_error = folder, on_error
        self._scratch = self.enter_context(scratch_folder())
        self._lanes: dict[str, _Lane] = {}
        self._jobs: dict[str, Job] = {}
        self.callback(self._kill_all)

    def start(self, task: str, lane: str, call: Callable[[], Any]) -> Job:
        """Queue a call."""
        for name in [name for name, job in self._jobs.items() if job.outcome.done()][:-_JOBS_KEPT]:
            del self._jobs[name]
        job, own = Job(task, self._scratch / uuid.uuid4().hex), self._lane(lane)
        job.outcome = own.thread.submit(own.run, job, call, self._on_error)
        self._jobs[job.stop_file.name] = job
        return job

    def warm_up(self, lane: str, call: Callable[[], Any]) -> None:
        """Start a lane's worker now, with a call whose result nobody needs."""
        own = self._lane(lane)
        own.thread.submit(own.warm_up, call)

    def find(self, name: str) -> Job:
        """Return the job with this id."""
        if name not in self._jobs:
            raise RefusedError(404, "The app has been started again since. Load this page anew.")
        return self._jobs[name]

    def under_way(self) -> list[Job]:
        """Return the jobs that have not ended."""
        return [job for job in self._jobs.values() if not job.outcome.done()]

    def _lane(self, name: str) -> _Lane:
        if name not in self._lanes:
            self._lanes[name] = _Lane(self._folder, stays_warm=name in _KEPT_WARM)
        return self._lanes[name]

    def _kill_all(self) -> None:
        for job in self._jobs.values():
            job.is_killed = True
        for lane in self._lanes.values():
            lane.close()


def _yield_to_the_pages() -> None:
    if hasattr(os, "nice"):  # Windows has none
        os.nice(_NICENESS)


class _LogToThePage(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        warns = record.levelno >= logging.WARNING
        send_to_parent(Told({}, ("warning: " if warns else "") + record.getMessage()))


def _in_the_worker(call: Callable[[], Any], root: Path, stop_file: Path) -> Any:
    """Do a job in the app's folder, and turn whatever goes wrong into a message."""
    global _stop_file
    _stop_file = stop_file
    try:
        with chdir(root), logging_to(_LogToThePage()):
            return call()
    except (UserError, OSError, LostProcessError):
        raise
    except RefusedError as error:
        raise UserError(str(error)) from None
    except ModuleNotFoundError as error:
        raise UserError(f"This needs `pip install {error.name}`.") from None
    except Exception as error:
        if is_lack_of_memory(error):
            raise UserError(
                "Memory has run out. Close other programs, or lower training.batch_size."
            ) from None
        traceback.print_exc()
        raise UserError(
            f"It failed with {type(error).__name__}: {first_line(error)}. That is a fault of"
            " LearningMachine's, and the terminal has the details."
        ) from None
