"""Read a model's sentence-transformers files, which say how a text's vector is made."""

import functools
import json
import logging
import re
from pathlib import Path
from typing import Any

from learningmachine.data.text.subword_tokenizer import model_file, reading_model, short_name
from learningmachine.errors import UserError, listed, quoted

log = logging.getLogger(__name__)

MODULES = "modules.json"
_POOLINGS = ("mean", "cls", "lasttoken")
_OLDER_KEYS = {"cls_token": "cls", "mean_tokens": "mean"}
# The cards of these models ask for prefixes, which their files lack.
_E5 = re.compile(r"(^|/)(multilingual-)?e5-(small|base|large)(-v2|-unsupervised)?$")
_E5_PROMPTS = {"query": "query: ", "passage": "passage: "}


def sentence_settings(model: str | Path, commit: str | None = None) -> dict[str, Any]:
    """Return how a model makes a text's vector, by its sentence-transformers files.

    The keys are `pooling`, whether to `normalize` and to `lowercase`, any `limit` on pieces, any
    number of `features` to keep, and the prefixes of a `query` and of a `document`.
    """
    read = functools.partial(_read, model, commit)
    modules = {entry["type"].rpartition(".")[2]: entry["path"] for entry in read(MODULES) or []}
    if not modules:
        log.warning(
            "%s has no sentence-transformers files, so its pieces are averaged. Such vectors may"
            " compare poorly.",
            quoted(str(model)),
        )
    pooling_file = f"{modules.get('Pooling', '1_Pooling')}/config.json"
    pooling = read(pooling_file) if "Pooling" in modules else {}
    if "Pooling" in modules and not pooling:
        raise UserError(
            f"{quoted(str(model))} lacks {pooling_file}, which says how it makes its vectors. Get"
            " the whole model again, or write `output: mean`."
        )
    encoder_config = read("sentence_bert_config.json", is_optional=True)
    model_config = read("config_sentence_transformers.json", is_optional=True)
    query, document = _prefixes_of(model, model_config)
    modes = _pooling_modes(pooling)
    unsupported = sorted(modules.keys() - {"Transformer", "Pooling", "Normalize"})
    if len(modes) > 1 or modes[0] not in _POOLINGS:
        unsupported += modes
    if (query or document) and not pooling.get("include_prompt", True):
        unsupported.append("include_prompt: false")
    if unsupported:
        raise UserError(
            f"{quoted(str(model))} makes its vectors with {listed(unsupported)}, which this layer"
            " cannot do. Choose another model, or write `output: mean`."
        )
    return {
        "pooling": modes[0],
        "normalize": "Normalize" in modules,
        "lowercase": bool(encoder_config.get("do_lower_case")),
        "limit": encoder_config.get("max_seq_length"),
        "features": model_config.get("truncate_dim"),
        "query": query,
        "document": document,
    }


def _prefixes_of(model: str | Path, model_config: dict[str, Any]) -> tuple[str, str]:
    """Return the prefixes of a query and of a document. With neither, both get the default one."""
    prompts = {name: text for name, text in (model_config.get("prompts") or {}).items() if text}
    prompts = prompts or (_E5_PROMPTS if _E5.search(short_name(model)) else {})
    documents = (prompts[name] for name in ("document", "passage", "corpus") if name in prompts)
    query, document = prompts.get("query", ""), next(documents, "")
    if query or document:
        return query, document
    default = prompts.get(model_config.get("default_prompt_name") or "", "")
    return default, default


def _pooling_modes(pooling: dict[str, Any]) -> list[str]:
    """Return the modes of a pooling config. Older files have a flag for each mode."""
    if mode := pooling.get("pooling_mode"):
        return [mode] if isinstance(mode, str) else list(mode)
    flags = (key for key, on in pooling.items() if on and key.startswith("pooling_mode_"))
    names = [key.removeprefix("pooling_mode_") for key in flags]
    return [_OLDER_KEYS.get(name, name) for name in names] or ["mean"]


def _read(model: str | Path, commit: str | None, name: str, *, is_optional: bool = False) -> Any:
    """Return a JSON file of the model, or an empty dict if the model has no such file."""
    with reading_model(model):
        path = model_file(model, name, commit, is_optional=is_optional)
        return json.loads(path.read_bytes()) if path else {}
