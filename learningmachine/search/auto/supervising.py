"""Start a search: check its config, and give it a worker process for its candidates."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from learningmachine.config.config import Config
from learningmachine.dataset.dataset import check_before_reading
from learningmachine.errors import UserError, located
from learningmachine.fitters.callbacks import Callback
from learningmachine.model.plan import plan_of
from learningmachine.runs.training import Start, torchrun_rank
from learningmachine.search.auto import trials
from learningmachine.search.auto.clock import Clock
from learningmachine.search.auto.search import PortfolioSearch
from learningmachine.storage.run_folder import RunFolder
from learningmachine.worker import Worker


def search(
    config: Config, start: Start, began: float, devices: int, callbacks: Sequence[Callback] = ()
) -> dict[str, Any]:
    """Return what `metrics.json` holds. The time counts from `began`, by `time.monotonic`."""
    assert config.auto
    with located(config.where("auto")):
        _refuse_misfits(config, start, devices, callbacks)
    check_before_reading(plan_of(config))
    RunFolder(config.output, start.log).check(config)
    with Worker(partial(trials.initialize, config.plugins)) as worker:
        return PortfolioSearch(config, start, Clock(began, config.auto.seconds), worker).run()


def _refuse_misfits(config: Config, start: Start, devices: int, calls: Sequence[Callback]) -> None:
    if devices != 1 or torchrun_rank() is not None:
        raise UserError("a search runs on one device. Leave --devices or torchrun out.")
    if isinstance(start.resume, str):
        raise UserError("a search has no checkpoints. Pass --resume without a name.")
    if calls:
        raise UserError("a search trains in another process. Name callbacks under `training`.")
    if config.retrieves:
        raise UserError("a search has no models for retrieval. Use `template: pretrained`.")
    if config.data.fold:
        raise UserError("a search cannot be cross-validated. Do that with its best.yaml.")
    if not (config.data.valid or config.data.hold_out):
        raise UserError(
            "a search needs rows to validate on. Add `valid`, or let it `hold_out` some."
        )
