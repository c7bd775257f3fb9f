"""The kinds of input, and the keys that make sense for each."""

from typing import Any

from learningmachine.config.document import Document
from learningmachine.errors import UserError, quoted, suggest

_OF_WHOLE_TEXTS = ("max_length", "truncate", "stop_words")
_OF_TOKENS = ("aligned_with", "clean", "tokenizer", *_OF_WHOLE_TEXTS)
_KEYS_THAT_DO_NOT_APPLY = {
    "text": (),
    "aligned": _OF_WHOLE_TEXTS,
    "category": _OF_TOKENS,
    "number": (*_OF_TOKENS, "lowercase", "min_count", "max_vocab"),
}


def inputs_of_kind(config: dict[str, Any], kind: str) -> list[str]:
    """The inputs that are a `text`, `aligned` with one, a `category` or a `number`."""
    return [name for name, keys in config["inputs"].items() if _kind(keys or {}) == kind]


def check_inputs(document: Document) -> None:
    """Refuse a key that would be ignored, and an alignment with something that is no text."""
    texts = inputs_of_kind(document.value, "text")
    for name, keys in document.value["inputs"].items():
        for key in _KEYS_THAT_DO_NOT_APPLY[_kind(keys)]:
            if keys.get(key):
                raise UserError(
                    f"{document.where('inputs', name, key)}: this key means nothing for"
                    f" {_kind(keys)} inputs. Remove it."
                )
        if (text := keys.get("aligned_with")) and text not in texts:
            raise UserError(
                f"{document.where('inputs', name, 'aligned_with')}: {quoted(text)} is not a text"
                f" input. {suggest(text, texts)}"
            )


def _kind(keys: dict[str, Any]) -> str:
    kind = keys.get("type", "text")
    return "aligned" if kind == "text" and keys.get("aligned_with") else kind
