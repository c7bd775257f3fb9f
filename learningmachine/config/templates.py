"""Fill a config in from a zoo template. The config's own keys win."""

from typing import Any

from learningmachine import model_zoo
from learningmachine.config.document import Document, KeyPath, read_document
from learningmachine.config.sections import DEFAULT_OPTIMIZER
from learningmachine.config.shorthand import expand_shorthand
from learningmachine.errors import UserError, counted, located, quoted


def apply_template(document: Document) -> None:
    """Apply the template that the config names, or the default one if it has no architecture."""
    config = document.value
    name = config.pop("template", None)
    problems = [target["problem"] for target in config["targets"].values()]
    texts = _texts(config)
    if name is not None or "architecture" not in config:
        with located(document.where("template")):
            name = name or model_zoo.default_template(problems, len(texts))
            template = read_document(model_zoo.find(name, problems[0]))
        expand_shorthand(template)
        _take_training(document, template)
        if "architecture" not in config:
            _take_architecture(document, template, name)
    if "tagging" in problems:
        for text in texts:
            config["inputs"][text].setdefault("tokenizer", "whitespace")


def _texts(config: dict[str, Any]) -> list[str]:
    return [name for name, keys in config["inputs"].items() if keys.get("type", "text") == "text"]


def _take_training(document: Document, template: Document) -> None:
    own, offered = document.value["training"], template.value["training"]
    if "optimizer" in own and "optimizer" in offered:
        # One optimizer's arguments mean nothing to another.
        offered_name = offered["optimizer"].get("name", DEFAULT_OPTIMIZER)
        if own["optimizer"].get("name", offered_name) == offered_name:
            own["optimizer"] = offered["optimizer"] | own["optimizer"]
    _take_missing(document, ("training",), own, template, offered)


def _take_missing(
    document: Document,
    path: KeyPath,
    own: dict[str, Any],
    template: Document,
    offered: dict[str, Any],
) -> None:
    for key in [key for key in offered if key not in own]:
        own[key] = offered[key]
        document.adopt((*path, key), template, (*path, key))


def _take_architecture(document: Document, template: Document, name: str) -> None:
    """Put the user's text inputs, in order, in the places of the template's."""
    config, theirs = document.value, _texts(template.value)
    ours = _texts(config)
    if len(ours) < len(theirs):
        raise UserError(
            f"{document.where('inputs')}: the template {quoted(name)} reads"
            f" {counted(len(theirs), 'text')}, but the config has {len(ours)}."
            " Add a text input, or choose another template."
        )
    renamed = dict(zip(theirs, ours, strict=False))
    for their_name, our_name in renamed.items():
        offered = template.value["inputs"][their_name]
        offered = {key: value for key, value in offered.items() if key != "column"}
        config["inputs"][our_name] = offered | config["inputs"][our_name]

    architecture = template.value["architecture"]
    architecture[0].setdefault("input", theirs[0])
    for entry in architecture:
        if entry.get("id") in config["inputs"]:
            renamed[entry["id"]] = f"{entry['id']}_layer"
        for key in entry.keys() & {"id", "reuse", "input"}:
            if isinstance(entry[key], list):
                entry[key] = [renamed.get(item, item) for item in entry[key]]
            else:
                entry[key] = renamed.get(entry[key], entry[key])
    config["architecture"] = architecture
    document.adopt(("architecture",), template, ("architecture",))
