"""Cross-validation: fit a model once for each fold of the training rows, without that fold."""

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
from learningmachine.model.plan import plan_of
from learningmachine.model.scores import Scores
from learningmachine.runs.run import Run, Start
from learningmachine.runs.training import train
from learningmachine.storage.manifest import Manifest
from learningmachine.storage.run_folder import FOLDS, fold_folder

log = logging.getLogger(__name__)

Result = TypeVar("Result")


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
    manifest.refuse_others([FOLDS])

    def train_fold(fold: Config) -> Scores:
        resume = bool(start.resume and Run(fold, start).checkpoints.all())
        metrics = train(fold, replace(start, resume=resume), devices, events=events).metrics
        if "test" not in metrics:
            raise UserError("the `init_from` model has learnt all its rows. Add new rows.")
        manifest.remove(FOLDS)  # it was about the folds that are being replaced
        return dict(metrics["test"])

    scores = cross_validate(config, count, train_fold, events)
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
