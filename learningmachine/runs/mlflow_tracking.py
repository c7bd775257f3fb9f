"""A finished run, as MLflow keeps it."""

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
from learningmachine.errors import first_line, import_extra
from learningmachine.storage.run_folder import RunFolder

log = logging.getLogger(__name__)

_TAG = "learningmachine.version"
_CURVES = ("train", "valid", "monitor", "lr")
_LONGEST_KEY, _LONGEST_VALUE = 250, 6000


def track(config: Config, stored: Config, metrics: dict[str, Any], folder: RunFolder) -> None:
    """Log to the program's open run, which holds one training, or else to a new one.

    `stored` is the config of the model.
    """
    mlflow = import_extra("mlflow", "mlflow", "This")
    settings = {
        key: (own if isinstance(own, str) else json.dumps(own))[:_LONGEST_VALUE]
        for key, own in _leaves(stored.as_json() | {"template": stored.template})
        if own not in (None, [])
    }
    points = [
        (key, own, line["step"])
        for line in folder.history()
        for key, own in _leaves({name: line[name] for name in _CURVES if name in line})
    ]
    final = {"final": {key: metrics[key] for key in ("valid", "test", "monitor") if key in metrics}}
    points += [(key, own, 0) for key, own in _leaves(final)]
    now = int(1000 * time.time())
    log.info("Logging to MLflow. If its server is down, it tries again for some minutes.")
    try:
        active = mlflow.active_run()
        joins = active and _TAG not in mlflow.get_run(active.info.run_id).data.tags
        with (
            nullcontext(active)
            if joins
            else mlflow.start_run(run_name=folder.path.name, nested=bool(active))
        ) as run:
            mlflow.set_tag(_TAG, __version__)
            mlflow.log_params(settings)
            scores = [
                mlflow.entities.Metric(key, own, now, step)
                for key, own, step in points
                if isinstance(own, int | float) and math.isfinite(own)
            ]
            mlflow.MlflowClient().log_batch(run.info.run_id, metrics=scores)
            mlflow.log_artifacts(str(folder.model), "model")
            if config.training.report:
                mlflow.log_artifact(str(folder.report))
        log.info("MLflow has it as the run %s.", run.info.run_id)
    except Exception as error:  # each store has errors of its own, and none may cost the model
        log.warning(
            "MLflow did not take the run, which is whole in %s. Check its store and settings. (%s)",
            *(folder.path, first_line(error)),
        )


def _leaves(value: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[str, Any]]:
    """Each value under its dotted keys, in the characters that MLflow allows. Layers go by id."""
    if isinstance(value, list) and value and all(isinstance(own, dict) for own in value):
        value = {own.get("id", number): own for number, own in enumerate(value)}
    if not isinstance(value, dict):
        yield ".".join(path)[:_LONGEST_KEY], value
        return
    for key, own in value.items():
        name = str(key).replace("@", "_at_")
        name = re.sub(r"[^\w .-]", lambda odd: f"_{ord(odd[0]):x}_", name)
        yield from _leaves(own, (*path, name))
