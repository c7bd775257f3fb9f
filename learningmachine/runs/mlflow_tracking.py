"""Log a finished run to MLflow."""

import json
import logging
import math
import re
import time
from collections.abc import Iterator
from contextlib import nullcontext
from typing import Any

from learningmachine import __version__
from learningmachine.config.config import Config
from learningmachine.deployment.mlflow_model import write_mlflow_model
from learningmachine.errors import first_line, import_extra
from learningmachine.files import scratch_folder
from learningmachine.storage.model_folder import load_model
from learningmachine.storage.run_folder import RunFolder

log = logging.getLogger(__name__)

_TAG = "learningmachine.version"
_CURVES = ("train", "valid", "monitor", "lr")
_FINAL_SCORES = ("valid", "agreement", "llm", "test", "monitor")
_LONGEST_KEY, _LONGEST_VALUE = 250, 6000


def track(config: Config, stored: Config, metrics: dict[str, Any], folder: RunFolder) -> None:
    """Log a run's settings, scores and model to MLflow's open run, or else to a new one.

    `stored` is the config of the model.
    """
    mlflow = import_extra("mlflow", "mlflow", "This")
    settings = {
        key: (value if isinstance(value, str) else json.dumps(value))[:_LONGEST_VALUE]
        for key, value in _flatten(stored.as_json() | {"template": stored.template})
        if value not in (None, [])
    }
    points = [
        (key, value, line["step"])
        for line in folder.history()
        for key, value in _flatten({name: line[name] for name in _CURVES if name in line})
    ]
    if "agreement" in metrics:
        points = [(re.sub("^valid", "agreement", key), value, step) for key, value, step in points]
    final = {"final": {key: metrics[key] for key in _FINAL_SCORES if key in metrics}}
    points += [(key, value, 0) for key, value in _flatten(final)]
    now = int(1000 * time.time())
    log.info("Logging to MLflow. If its server is down, it tries again for some minutes.")
    try:
        active = mlflow.active_run()
        joins = active and _TAG not in mlflow.get_run(active.info.run_id).data.tags
        options = {"run_name": folder.path.name, "nested": bool(active)}
        with nullcontext(active) if joins else mlflow.start_run(**options) as run:
            mlflow.set_tag(_TAG, __version__)
            mlflow.log_params(settings)
            scores = [
                mlflow.entities.Metric(key, value, now, step)
                for key, value, step in points
                if isinstance(value, int | float) and math.isfinite(value)
            ]
            mlflow.MlflowClient().log_batch(run.info.run_id, metrics=scores)
            with scratch_folder() as scratch:
                # The winner of a search is not in memory.
                write_mlflow_model(load_model(folder.model), folder.model, scratch, config.plugins)
                mlflow.log_artifacts(str(scratch), "model")
            if config.training.report:
                mlflow.log_artifact(str(folder.report))
        log.info("MLflow has it as the run %s.", run.info.run_id)
    except Exception as error:  # each store has errors of its own, and none may cost the model
        log.warning(
            "MLflow did not take the run, which is whole in %s. Check its store and settings. (%s)",
            *(folder.path, first_line(error)),
        )


def _flatten(value: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[str, Any]]:
    """Yield each value with its dotted key, in characters that MLflow allows. Layers go by id."""
    if isinstance(value, list) and value and all(isinstance(item, dict) for item in value):
        value = {item.get("id", number): item for number, item in enumerate(value)}
    if not isinstance(value, dict):
        yield ".".join(path)[:_LONGEST_KEY], value
        return
    for key, item in value.items():
        name = str(key).replace("@", "_at_")
        name = re.sub(r"[^\w .-]", lambda match: f"_{ord(match[0]):x}_", name)
        yield from _flatten(item, (*path, name))
