"""Fill a config in from a zoo template. The config's own keys win."""

from typing import Any

from learningmachine import model_zoo
from learningmachine.config.document import Document, read_document
from learningmachine.config.inputs import inputs_of_kind
from learningmachine.config.shorthand import expand_shorthand
from learningmachine.config.training import overlaid
from learningmachine.errors import UserError, counted, located, quoted
from learningmachine.options import as_list

Entry = dict[str, Any]

RIVALS = {"scheduler": "lr_decay", "lr_decay": "scheduler", "epochs": "min_steps"}
_JOINT = "features"
"""Every template has a layer with this id, where the inputs that it does not read join in."""


def apply_template(document: Document) -> None:
    """Apply the template that the config names, or the default one if it has no architecture."""
    config = document.value
    name = config.pop("template", None)
    problems = [target["problem"] for target in config["targets"].values()]
    _keep_given_tokens(config)
    if name is not None or "architecture" not in config:
        with located(document.where("template")):
            texts = len(inputs_of_kind(config, "text"))
            name = name or model_zoo.default_template(list(config["targets"].values()), texts)
            template = read_document(model_zoo.find(model_zoo.variant(name, problems)))
        expand_shorthand(template)
        take_training(document, template)
        if "architecture" not in config:
            _take_architecture(document, template, name)
            config["template"] = model_zoo.variant(name, problems)


def _keep_given_tokens(config: dict[str, Any]) -> None:
    """Text that has a tag, a feature or an alignment for each token is already tokenised."""
    aligned = inputs_of_kind(config, "aligned")
    given = aligned + [config["inputs"][name]["aligned_with"] for name in aligned]
    for target in config["targets"].values():
        if target["problem"] == "tagging" or target.get("alignments"):
            given += (
                [target["input"]] if target.get("input") else inputs_of_kind(config, "text")[:1]
            )
    for name in given:
        if name in aligned + inputs_of_kind(config, "text"):
            config["inputs"][name].setdefault("tokenizer", "whitespace")


def take_training(document: Document, template: Document) -> None:
    """Take the training settings that the config neither has nor rules out."""
    own, offered = document.value["training"], template.value["training"]
    if "optimizer" in own and "optimizer" in offered:
        own["optimizer"] = overlaid(offered["optimizer"], own["optimizer"])
    displaced = {RIVALS.get(key) for key in own}
    for key in [key for key in offered if key not in own and key not in displaced]:
        own[key] = offered[key]
        document.adopt(("training", key), template, ("training", key))


def _take_architecture(document: Document, template: Document, name: str) -> None:
    """Put the user's texts, in order, in the places of the template's, and add the other inputs."""
    config = document.value
    theirs, ours = inputs_of_kind(template.value, "text"), texts_in_order(config)
    if len(ours) < len(theirs):
        raise UserError(
            f"{document.where('inputs')}: the template {quoted(name)} reads"
            f" {counted(len(theirs), 'text')}, but the config has {len(ours)}."
            " Add a text input, or choose another template."
        )
    if not any("input" in entry for entry in template.value["architecture"]):
        theirs = theirs * len(ours[:2])  # a layer that names no input reads a pair jointly
    renamed = dict(zip(theirs, ours, strict=False))
    for their_name, our_name in zip(theirs, ours, strict=False):
        offered = template.value["inputs"][their_name]
        offered = {key: value for key, value in offered.items() if key != "column"}
        config["inputs"][our_name] = offered | config["inputs"][our_name]

    entries = _without_side_inputs(template.value)
    for entry in entries:
        if entry.get("id") in config["inputs"]:
            renamed[entry["id"]] = f"{entry['id']}_layer"
        for key in entry.keys() & {"id", "reuse", "input"}:
            names = [renamed.get(item, item) for item in as_list(entry[key])]
            entry[key] = names if isinstance(entry[key], list) else names[0]
    if readers := _side_readers(config, ours[len(theirs) :]):
        entries = _joined(entries, readers, renamed.get(_JOINT, _JOINT))
    config["architecture"] = entries
    document.adopt(("architecture",), document, ("template",))


def texts_in_order(config: dict[str, Any]) -> list[str]:
    """The text that a target names as its own comes first."""
    named = [target.get("input") for target in config["targets"].values()]
    return sorted(inputs_of_kind(config, "text"), key=lambda name: name not in named)


def _without_side_inputs(template: dict[str, Any]) -> list[Entry]:
    dropped, kept = set(template["inputs"]) - set(inputs_of_kind(template, "text")), []
    for entry in template["architecture"]:
        if "input" in entry:
            entry["input"] = [name for name in as_list(entry["input"]) if name not in dropped]
        if entry.get("input") == []:
            dropped.add(entry["id"])
        else:
            kept.append(entry)
    return kept


def _side_readers(config: dict[str, Any], texts: list[str]) -> list[Entry]:
    bag = {"layer": "NGramBag", "dim": 64, "dropout": 0.1}
    readers = [{"id": f"{name}_bag", "input": name, **bag} for name in texts]
    for name in inputs_of_kind(config, "aligned"):
        readers.append({"id": f"{name}_vectors", "layer": "Embedding", "input": name, "dim": 20})
    for kind, layer in (("category", "Categories"), ("number", "Numbers")):
        if names := inputs_of_kind(config, kind):
            readers.append({"id": f"{kind}_vectors", "layer": layer, "input": names})
    return readers


def _joined(entries: list[Entry], readers: list[Entry], joint: str) -> list[Entry]:
    place = next(number for number, entry in enumerate(entries) if entry.get("id") == joint)
    own = entries[place] | {"id": f"text_{joint}"}
    if not any(
        entry["layer"] in ("Embedding", "CharCNN", "Pretrained")
        for entry in entries[: place + 1]
        if "layer" in entry
    ):
        # There are no tokens to give a token's features to.
        readers = [r | {"layer": "NGramBag"} if r["layer"] == "Embedding" else r for r in readers]
    join = {"id": joint, "layer": "Concat", "input": [entry["id"] for entry in [own, *readers]]}
    return [*entries[:place], own, *readers, join, *entries[place + 1 :]]
