"""Read a model's sentence-transformers files, which say how a text's vector is made."""

import functools
import json
import logging
import re
from pathlib import Path
from typing import Any

from learningmachine.data.text.subword_tokenizer import fetching, short_name
from learningmachine.errors import UserError, import_extra, listed, quoted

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
    with fetching(model):
        is_folder = Path(model).is_dir()
        path = Path(model, name) if is_folder else _download(str(model), commit, name, is_optional)
        return json.loads(path.read_bytes()) if path and path.is_file() else {}


def _download(model: str, commit: str | None, name: str, is_optional: bool) -> Path | None:
    """Return a file from the hub or its cache, or None if the model is known to lack it.

    The function of transformers cannot be used: it takes a failed connection for a missing file.
    """
    hub = import_extra("huggingface_hub", "transformers", "A pretrained model")
    try:
        return Path(hub.hf_hub_download(model, name, revision=commit))
    except hub.errors.LocalEntryNotFoundError:  # the hub was not reached
        is_known_to_lack = hub.try_to_load_from_cache(model, name, revision=commit) is not None
        # A cache that was filled for offline use does not record which files a model lacks.
        if not (is_known_to_lack or (is_optional and hub.constants.HF_HUB_OFFLINE)):
            raise
    except hub.errors.EntryNotFoundError:
        pass
    return None
