"""Expand the short forms of `inputs` and `targets`, and tell the kinds of input apart."""

from typing import Any

from learningmachine.config.document import Document
from learningmachine.config.sections import ConfigFile
from learningmachine.errors import UserError, quoted, suggest
from learningmachine.options import options_of

_TARGET_KEYS = ("problem", "metrics", "positive_label")
_WHOLE_TEXT_KEYS = ("max_length", "truncate", "stop_words")
_TOKEN_KEYS = ("aligned_with", "clean", "tokenizer", *_WHOLE_TEXT_KEYS)
_KEYS_THAT_DO_NOT_APPLY = {
    "text": (),
    "aligned": _WHOLE_TEXT_KEYS,
    "category": _TOKEN_KEYS,
    "number": (*_TOKEN_KEYS, "lowercase", "min_count", "max_vocab"),
}


def expand_shorthand(document: Document) -> None:
    """Rewrite `inputs` and `targets` as mappings from names to options.

    Malformed values are left as they are, for validation to report.
    """
    config = document.value
    for key in [key for key in options_of(ConfigFile) if config.get(key, "") is None]:
        del config[key]
    config.setdefault("training", {})
    if isinstance(config.get("metrics"), str):
        config["metrics"] = [config["metrics"]]
    names = [config["inputs"]] if isinstance(config.get("inputs"), str) else config.get("inputs")
    if isinstance(names, list) and all(name and isinstance(name, str) for name in names):
        config["inputs"] = dict.fromkeys(names) if len(set(names)) == len(names) else names
    inputs = config.get("inputs")
    if isinstance(inputs, dict):
        config["inputs"] = {name: {} if cfg is None else cfg for name, cfg in inputs.items()}
    if "targets" not in config:
        _expand_target(document)
    elif clash := next((key for key in ("target", *_TARGET_KEYS) if key in config), None):
        raise UserError(
            f'{document.where(clash)}: this is shorthand for one entry of "targets", which the'
            " config has too. Move it into the target that it is about."
        )
    for target in config["targets"].values() if isinstance(config.get("targets"), dict) else ():
        if isinstance(target, dict) and target.get("from_columns") and not target.get("levels"):
            target.setdefault("multi_label", True)


def require_a_target(document: Document) -> None:
    """Raise an error that names the missing key, if the shorthand gave no target."""
    config = document.value
    if "targets" in config:
        return
    for key, example in (("problem", "classification"), ("target", "label")):
        if key not in config:
            raise UserError(
                f"{document.where()}: add the key {quoted(key)}, as in `{key}: {example}`."
            )
    raise UserError(f'{document.where("target")}: add "column", the name of the column to predict.')


def _expand_target(document: Document) -> None:
    """Move the top-level `target`, `problem` and related keys into one entry of `targets`."""
    config, written = document.value, document.value.get("target")
    target = written if isinstance(written, dict) else {"column": written}
    name = target.get("column")
    if "problem" not in config or not isinstance(name, str):
        return
    del config["target"]
    document.adopt(("targets", name), document, ("target",))
    for key in _TARGET_KEYS:
        if key in config:
            target[key] = config.pop(key)
            document.adopt(("targets", name, key), document, (key,))
    config["targets"] = {name: target}


def inputs_of_kind(config: dict[str, Any], kind: str) -> list[str]:
    """Return the names of the inputs of a kind: `text`, `aligned`, `category` or `number`."""
    return [name for name, cfg in config["inputs"].items() if _input_kind(cfg or {}) == kind]


def check_inputs(document: Document) -> None:
    """Refuse a key that would be ignored, and an alignment with something that is no text."""
    texts = inputs_of_kind(document.value, "text")
    for name, cfg in document.value["inputs"].items():
        for key in _KEYS_THAT_DO_NOT_APPLY[_input_kind(cfg)]:
            if cfg.get(key):
                raise UserError(
                    f"{document.where('inputs', name, key)}: this key means nothing for"
                    f" {_input_kind(cfg)} inputs. Remove it."
                )
        text = cfg.get("aligned_with")
        if text and text not in texts:
            raise UserError(
                f"{document.where('inputs', name, 'aligned_with')}: {quoted(text)} is not a text"
                f" input. {suggest(text, texts)}"
            )


def _input_kind(cfg: dict[str, Any]) -> str:
    kind = cfg.get("type", "text")
    return "aligned" if kind == "text" and cfg.get("aligned_with") else kind
