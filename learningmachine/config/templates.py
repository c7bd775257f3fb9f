"""Fill in what a config leaves out: from a template, a trained model and the zoo's recipes."""

import functools
from pathlib import Path
from typing import Any

from learningmachine import model_zoo
from learningmachine.config.description import find_model, read_description
from learningmachine.config.document import Document, document_from, read_document
from learningmachine.config.shorthand import expand_shorthand, inputs_of_kind
from learningmachine.config.training_section import merge_optimizers
from learningmachine.errors import UserError, counted, listed, located, quoted
from learningmachine.options import as_list, signature_in
from learningmachine.registry import LAYERS, PROBLEMS

Entry = dict[str, Any]

CONFLICTING_KEYS = {"scheduler": "lr_decay", "lr_decay": "scheduler", "epochs": "min_steps"}
"""A training key that the user sets keeps a template from adding its rival."""
_KEYS_AS_FACTS = ("solver", "teacher", "init_from", "megabytes", "sample")
_KEYS_WITHOUT_A_NETWORK = {"solver", "seed", "report", "mlflow", "eval_batch_size"}
_TAG_HEADS = ("CRF", "Tagger")
_JOINT = "features"
"""Every template has a layer with this id, where the inputs that it does not read join in."""
_INHERITED_TRAINING_KEYS = (
    "batch_size",
    "optimizer",
    "lr_decay",
    "scheduler",
    "clip_grad_norm",
    "solver",
    "catch_up",
)


def apply_template(document: Document, *, needs_network: bool = False) -> None:
    """Apply the template that the config names, or the default one if it has no architecture.

    With `needs_network`, the default is a network even if no key of the config asks for one.
    """
    config = document.value
    name = config.pop("template", None)
    _default_to_whitespace_tokens(config)
    if name is not None or "architecture" not in config:
        facts, is_alone = facts_of(config), not config.keys() & {"blend", "auto", "llm"}
        if "linear_targets" in facts and not _asks_for_network(config, needs_network):
            facts.add("solvable")
        if name is None and "blend" not in config:
            config["blend"] = next((rule["blend"] for rule in _recipes_for("blends", facts)), [])
        rules = (rule for rule in _recipes_for("templates", facts) if rule.get("for") == name)
        name = next((rule["template"] for rule in rules), name)
        with located(document.where("template")):
            template = read_document(model_zoo.find(name))
        expand_shorthand(template)
        _fill_in_training(document, template)
        if is_alone and "hold_out" in template.value["data"]:  # several models share a split
            config["data"].setdefault("hold_out", template.value["data"]["hold_out"])
        if "architecture" not in config:
            _take_architecture(document, template, name)
            config["template"] = name
    _apply_span_input_defaults(config)


def _asks_for_network(config: dict[str, Any], by_command: bool) -> bool:
    """Return whether a config that names no model sets or tunes something that a solver lacks."""
    if "solver" in config["training"]:
        return config["training"]["solver"] is None
    # Side columns count, since a linear model learns no curve from a number.
    if by_command or len(inputs_of_kind(config, "text")[:2]) < len(config["inputs"]):
        return True
    tuned = [key.split(".") for key in (config.get("tune") or {}).get("space") or {}]
    keys = set(config["training"]).union(*(path[1:2] for path in tuned if path[0] == "training"))
    sections = {*config, *(path[0] for path in tuned)}
    return bool(keys - _KEYS_WITHOUT_A_NETWORK or sections & {"architecture", "blend", "auto"})


def apply_recipes(document: Document, names_optimizer: bool) -> None:
    """Fill in the training settings that suit the layers, where config and template have none."""
    facts = facts_of(document.value)
    if names_optimizer:
        facts.add("own_optimizer")
    offered = {k: v for rule in _recipes_for("training", facts) for k, v in rule["set"].items()}
    _fill_in_training(document, document_from({"training": offered}, model_zoo.RECIPES.name))


@functools.cache
def _all_recipes() -> dict[str, Any]:
    return read_document(model_zoo.RECIPES).value


