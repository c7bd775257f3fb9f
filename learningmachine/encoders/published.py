"""Read the published weights of an encoder, from the hub or from a folder."""

import logging
from contextlib import suppress
from pathlib import Path

import numpy as np
import safetensors

from learningmachine.data.arrays import Arrays
from learningmachine.data.text.subword_tokenizer import Description, model_file, reading_model
from learningmachine.encoders.bert import Bert, weight_names
from learningmachine.errors import import_extra

log = logging.getLogger(__name__)

WEIGHTS_FILE = "model.safetensors"
_OLDER_NAMES = {"gamma": "weight", "beta": "bias"}
_READ_BY_NUMPY = ("F16", "F32")


def published_weights(model: str | Path, description: Description, depth: int | None) -> Arrays:
    """Return an encoder's weights in float32. Of a BERT, only its first `depth` blocks'."""
    commit, names = description.get("commit"), None
    if commit:
        _announce_download(str(model), commit)
    if sizes := Bert.of(description["config"]):
        names = [n for block in range((depth or sizes.blocks) + 1) for n in weight_names(block)]
        with reading_model(model):
            path = model_file(model, WEIGHTS_FILE, commit)
            if path and (weights := _read(path, names)):
                return weights
    # Transformers takes seconds to import, but it reads every layout, and says what is missing.
    from learningmachine.encoders.torch_models import encoder_of, published_part

    tensors = published_part(model, "AutoModel", encoder_of, commit).state_dict()
    return {name: tensors[name].numpy() for name in names or tensors}


def _announce_download(model: str, commit: str) -> None:
    """Log the size of the weights, if they have yet to be downloaded."""
    hub = import_extra("huggingface_hub", "transformers", "A pretrained model")
    if hub.try_to_load_from_cache(model, WEIGHTS_FILE, revision=commit) is None:
        with suppress(Exception):  # the download itself will say what is wrong
            file = hub.get_hf_file_metadata(hub.hf_hub_url(model, WEIGHTS_FILE, revision=commit))
            log.info("Downloading %s (%.0f MB).", model, file.size / 1e6)


def _read(path: Path, names: list[str]) -> Arrays | None:
    """Return the weights of these names, if NumPy can read them all from one file."""
    with safetensors.safe_open(path, "numpy") as file:
        stored = {_usual_name(name): name for name in file.keys()}  # noqa: SIM118
        kinds = (n in stored and file.get_slice(stored[n]).get_dtype() for n in names)
        if not all(kind in _READ_BY_NUMPY for kind in kinds):
            return None
        return {n: file.get_tensor(stored[n]).astype(np.float32, copy=False) for n in names}


def _usual_name(name: str) -> str:
    """Return a weight's name without the prefix that a model with a head gives it."""
    module, _, kind = name.removeprefix("bert.").removeprefix("roberta.").rpartition(".")
    return f"{module}.{_OLDER_NAMES.get(kind, kind)}"
