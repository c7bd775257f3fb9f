"""Start the processes of a DDP run, or join those that torchrun started.

`--devices` does not use torch's elastic launcher. That runs rank 0 in a child too, out of reach of
a caller's callbacks, and takes over the signals on which a run saves its checkpoint.
"""

import os
import re
import signal
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from datetime import timedelta
from functools import partial
from pathlib import Path

import torch
from torch import distributed

from learningmachine import limits
from learningmachine.config.config import Config
from learningmachine.errors import LostProcessError, UserError, argument, first_line
from learningmachine.files import scratch_folder
from learningmachine.fitters.gradient.distributed import DistContext, torchrun_rank
from learningmachine.network.devices import select_devices
from learningmachine.registry import run_plugins
from learningmachine.worker import Worker

Program = Callable[[DistContext], object]
"""What each further process of a run does. It must be picklable."""

_BACKEND_ERROR = re.compile(r"gloo|nccl|(closed|reset) by peer|pair closure", re.IGNORECASE)
_ENDING_SECONDS = 2
_groups_kept: list[object] = []


@contextmanager
def lone_process(config: Config) -> Iterator[DistContext]:
    """Give this process the config's device, to train on by itself."""
    dist = DistContext(select_devices(config, 1))
    with _as_current(dist.devices[0]):
        yield dist


@contextmanager
def launch(config: Config, devices: int, program: Program) -> Iterator[DistContext]:
    """Give this process its place in the run, and start the others unless torchrun has."""
    dist = _make_context(config, devices)
    with ExitStack() as stack:
        stack.enter_context(_as_current(dist.devices[0]))
        if torchrun_rank() is not None:
            stack.enter_context(_process_group(config, dist, None))
        elif dist.world_size > 1:
            stack.enter_context(_start_followers(config, dist, program))
        yield dist


def _make_context(config: Config, devices: int) -> DistContext:
    """Return this process's devices, rank and world size."""
    if not 1 <= devices <= limits.DEVICES:
        raise UserError(f"{argument('devices')} must be 1 to {limits.DEVICES}, but is {devices}.")
    together = config.training.strategy == "data_parallel"
    if (rank := torchrun_rank()) is not None:
        if together:
            raise UserError(
                f"{config.where('training', 'strategy')}: data_parallel runs in one process."
                " Remove this key, or start without torchrun."
            )
        device = select_devices(config, int(os.environ.get("LOCAL_RANK", 0)) + 1)[-1]
        return DistContext([device], rank, int(os.environ["WORLD_SIZE"]))
    if together or devices == 1:
        return DistContext(select_devices(config, devices))
    return DistContext(select_devices(config, devices)[:1], 0, devices)


def _as_current(device: torch.device) -> AbstractContextManager[object]:
    """Make a GPU the current one, or NCCL and pinned memory would take memory on GPU 0."""
    return torch.cuda.device(device) if device.type == "cuda" else nullcontext()


def _backend_for(device: torch.device) -> str:
    """Return the backend's name. Torch for Windows has no NCCL, but its gloo also serves GPUs."""
    uses_nccl = device.type == "cuda" and distributed.is_nccl_available()
    return "cpu:gloo,cuda:nccl" if uses_nccl else "gloo"


@contextmanager
def _start_followers(config: Config, dist: DistContext, program: Program) -> Iterator[None]:
    """Start the other ranks as workers, which share this process's threads, and join them."""
    threads = torch.get_num_threads()
    share = max(1, threads // dist.world_size)
    workers: dict[int, Worker] = {}

    def worker_errors() -> str:
        outcomes = {rank: worker.poll(_ENDING_SECONDS) for rank, worker in workers.items()}
        errors = {rank: outcome[1] for rank, outcome in outcomes.items() if outcome and outcome[1]}
        return "\n".join(f"Process {rank}: {error}" for rank, error in errors.items())

    with ExitStack() as stack:
        scratch = stack.enter_context(scratch_folder())
        for rank in range(1, dist.world_size):
            worker = Worker(
                partial(run_plugins, config.plugins),
                variables={"OMP_NUM_THREADS": str(share)},
                is_silent=True,
            )
            workers[rank] = stack.enter_context(worker)
            worker.submit(partial(_get_ready, config))
        stack.callback(torch.set_num_threads, threads)
        torch.set_num_threads(share)
        for rank, worker in workers.items():
            # Torch would wait in vain for one that has died before it joined.
            try:
                worker.result()
            except LostProcessError as error:
                raise LostProcessError(f"Process {rank}: {error}") from None
            worker.submit(partial(_follow, config, program, rank, dist.world_size, scratch))
        stack.enter_context(_process_group(config, dist, scratch, worker_errors))
        yield


def _get_ready(config: Config) -> None:
    """Make a worker ignore Ctrl-C. Unpickling this call imports torch and the plugins."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)


def _follow(config: Config, program: Program, rank: int, world_size: int, scratch: Path) -> None:
    """Join the run as a further process. Any error goes to the first process, which shows it."""
    dist = DistContext([select_devices(config, world_size)[rank]], rank, world_size)
    try:
        with _as_current(dist.devices[0]), _process_group(config, dist, scratch):
            # If DDP frees the group, it waits for gloo's thread while it holds the GIL, which that
            # thread may need. This process would then hang, and outlive the first.
            _groups_kept.append(distributed.group.WORLD)
            program(dist)
    except Exception as error:
        raise LostProcessError(f"{type(error).__name__}: {first_line(error)}") from None


@contextmanager
def _process_group(
    config: Config, dist: DistContext, scratch: Path | None, worker_errors: Callable[[], str] = str
) -> Iterator[None]:
    """Join the other processes: in a `scratch` folder, or else where torchrun's variables say."""
    try:
        distributed.init_process_group(
            _backend_for(dist.devices[0]),
            init_method=f"file://{scratch}/store" if scratch else "env://",
            rank=dist.rank,
            world_size=dist.world_size,
            timeout=timedelta(seconds=config.training.wait_seconds),
        )
        yield
    except RuntimeError as error:
        if not (isinstance(error, distributed.DistError) or _BACKEND_ERROR.search(str(error))):
            raise
        raise LostProcessError(
            f"another process of this run has ended or does not answer. {argument('resume')} goes"
            f" on from the last checkpoint.\n{worker_errors() or str(error).splitlines()[0]}"
        ) from None
    finally:
        if distributed.is_initialized():
            distributed.destroy_process_group()
