"""`predict --workers`: this process reads and writes the rows, and others predict them."""

import tempfile
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import cache, partial
from itertools import cycle
from pathlib import Path

from learningmachine.config.config import Config
from learningmachine.console import log_held_back
from learningmachine.data.parallel_map import usable_threads
from learningmachine.data.tables.table import Table, fold
from learningmachine.deployment.full_disk import naming_a_full_disk
from learningmachine.errors import LostProcessError, UserError, argument
from learningmachine.files import scratch_folder
from learningmachine.model.model import Answerer, Answers, Model
from learningmachine.problems.problem import PredictOptions
from learningmachine.registry import run_plugins
from learningmachine.storage.packed_model import PackedModel
from learningmachine.worker import Worker

_CHUNKS_AHEAD = 2  # of each worker, so that it never waits for this process
_model_of_this_worker: Callable[[], Model]


def in_workers(
    packed: PackedModel,
    plugins: list[Path],
    config: Config | None,
    model: Model,
    options: PredictOptions,
    count: int,
) -> Answerer:
    """Return a function that has `count` processes answer some tables, in their order."""
    wanted = model.processor.wanted(labels=False)
    read = set(map(fold, [*wanted.inputs, *wanted.labels]))
    threads = {"OMP_NUM_THREADS": str(max(1, usable_threads() // count))}

    def answer(tables: Iterator[Table]) -> Iterator[tuple[Table, Answers]]:
        with ExitStack() as stack:
            # A worker is killed at the end, perhaps while it has a copy of the model on disk.
            variables = threads | {"TMPDIR": str(stack.enter_context(scratch_folder()))}
            opening = partial(_open_model, packed, plugins, config, tempfile.gettempdir())
            start = partial(Worker, partial(_initialize, opening), variables=variables)
            workers = [stack.enter_context(start()) for _ in range(count)]
            under_way: deque[tuple[Table, Worker]] = deque()
            turns, fault = cycle(workers), None
            while True:
                while not fault and len(under_way) < _CHUNKS_AHEAD * count:
                    try:
                        table = next(tables)
                    except (StopIteration, UserError) as ending:  # earlier rows still get answers
                        fault = ending
                    else:
                        (worker := next(turns)).submit(
                            partial(_answer, _only(table, read), options)
                        )
                        under_way.append((table, worker))
                if not under_way:
                    break
                table, worker = under_way.popleft()
                yield table, _answers_from(worker, table)
        if isinstance(fault, UserError):
            raise fault

    return answer


def _answers_from(worker: Worker, table: Table) -> Answers:
    try:
        answers: Answers = worker.result()
    except LostProcessError as error:
        raise LostProcessError(
            f"{table.source}: a worker was predicting these rows, but {error}. Each holds a copy"
            f" of the model, so try again with a lower {argument('workers')}."
        ) from None
    return answers


def _only(table: Table, names: set[str]) -> Table:
    """Return a table without the columns that the model does not read."""
    kept = [place for place, name in enumerate(table.header) if fold(name) in names]
    header, columns = [table.header[n] for n in kept], [table.columns[n] for n in kept]
    return replace(table, header=header, columns=columns)


def _initialize(open_model: Callable[[], Model]) -> None:
    """Leave the opening to the first call, since only a call's errors reach the parent."""
    global _model_of_this_worker
    _model_of_this_worker = cache(open_model)


def _open_model(
    packed: PackedModel, plugins: list[Path], config: Config | None, temporary_folder: str
) -> Model:
    run_plugins(plugins)  # from their own folder, where they may read other files
    # The parent has opened it too, and logged the same.
    with log_held_back(), naming_a_full_disk(temporary_folder):
        return packed.load(config)


def _answer(table: Table, options: PredictOptions) -> Answers:
    return _model_of_this_worker().answer_table(table, options)
