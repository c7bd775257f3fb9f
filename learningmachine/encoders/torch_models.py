"""Pretrained models as torch modules. No code that comes with one is ever run."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from learningmachine.data.text.subword_tokenizer import (
    NO_REMOTE_CODE,
    Description,
    fetch_config,
    fetching,
    sanitize_config,
)
from learningmachine.encoders.bert import Bert
from learningmachine.encoders.torch_bert import TorchBert
from learningmachine.errors import UserError, listed, quoted
from learningmachine.layers.blocks import Dense, Drop

_ATTENTION_DROPOUTS = {"attention_probs_dropout_prob", "attention_dropout", "attn_pdrop"}


def build_encoder(
    description: Description, depth: int | None = None, attention_dropout: float | None = None
) -> Any:
    """Build an encoder with random weights. A BERT gets only its first `depth` blocks."""
    config = dict(description["config"])
    config |= dict.fromkeys(config.keys() & {"use_cache"}, False)  # it never generates
    if attention_dropout is not None:
        config |= dict.fromkeys(config.keys() & _ATTENTION_DROPOUTS, attention_dropout)
    if sizes := Bert.of(config):
        return TorchBert(sizes, config, depth or sizes.blocks)
    encoder = encoder_of(build(description | {"config": config}, "AutoModel"))
    encoder.usual_attention = encoder.config._attn_implementation
    return encoder


def run_encoder(
    encoder: Any, ids: Tensor, types: Tensor, attended: Tensor | None, blocks: Sequence[int]
) -> list[Tensor]:
    """Return the outputs of some blocks. With no `attended`, the windows have no padding."""
    if isinstance(encoder, TorchBert):
        outputs: list[Tensor] = encoder(ids, types, attended, blocks)
        return outputs
    # On a CPU, the fused kernel's backward pass is several times slower than plain products.
    config, use_eager = encoder.config, encoder.training and ids.is_cpu
    config._attn_implementation = "eager" if use_eager else encoder.usual_attention
    options: dict[str, Any] = {"input_ids": ids, "attention_mask": attended}
    if getattr(config, "type_vocab_size", 0) > 1:
        options["token_type_ids"] = types
    if list(blocks) == [config.num_hidden_layers]:
        return [encoder(**options)[0]]
    states = encoder(**options, output_hidden_states=True).hidden_states
    return [states[block] for block in blocks]


def build(description: Description, kind: str) -> Any:
    """Build the model with random weights. `kind` names one of transformers' Auto classes."""
    with fetching(description["name"]) as transformers:
        config = transformers.AutoConfig.for_model(**sanitize_config(description["config"]))
        auto_class = getattr(transformers, kind)
        model = auto_class.from_config(config, dtype=torch.float32, **NO_REMOTE_CODE)
    for module in list(model.modules()):
        for name, child in module.named_children():
            if type(child) is nn.Dropout:
                setattr(module, name, Drop(child.p))  # several times as quick on a CPU
            elif type(child) is nn.Linear:
                child.__class__ = Dense
    return model.train()


def published_part(model: str | Path, kind: str, find: Any, commit: str | None = None) -> Any:
    """Load a published model, and return the part of it that `find` picks."""
    with fetching(model) as transformers:
        settings = fetch_config(model, transformers, commit)
        whole, report = getattr(transformers, kind).from_pretrained(
            model,
            revision=commit,
            config=transformers.AutoConfig.for_model(**settings),
            dtype=torch.float32,
            use_safetensors=True,
            output_loading_info=True,
            **NO_REMOTE_CODE,
        )
    named = dict(whole.named_parameters(remove_duplicate=False))
    published = find(whole)
    used = set(published.parameters())
    if missing := sorted(key for key in report["missing_keys"] if named.get(key) in used):
        raise UserError(
            f"{quoted(str(model))} has no weights for {listed(missing, 3)}. Get it again."
        )
    return published


def encoder_of(model: Any) -> Any:
    """Return a model's encoder, without any decoder or pooler."""
    if model.config.is_encoder_decoder:
        return model.get_encoder()
    if hasattr(model, "pooler"):
        model.pooler = None  # nothing reads it, and many models come without its weights
    return model
