"""What a resumed run keeps from its checkpoint, and which changes it refuses."""

import functools
import hashlib
import json
import logging
import operator
from dataclasses import replace
from pathlib import Path
from typing import Any

from learningmachine.config.blends import as_blend_item
from learningmachine.config.config import Config, Partner, as_plain
from learningmachine.config.document import document_from
from learningmachine.config.loader import variant_of
from learningmachine.config.sections import LayerEntry
from learningmachine.config.templates import CONFLICTING_KEYS
from learningmachine.dataset.builder import TRAIN, UNLABELLED, VALID, Key
from learningmachine.dataset.setup import CANDIDATES, EXCLUDE, TEACHER
from learningmachine.errors import UserError, argument, quoted
from learningmachine.fitters.gradient.trainer import Trainer
from learningmachine.runs.checkpoints import Checkpoint

_NETWORK = "network"
_NETWORK_KEYS = ("inputs", "targets", "architecture", "template", "changes")
_AFFECTS = dict(CONFLICTING_KEYS, max_steps="epochs", max_seconds="epochs", optimizer="groups")
_DATA_DEFAULTS = {"group_by", "keep_seen", "empty_lists"}
_PATHS = {"init_from", "teacher"}
log = logging.getLogger(__name__)

_FILES = ("train", "valid", "test", "predict", "unlabelled", "monitor", "cache")


def fingerprints(config: Config) -> dict[str, str]:
    """Return a hash of the network as the user wrote it, and one for each `training` key."""
    parts = config.given["training"] | {_NETWORK: list(map(config.given.get, _NETWORK_KEYS))}
    return {
        key: hashlib.sha256(json.dumps(part, sort_keys=True).encode()).hexdigest()[:16]
        for key, part in parts.items()
    }


def default_blend(config: Config) -> list[dict[str, Any]]:
    """Return the further members that a config's blend has by default, spelt out."""
    partners = () if "blend" in config.given else config.partners
    return [{"template": partner.config.template} | as_blend_item(*partner) for partner in partners]


def _partner(config: Config, member: dict[str, Any]) -> Partner:
    keys = {key: value for key, value in member.items() if key != "template"}
    variant = variant_of(config, document_from(keys, "the checkpoint"))
    return Partner(replace(variant, template=member["template"]), member["weight"])


def merge_configs(
    config: Config, stored: Config, earlier: dict[str, str], blend: list[Any]
) -> Config:
    """Return the config to resume with: the `stored` one, but for what the user has changed."""
    now = fingerprints(config)
    changed = {key for key in now.keys() | earlier.keys() if now.get(key) != earlier.get(key)}
    unwritten = _DATA_DEFAULTS - config.given["data"].keys()
    data = replace(config.data, **{key: getattr(stored.data, key) for key in unwritten})
    config = replace(config, data=data)
    if _NETWORK in changed:
        return config
    if "blend" not in config.given:
        config = replace(config, partners=tuple(_partner(config, member) for member in blend))
    changed |= {_AFFECTS[key] for key in changed if key in _AFFECTS} | _PATHS
    kept = {key: value for key, value in vars(stored.training).items() if key not in changed}
    return replace(
        config,
        inputs=stored.inputs,
        targets=stored.targets,
        architecture=[
            _with_paths(entry, config.architecture[number:])
            for number, entry in enumerate(stored.architecture)
        ],
        training=replace(config.training, **kept),
    )


def _with_paths(entry: LayerEntry, today: list[LayerEntry]) -> LayerEntry:
    """Give a stored layer's file names their paths, from the nearest of today's layers."""
    paths: dict[str, Any] = {
        key: path
        for other in reversed(today)
        for key, path in other.options.items()
        if isinstance(path, Path) and path.name == entry.options.get(key)
    }
    return replace(entry, options=entry.options | paths)


def settled_by_config(config: Config, digests: dict[Key, str]) -> dict[str, Any]:
    """Return what a resumed run must share with its checkpoint, by the key that sets it."""
    data, training = config.data, config.training
    contents = {key[0]: digests.get(key) for key in (TRAIN, VALID, UNLABELLED, CANDIDATES, EXCLUDE)}
    same = ("seed", "sample", "batches_per_epoch", "best_metric", "best_direction")
    return {
        "data": as_plain(replace(data, **dict.fromkeys(_FILES))) | contents,  # type: ignore[arg-type]
        "inputs": as_plain(config.inputs),
        "targets": {
            name: {key: value for key, value in cfg.items() if key != "metrics"}
            for name, cfg in as_plain(config.targets).items()
        },
        "architecture": as_plain(config.architecture),
        "training": {key: getattr(training, key) for key in same}
        | {"teacher": digests.get(TEACHER)},
    }


def add_trainer_settings(settled: dict[str, Any], trainer: Trainer) -> dict[str, Any]:
    """Add the settings that are known only once the trainer is built."""
    groups = trainer.groups.values()
    training = {
        "batch_size": trainer.batches.step_size,
        "optimizer": [[type(group.optimizer).__name__, group.names] for group in groups],
        "average_decay": bool(trainer.cfg.average_decay),
    }
    return settled | {
        "targets": as_plain(trainer.dataset.processor.targets),
        "training": settled["training"] | training,
    }


def refuse_changes(checkpoint: Checkpoint, settled: dict[str, Any], config: Config) -> None:
    """Raise an error for the first setting that differs from the checkpoint's."""
    change = _first_change(checkpoint.notes()["settled"], json.loads(json.dumps(settled)))
    if not change:
        return
    path, before = change
    if path in (("data", "train"), ("data", "valid"), ("data", "unlabelled")):
        what = "these rows are not those that the checkpoint was trained with"
    elif path[:2] == ("training", "optimizer"):
        path, what = path[:2], "the checkpoint has the state of other optimizers or groups"
    elif isinstance(before, dict | list) or path[-1] in ("average_decay", "teacher"):
        what = "this has changed since the checkpoint"
    else:
        what = f"this was {quoted(before)} at the checkpoint"
    raise UserError(
        f"{config.where(*path)}: {what}, so the run cannot be resumed. Change it back, or start a"
        f" new run from these weights with `training.init_from: {checkpoint.path}` and another"
        f" {argument('output')}."
    )


def _first_change(old: Any, new: Any, depth: int = 3) -> tuple[tuple[Any, ...], Any] | None:
    """Return the path and the old value of the first difference, or None.

    Down to `depth`, a key that only one side has is ignored: it is from another version.
    """
    if depth and isinstance(old, dict) and isinstance(new, dict) and old.keys() & new.keys():
        pairs = [(key, old[key], new[key]) for key in new if key in old]
    elif depth and isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        pairs = list(zip(range(len(old)), old, new, strict=True))
    else:
        return None if old == new else ((), old)
    for key, before, now in pairs:
        if change := _first_change(before, now, depth - 1):
            return (key, *change[0]), change[1]
    return None


def warn_of_changes(before: Config, config: Config) -> None:
    """Warn of changed `training` keys, which may come from a `--set` that was not repeated."""
    old, new = before.as_json()["training"], config.as_json()["training"]
    for key in new:
        if change := _first_change(old[key], new[key], depth=1):
            now = functools.reduce(operator.getitem, change[0], new[key])
            name = ".".join(map(str, ("training", key, *change[0])))
            log.warning("%s was %s, and is now %s.", name, quoted(change[1]), quoted(now))
