"""Work on several cores."""

import logging
import multiprocessing
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from itertools import chain, islice
from typing import Any, TypeVar

log = logging.getLogger(__name__)

Item = TypeVar("Item")
Result = TypeVar("Result")

_AHEAD_PER_WORKER = 2

_function: Callable[[Any], Any]


def usable_cores() -> int:
    """The cores that workers can have."""
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else 1


def in_workers(
    function: Callable[[Item], Result], items: Iterable[Item], workers: int
) -> Iterator[Result]:
    """`map`, a few items ahead of its reader.

    Workers are forked, so that they need no copy of the vocabularies. Only Linux forks safely.
    """
    items = iter(items)
    waiting: deque[Item] = deque()
    if workers and sys.platform == "linux" and not multiprocessing.current_process().daemon:
        pool = ProcessPoolExecutor(
            workers, multiprocessing.get_context("fork"), _start, (function,)
        )
        results: deque[Future[Result]] = deque()
        try:
            while True:
                for item in islice(items, _AHEAD_PER_WORKER * workers - len(waiting)):
                    waiting.append(item)
                    results.append(pool.submit(_call, item))
                if not results:
                    break
                yield results.popleft().result()
                waiting.popleft()
        except BrokenProcessPool:  # as when a job is told to end, and must still save
            log.warning("A worker process was killed. The run goes on without workers.")
        finally:
            pool.shutdown(cancel_futures=True)
    yield from map(function, chain(waiting, items))


def _start(function: Callable[..., Any]) -> None:
    global _function
    _function = function
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=_end_with_the_parent, daemon=True).start()


def _end_with_the_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    os._exit(1)


def _call(item: Any) -> Any:
    return _function(item)
