"""A pretrained model's tokenizer, and the description that holds it."""

import json
import logging
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from learningmachine.data.arrays import Array, Ragged
from learningmachine.errors import UserError, first_line, import_extra, quoted

Description = dict[str, Any]
"""All of a pretrained model but its weights: `name`, `config`, `tokenizer`, the `limit` on its
pieces, and the ids of its `unknown` and `padding` pieces. One from the hub has its `commit`, and
any `revision` that was asked for."""

OWN_CODE_ONLY = {"trust_remote_code": False}
_FETCHING_KEYS = re.compile("^_|auto_map|implementation|backbone|quantization|transformers_weights")
_NO_LIMIT = 10**6
_NO_CONVERSION = "DISABLE_SAFETENSORS_CONVERSION"
_TEXTS_AT_ONCE = 1024  # an encoding takes some 100 bytes a piece


class HasPretrainedTokenizer(ABC):
    """A featurizer or a problem that cuts text as its layer's `model` does."""

    @abstractmethod
    def fetch_tokenizer(
        self, model: str | Path, kept: dict[str, Any] | None, revision: str | None = None
    ) -> None:
        """Before fitting: take the one `kept` with earlier weights, or else the model's own."""

    @abstractmethod
    def tokenizer_to_keep(self) -> dict[str, Any] | None:
        """Its `description`, and whatever else a later run needs to cut text alike."""


class SubwordTokenizer:
    """Cuts text into pieces, and knows the marks that go around them."""

    def __init__(self, description: Description) -> None:
        tokenizers = import_extra("tokenizers", "transformers", "A pretrained model")
        self._tokenizer = tokenizers.Tokenizer.from_str(description["tokenizer"])
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()
        self._tokenizer.encode_special_tokens = True  # "[SEP]" in a user's text is text
        self._unknown = description["unknown"]
        added = self._tokenizer.get_added_tokens_decoder()
        self._marks = [number for number, token in added.items() if token.special]

    def __deepcopy__(self, memo: Any) -> "SubwordTokenizer":
        return self  # it never changes, and a large one takes a second to copy

    def with_offsets(self, texts: Sequence[str]) -> Ragged:
        """For each text's pieces: the id, and where the piece starts and stops in the text."""
        ids, offsets = [], []
        for encoding in self._encodings(texts):
            ids.append(encoding.ids)
            offsets.append(np.fromiter(chain.from_iterable(encoding.offsets), dtype=np.int64))
        pieces = self._without_marks(ids)
        spans = np.concatenate([np.zeros(0, dtype=np.int64), *offsets]).reshape(-1, 2)
        return pieces.with_values(np.column_stack([pieces.values, spans]))

    def of_words(self, words: Sequence[str]) -> Ragged:
        """Each word's pieces, as after a space. One that yields none counts as unknown."""
        encodings = self._encodings([f" {word}" for word in words])
        return self._without_marks([encoding.ids or [self._unknown] for encoding in encodings])

    def of_texts(self, texts: Sequence[str]) -> Ragged:
        """Each text's pieces, after the marks that a text starts with."""
        opening = self.frame(1)[0][0].tolist()
        pieces = self._without_marks([encoding.ids for encoding in self._encodings(texts)])
        pairs = zip(texts, pieces, strict=True)
        return Ragged.from_lists([opening + ids.tolist() if text else [] for text, ids in pairs])

    def text_of(self, ids: list[int]) -> str:
        """The text of some pieces, without marks."""
        return str(self._tokenizer.decode(ids))

    def frame(self, texts: int) -> tuple[list[Array], list[Array], list[int]]:
        """For one text or a pair: the marks before, between and after them, the type of each
        mark, and the type of each text.
        """
        probe = self._tokenizer.encode(*["a"] * texts)
        ids, types = (np.array(part, dtype=np.int32) for part in (probe.ids, probe.type_ids))
        places = [[n for n, own in enumerate(probe.sequence_ids) if own == t] for t in range(texts)]
        cuts = [cut for own in places for cut in (own[0], own[-1] + 1)]
        return np.split(ids, cuts)[::2], np.split(types, cuts)[::2], types[cuts[::2]].tolist()

    def _encodings(self, texts: Sequence[str]) -> Iterator[Any]:
        for start in range(0, len(texts), _TEXTS_AT_ONCE):
            batch = texts[start : start + _TEXTS_AT_ONCE]
            # JSON can hold half a surrogate pair. One "?" takes its place, so offsets hold.
            batch = [text.encode(errors="replace").decode() for text in batch]
            yield from self._tokenizer.encode_batch(batch, add_special_tokens=False)

    def _without_marks(self, ids: list[list[int]]) -> Ragged:
        """SentencePiece finds marks in a user's text, since they are in its vocabulary."""
        pieces = Ragged.from_lists(ids)
        pieces.values[np.isin(pieces.values, self._marks)] = self._unknown
        return pieces


