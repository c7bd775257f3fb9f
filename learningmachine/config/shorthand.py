"""Rewrite the short forms of `inputs` and `targets` as their full forms."""

from learningmachine.config.document import Document
from learningmachine.errors import UserError, quoted

_TARGET_KEYS = ("problem", "metrics", "positive_label")


def expand_shorthand(document: Document) -> None:
    """Leave `inputs` and `targets` as mappings from names to options."""
    config = document.value
    for key in [key for key, value in config.items() if value is None]:
        del config[key]
    config.setdefault("training", {})
    if isinstance(config.get("metrics"), str):
        config["metrics"] = [config["metrics"]]
    _expand_inputs(document)
    if "targets" not in config:
        _expand_target(document)
    elif clash := next((key for key in ("target", *_TARGET_KEYS) if key in config), None):
        raise UserError(
            f'{document.where(clash)}: this is shorthand for one entry of "targets", which the'
            " config has too. Move it into the target that it is about."
        )


def _expand_inputs(document: Document) -> None:
    inputs = document.value["inputs"]
    if isinstance(inputs, str):
        inputs = [inputs]
    if isinstance(inputs, list):
        inputs = dict.fromkeys(inputs)
    document.value["inputs"] = {name: keys or {} for name, keys in inputs.items()}


def _expand_target(document: Document) -> None:
    config = document.value
    for key, example in (("problem", "classification"), ("target", "label")):
        if key not in config:
            raise UserError(
                f"{document.where()}: add the key {quoted(key)}, as in `{key}: {example}`."
            )
    target = config.pop("target")
    if isinstance(target, str):
        target = {"column": target}
    name = target.get("column")
    if not isinstance(name, str):
        raise UserError(
            f'{document.where("target")}: add "column", the name of the column to predict.'
        )
    document.adopt(("targets", name), document, ("target",))
    for key in _TARGET_KEYS:
        if key in config:
            target[key] = config.pop(key)
            document.adopt(("targets", name, key), document, (key,))
    config["targets"] = {name: target}
