"""Choose the devices, and bring the processes together."""

import os
import re
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext
from datetime import timedelta
from pathlib import Path

import torch
from torch import distributed

from learningmachine import limits
from learningmachine.config.config import Config
from learningmachine.errors import LostProcessError, UserError
from learningmachine.network.predictor import devices_of
from learningmachine.training.devices.followers import Followers, ready_sign
from learningmachine.training.devices.team import Team

_OF_THE_BACKEND = re.compile(r"gloo|nccl|(closed|reset) by peer|pair closure", re.IGNORECASE)


def launched_rank() -> int | None:
    """This process's rank, if torchrun or its like started it."""
    launched = all(name in os.environ for name in ("RANK", "WORLD_SIZE", "MASTER_ADDR"))
    return int(os.environ["RANK"]) if launched else None


def team_for(config: Config, devices: int) -> AbstractContextManager[Team]:
    """The team of this process. It starts the others, unless torchrun has."""
    if not 1 <= devices <= limits.DEVICES:
        raise UserError(f"--devices must be 1 to {limits.DEVICES}, but is {devices}.")
    together = config.training.strategy == "data_parallel"
    if (rank := launched_rank()) is not None:
        if together:
            raise UserError(
                f"{config.where('training', 'strategy')}: data_parallel runs in one process."
                " Remove this key, or start without torchrun."
            )
        device = devices_of(config, int(os.environ.get("LOCAL_RANK", 0)) + 1)[-1]
        return _joined(config, Team([device], rank, int(os.environ["WORLD_SIZE"])), None)
    if together or devices == 1:
        return nullcontext(Team(devices_of(config, devices)))
    return _leading(config, Team(devices_of(config, devices)[:1], 0, devices))


def following(config: Config, scratch: Path, rank: int, size: int) -> AbstractContextManager[Team]:
    """The team of a process that the leader started."""
    ready_sign(scratch, rank).touch()
    return _joined(config, Team([devices_of(config, size)[rank]], rank, size), scratch)


@contextmanager
def _leading(config: Config, team: Team) -> Iterator[Team]:
    threads = torch.get_num_threads()
    share = max(1, threads // team.size)
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        orders = {"config": config, "scratch": scratch, "size": team.size}
        followers = stack.enter_context(closing(Followers(scratch, team.size, share, orders)))
        stack.callback(torch.set_num_threads, threads)
        torch.set_num_threads(share)
        followers.wait_until_ready()
        yield stack.enter_context(_joined(config, team, scratch, followers.last_words))


@contextmanager
def _joined(
    config: Config, team: Team, scratch: Path | None, last_words: Callable[[], str] = str
) -> Iterator[Team]:
    """Processes meet in a `scratch` folder, or else where torchrun's variables say."""
    on_gpu = team.devices[0].type == "cuda"
    try:
        distributed.init_process_group(
            "cpu:gloo,cuda:nccl" if on_gpu else "gloo",
            init_method=f"file://{scratch}/store" if scratch else "env://",
            rank=team.rank,
            world_size=team.size,
            timeout=timedelta(seconds=config.training.wait_seconds),
        )
        yield team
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