def _recipes_for(section: str, facts: set[str]) -> list[dict[str, Any]]:
    return matching_rules(_all_recipes()[section], facts)


def matching_rules(rules: list[dict[str, Any]], facts: set[str]) -> list[dict[str, Any]]:
    """Return the rules whose `when` facts all hold, and whose `unless` facts all do not."""
    return [
        rule
        for rule in rules
        if facts >= set(rule.get("when", [])) and facts.isdisjoint(rule.get("unless", []))
    ]


def facts_of(config: dict[str, Any]) -> set[str]:
    """Return the facts about a config that the rules in recipes.yaml can ask for."""
    problems, layers = _problems_of(config), config.get("architecture") or [{}]
    encoders = [entry for entry in layers if entry.get("layer") == "Pretrained"]
    trained = any(entry.get("freeze") is not True for entry in encoders)
    conditions = {
        f"only_{min(problems)}": len(problems) == 1,
        "pair": len(inputs_of_kind(config, "text")) == 2,
        "multi_label": all(target.get("multi_label") for target in config["targets"].values()),
        "linear_targets": all(
            target["problem"] in ("classification", "regression")
            for target in config["targets"].values()
        ),
        **{key: config["training"].get(key) for key in _KEYS_AS_FACTS},
        "llm": "llm" in config,
        "fine_tuned": trained,
        "lora": any(entry.get("lora") for entry in encoders),
        "frozen": encoders and not trained,
        "all_pretrained": layers[-1].get("layer") == "PretrainedDecoder"
        or (problems <= {"seq2seq", "retrieval"} and layers[-1] in encoders),
    }
    return problems | {fact for fact, is_true in conditions.items() if is_true}


def _default_to_whitespace_tokens(config: dict[str, Any]) -> None:
    """Split a text only at whitespace if labels, features or alignments refer to its tokens."""
    aligned = inputs_of_kind(config, "aligned")
    pretokenised = aligned + [config["inputs"][name]["aligned_with"] for name in aligned]
    for target in config["targets"].values():
        by_token = target.get("alignments") or target.get("offsets") == "tokens"
        if _base_problem(target) == "tagging" or by_token:
            name = target.get("input")
            pretokenised += [name] if name else inputs_of_kind(config, "text")[:1]
    for name in pretokenised:
        if name in aligned + inputs_of_kind(config, "text"):
            config["inputs"][name].setdefault("tokenizer", "whitespace")


def _apply_span_input_defaults(config: dict[str, Any]) -> None:
    """Fill in the options of texts with spans, which may end within a word or be documents."""
    texts = inputs_of_kind(config, "text")
    for target in config["targets"].values():
        name = target.get("input") or next(iter(texts), None)
        if _base_problem(target) == "spans" and name in texts:
            config["inputs"][name] = _all_recipes()["text_of_spans"] | config["inputs"][name]


def _fill_in_training(document: Document, template: Document) -> None:
    """Copy the template's training settings that the config neither has nor rules out."""
    training, offered = document.value["training"], template.value["training"]
    if "optimizer" in training and "optimizer" in offered:
        training["optimizer"] = merge_optimizers(offered["optimizer"], training["optimizer"])
    if training.get("solver") is not None and offered.get("solver"):
        training["solver"] = offered["solver"] | training["solver"]
    displaced = {CONFLICTING_KEYS.get(key) for key in training}
    for key in [key for key in offered if key not in training and key not in displaced]:
        training[key] = offered[key]
        document.adopt(("training", key), template, ("training", key))


