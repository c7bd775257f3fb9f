"""Fill in what a config leaves out: from a template, a trained model and the zoo's recipes."""

import functools
from pathlib import Path
from typing import Any

from learningmachine import model_zoo
from learningmachine.config.description import find_model, read_description
from learningmachine.config.document import Document, document_from, read_document
from learningmachine.config.shorthand import expand_shorthand, inputs_of_kind
from learningmachine.config.training_section import overlaid
from learningmachine.errors import UserError, counted, listed, located, quoted
from learningmachine.options import as_list, signature_in
from learningmachine.registry import LAYERS, PROBLEMS

Entry = dict[str, Any]

RIVALS = {"scheduler": "lr_decay", "lr_decay": "scheduler", "epochs": "min_steps"}
_KEYS_AS_FACTS = ("solver", "teacher", "init_from", "megabytes", "sample")
_TAG_HEADS = ("CRF", "Tagger")
_JOINT = "features"
"""Every template has a layer with this id, where the inputs that it does not read join in."""
_TRAINING_KEYS = (
    "batch_size",
    "optimizer",
    "lr_decay",
    "scheduler",
    "clip_grad_norm",
    "solver",
    "catch_up",
)


def apply_template(document: Document) -> None:
    """Apply the template that the config names, or the default one if it has no architecture."""
    config = document.value
    name = config.pop("template", None)
    _keep_given_tokens(config)
    if name is not None or "architecture" not in config:
        facts, is_alone = facts_of(config), not config.keys() & {"blend", "auto"}
        if name is None and "blend" not in config:
            config["blend"] = next((rule["blend"] for rule in _recipes("blends", facts)), [])
        rules = (rule for rule in _recipes("templates", facts) if rule.get("for") == name)
        name = next((rule["template"] for rule in rules), name)
        with located(document.where("template")):
            template = read_document(model_zoo.find(name))
        expand_shorthand(template)
        _take_training(document, template)
        if is_alone and "hold_out" in template.value["data"]:  # or else all share one split
            config["data"].setdefault("hold_out", template.value["data"]["hold_out"])
        if "architecture" not in config:
            _take_architecture(document, template, name)
            config["template"] = name
    _read_spans_finely(config)


def apply_recipes(document: Document, optimizer_is_own: bool) -> None:
    """Take the training settings that suit the layers, where config and template have none."""
    facts = facts_of(document.value) | ({"own_optimizer"} if optimizer_is_own else set())
    offered = {k: v for rule in _recipes("training", facts) for k, v in rule["set"].items()}
    _take_training(document, document_from({"training": offered}, model_zoo.RECIPES.name))


@functools.cache
def _all_recipes() -> dict[str, Any]:
    return read_document(model_zoo.RECIPES).value


def _recipes(section: str, facts: set[str]) -> list[dict[str, Any]]:
    return applying(_all_recipes()[section], facts)


def applying(rules: list[dict[str, Any]], facts: set[str]) -> list[dict[str, Any]]:
    """The rules for which all of `when` and none of `unless` hold."""
    return [
        r
        for r in rules
        if facts >= set(r.get("when", [])) and facts.isdisjoint(r.get("unless", []))
    ]


def facts_of(config: dict[str, Any]) -> set[str]:
    """Those that recipes.yaml lists."""
    problems, layers = _problems(config), config.get("architecture") or [{}]
    encoders = [entry for entry in layers if entry.get("layer") == "Pretrained"]
    trained = any(entry.get("freeze") is not True for entry in encoders)
    holds = {
        f"only_{min(problems)}": len(problems) == 1,
        "pair": len(inputs_of_kind(config, "text")) == 2,
        "multi_label": all(target.get("multi_label") for target in config["targets"].values()),
        "linear_targets": all(
            target["problem"] in ("classification", "regression")
            for target in config["targets"].values()
        ),
        **{key: config["training"].get(key) for key in _KEYS_AS_FACTS},
        "fine_tuned": trained,
        "lora": any(entry.get("lora") for entry in encoders),
        "frozen": encoders and not trained,
        "all_pretrained": layers[-1].get("layer") == "PretrainedDecoder"
        or (problems <= {"seq2seq", "retrieval"} and layers[-1] in encoders),
    }
    return problems | {fact for fact, true in holds.items() if true}


def _keep_given_tokens(config: dict[str, Any]) -> None:
    """Text is already tokenised if labels, features or alignments go by its tokens."""
    aligned = inputs_of_kind(config, "aligned")
    given = aligned + [config["inputs"][name]["aligned_with"] for name in aligned]
    for target in config["targets"].values():
        by_token = target.get("alignments") or target.get("offsets") == "tokens"
        if _family(target) == "tagging" or by_token:
            given += (
                [target["input"]] if target.get("input") else inputs_of_kind(config, "text")[:1]
            )
    for name in given:
        if name in aligned + inputs_of_kind(config, "text"):
            config["inputs"][name].setdefault("tokenizer", "whitespace")


def _read_spans_finely(config: dict[str, Any]) -> None:
    """A span may end within a word, and its text may be a whole document."""
    texts = inputs_of_kind(config, "text")
    for target in config["targets"].values():
        name = target.get("input") or next(iter(texts), None)
        if _family(target) == "spans" and name in texts:
            config["inputs"][name] = _all_recipes()["text_of_spans"] | config["inputs"][name]


