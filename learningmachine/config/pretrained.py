"""Fill in what a config leaves out around a Pretrained layer."""

from typing import Any

from learningmachine.config.document import Document, document_from
from learningmachine.config.inputs import inputs_of_kind
from learningmachine.config.templates import take_training, texts_in_order
from learningmachine.registry import LAYERS

Entry = dict[str, Any]

_FINE_TUNING = {
    "epochs": 3,
    "min_steps": 300,
    "optimizer": {"name": "AdamW", "lr": 5e-5},
    "scheduler": {"name": "WarmupLinear"},
    "clip_grad_norm": 1,
    "patience": None,
}
_OTHER_LAYERS = {"pattern": r"^(?![^.]*\.transformer\.)", "optimizer": {"lr": 0.003}}
_FROZEN = {
    "epochs": 30,
    "optimizer": {"name": "Adam", "lr": 0.005},
    "scheduler": {"name": "WarmupLinear"},
    "patience": None,
}


def suit_training(document: Document, optimizer_is_own: bool) -> None:
    """Take the settings that suit the encoders, where neither config nor template has any."""
    config = document.value
    if not (encoders := _encoders(config)):
        return
    offered: dict[str, Any] = _FROZEN
    if any(entry.get("freeze") is not True for entry in encoders):
        all_pretrained = _problems(config) == {"seq2seq"} and config["architecture"][-1] in encoders
        all_pretrained |= config["architecture"][-1].get("layer") == "PretrainedDecoder"
        groups = {} if optimizer_is_own or all_pretrained else {"groups": [_OTHER_LAYERS]}
        offered = _FINE_TUNING | groups
        if _problems(config) == {"mrc"}:
            offered["epochs"] = 2  # a passage is read once for each of its questions
    take_training(document, document_from({"training": offered}, "the settings for Pretrained"))


def complete_layers(config: dict[str, Any]) -> None:
    """Give each encoder its texts and its kind of output, and for seq2seq its decoder."""
    architecture, problems = config["architecture"], _problems(config)
    for number, entry in enumerate(list(architecture)):
        if entry.get("layer") != "Pretrained":
            continue
        later = {other.get("layer") for other in architecture[number + 1 :]}
        if entry.get("input") is None and len(inputs_of_kind(config, "text")) in (1, 2):
            texts = texts_in_order(config)
            entry["input"] = texts[::-1] if "tagging" in problems else texts  # words of the last
        if problems == {"seq2seq"} and later <= {"PretrainedDecoder"}:
            entry["output"] = entry.get("output") or "pieces"
            if not later and "model" in entry:
                architecture.append({"layer": "PretrainedDecoder", "model": entry["model"]})
        elif problems <= {"classification", "regression"} and not any(
            LAYERS[name].sockets().needs_positions for name in later if name
        ):
            entry["output"] = entry.get("output") or "mean"


def _encoders(config: dict[str, Any]) -> list[Entry]:
    return [entry for entry in config["architecture"] if entry.get("layer") == "Pretrained"]


def _problems(config: dict[str, Any]) -> set[str]:
    return {target["problem"] for target in config["targets"].values()}