def _take_architecture(document: Document, template: Document, name: str) -> None:
    """Copy a template's layers, wired to the config's texts in order, and add the other inputs."""
    config = document.value
    template_texts, config_texts = inputs_of_kind(template.value, "text"), _texts_in_order(config)
    if len(config_texts) < len(template_texts):
        raise UserError(
            f"{document.where('inputs')}: the template {quoted(name)} reads"
            f" {counted(len(template_texts), 'text')}, but the config has {len(config_texts)}."
            " Add a text input, or choose another template."
        )
    if not any("input" in entry for entry in template.value["architecture"]):
        template_texts *= min(len(config_texts), 2)  # a layer with no `input` reads a pair jointly
    renamed = dict(zip(template_texts, config_texts, strict=False))
    for template_name, config_name in zip(template_texts, config_texts, strict=False):
        offered = template.value["inputs"][template_name]
        offered = {key: value for key, value in offered.items() if key != "column"}
        config["inputs"][config_name] = offered | config["inputs"][config_name]

    entries = _without_side_inputs(template.value)
    if entries and entries[-1].get("layer") in _TAG_HEADS and "tagging" not in _problems_of(config):
        entries.pop()  # the config's problem brings its own head
    for entry in entries:
        if entry.get("id") in config["inputs"]:
            renamed[entry["id"]] = f"{entry['id']}_layer"
        for key in entry.keys() & {"id", "reuse", "input"}:
            names = [renamed.get(item, item) for item in as_list(entry[key])]
            entry[key] = names if isinstance(entry[key], list) else names[0]
    side_layers = _side_input_layers(config, config_texts[len(template_texts) :])
    if entries and side_layers:
        entries = _join_side_inputs(entries, side_layers, renamed.get(_JOINT, _JOINT))
    config["architecture"] = entries
    document.adopt(("architecture",), document, ("template",))


def _texts_in_order(config: dict[str, Any]) -> list[str]:
    """Return the names of the text inputs, with any that a target names as its `input` first."""
    named = [target.get("input") for target in config["targets"].values()]
    return sorted(inputs_of_kind(config, "text"), key=lambda name: name not in named)


def _without_side_inputs(template: dict[str, Any]) -> list[Entry]:
    """Return a template's layers, less those that read only inputs other than texts."""
    dropped, kept = set(template["inputs"]) - set(inputs_of_kind(template, "text")), []
    for entry in template["architecture"]:
        if "input" in entry:
            entry["input"] = [name for name in as_list(entry["input"]) if name not in dropped]
        if entry.get("input") == []:
            dropped.add(entry["id"])
        else:
            kept.append(entry)
    return kept


def _side_input_layers(config: dict[str, Any], texts: list[str]) -> list[Entry]:
    """Return the layers that read the inputs which a template has no place for."""
    is_linear = config["training"].get("solver") is not None
    layers = _all_recipes()["linear_side_layers" if is_linear else "side_layers"]
    entries = [{"id": f"{name}_bag", "input": name, **layers["text"]} for name in texts]
    for name in inputs_of_kind(config, "aligned"):
        entries.append({"id": f"{name}_vectors", "input": name, **layers["aligned"]})
    for kind in ("category", "number"):
        if names := inputs_of_kind(config, kind):
            entries.append({"id": f"{kind}_vectors", "input": names, **layers[kind]})
    return entries


def _join_side_inputs(entries: list[Entry], readers: list[Entry], joint: str) -> list[Entry]:
    """Return the layers with `readers` added, and concatenated with the layer named `joint`."""
    place = next(number for number, entry in enumerate(entries) if entry.get("id") == joint)
    text = entries[place] | {"id": f"text_{joint}"}
    if not any(
        entry["layer"] in ("Embedding", "CharCNN", "Pretrained")
        for entry in entries[: place + 1]
        if "layer" in entry
    ):
        # There are no tokens to give a token's features to.
        readers = [r | {"layer": "NGramBag"} if r["layer"] == "Embedding" else r for r in readers]
    join = {"id": joint, "layer": "Concat", "input": [entry["id"] for entry in [text, *readers]]}
    return [*entries[:place], text, *readers, join, *entries[place + 1 :]]


