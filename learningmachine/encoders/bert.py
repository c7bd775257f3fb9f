"""The architecture of BERT and its kin, which run here without transformers."""

from dataclasses import dataclass
from typing import Any

_POSITIONS_FROM_ZERO = ("bert",)
_POSITIONS_AFTER_PADDING = ("roberta", "xlm-roberta", "camembert")

WORDS, POSITIONS, TYPES = (
    f"embeddings.{kind}_embeddings.weight" for kind in ("word", "position", "token_type")
)
EMBEDDING_NORM = "embeddings.LayerNorm"
QUERY, KEY, VALUE = (f"attention.self.{name}" for name in ("query", "key", "value"))
ATTENTION_OUT, ATTENTION_NORM = "attention.output.dense", "attention.output.LayerNorm"
WIDEN, NARROW, BLOCK_NORM = "intermediate.dense", "output.dense", "output.LayerNorm"
_BLOCK_PARTS = (QUERY, KEY, VALUE, ATTENTION_OUT, ATTENTION_NORM, WIDEN, NARROW, BLOCK_NORM)


@dataclass(frozen=True)
class Bert:
    """The sizes of a model with BERT's blocks. Its weights have the names of transformers."""

    blocks: int
    width: int
    inner_width: int
    heads: int
    epsilon: float
    first_position: int

    @staticmethod
    def of(config: dict[str, Any]) -> "Bert | None":
        """Return the sizes in a transformers config, or None if it has another architecture."""
        kind = config["model_type"]
        if (
            kind not in (*_POSITIONS_FROM_ZERO, *_POSITIONS_AFTER_PADDING)
            or config["hidden_act"] != "gelu"
            or config.get("is_decoder")
            or config.get("position_embedding_type", "absolute") != "absolute"
        ):
            return None
        return Bert(
            blocks=config["num_hidden_layers"],
            width=config["hidden_size"],
            inner_width=config["intermediate_size"],
            heads=config["num_attention_heads"],
            epsilon=config["layer_norm_eps"],
            first_position=0 if kind in _POSITIONS_FROM_ZERO else config["pad_token_id"] + 1,
        )


def prefix_of(block: int) -> str:
    """Return how the names of a block's weights start. Blocks count from 1."""
    return f"encoder.layer.{block - 1}."


def weight_names(block: int) -> list[str]:
    """Return the names of a block's weights. Block 0 is the embeddings."""
    modules = [prefix_of(block) + part for part in _BLOCK_PARTS] if block else [EMBEDDING_NORM]
    names = [f"{module}.{kind}" for module in modules for kind in ("weight", "bias")]
    return names if block else [WORDS, POSITIONS, TYPES, *names]
