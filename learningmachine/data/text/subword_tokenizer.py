"""A pretrained model's tokenizer, and the description that holds it."""

import functools
import importlib.util
import json
import logging
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from http import HTTPStatus
from importlib.metadata import version
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from learningmachine import user_cache
from learningmachine.data.arrays import Array, Ragged
from learningmachine.data.parallel_map import usable_cores, usable_threads
from learningmachine.errors import UserError, first_line, import_extra, quoted
from learningmachine.files import digest_of

Description = dict[str, Any]
"""All of a pretrained model but its weights: `name`, `config`, `tokenizer`, the `limit` on its
pieces, and the ids of its `unknown` and `padding` pieces. One from the hub has its `commit`, and
any `revision` that was asked for."""

NO_REMOTE_CODE = {"trust_remote_code": False}
_FETCHING_KEYS = re.compile("^_|auto_map|implementation|backbone|quantization|transformers_weights")
_NO_LIMIT = 10**6
_PURPOSE = "A pretrained model"
_DESCRIBING_SUFFIXES = (".json", ".txt", ".model")
_NO_CONVERSION = "DISABLE_SAFETENSORS_CONVERSION"
_TEXTS_AT_ONCE = 1024  # an encoding takes some 100 bytes a piece


class HasPretrainedTokenizer(ABC):
    """A featurizer or a problem that cuts text as its layer's `model` does."""

    @abstractmethod
    def fetch_tokenizer(
        self, model: str | Path, kept: dict[str, Any] | None, revision: str | None = None
    ) -> None:
        """Load the tokenizer that was `kept` with earlier weights, or else fetch the model's."""

    @abstractmethod
    def tokenizer_to_keep(self) -> dict[str, Any] | None:
        """Return the `description`, and whatever else a later run needs to tokenise alike."""


class SubwordTokenizer:
    """Cuts text into subword pieces, and knows the special tokens that go around them."""

    def __init__(self, description: Description) -> None:
        self._tokenizer = _parsed_tokenizer(description["tokenizer"])
        self._unknown = description["unknown"]
        added = self._tokenizer.get_added_tokens_decoder()
        self._special_ids = [number for number, token in added.items() if token.special]

    def __deepcopy__(self, memo: Any) -> "SubwordTokenizer":
        return self  # it never changes, and a large one takes a second to copy

    def with_offsets(self, texts: Sequence[str]) -> Ragged:
        """Return each text's pieces, each as its id and its start and stop in the text."""
        ids, offsets = [], []
        for encoding in self._encodings(texts):
            ids.append(encoding.ids)
            offsets.append(np.fromiter(chain.from_iterable(encoding.offsets), dtype=np.int64))
        pieces = self._mask_special(ids)
        spans = np.concatenate([np.zeros(0, dtype=np.int64), *offsets]).reshape(-1, 2)
        return pieces.with_values(np.column_stack([pieces.values, spans]))

    def of_words(self, words: Sequence[str]) -> Ragged:
        """Return each word's piece ids, as after a space. A word with no piece is unknown."""
        encodings = self._encodings([f" {word}" for word in words])
        return self._mask_special([encoding.ids or [self._unknown] for encoding in encodings])

    def of_texts(self, texts: Sequence[str]) -> Ragged:
        """Return each text's piece ids, after the special tokens that open a text."""
        opening = self.frame(1)[0][0].tolist()
        pieces = self._mask_special([encoding.ids for encoding in self._encodings(texts)])
        pairs = zip(texts, pieces, strict=True)
        return Ragged.from_lists([opening + ids.tolist() if text else [] for text, ids in pairs])

    def text_of(self, ids: list[int]) -> str:
        """Decode piece ids into text, without special tokens."""
        return str(self._tokenizer.decode(ids))

    def frame(self, texts: int) -> tuple[list[Array], list[Array], list[int]]:
        """Return the special tokens around a text or a pair, their types, and each text's type."""
        probe = self._tokenizer.encode(*["a"] * texts)
        ids, types = (np.array(part, dtype=np.int32) for part in (probe.ids, probe.type_ids))
        owners = probe.sequence_ids
        places = [[n for n, owner in enumerate(owners) if owner == text] for text in range(texts)]
        cuts = [cut for indices in places for cut in (indices[0], indices[-1] + 1)]
        return np.split(ids, cuts)[::2], np.split(types, cuts)[::2], types[cuts[::2]].tolist()

    def _encodings(self, texts: Sequence[str]) -> Iterator[Any]:
        for start in range(0, len(texts), _TEXTS_AT_ONCE):
            batch = texts[start : start + _TEXTS_AT_ONCE]
            # JSON can hold half a surrogate pair. One "?" takes its place, so offsets hold.
            batch = [text.encode(errors="replace").decode() for text in batch]
            yield from self._tokenizer.encode_batch(batch, add_special_tokens=False)

    def _mask_special(self, ids: list[list[int]]) -> Ragged:
        """Replace special tokens by the unknown piece. SentencePiece finds them in user text."""
        pieces = Ragged.from_lists(ids)
        pieces.values[np.isin(pieces.values, self._special_ids)] = self._unknown
        return pieces


