"""Get a Hugging Face model's description and weights. No code that comes with it is ever run."""

import json
import logging
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import torch
from torch import nn

from learningmachine.data.text.pieces import Description
from learningmachine.errors import UserError, first_line, import_extra, listed, quoted
from learningmachine.layers.parts.noise import Drop
from learningmachine.layers.parts.products import Dense
from learningmachine.options import Name, Rule

ModelName = Annotated[Name, Rule(format="name-or-folder")]

_OWN_CODE_ONLY = {"trust_remote_code": False}
_FETCHING_KEYS = re.compile("^_|auto_map|implementation|backbone|quantization|transformers_weights")
_NO_LIMIT = 10**6
_NO_CONVERSION = "DISABLE_SAFETENSORS_CONVERSION"


def short_name(model: str | Path) -> str:
    """What a stored model keeps of a name or a folder."""
    return model.name if isinstance(model, Path) else model


def describe(model: str | Path) -> Description:
    """Everything of a model but its weights."""
    if isinstance(model, str) and model.startswith((".", "/", "~")):
        raise UserError(
            f"there is no folder {quoted(model)}. In a config, paths start from its folder."
        )
    with _fetching(model) as transformers:
        config = transformers.AutoConfig.for_model(
            **(settings := _settings_of(model, transformers))
        )
        tokenizer = _tokenizer_of(model, transformers)
    if not hasattr(tokenizer, "backend_tokenizer") or len(tokenizer) <= len(
        tokenizer.all_special_ids
    ):
        raise UserError(
            f"{quoted(str(model))} has no tokenizer.json. Save its tokenizer beside it."
        )
    limit, positions = tokenizer.model_max_length, getattr(config, "max_position_embeddings", 0)
    if 0 < positions < limit:
        limit = positions - 2  # RoBERTa and its kin start counting at 2
    return {
        "name": short_name(model),
        "config": settings,
        "tokenizer": tokenizer.backend_tokenizer.to_str(),
        "limit": min(limit, _NO_LIMIT),
        "unknown": tokenizer.unk_token_id or _unknown_of(tokenizer.backend_tokenizer),
        "padding": getattr(config, "pad_token_id", None) or 0,
    }


def build(description: Description, kind: str) -> Any:
    """The model, with any weights. `kind` names one of transformers' Auto classes."""
    with _fetching(description["name"]) as transformers:
        config = transformers.AutoConfig.for_model(**_plain_settings(description["config"]))
        model = getattr(transformers, kind).from_config(
            config, dtype=torch.float32, **_OWN_CODE_ONLY
        )
    for module in list(model.modules()):
        for name, child in module.named_children():
            if type(child) is nn.Dropout:
                setattr(module, name, Drop(child.p))  # several times as quick on a CPU
            elif type(child) is nn.Linear:
                child.__class__ = Dense
    return model.train()


def load_weights(part: nn.Module, model: str | Path, kind: str, find: Any) -> None:
    """Give `part` the published weights. `find` picks the same part out of a whole model."""
    with _fetching(model) as transformers:
        whole, report = getattr(transformers, kind).from_pretrained(
            model,
            config=transformers.AutoConfig.for_model(**_settings_of(model, transformers)),
            dtype=torch.float32,
            use_safetensors=True,
            output_loading_info=True,
            **_OWN_CODE_ONLY,
        )
    named = dict(whole.named_parameters(remove_duplicate=False))
    published = find(whole)
    used = set(published.parameters())
    if missing := sorted(key for key in report["missing_keys"] if named.get(key) in used):
        raise UserError(
            f"{quoted(str(model))} has no weights for {listed(missing, 3)}. Get it again."
        )
    part.load_state_dict(published.state_dict())


def _tokenizer_of(model: str | Path, transformers: Any) -> Any:
    """With no tokenizer_config.json, AutoTokenizer would rebuild it from a class's defaults."""

    def find(name: str) -> str | None:
        path: str | None = transformers.utils.cached_file(
            model, name, _raise_exceptions_for_missing_entries=False
        )
        return path

    if not find("tokenizer_config.json") and (path := find("tokenizer.json")):
        return transformers.PreTrainedTokenizerFast(tokenizer_file=path)
    return transformers.AutoTokenizer.from_pretrained(model, **_OWN_CODE_ONLY)


def _unknown_of(tokenizer: Any) -> int:
    """The id of the unknown piece, by tokenizer.json alone. That of a byte-level BPE names none."""
    model = json.loads(tokenizer.to_str())["model"]
    return model.get("unk_id") or tokenizer.token_to_id(model.get("unk_token") or "<unk>") or 0


def _settings_of(model: str | Path, transformers: Any) -> dict[str, Any]:
    config = transformers.AutoConfig.from_pretrained(model, **_OWN_CODE_ONLY)
    return _plain_settings(json.loads(config.to_json_string(use_diff=False)))


def _plain_settings(config: dict[str, Any]) -> dict[str, Any]:
    """Leave out local paths, and the keys that could name code or another model to fetch."""
    return {
        key: _plain_settings(value) if isinstance(value, dict) else value
        for key, value in config.items()
        if not _FETCHING_KEYS.search(key)
    }


@contextmanager
def _fetching(model: str | Path) -> Iterator[Any]:
    transformers = import_extra("transformers", "transformers", "A pretrained model")
    reports = transformers.logging
    level = reports.get_verbosity()
    reports.set_verbosity(logging.ERROR)  # it lists every weight of a head that we leave out
    hook = reports.set_tqdm_hook(_without_a_bar)
    # Or else transformers asks the hub to open a pull request on a model that has only .bin files.
    conversion = os.environ.get(_NO_CONVERSION)
    os.environ[_NO_CONVERSION] = "1"
    try:
        yield transformers
    except Exception as error:  # its errors have no base class of their own
        if "trust_remote_code" in str(error):
            raise UserError(
                f"{quoted(str(model))} needs code of its own, which is never run. Choose a model of"
                " a kind that transformers has."
            ) from None
        if "file named model.safetensors" in str(error):
            raise UserError(
                f"{quoted(str(model))} has no model.safetensors, and weights in .bin files are"
                " never read, since they can hold code. Choose another model, or if you trust this"
                " one, load it in transformers, call `save_pretrained` and name that folder."
            ) from None
        raise UserError(
            f"the model {quoted(str(model))} cannot be loaded. Check its name on huggingface.co and"
            f" the connection, or name a folder that holds it. ({first_line(error)})"
        ) from None
    finally:
        reports.set_verbosity(level)
        reports.set_tqdm_hook(hook)
        if conversion is None:
            os.environ.pop(_NO_CONVERSION, None)
        else:
            os.environ[_NO_CONVERSION] = conversion


def _without_a_bar(make: Any, arguments: Any, options: dict[str, Any]) -> Any:
    return make(*arguments, **options | {"disable": True})
