"""A published encoder as a model for `embed`, with no training."""

import re
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from learningmachine.api.inference import TrainedModel
from learningmachine.config.loader import data_keys_from_overrides, load_config
from learningmachine.config.sections import DataSection
from learningmachine.data.arrays import Arrays
from learningmachine.data.examples import Batch
from learningmachine.data.tables.reader import STANDARD_STREAM, Source, files_of
from learningmachine.encoders.frozen_layer import FrozenLayer
from learningmachine.errors import UserError, argument, located
from learningmachine.inspection.text_column import find_text_column
from learningmachine.model.model import Model
from learningmachine.model.plan import plan_of
from learningmachine.model.processor import EMBEDDING, Processor
from learningmachine.network.frozen_layers import published_layers, with_precisions

_LAYER, _NO_TARGET = "encoder", "its.label"


def is_encoder(model: Path) -> bool:
    """Return whether a path is a Hugging Face folder, or is no path but a name on the hub."""
    if model.exists():
        return (model / "config.json").is_file() and any(model.glob("model*.safetensors"))
    is_name = re.fullmatch(r"\w[\w.-]*/[\w.-]+", model.as_posix())
    return bool(is_name) and not model.parent.exists()


def open_encoder(
    model: Path,
    data: Source | None,
    overrides: Sequence[str] = (),
    *,
    input_column: str | None = None,
    precision: str | None = None,
    as_candidates: bool = False,
) -> TrainedModel:
    """Return a model that makes vectors as sentence-transformers does, for one column of `data`.

    Args:
        model: The encoder's folder, or its name on the hub.
        data: The table, in which the column with the most words is looked for.
        overrides: Changes to the keys under `data`, spelt as for `--set`.
        input_column: The column of texts, if it is known.
        precision: As for a Pretrained layer. By default, the fastest.
        as_candidates: Give the texts the encoder's prefix for documents, and not that for queries.
    """
    settings = DataSection(**data_keys_from_overrides(overrides))
    layer = {"id": _LAYER, "layer": "Pretrained", "output": "sentence", "freeze": True}
    layer |= {
        "model": model if model.exists() else model.as_posix(),
        "precision": precision or "auto",
    }
    config = load_config(
        {
            "problem": "regression",  # a config needs a target, though nothing here reads one
            "target": _NO_TARGET,
            "data": {},
            "inputs": {"text": {"column": input_column or _text_column(data, settings)}},
            "architecture": [layer],
            "training": {"solver": {}},
        }
    )
    plan = plan_of(config)
    subwords: Any = plan.featurizers[_LAYER]
    # Described here, so that a refusal does not speak of a config that the user never wrote.
    with nullcontext() if model.exists() else located(f"there is no folder {model}"):
        subwords.fetch_tokenizer(plan.nodes[0].options["model"], None)
    processor = Processor.unfitted(plan, tokenizers={_LAYER: subwords.tokenizer_to_keep()})
    frozen = published_layers(with_precisions(plan, processor), processor)[_LAYER]
    if as_candidates:
        frozen.subwords.prefix = frozen.subwords.sentence["document"]
    return TrainedModel(model, settings, None, Model(config, processor, _Embedder(frozen)))


def _text_column(data: Any, settings: DataSection) -> str:
    if data is None:
        raise UserError(f"Name the table of texts with {argument('data')}.")
    if str(path := files_of(data)[0]) == STANDARD_STREAM:
        raise UserError(f"Name the column of texts with {argument('input')}.")
    return find_text_column(path, settings, _NO_TARGET)


@dataclass(frozen=True)
class _Embedder:
    """A predictor that gives only the vectors of a frozen layer."""

    frozen: FrozenLayer

    def run(self, batch: Batch) -> dict[str, Arrays]:
        return {EMBEDDING: {"vector": self.frozen.vectors(batch.inputs[_LAYER])}}

    def step(self, target: str, state: Arrays) -> Arrays:
        raise NotImplementedError
