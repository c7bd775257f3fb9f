"""Start the processes of a DDP run, or join those that torchrun started.

`--devices` does not use torch's elastic launcher. That runs rank 0 in a child too, out of reach of
a caller's callbacks, and takes over the signals on which a run saves its checkpoint.
"""

import os
import pickle
import re
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from datetime import timedelta
from pathlib import Path

import torch
from torch import distributed

from learningmachine import limits
from learningmachine.config.config import Config
from learningmachine.errors import LostProcessError, UserError
from learningmachine.files import scratch_folder
from learningmachine.fitters.gradient.distributed import DistContext
from learningmachine.model.plan import plan_of
from learningmachine.network.predictor import devices_of
from learningmachine.registry import run_plugins
from learningmachine.runs.training import Start, torchrun_rank, train_in_process
from learningmachine.worker import end_with_the_parent, started

_OF_THE_BACKEND = re.compile(r"gloo|nccl|(closed|reset) by peer|pair closure", re.IGNORECASE)
_POLL_SECONDS, _ENDING_SECONDS = 0.05, 2


@contextmanager
def launch(config: Config, devices: int) -> Iterator[DistContext]:
    """Give this process its place in the run, and start the others unless torchrun has."""
    dist = _place_in_the_run(config, devices)
    with ExitStack() as stack:
        stack.enter_context(_as_current(dist.devices[0]))
        if torchrun_rank() is not None:
            stack.enter_context(_joined(config, dist, None))
        elif dist.world_size > 1:
            stack.enter_context(_with_workers(config, dist))
        yield dist


def _place_in_the_run(config: Config, devices: int) -> DistContext:
    if not 1 <= devices <= limits.DEVICES:
        raise UserError(f"--devices must be 1 to {limits.DEVICES}, but is {devices}.")
    together = config.training.strategy == "data_parallel"
    if (rank := torchrun_rank()) is not None:
        if together:
            raise UserError(
                f"{config.where('training', 'strategy')}: data_parallel runs in one process."
                " Remove this key, or start without torchrun."
            )
        device = devices_of(config, int(os.environ.get("LOCAL_RANK", 0)) + 1)[-1]
        return DistContext([device], rank, int(os.environ["WORLD_SIZE"]))
    if together or devices == 1:
        return DistContext(devices_of(config, devices))
    return DistContext(devices_of(config, devices)[:1], 0, devices)


def _as_current(device: torch.device) -> AbstractContextManager[object]:
    """Make a GPU the current one, or NCCL and pinned memory would take memory on GPU 0."""
    return torch.cuda.device(device) if device.type == "cuda" else nullcontext()


def _backend_for(device: torch.device) -> str:
    """Torch for Windows has no NCCL, but its gloo also serves GPUs."""
    uses_nccl = device.type == "cuda" and distributed.is_nccl_available()
    return "cpu:gloo,cuda:nccl" if uses_nccl else "gloo"


@contextmanager
def _with_workers(config: Config, dist: DistContext) -> Iterator[DistContext]:
    threads = torch.get_num_threads()
    share = max(1, threads // dist.world_size)
    workers: dict[int, subprocess.Popen[bytes]] = {}

    def last_words() -> str:
        lines = []
        for rank, worker in workers.items():
            with suppress(subprocess.TimeoutExpired):
                if status := worker.wait(_ENDING_SECONDS):
                    said = (scratch / f"{rank}.log").read_text(errors="replace").strip()
                    lines.append(
                        f"Process {rank} ended with status {status}. {said.rpartition(chr(10))[2]}"
                    )
        return "\n".join(line.strip() for line in lines)

    with ExitStack() as stack:
        scratch = stack.enter_context(scratch_folder())
        (scratch / "config").write_bytes(pickle.dumps(config))
        for rank in range(1, dist.world_size):
            workers[rank] = stack.enter_context(
                started(
                    *(__name__, scratch, rank, dist.world_size),
                    stderr=stack.enter_context((scratch / f"{rank}.log").open("wb")),
                    variables={"OMP_NUM_THREADS": str(share)},
                )
            )
        stack.callback(torch.set_num_threads, threads)
        torch.set_num_threads(share)
        # Torch would wait in vain for one that has died before it joined.
        while not all((scratch / f"{rank}.ready").exists() for rank in workers):
            if any(worker.poll() is not None for worker in workers.values()):
                raise LostProcessError(last_words())
            time.sleep(_POLL_SECONDS)
        yield stack.enter_context(_joined(config, dist, scratch, last_words))


@contextmanager
def _joined(
    config: Config, dist: DistContext, scratch: Path | None, last_words: Callable[[], str] = str
) -> Iterator[DistContext]:
    """Processes meet in a `scratch` folder, or else where torchrun's variables say."""
    try:
        distributed.init_process_group(
            _backend_for(dist.devices[0]),
            init_method=f"file://{scratch}/store" if scratch else "env://",
            rank=dist.rank,
            world_size=dist.world_size,
            timeout=timedelta(seconds=config.training.wait_seconds),
        )
        yield dist
    except RuntimeError as error:
        if not (isinstance(error, distributed.DistError) or _OF_THE_BACKEND.search(str(error))):
            raise
        raise LostProcessError(
            "another process of this run has ended or does not answer. --resume goes on from the"
            f" last checkpoint.\n{last_words() or str(error).splitlines()[0]}"
        ) from None
    finally:
        if distributed.is_initialized():
            distributed.destroy_process_group()


def _work(scratch: Path, rank: int, world_size: int) -> None:
    """The program of a worker."""
    end_with_the_parent()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    config = pickle.loads((scratch / "config").read_bytes())
    run_plugins(config.plugins)
    dist = DistContext([devices_of(config, world_size)[rank]], rank, world_size)
    (scratch / f"{rank}.ready").touch()
    with _as_current(dist.devices[0]), _joined(config, dist, scratch):
        train_in_process(plan_of(config), dist, Start(), [])


if __name__ == "__main__":
    _work(Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]))
