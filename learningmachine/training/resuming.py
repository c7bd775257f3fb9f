"""Go on from a checkpoint, or refuse to."""

import functools
import json
import logging
import operator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from learningmachine.config.config import Config, as_plain
from learningmachine.config.continuing import continued
from learningmachine.config.description import read_description
from learningmachine.data.arrays.ragged import Arrays
from learningmachine.data.views.subwords import Subwords
from learningmachine.errors import UserError, located, quoted
from learningmachine.network.network import Network
from learningmachine.network.predictor import load_weights
from learningmachine.pipeline.codec import Codec
from learningmachine.storage import model_folder
from learningmachine.storage.checkpoints import Checkpoint
from learningmachine.training.devices.team import Team
from learningmachine.training.preparation import TEACHER, TRAIN, UNLABELLED, VALID, Key
from learningmachine.training.state_file import load_state
from learningmachine.training.trainer import Trainer

log = logging.getLogger(__name__)

_FILES = ("train", "valid", "test", "predict", "unlabelled", "monitor", "cache")


def as_it_began(config: Config, checkpoint: Checkpoint | None, team: Team) -> Config:
    """A resumed run keeps its defaults, also where this version has others."""

    def read() -> tuple[Config, dict[str, str]] | None:
        if not checkpoint:
            return None
        return model_folder.load_config_of(checkpoint.path), checkpoint.notes()["given"]

    return continued(config, *found) if (found := team.from_leader(read)) else config


def keep_tokenizers(codec: Codec, checkpoint: Checkpoint | None, team: Team) -> None:
    """A resumed run cuts text as it did, also where a new run of its pretrained model would not."""

    def read() -> tuple[dict[str, Subwords], dict[str, Any]]:
        if not checkpoint:
            return {}, {}
        stored = model_folder.load_codec(checkpoint.path)
        views = {name: view for name, view in stored.views.items() if isinstance(view, Subwords)}
        return views, {name: p.pretrained for name, p in stored.problems.items() if p.pretrained}

    views, descriptions = team.from_leader(read)
    codec.earlier_views |= views
    for name, problem in codec.problems.items():
        if name in descriptions:
            problem.write_pieces_of(descriptions[name])


def settled_by_config(config: Config, digests: dict[Key, str]) -> dict[str, Any]:
    """What a resumed run must share with its checkpoint, by the key that sets it."""
    data, training = config.data, config.training
    contents = {key[0]: digests.get(key) for key in (TRAIN, VALID, UNLABELLED)}
    same = ("seed", "batches_per_epoch", "best_metric", "best_direction")
    return {
        "data": as_plain(replace(data, **dict.fromkeys(_FILES))) | contents,  # type: ignore[arg-type]
        "inputs": as_plain(config.inputs),
        "targets": {
            name: {key: value for key, value in keys.items() if key != "metrics"}
            for name, keys in as_plain(config.targets).items()
        },
        "architecture": as_plain(config.architecture),
        "training": {key: getattr(training, key) for key in same}
        | {"teacher": digests.get(TEACHER)},
    }


def with_parts(settled: dict[str, Any], codec: Codec, trainer: Trainer) -> dict[str, Any]:
    """Add what is known only once the loop is built."""
    training = {
        "batch_size": trainer.batches.step_size,
        "optimizer": trainer.learner.updater.layout,
        "average_decay": bool(trainer.settings.average_decay),
    }
    return settled | {
        "targets": as_plain(codec.targets),
        "training": settled["training"] | training,
    }


def refuse_changes(checkpoint: Checkpoint, settled: dict[str, Any], config: Config) -> None:
    """Stop at the first setting that differs from the checkpoint's."""
    if not (
        change := _first_change(checkpoint.notes()["settled"], json.loads(json.dumps(settled)))
    ):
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
        f" new run from these weights with `training.init_from: {checkpoint.path}`"
        " and another --output."
    )


def _first_change(old: Any, new: Any, depth: int = 3) -> tuple[tuple[Any, ...], Any] | None:
    """Down to the options of a layer, a key that only one side has is that of another version."""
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


@dataclass(frozen=True)
class Snapshot:
    """A model's weights, and the thresholds that were chosen with them."""

    weights: Arrays
    targets: dict[str, Any]

    @staticmethod
    def read(folder: Path) -> "Snapshot":
        """That of a model folder."""
        return Snapshot(model_folder.load_weights(folder), read_description(folder)["targets"])

    def apply(self, codec: Codec, network: Network) -> None:
        """Put it into a model of the same data and architecture."""
        load_weights(network, self.weights)
        for name, problem in codec.problems.items():
            problem.state = self.targets[name]


def resume(checkpoint: Checkpoint | None, codec: Codec, trainer: Trainer) -> bool:
    """Put every process back to the leader's checkpoint, if it has one."""

    def read() -> tuple[Snapshot, dict[str, Any]] | None:
        if not checkpoint:
            return None
        stored = model_folder.load_codec(checkpoint.path)
        if model_folder.vocabularies_of(stored) != model_folder.vocabularies_of(codec):
            raise UserError(
                f"{checkpoint.path}: the data now gives other vocabularies, so the run cannot be"
                " resumed. Put back the file of vectors and the init_from model that it began with."
            )
        _warn_of_changes(stored.config, codec.config)
        if checkpoint.best_model.exists():
            Snapshot.read(checkpoint.best_model)  # before it takes the place of a sound one
        return Snapshot.read(checkpoint.path), load_state(checkpoint.state_file)

    if not (found := trainer.team.from_leader(read)):
        return False
    with located(codec.config.where("architecture")):
        found[0].apply(codec, trainer.learner.network)
    trainer.load_state_dict(found[1])
    return True


def _warn_of_changes(before: Config, config: Config) -> None:
    """They may be meant, or come from a `--set` that was not repeated."""
    old, new = before.as_json()["training"], config.as_json()["training"]
    for key in new:
        if change := _first_change(old[key], new[key], depth=1):
            now = functools.reduce(operator.getitem, change[0], new[key])
            name = ".".join(map(str, ("training", key, *change[0])))
            log.warning("%s was %s, and is now %s.", name, quoted(change[1]), quoted(now))