@functools.lru_cache(maxsize=2)  # a large one takes a second to parse
def _parsed_tokenizer(text: str) -> Any:
    # Or its threads would take every core, even in a worker that has been given one.
    if usable_threads() < usable_cores():
        os.environ.setdefault("RAYON_NUM_THREADS", str(usable_threads()))
    tokenizer = import_extra("tokenizers", "transformers", _PURPOSE).Tokenizer.from_str(text)
    tokenizer.no_padding()
    tokenizer.no_truncation()
    tokenizer.encode_special_tokens = True  # "[SEP]" in a user's text is text
    return tokenizer


def short_name(model: str | Path) -> str:
    """Return the name to store for a model: its name on the hub, or its folder's last part."""
    return model.name if isinstance(model, Path) else model


def describe(model: str | Path, revision: str | None = None) -> Description:
    """Fetch the `Description` of a model, which is everything but its weights."""
    if isinstance(model, str) and model.startswith((".", "/", "~")):
        raise UserError(
            f"there is no folder {quoted(model)}. In a config, paths start from its folder."
        )
    if revision and isinstance(model, Path):
        raise UserError("a folder has no `revision`. Remove it, or name a model on the hub.")
    if not importlib.util.find_spec("transformers"):
        import_extra("transformers", "transformers", _PURPOSE)  # which says how to install it
    with reading_model(model, revision):
        is_folder = Path(model).is_dir()
        commit = None if is_folder else _resolve_commit(str(model), revision)
        files = sorted(Path(model).glob("*")) if is_folder else []
        small = [path for path in files if path.suffix in _DESCRIBING_SUFFIXES]
        parts = [short_name(model), revision, commit, digest_of(small), version("transformers")]

    def fetch() -> bytes:
        return json.dumps(_fetch_description(model, revision, commit)).encode()

    # Only transformers can tell a description, and it takes seconds to import.
    description: Description = json.loads(
        user_cache.remembered(user_cache.key_of(b"description", repr(parts).encode()), fetch)
    )
    return description


def _fetch_description(model: str | Path, revision: str | None, commit: str | None) -> Description:
    with fetching(model, revision) as transformers:
        settings = fetch_config(model, transformers, commit)
        config = transformers.AutoConfig.for_model(**settings)
        tokenizer = _load_tokenizer(model, commit, transformers)
    is_fast = hasattr(tokenizer, "backend_tokenizer")
    if not is_fast or len(tokenizer) <= len(tokenizer.all_special_ids):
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
        "unknown": tokenizer.unk_token_id or _unknown_id(tokenizer.backend_tokenizer),
        "padding": getattr(config, "pad_token_id", None) or 0,
    } | {key: value for key, value in (("revision", revision), ("commit", commit)) if value}


@functools.cache
def _resolve_commit(model: str, revision: str | None) -> str:
    """Return a revision's commit, from which all files are fetched, however its branch moves."""
    hub = import_extra("huggingface_hub", "transformers", _PURPOSE)
    return Path(hub.hf_hub_download(model, "config.json", revision=revision)).parent.name


