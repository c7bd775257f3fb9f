"""How a model's sentence-transformers files say that a text's vector is made."""

import functools
import json
import logging
import re
from pathlib import Path
from typing import Any

from learningmachine.data.text.subword_tokenizer import fetching, short_name
from learningmachine.errors import UserError, listed, quoted

log = logging.getLogger(__name__)

MODULES = "modules.json"
_POOLINGS = ("mean", "cls", "lasttoken")
_OLDER_KEYS = {"cls_token": "cls", "mean_tokens": "mean"}
# The cards of these models ask for prefixes, which their files lack.
_E5 = re.compile(r"(^|/)(multilingual-)?e5-(small|base|large)(-v2|-unsupervised)?$")
_E5_PROMPTS = {"query": "query: ", "passage": "passage: "}


def sentence_settings(model: str | Path, commit: str | None = None) -> dict[str, Any]:
    """Its `pooling`, whether to `normalize` and to `lowercase`, its `limit` on pieces if it has
    one, and the prefixes of a `query` and of a `document`.
    """
    read = functools.partial(_read, model, commit)
    modules = {own["type"].rpartition(".")[2]: own["path"] for own in read(MODULES) or []}
    if not modules:
        log.warning(
            "%s has no sentence-transformers files, so its pieces are averaged. Such vectors may"
            " compare poorly.",
            quoted(str(model)),
        )
    pooling = read(f"{modules['Pooling']}/config.json") if "Pooling" in modules else {}
    reading = read("sentence_bert_config.json")
    named = read("config_sentence_transformers.json").get("prompts") or {}
    prompts = {name: text for name, text in named.items() if text}
    prompts = prompts or (_E5_PROMPTS if _E5.search(short_name(model)) else {})
    modes = _modes_of(pooling)
    strange = sorted(modules.keys() - {"Transformer", "Pooling", "Normalize"})
    strange += modes if modes[1:] or modes[0] not in _POOLINGS else []
    strange += ["include_prompt: false"] * bool(prompts and not pooling.get("include_prompt", True))
    if strange:
        raise UserError(
            f"{quoted(str(model))} makes its vectors with {listed(strange)}, which this layer"
            " cannot do. Choose another model, or write `output: mean`."
        )
    documents = (prompts[name] for name in ("document", "passage", "corpus") if name in prompts)
    return {
        "pooling": modes[0],
        "normalize": "Normalize" in modules,
        "lowercase": bool(reading.get("do_lower_case")),
        "limit": reading.get("max_seq_length"),
        "query": prompts.get("query", ""),
        "document": next(documents, ""),
    }


def _modes_of(pooling: dict[str, Any]) -> list[str]:
    """Older files have a flag for each mode."""
    if given := pooling.get("pooling_mode"):
        return [given] if isinstance(given, str) else list(given)
    flags = (key for key, on in pooling.items() if on and key.startswith("pooling_mode_"))
    names = [key.removeprefix("pooling_mode_") for key in flags]
    return [_OLDER_KEYS.get(name, name) for name in names] or ["mean"]


def _read(model: str | Path, commit: str | None, name: str) -> Any:
    """A JSON file of the model. One that it lacks is empty."""
    with fetching(model) as transformers:
        path = transformers.utils.cached_file(
            model,
            name,
            revision=commit,
            _raise_exceptions_for_missing_entries=False,
            _raise_exceptions_for_connection_errors=False,
        )
        return json.loads(Path(path).read_bytes()) if path else {}
