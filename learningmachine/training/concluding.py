"""The end of a run or of a search: the last scores, the report and the warnings."""

import logging
from collections.abc import Iterable, Mapping
from dataclasses import replace

from learningmachine.config.config import Config
from learningmachine.data.tables.table import Table
from learningmachine.pipeline.scores import Predictions, calibrated, describe_scores, score
from learningmachine.problems.capabilities import Calibrated
from learningmachine.reports.evidence import evidence_of
from learningmachine.reports.page import report_page
from learningmachine.reports.verdict import Verdict
from learningmachine.storage.run_folder import REPORT, RunFolder
from learningmachine.training.fit import Fit

log = logging.getLogger(__name__)

_NAMING_A_MODEL = {"template", "architecture", "blend"}


def monitored(fit: Fit, sets: Mapping[str, Iterable[Table]]) -> Fit:
    """The fit, with its scores on the further data sets."""
    model = fit.model
    scores = {
        name: score(model.predictions_on(tables), model.calibration, keep_nan=False)
        for name, tables in sets.items()
    }
    return fit._replace(metrics=fit.metrics | ({"monitor": scores} if scores else {}))


def tested(fit: Fit, test: Predictions | None) -> tuple[Fit, Predictions]:
    """The fit with its final scores, and the predictions behind the fairest of them."""
    if not test:
        return fit, fit.valid
    scores = score(test, fit.model.calibration, keep_nan="loss" in fit.metrics["valid"])
    log.info("Test: %s", describe_scores(scores))
    return fit._replace(metrics=fit.metrics | {"test": scores}), test


def conclude(fit: Fit, scored: Predictions, config: Config, folder: RunFolder) -> None:
    """Write the scores and the report, and end by saying what speaks against the model."""
    model, metrics = fit.model, fit.metrics
    folder.write_metrics(metrics)
    scored = replace(scored, processor=calibrated(scored.processor, model.calibration))
    verdicts = {target: Verdict(scored, target) for target in model.problems}
    on_train = metrics.get("validated_on") == "train"
    rows = "test" if "test" in metrics else "training" if on_train else "validation"
    warnings = [warning for verdict in verdicts.values() for warning in verdict.warnings(rows)]
    if not metrics["valid"]:
        unscored = "there is no score, and " * ("test" not in metrics)
        warnings.append(
            f"No labelled row validates it, so {unscored}its confidences are not calibrated. Label"
            " some rows, and name them in `data.train` or `data.valid`."
        )
    if metrics.get("refit"):
        log.info("The linear weights were then refit with the held-out rows, and validated before.")
    is_network = model.config.takes_steps and not model.members[1:]
    of_epoch = f" of epoch {metrics['best_epoch']}" if is_network else ""
    log.info("The model%s is in %s", of_epoch, folder.model)
    if config.training.report:
        first, *others = fit.outlines
        evidence = {
            "network": first,
            "targets": evidence_of(scored, verdicts),
            "warnings": warnings,
        }
        folder.write_evidence(evidence | ({"other_networks": others} if others else {}))
        folder.manifest.write_text(REPORT, report_page([folder.path]))
        log.info("Its report is %s", folder.report)
    is_default = not (config.auto or config.data.fold or config.given.keys() & _NAMING_A_MODEL)
    if is_default and config.retrieves:
        log.info("`template: pretrained` would also match by meaning, with an encoder.")
    elif is_default:
        log.info(
            "`train --auto 300` would try pretrained encoders, other networks and their blends for"
            " 300 seconds, and keep the best."
        )
    if on_train and any(isinstance(own, Calibrated) for own in model.problems.values()):
        log.warning("No rows were held out, so confidences and thresholds are not calibrated.")
    for warning in warnings:
        log.warning("%s", warning)