def short_name(model: str | Path) -> str:
    """What a stored model keeps of a name or a folder."""
    return model.name if isinstance(model, Path) else model


def describe(model: str | Path, revision: str | None = None) -> Description:
    """Everything of a model but its weights."""
    if isinstance(model, str) and model.startswith((".", "/", "~")):
        raise UserError(
            f"there is no folder {quoted(model)}. In a config, paths start from its folder."
        )
    if revision and isinstance(model, Path):
        raise UserError("a folder has no `revision`. Remove it, or name a model on the hub.")
    with fetching(model, revision) as transformers:
        commit = None if isinstance(model, Path) else _commit_of(model, revision, transformers)
        settings = settings_of(model, transformers, commit)
        config = transformers.AutoConfig.for_model(**settings)
        tokenizer = _tokenizer_of(model, commit, transformers)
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
    } | {key: own for key, own in (("revision", revision), ("commit", commit)) if own}


def _commit_of(model: str, revision: str | None, transformers: Any) -> str | None:
    """All files are then fetched from this one, however its branch moves."""
    path = transformers.utils.cached_file(model, "config.json", revision=revision)
    return transformers.utils.hub.extract_commit_hash(path, None) or revision


def width_of(description: Description) -> int:
    """The features of each of a model's vectors. Each kind of model has its own key for them."""
    with fetching(description["name"]) as transformers:
        settings = plain_settings(description["config"])
        return int(transformers.AutoConfig.for_model(**settings).hidden_size)


def _tokenizer_of(model: str | Path, commit: str | None, transformers: Any) -> Any:
    """With no tokenizer_config.json, AutoTokenizer would rebuild it from a class's defaults."""

    def find(name: str) -> str | None:
        path: str | None = transformers.utils.cached_file(
            model, name, revision=commit, _raise_exceptions_for_missing_entries=False
        )
        return path

    if not find("tokenizer_config.json") and (path := find("tokenizer.json")):
        return transformers.PreTrainedTokenizerFast(tokenizer_file=path)
    return transformers.AutoTokenizer.from_pretrained(model, revision=commit, **OWN_CODE_ONLY)


def _unknown_of(tokenizer: Any) -> int:
    """The id of the unknown piece, by tokenizer.json alone. That of a byte-level BPE names none."""
    model = json.loads(tokenizer.to_str())["model"]
    return model.get("unk_id") or tokenizer.token_to_id(model.get("unk_token") or "<unk>") or 0


def settings_of(model: str | Path, transformers: Any, commit: str | None = None) -> dict[str, Any]:
    config = transformers.AutoConfig.from_pretrained(model, revision=commit, **OWN_CODE_ONLY)
    return plain_settings(json.loads(config.to_json_string(use_diff=False)))


def plain_settings(config: dict[str, Any]) -> dict[str, Any]:
    """Leave out local paths, and the keys that could name code or another model to fetch."""
    return {
        key: plain_settings(value) if isinstance(value, dict) else value
        for key, value in config.items()
        if not _FETCHING_KEYS.search(key)
    }


@contextmanager
def fetching(model: str | Path, revision: str | None = None) -> Iterator[Any]:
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
        name = "name and `revision`" if revision else "name"
        raise UserError(
            f"the model {quoted(str(model))} cannot be loaded. Check its {name} on huggingface.co"
            f" and the connection, or name a folder that holds it. ({first_line(error)})"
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
