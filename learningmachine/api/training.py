"""`train` and `tune`: fit models, and store them."""

import logging
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from learningmachine.config.config import Config
from learningmachine.config.loader import (
    data_keys_from_overrides,
    load_config,
    with_default_network,
)
from learningmachine.config.writer import config_text
from learningmachine.console import log_held_back
from learningmachine.errors import UserError, argument
from learningmachine.events import Listener, ignore
from learningmachine.fitters.callbacks import Callback
from learningmachine.fitters.gradient.distributed import torchrun_rank
from learningmachine.permissions import as_private_as
from learningmachine.runs import training
from learningmachine.runs.run import Start
from learningmachine.runs.training import TrainingResult
from learningmachine.storage.manifest import Manifest
from learningmachine.storage.row_sources import sources_of_training
from learningmachine.storage.run_folder import LEADERBOARD, LOG

log = logging.getLogger(__name__)

_CONFIG = "config.yaml"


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
) -> TrainingResult:
    """Train a config's model into its run folder, or search for a model if the config has `auto`.

    Args:
        config: What to train.
        force: Replace an earlier run.
        resume: Go on from the latest checkpoint, or from the one with this name or path.
        devices: Train on so many GPUs, or processes on a CPU.
        folds: Cross-validate with so many runs, and return their scores as the metrics.
        callbacks: Objects to call as training goes, after those of the config.
        events: A listener for the progress.
        log_file: Where to copy the log, from the run's folder.
        began: When the time of `auto` began, by `time.monotonic`. By default, now.
    """
    start = Start(force, resume, log_file)
    if config.auto and folds is not None:
        raise UserError(
            f"{argument('folds')} and `auto` do not go together. Cross-validate its best.yaml."
        )
    if config.auto and callbacks:
        raise UserError(
            f"{config.where('auto')}: a search trains in another process. Name callbacks under"
            " `training`."
        )
    if folds is not None and callbacks:
        raise UserError("each fold needs callbacks of its own. Name them under `training`.")
    if callbacks or devices != 1 or torchrun_rank() is not None or _has_checkpoint(config, resume):
        config = with_default_network(config)
    with as_private_as(sources_of_training(config)):
        if config.llm:
            from learningmachine.teaching.preparation import ask_llm

            if folds is not None:
                raise UserError(
                    f"{argument('folds')} would score the model on the LLM's labels. Leave it out,"
                    " and name people's rows in `data.test`."
                )
            if not (_has_checkpoint(config, resume) or (config.output / LEADERBOARD).exists()):
                start = replace(start, resume=False)  # it was the asking that broke off
            asked_at = time.monotonic()
            config = ask_llm(config, start, devices, events)
            began = began and began + time.monotonic() - asked_at
        if config.auto:
            from learningmachine.search.auto.search import search  # a plain run need not load this

            return TrainingResult(
                search(config, start, began or time.monotonic(), devices, events), None
            )
        if folds is not None:
            from learningmachine.search.cross_validation import train_folds

            return TrainingResult(train_folds(config, folds, start, devices, events), None)
        return training.train(config, start, devices, callbacks, events)


def _has_checkpoint(config: Config, resume: bool | str) -> bool:
    """Return whether there is a checkpoint to resume: of the run, its replacement or a fold."""
    return isinstance(resume, str) or (resume and any(config.output.rglob("checkpoints/step-*")))


def train_on_table(
    data: Sequence[Path],
    targets: Sequence[str],
    *,
    problem: str | None = None,
    overrides: Sequence[str] = (),
    output: Path | None = None,
    **options: Any,
) -> tuple[Path, TrainingResult]:
    """Train on tables as `init` proposes for the first, and return the run folder and the result.

    The folder also gets that config. `options` are those of `train`.
    """
    from learningmachine.inspection.proposal import propose

    reading = data_keys_from_overrides([keys for keys in overrides if keys.startswith("data.")])
    with log_held_back():  # training reads the file again, and says the same
        keys, comments = propose(data[0], targets, problem, reading)
    if len(data) > 1:
        keys["data"]["train"] = list(data)
    log.info("%s", config_text(keys, None, comments))
    keys["output"] = Path("runs", data[0].name.partition(".")[0] or "model")
    config = load_config(keys, overrides)
    config = replace(config, output=output or config.output)
    manifest = Manifest(config.output)
    manifest.refuse_others([_CONFIG])
    outcome = train(config, **options)
    if not torchrun_rank():  # of the processes of torchrun, only the first writes
        if overrides:  # the comments may no longer be true
            keys, comments = config.document.value, {}
        text = config_text(keys | {"output": config.output}, config.output / _CONFIG, comments)
        with as_private_as(sources_of_training(config)):
            manifest.write_text(_CONFIG, text)
    return config.output, outcome


def tune(
    conf: Path, overrides: Sequence[str] = (), *, force: bool = False, events: Listener = ignore
) -> dict[str, Any]:
    """Search for the best settings of a config's file, and return what was found."""
    from learningmachine.search.tuning import Search

    return Search(conf, overrides, force=force, events=events).run()
