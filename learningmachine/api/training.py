"""`train` and `tune`: fit models, and store them."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from learningmachine.config.config import Config
from learningmachine.errors import UserError
from learningmachine.events import Listener, ignore
from learningmachine.fitters.callbacks import Callback
from learningmachine.runs import training
from learningmachine.runs.run import Start
from learningmachine.runs.training import Outcome
from learningmachine.storage.run_folder import LOG


def train(
    config: Config,
    *,
    force: bool = False,
    resume: bool | str = False,
    devices: int = 1,
    folds: int | None = None,
    callbacks: Sequence[Callback] = (),
    events: Listener = ignore,
    log_file: Path | None = LOG,
    began: float | None = None,
) -> Outcome:
    """Train a config's model into its run folder, or search for a model if the config has `auto`.

    Args:
        config: What to train.
        force: Replace an earlier run.
        resume: Go on from the latest checkpoint, or from the one with this name or path.
        devices: Train on so many GPUs, or processes on a CPU.
        folds: Cross-validate with so many runs, and return their scores as the metrics.
        callbacks: Objects to call as training goes, after those of the config.
        events: It is told of the progress.
        log_file: Where to copy the log, from the run's folder.
        began: When the time of `auto` began, by `time.monotonic`. By default, now.
    """
    start = Start(force, resume, log_file)
    if config.auto:
        from learningmachine.search.auto.search import search  # a plain run need not load this

        if folds is not None:
            raise UserError("--folds and `auto` do not go together. Cross-validate its best.yaml.")
        if callbacks:
            raise UserError(
                f"{config.where('auto')}: a search trains in another process. Name callbacks under"
                " `training`."
            )
        return Outcome(search(config, start, began or time.monotonic(), devices, events), None)
    if folds is not None:
        from learningmachine.search.cross_validation import train_folds

        return Outcome(train_folds(config, folds, start, devices, events), None)
    return training.train(config, start, devices, callbacks, events)


def tune(
    conf: Path, overrides: Sequence[str] = (), *, force: bool = False, events: Listener = ignore
) -> dict[str, Any]:
    """Search for the best settings of a config's file, and return what was found."""
    from learningmachine.search.tuning import Search

    return Search(conf, overrides, force=force, events=events).run()