def inherit_from_model(document: Document, folder: Path) -> None:
    """Copy a trained model's architecture and settings, wired to the config's columns."""
    config, place = document.value, ("training", "init_from")
    with located(document.where(*place)):
        saved = read_description(find_model(folder))["config"]
    inputs, targets = (_pair_names(document, saved[key], key) for key in ("inputs", "targets"))
    for saved_name, config_name in inputs.items():
        cfg = saved["inputs"][saved_name] | {"column": config_name}
        cfg["aligned_with"] = inputs.get(cfg["aligned_with"])
        if cfg["type"] != "text":
            cfg = {"type": cfg["type"]} | ({"lowercase": True} if cfg["lowercase"] else {})
        config["inputs"][config_name] = cfg | config["inputs"][config_name]
    for saved_name, config_name in targets.items():
        cfg, target = saved["targets"][saved_name], config["targets"][config_name]
        if cfg["problem"] != target["problem"]:
            raise UserError(
                f"{document.where(*place)}: this is a {cfg['problem']} model, so its architecture"
                f" does not fit {target['problem']}. Write one in which the layers to copy have"
                f" their ids: {listed(entry['id'] for entry in saved['architecture'])}."
            )
        inherited = {key: cfg[key] for key in cfg.keys() & {"tokenizer", "lowercase"}}
        config["targets"][config_name] = inherited | target
    for entry in saved["architecture"]:
        entry["input"] = [inputs.get(name, name) for name in as_list(entry["input"])]
        if "target" in entry:
            entry["target"] = targets[entry["target"]]
    config["architecture"] = saved["architecture"]
    document.adopt(("architecture",), document, place)
    training = {key: saved["training"].get(key) for key in _INHERITED_TRAINING_KEYS}
    _fill_in_training(document, document_from({"training": training}, str(folder)))


def _pair_names(document: Document, saved: dict[str, object], key: str) -> dict[str, str]:
    """Map a saved model's inputs or targets to the config's: by name, and the rest in order."""
    configured = document.value[key]
    if len(configured) != len(saved):
        raise UserError(
            f"{document.where('training', 'init_from')}: this model has"
            f" {counted(len(saved), key[:-1])} ({listed(saved)}), but the config has"
            f" {len(configured)}. Give it as many, or an architecture of its own."
        )
    spare = iter([name for name in configured if name not in saved])
    return {name: name if name in configured else next(spare) for name in saved}


def complete_layers(config: dict[str, Any]) -> None:
    """Give each encoder its texts and its kind of output, and for seq2seq its decoder."""
    architecture, problems = config["architecture"], _problems_of(config)
    for number, entry in enumerate(list(architecture)):
        if entry.get("layer") != "Pretrained":
            continue
        later_layers = {other.get("layer") for other in architecture[number + 1 :]}
        if entry.get("input") is None and len(inputs_of_kind(config, "text")) in (1, 2):
            texts = _texts_in_order(config)
            by_word = problems & {"tagging", "spans"}
            entry["input"] = texts[::-1] if by_word else texts  # words come from the last text
        if problems == {"seq2seq"} and later_layers <= {"PretrainedDecoder"}:
            entry["output"] = entry.get("output") or "pieces"
            if not later_layers and "model" in entry:
                checkpoint = {key: entry[key] for key in ("model", "revision") if key in entry}
                architecture.append({"layer": "PretrainedDecoder"} | checkpoint)
        elif problems <= {"classification", "regression", "retrieval"} and not any(
            _needs_positions(name) for name in later_layers if name
        ):
            pooling = "sentence" if "retrieval" in problems else "mean"
            entry["output"] = entry.get("output") or pooling


def _needs_positions(layer: str) -> bool:
    """Whether some input of a layer must have a vector for each token, or for each pair."""
    inputs = signature_in(LAYERS, layer)["positional"]
    return any(set(parameter["classes"]) <= {"Seq", "Grid", "NoneType"} for parameter in inputs)


def _problems_of(config: dict[str, Any]) -> set[str]:
    return set(map(_base_problem, config["targets"].values()))


def _base_problem(target: dict[str, Any]) -> str:
    """Return the registered problem at the root of a target's problem's base classes."""
    bases = (name.lower() for name in reversed(signature_in(PROBLEMS, target["problem"])["bases"]))
    return next((name for name in bases if name in PROBLEMS), target["problem"])
