"""Keep the template and defaults that a run began with, whatever they have become since."""

import dataclasses
import hashlib
import json
from pathlib import Path
from typing import Any

from learningmachine.config.config import Config
from learningmachine.config.sections import LayerEntry
from learningmachine.config.templates import RIVALS

_NETWORK = "network"
_OF_THE_NETWORK = ("inputs", "targets", "architecture", "template", "changes")
_SWAYED = RIVALS | {"max_steps": "epochs", "max_seconds": "epochs", "optimizer": "groups"}
_PATHS = {"init_from", "teacher"}


def fingerprints(config: Config) -> dict[str, str]:
    """A hash of what the user wrote of the network, and one for each key under `training`."""
    parts = config.given["training"] | {_NETWORK: list(map(config.given.get, _OF_THE_NETWORK))}
    return {
        key: hashlib.sha256(json.dumps(part, sort_keys=True).encode()).hexdigest()[:16]
        for key, part in parts.items()
    }


def continued(config: Config, stored: Config, earlier: dict[str, str]) -> Config:
    """Take from the `stored` config whatever the user has not changed since its fingerprints."""
    now = fingerprints(config)
    changed = {key for key in now.keys() | earlier.keys() if now.get(key) != earlier.get(key)}
    if _NETWORK in changed:
        return config
    changed |= {_SWAYED[key] for key in changed if key in _SWAYED} | _PATHS
    kept = {key: value for key, value in vars(stored.training).items() if key not in changed}
    return dataclasses.replace(
        config,
        inputs=stored.inputs,
        targets=stored.targets,
        architecture=[
            _with_paths(entry, config.architecture[number:])
            for number, entry in enumerate(stored.architecture)
        ],
        training=dataclasses.replace(config.training, **kept),
    )


def _with_paths(entry: LayerEntry, today: list[LayerEntry]) -> LayerEntry:
    """A stored config has only the names of its files. The nearest layer with one has its path."""
    paths: dict[str, Any] = {
        key: path
        for other in reversed(today)
        for key, path in other.options.items()
        if isinstance(path, Path) and path.name == entry.options.get(key)
    }
    return dataclasses.replace(entry, options=entry.options | paths)