def _take_training(document: Document, template: Document) -> None:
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
    theirs, ours = inputs_of_kind(template.value, "text"), _texts_in_order(config)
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
    if entries and entries[-1].get("layer") in _TAG_HEADS and "tagging" not in _problems(config):
        entries.pop()  # the config's problem brings its own head
    for entry in entries:
        if entry.get("id") in config["inputs"]:
            renamed[entry["id"]] = f"{entry['id']}_layer"
        for key in entry.keys() & {"id", "reuse", "input"}:
            names = [renamed.get(item, item) for item in as_list(entry[key])]
            entry[key] = names if isinstance(entry[key], list) else names[0]
    if entries and (readers := _side_readers(config, ours[len(theirs) :])):
        entries = _joined(entries, readers, renamed.get(_JOINT, _JOINT))
    config["architecture"] = entries
    document.adopt(("architecture",), document, ("template",))


def _texts_in_order(config: dict[str, Any]) -> list[str]:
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
    is_linear = config["training"].get("solver") is not None
    layers = _all_recipes()["linear_side_layers" if is_linear else "side_layers"]
    readers = [{"id": f"{name}_bag", "input": name, **layers["text"]} for name in texts]
    for name in inputs_of_kind(config, "aligned"):
        readers.append({"id": f"{name}_vectors", "input": name, **layers["aligned"]})
    for kind in ("category", "number"):
        if names := inputs_of_kind(config, kind):
            readers.append({"id": f"{kind}_vectors", "input": names, **layers[kind]})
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


def inherit(document: Document, folder: Path) -> None:
    """Take the model's architecture, with the config's inputs and targets in place of its own."""
    config, place = document.value, ("training", "init_from")
    with located(document.where(*place)):
        saved = read_description(find_model(folder))["config"]
    inputs, targets = (_paired(document, saved[key], key) for key in ("inputs", "targets"))
    for theirs, ours in inputs.items():
        cfg = saved["inputs"][theirs] | {"column": ours}
        cfg["aligned_with"] = inputs.get(cfg["aligned_with"])
        if cfg["type"] != "text":
            cfg = {"type": cfg["type"]} | ({"lowercase": True} if cfg["lowercase"] else {})
        config["inputs"][ours] = cfg | config["inputs"][ours]
    for theirs, ours in targets.items():
        cfg, own = saved["targets"][theirs], config["targets"][ours]
        if cfg["problem"] != own["problem"]:
            raise UserError(
                f"{document.where(*place)}: this is a {cfg['problem']} model, so its architecture"
                f" does not fit {own['problem']}. Write one in which the layers to copy have their"
                f" ids: {listed(entry['id'] for entry in saved['architecture'])}."
            )
        same = {key: cfg[key] for key in cfg.keys() & {"tokenizer", "lowercase"}}
        config["targets"][ours] = same | own
    for entry in saved["architecture"]:
        entry["input"] = [inputs.get(name, name) for name in as_list(entry["input"])]
        if "target" in entry:
            entry["target"] = targets[entry["target"]]
    config["architecture"] = saved["architecture"]
    document.adopt(("architecture",), document, place)
    training = {key: saved["training"].get(key) for key in _TRAINING_KEYS}
    _take_training(document, document_from({"training": training}, str(folder)))


def _paired(document: Document, theirs: dict[str, object], key: str) -> dict[str, str]:
    """Like names belong together, and the others go by their order."""
    ours = document.value[key]
    if len(ours) != len(theirs):
        raise UserError(
            f"{document.where('training', 'init_from')}: this model has"
            f" {counted(len(theirs), key[:-1])} ({listed(theirs)}), but the config has {len(ours)}."
            " Give it as many, or an architecture of its own."
        )
    spare = iter([name for name in ours if name not in theirs])
    return {name: name if name in ours else next(spare) for name in theirs}


def complete_layers(config: dict[str, Any]) -> None:
    """Give each encoder its texts and its kind of output, and for seq2seq its decoder."""
    architecture, problems = config["architecture"], _problems(config)
    for number, entry in enumerate(list(architecture)):
        if entry.get("layer") != "Pretrained":
            continue
        later = {other.get("layer") for other in architecture[number + 1 :]}
        if entry.get("input") is None and len(inputs_of_kind(config, "text")) in (1, 2):
            texts = _texts_in_order(config)
            by_word = problems & {"tagging", "spans"}
            entry["input"] = texts[::-1] if by_word else texts  # it gives the words of the last
        if problems == {"seq2seq"} and later <= {"PretrainedDecoder"}:
            entry["output"] = entry.get("output") or "pieces"
            if not later and "model" in entry:
                same = {key: entry[key] for key in ("model", "revision") if key in entry}
                architecture.append({"layer": "PretrainedDecoder"} | same)
        elif problems <= {"classification", "regression", "retrieval"} and not any(
            _needs_positions(name) for name in later if name
        ):
            entry["output"] = entry.get("output") or (
                "sentence" if "retrieval" in problems else "mean"
            )


def _needs_positions(layer: str) -> bool:
    """Whether some input of a layer must have a vector for each token, or for each pair."""
    inputs = signature_in(LAYERS, layer)["positional"]
    return any(set(own["classes"]) <= {"Seq", "Grid", "NoneType"} for own in inputs)


def _problems(config: dict[str, Any]) -> set[str]:
    return set(map(_family, config["targets"].values()))


def _family(target: dict[str, Any]) -> str:
    """The problem that a target's is, or subclasses."""
    bases = (name.lower() for name in reversed(signature_in(PROBLEMS, target["problem"])["bases"]))
    return next((name for name in bases if name in PROBLEMS), target["problem"])
