"""Turn each item under `blend` into a whole config, and a config back into such an item."""

import copy
from typing import Any

from learningmachine.config.config import Config
from learningmachine.config.document import Document
from learningmachine.errors import UserError, listed

_MEMBER_KEYS = ("inputs", "architecture", "training")
_TASK_KEYS = ("data", "inputs", "targets", "llm", "plugins", "output")
_SHARED_TRAINING = ("seed", "device", "teacher")


def hoist_first_member(document: Document) -> bool:
    """Make the first member the top-level model if the config has none, and return whether so."""
    config = document.value
    if not config.get("blend") or config.keys() & {"template", "architecture"}:
        return False
    first, *others = _member_documents(document)
    _apply_member(document, first)
    config["blend"] = [
        member.value | {"weight": member.value["weight"] / first.value["weight"]}
        for member in others
    ]
    for number, member in enumerate(others):
        document.adopt(("blend", number), member, ())
    return True


def pop_members(document: Document) -> list[Document]:
    """Remove `blend` from a config, and return its members, each as a mapping with a weight."""
    members = _member_documents(document)
    document.value.pop("blend", None)
    return members


def member_document(document: Document, member: Document) -> Document:
    """Return a copy of a config in which a member's model replaces the top-level one."""
    config = copy.deepcopy(document.value)
    shared = {key: value for key, value in config["training"].items() if key in _SHARED_TRAINING}
    task = {key: value for key, value in config.items() if key in _TASK_KEYS}
    places = {
        path: place
        for path, place in document.places.items()
        if not path or path[0] in task or path[1:2] in [(key,) for key in shared]
    }
    member_config = Document(task | {"training": shared, "blend": []}, places)
    _apply_member(member_config, member)
    return member_config


def as_blend_item(config: Config, weight: float) -> dict[str, Any]:
    """Return a config as an item of `blend` that needs no template."""
    keys = {key: value for key, value in without_template(config).items() if key in _MEMBER_KEYS}
    training = {k: v for k, v in keys["training"].items() if k not in _SHARED_TRAINING}
    return {"weight": weight} | keys | {"training": training}


def without_template(config: Config) -> dict[str, Any]:
    """Return the keys that train the same model even if the templates change later."""
    keys = {k: v for k, v in config.document.value.items() if k not in ("template", "tune", "auto")}
    if config.training.solver:
        keys["training"] = {k: v for k, v in keys["training"].items() if k != "optimizer"}
    return keys


def _member_documents(document: Document) -> list[Document]:
    members = []
    for number, item in enumerate(document.value.get("blend", [])):
        keys = {"template": item} if isinstance(item, str) else item
        member = Document({"weight": 1} | {k: v for k, v in keys.items() if v is not None}, {})
        member.adopt((), document, ("blend", number))
        members.append(member)
    return members


def _apply_member(document: Document, member: Document) -> None:
    """Overwrite a config's template, architecture, inputs and training with a member's."""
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
        inputs, member_inputs = config["inputs"], keys["inputs"]
        if unknown := member_inputs.keys() - inputs.keys():
            raise UserError(
                f"{member.where('inputs')}: the config has no input {listed(sorted(unknown))}."
                f" Choose from {listed(inputs)}."
            )
        for name, options in member_inputs.items():
            # Every member reads the same cells.
            kept = {key: inputs[name][key] for key in inputs[name].keys() & {"column", "type"}}
            inputs[name] = (options or {}) | kept | {"column": kept.get("column", name)}
            document.adopt(("inputs", name), member, ("inputs", name))
    for key in keys.keys() & {"template", "architecture"}:
        config[key] = keys[key]
        document.adopt((key,), member, (key,))
