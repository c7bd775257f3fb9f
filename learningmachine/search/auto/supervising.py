"""Run the search in a process of its own, so that a candidate which kills it ends nothing else."""

import os
import pickle
import signal
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from learningmachine.config.config import Config
from learningmachine.console import LEAST_SHOWN, logging_to_console
from learningmachine.errors import LostProcessError, UserError, located
from learningmachine.pipeline.plan import plan_of
from learningmachine.registry import run_plugins
from learningmachine.search.auto.clock import Clock
from learningmachine.search.auto.leaderboard import Leaderboard
from learningmachine.search.auto.searching import PortfolioSearch
from learningmachine.storage.run_folder import RunFolder
from learningmachine.training.callbacks import Callback
from learningmachine.training.preparation import check_before_reading
from learningmachine.training.processes import end_with_the_parent, started
from learningmachine.training.run import Start, torchrun_rank

_MOST_CRASHES = 3
_TASK, _RESULT = "task", "result"


def search(
    config: Config, start: Start, began: float, devices: int, callbacks: Sequence[Callback] = ()
) -> dict[str, Any]:
    """Return what `metrics.json` holds. The time counts from `began`, by `time.monotonic`."""
    assert config.auto
    with located(config.where("auto")):
        _refuse_misfits(config, start, devices, callbacks)
    check_before_reading(plan_of(config))
    RunFolder(config.output, start.log).check(config)
    clock, crash = Clock(began, config.auto.seconds), None
    for _ in range(_MOST_CRASHES + 1):
        with tempfile.TemporaryDirectory() as scratch:
            task = config, start, clock, crash, LEAST_SHOWN.get()
            Path(scratch, _TASK).write_bytes(pickle.dumps(task))
            status = _wait_for(scratch)
            if (result := Path(scratch, _RESULT)).exists():
                if isinstance(outcome := pickle.loads(result.read_bytes()), BaseException):
                    raise outcome
                return dict(outcome)
        killed = ", as when memory runs out" * (status == -9)
        crash = f"its process ended with status {status}{killed}"
        board = Leaderboard.read(RunFolder(config.output))
        if not (board and board.began >= began and board.is_at_a_candidate):
            break
        clock.began = board.began
    raise LostProcessError(f"the search cannot go on: {crash}. What it had stored is kept.")


def _refuse_misfits(config: Config, start: Start, devices: int, calls: Sequence[Callback]) -> None:
    if devices != 1 or torchrun_rank() is not None:
        raise UserError("a search runs on one device. Leave --devices or torchrun out.")
    if isinstance(start.resume, str):
        raise UserError("a search has no checkpoints. Pass --resume without a name.")
    if calls:
        raise UserError("a search runs in another process. Name callbacks under `training`.")
    if config.retrieves:
        raise UserError("a search has no models for retrieval. Use `template: pretrained`.")
    if config.data.fold:
        raise UserError("a search cannot be cross-validated. Do that with its best.yaml.")
    if not (config.data.valid or config.data.hold_out):
        raise UserError(
            "a search needs rows to validate on. Add `valid`, or let it `hold_out` some."
        )


def _wait_for(scratch: str) -> int:
    with started(__name__, scratch) as process:
        try:
            return process.wait()
        except KeyboardInterrupt:
            # Or else it is killed: it has not yet begun, or Windows cannot send the signal.
            if not Path(scratch, _TASK).exists():
                with suppress(ValueError):
                    process.send_signal(signal.SIGINT)
                    process.wait()
            raise


def _work(scratch: Path) -> None:
    end_with_the_parent()
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's `&` has it ignored
    config, start, clock, crash, least = pickle.loads((scratch / _TASK).read_bytes())
    outcome: object
    try:
        (scratch / _TASK).unlink()
        with logging_to_console(least):
            run_plugins(config.plugins)
            outcome = PortfolioSearch(config, start, clock, crash).run()
    except (UserError, OSError, KeyboardInterrupt) as error:
        outcome = error
    (scratch / _RESULT).write_bytes(pickle.dumps(outcome))
    sys.stderr.flush()
    os._exit(0)  # to unload torch would take a second of the budget


if __name__ == "__main__":
    _work(Path(sys.argv[1]))
