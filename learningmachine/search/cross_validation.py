"""Cross-validation: fit a model once for each fold of the training rows, without that fold."""

import json
import logging
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from learningmachine import limits
from learningmachine.config.config import Config
from learningmachine.dataset.findings import with_data_findings
from learningmachine.dataset.setup import check_before_reading
from learningmachine.errors import UserError, argument, located
from learningmachine.events import FoldStarted, Listener, ignore
from learningmachine.files import to_json
from learningmachine.fitters.gradient.distributed import torchrun_rank
from learningmachine.model.plan import plan_of
from learningmachine.model.scores import Scores
from learningmachine.runs.checkpoints import Checkpoints
from learningmachine.runs.run import RunWriter, Start
from learningmachine.runs.training import train
from learningmachine.storage.manifest import Manifest
from learningmachine.storage.run_folder import FOLDS, METRICS, fold_folder

log = logging.getLogger(__name__)

Result = TypeVar("Result")

_PENDING = "folds.pending"


def check_folds(count: int) -> None:
    """Refuse a number of folds that is too small or too large."""
    if not 2 <= count <= limits.FOLDS:
        raise UserError(f"{argument('folds')} must be 2 to {limits.FOLDS}, but is {count}.")


def cross_validate(
    config: Config, count: int, fit_fold: Callable[[Config], Result], events: Listener = ignore
) -> list[Result]:
    """Call `fit_fold` for each fold, with a config that tests on it, and return the results."""
    check_folds(count)
    check_before_reading(plan_of(config))
    config, results = with_data_findings(config), []
    for number in range(1, count + 1):
        log.info("Fold %d of %d", number, count)
        events(FoldStarted(number, count))
        data = replace(config.data, fold=(number, count))
        fold = replace(config, data=data, output=fold_folder(config.output, number))
        with located(f"Fold {number} of {count}"):
            results.append(fit_fold(fold))
    return results


def train_folds(
    config: Config, count: int, start: Start, devices: int, events: Listener = ignore
) -> dict[str, Any]:
    """Store a run for each fold, and return the folds' test scores with their mean and spread."""
    if isinstance(start.resume, str):
        raise UserError(
            f"each fold has checkpoints of its own. Pass {argument('resume')} without a name."
        )
    manifest = Manifest(config.output)
    manifest.refuse_others([FOLDS, _PENDING])
    # The folds that are not yet done. Their folders may still hold those of an earlier run.
    pending = set(range(1, count + 1)) if start.force else set[int]()
    if start.resume and manifest.owns(_PENDING):
        pending = set(json.loads((config.output / _PENDING).read_bytes()))

    def train_fold(fold: Config) -> Scores:
        assert fold.data.fold
        if pending and config.output.exists() and not torchrun_rank():
            manifest.write_text(_PENDING, to_json(sorted(pending)))
        is_outdated = fold.data.fold[0] in pending
        metrics = _train_or_resume(fold, start, devices, events, is_outdated=is_outdated)
        if "test" not in metrics:
            raise UserError("the teacher or `init_from` model has learnt all its rows. Add others.")
        manifest.remove(FOLDS)  # it was about the folds that are being replaced
        pending.discard(fold.data.fold[0])
        return dict(metrics["test"])

    scores = cross_validate(config, count, train_fold, events)
    manifest.remove(_PENDING)
    if fold_folder(config.output, count + 1).exists():
        log.warning("The folders from fold-%d on are of an earlier run.", count + 1)
    by_name = {name: np.array([fold[name] for fold in scores]) for name in scores[0]}
    summary = {
        "mean": {name: float(values.mean()) for name, values in by_name.items()},
        "std": {name: float(values.std(ddof=1)) for name, values in by_name.items()},
        "folds": scores,
    }
    manifest.write_text(FOLDS, to_json(summary, indent=2) + "\n")
    return summary


def _train_or_resume(
    fold: Config, start: Start, devices: int, events: Listener, *, is_outdated: bool
) -> dict[str, Any]:
    """Return a fold's metrics. When resuming, a fold with no checkpoint is kept or begun anew."""
    run = RunWriter(fold, start)
    checkpoints = Checkpoints(run.replacement / "checkpoints") if is_outdated else run.checkpoints
    if start.resume and not checkpoints.all():
        metrics = run.results()["metrics"] if run.manifest.owns(METRICS) else {}
        if "test" in metrics and not is_outdated:
            return dict(metrics)
        start = replace(start, resume=False, force=True)
    return train(fold, start, devices, events=events).metrics
