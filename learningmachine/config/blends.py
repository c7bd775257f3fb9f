"""The key `blend`: from its items to a whole config for each, and back."""

import copy
from typing import Any

from learningmachine.config.config import Config
from learningmachine.config.document import Document
from learningmachine.errors import UserError, listed

_OF_A_MEMBER = ("inputs", "architecture", "training")
_OF_THE_TASK = ("data", "inputs", "targets", "plugins", "output")
_SHARED_TRAINING = ("seed", "device", "teacher")


def hoist_first(document: Document) -> bool:
    """Make the first item the config's own model, if it has none. Say whether that was so."""
    config = document.value
    if not config.get("blend") or config.keys() & {"template", "architecture"}:
        return False
    first, *others = _items(document)
    _take_keys(document, first)
    config["blend"] = [
        own.value | {"weight": own.value["weight"] / first.value["weight"]} for own in others
    ]
    for number, own in enumerate(others):
        document.adopt(("blend", number), own, ())
    return True


def take_members(document: Document) -> list[Document]:
    """Remove the further members from a config, and give each as a mapping with a weight."""
    members = _items(document)
    document.value.pop("blend", None)
    return members


def of_member(document: Document, member: Document) -> Document:
    """A config with a member's model in place of its own."""
    config = copy.deepcopy(document.value)
    shared = {key: own for key, own in config["training"].items() if key in _SHARED_TRAINING}
    task = {key: own for key, own in config.items() if key in _OF_THE_TASK}
    places = {
        path: place
        for path, place in document.places.items()
        if not path or path[0] in task or path[1:2] in [(key,) for key in shared]
    }
    whole = Document(task | {"training": shared, "blend": []}, places)
    _take_keys(whole, member)
    return whole


def spelt_out(config: Config, weight: float) -> dict[str, Any]:
    """A config as an item of `blend` that needs no template."""
    keys = {key: own for key, own in without_template(config).items() if key in _OF_A_MEMBER}
    training = {key: own for key, own in keys["training"].items() if key not in _SHARED_TRAINING}
    return {"weight": weight} | keys | {"training": training}


def without_template(config: Config) -> dict[str, Any]:
    """The keys that train the same model, whatever becomes of the templates."""
    keys = {k: v for k, v in config.document.value.items() if k not in ("template", "tune", "auto")}
    if not config.takes_steps:
        keys["training"] = {k: v for k, v in keys["training"].items() if k != "optimizer"}
    return keys


def _items(document: Document) -> list[Document]:
    members = []
    for number, item in enumerate(document.value.get("blend", [])):
        keys = {"template": item} if isinstance(item, str) else item
        member = Document({"weight": 1} | {k: v for k, v in keys.items() if v is not None}, {})
        member.adopt((), document, ("blend", number))
        members.append(member)
    return members


def _take_keys(document: Document, member: Document) -> None:
    config, keys = document.value, copy.deepcopy(member.value)
    for key, value in keys.get("training", {}).items():
        if key in _SHARED_TRAINING:
            raise UserError(
                f"{member.where('training', key)}: all members share this key. Move it to the"
                " config's own `training`."
            )
        config["training"][key] = value
        document.adopt(("training", key), member, ("training", key))
    if "inputs" in keys:
        ours, theirs = config["inputs"], keys["inputs"]
        if strange := theirs.keys() - ours.keys():
            raise UserError(
                f"{member.where('inputs')}: the config has no input {listed(sorted(strange))}."
                f" Choose from {listed(ours)}."
            )
        for name, options in theirs.items():
            # Every member reads the same cells.
            kept = {key: ours[name][key] for key in ours[name].keys() & {"column", "type"}}
            ours[name] = (options or {}) | kept | {"column": kept.get("column", name)}
            document.adopt(("inputs", name), member, ("inputs", name))
    for key in keys.keys() & {"template", "architecture"}:
        config[key] = keys[key]
        document.adopt((key,), member, (key,))
