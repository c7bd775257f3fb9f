"""Cross-validation."""

import logging
from dataclasses import replace
from typing import Any

import numpy as np

from learningmachine.config.config import Config
from learningmachine.dataset.dataset import check_before_reading
from learningmachine.dataset.findings import with_data_findings
from learningmachine.errors import UserError, located
from learningmachine.files import to_json
from learningmachine.model.plan import plan_of
from learningmachine.runs import training as run
from learningmachine.storage.manifest import Manifest
from learningmachine.storage.run_folder import FOLDS, RunFolder, fold_folder

log = logging.getLogger(__name__)


def cross_validate(config: Config, count: int, start: run.Start, devices: int) -> dict[str, Any]:
    """Score each part of train by a run on the others. No score picks a model, so none flatters."""
    if count < 2:
        raise UserError(f"--folds must be 2 or more, but is {count}.")
    if isinstance(start.resume, str):
        raise UserError("each fold has checkpoints of its own. Pass --resume without a name.")
    scores, manifest = [], Manifest(config.output)
    manifest.refuse_others([FOLDS])
    check_before_reading(plan_of(config))
    config = with_data_findings(config)
    for number in range(1, count + 1):
        log.info("Fold %d of %d", number, count)
        folder = RunFolder(fold_folder(config.output, number))
        own = replace(config, data=replace(config.data, fold=(number, count)), output=folder.path)
        resume = bool(start.resume and folder.checkpoints.all())
        with located(f"Fold {number} of {count}"):
            metrics = run.train(own, replace(start, resume=resume), devices).metrics
            if "test" not in metrics:
                raise UserError("the `init_from` model has learnt all its rows. Add new rows.")
        scores.append(metrics["test"])
        manifest.remove(FOLDS)  # it was about the folds replaced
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
