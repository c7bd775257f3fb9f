"""Count the usable cores, and map a function over items in worker processes."""

import logging
import multiprocessing
import os
import signal
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, suppress
from itertools import chain, cycle, islice
from multiprocessing.connection import Connection
from typing import Any, TypeVar

log = logging.getLogger(__name__)

Item = TypeVar("Item")
Result = TypeVar("Result")


def usable_cores() -> int:
    """Return how many cores this process may run on. Only Linux can restrict them."""
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def usable_threads() -> int:
    """Return the threads to compute with: as `OMP_NUM_THREADS` says, or else one for each core.

    That variable may list a number for each level of nesting. OpenMP ignores a malformed value.
    """
    outermost = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return (int(outermost) if outermost.isdecimal() else 0) or usable_cores()


def map_in_workers(
    function: Callable[[Item], Result], items: Iterable[Item], workers: int
) -> Iterator[Result]:
    """Yield `map(function, items)` in order, computed ahead by worker processes.

    Workers are forked, so each has its own copy of `items` and needs none of the vocabularies.
    Only Linux forks safely. Each has its own pipe, since a pool's shared one hangs for ever when
    a worker is killed as it writes.
    """
    items = iter(items)
    if workers and sys.platform == "linux" and not multiprocessing.current_process().daemon:
        with ExitStack() as stack:
            pipes: list[Connection] = []
            for number in range(workers):
                share = map(function, islice(items, number, None, workers))
                _start_worker(share, pipes, stack)
            for item, pipe in zip(items, cycle(pipes)):
                try:
                    result = pipe.recv()
                except (EOFError, OSError):  # killed, or its error is about to be met here too
                    log.warning("A worker process has ended. The run goes on without workers.")
                    items = chain([item], items)
                    break
                yield result
    yield from map(function, items)


def _start_worker(results: Iterator[Any], pipes: list[Connection], stack: ExitStack) -> None:
    """Fork a worker that sends `results` through a new pipe, which is appended to `pipes`."""

    def work() -> None:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        os.environ["TOKENIZERS_PARALLELISM"] = "false"  # its threads do not survive a fork
        for pipe in pipes:  # so that sending fails, and the worker ends, once the parent is gone
            pipe.close()
        with suppress(Exception):
            for result in results:
                sending.send(result)

    receiving, sending = multiprocessing.Pipe(duplex=False)
    pipes.append(stack.enter_context(receiving))
    with sending:
        process = multiprocessing.get_context("fork").Process(target=work, daemon=True)
        process.start()
    stack.callback(process.join)
    stack.callback(process.kill)