def model_file(
    model: str | Path, name: str, commit: str | None, *, is_optional: bool = False
) -> Path | None:
    """Return a file of a model's folder or of the hub, or None if the model is known to lack it.

    The function of transformers cannot be used: it takes a failed connection for a missing file.
    """
    if Path(model).is_dir():
        return Path(model, name) if Path(model, name).is_file() else None
    hub = import_extra("huggingface_hub", "transformers", _PURPOSE)
    try:
        return Path(hub.hf_hub_download(str(model), name, revision=commit))
    except hub.errors.LocalEntryNotFoundError as error:  # the hub was not reached
        is_known_to_lack = hub.try_to_load_from_cache(model, name, revision=commit) is not None
        response = getattr(error.__cause__, "response", None)  # a mirror may say no more than this
        is_known_to_lack |= getattr(response, "status_code", None) == HTTPStatus.NOT_FOUND
        # A cache that was filled for offline use does not record which files a model lacks.
        if not (is_known_to_lack or (is_optional and hub.constants.HF_HUB_OFFLINE)):
            raise
    except hub.errors.EntryNotFoundError:
        pass
    return None


def size_in(description: Description, name: str) -> int:
    """Return a size of a model. Some kinds have other keys for it, which transformers knows."""
    if name in description["config"]:
        return int(description["config"][name])
    with fetching(description["name"]) as transformers:
        settings = sanitize_config(description["config"])
        return int(getattr(transformers.AutoConfig.for_model(**settings), name, 1))


def hidden_size_of(description: Description) -> int:
    """Return the number of features that a model gives for each piece."""
    return size_in(description, "hidden_size")


def block_count_of(description: Description) -> int:
    """Return the number of blocks in a model's encoder."""
    return size_in(description, "num_hidden_layers")


def _load_tokenizer(model: str | Path, commit: str | None, transformers: Any) -> Any:
    """Load a tokenizer. With no tokenizer_config.json, AutoTokenizer would use class defaults."""

    def find(name: str) -> str | None:
        return transformers.utils.cached_file(
            model, name, revision=commit, _raise_exceptions_for_missing_entries=False
        )

    if not find("tokenizer_config.json") and (path := find("tokenizer.json")):
        return transformers.PreTrainedTokenizerFast(tokenizer_file=path)
    return transformers.AutoTokenizer.from_pretrained(model, revision=commit, **NO_REMOTE_CODE)


def _unknown_id(tokenizer: Any) -> int:
    """Return the unknown piece's id, by tokenizer.json alone. A byte-level BPE names none."""
    model = json.loads(tokenizer.to_str())["model"]
    return model.get("unk_id") or tokenizer.token_to_id(model.get("unk_token") or "<unk>") or 0


def fetch_config(model: str | Path, transformers: Any, commit: str | None = None) -> dict[str, Any]:
    """Fetch a model's config as a dict, without the keys that `sanitize_config` leaves out."""
    config = transformers.AutoConfig.from_pretrained(model, revision=commit, **NO_REMOTE_CODE)
    return sanitize_config(json.loads(config.to_json_string(use_diff=False)))


def sanitize_config(config: dict[str, Any]) -> dict[str, Any]:
    """Leave out local paths, and the keys that could name code or another model to fetch."""
    return {
        key: sanitize_config(value) if isinstance(value, dict) else value
        for key, value in config.items()
        if not _FETCHING_KEYS.search(key)
    }


@contextmanager
def fetching(model: str | Path, revision: str | None = None) -> Iterator[Any]:
    """Yield the transformers module, silenced, and turn its failures into a `UserError`."""
    transformers = import_extra("transformers", "transformers", _PURPOSE)
    reports = transformers.logging
    level = reports.get_verbosity()
    reports.set_verbosity(logging.ERROR)  # it lists every weight of a head that we leave out
    hook = reports.set_tqdm_hook(_silent_progress_bar)
    # Or else transformers asks the hub to open a pull request on a model that has only .bin files.
    conversion = os.environ.get(_NO_CONVERSION)
    os.environ[_NO_CONVERSION] = "1"
    try:
        with reading_model(model, revision):
            yield transformers
    finally:
        reports.set_verbosity(level)
        reports.set_tqdm_hook(hook)
        if conversion is None:
            os.environ.pop(_NO_CONVERSION, None)
        else:
            os.environ[_NO_CONVERSION] = conversion


@contextmanager
def reading_model(model: str | Path, revision: str | None = None) -> Iterator[None]:
    """Turn a failure to fetch or read a model into a `UserError`."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:  # those of transformers and of the hub have no common base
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


def _silent_progress_bar(make: Any, arguments: Any, options: dict[str, Any]) -> Any:
    return make(*arguments, **options | {"disable": True})
