"""Write a model as a Hugging Face folder, and keep that only if it computes what the model does."""

import json
import logging
import shutil
from pathlib import Path
from typing import Any

import numpy as np
import torch

from learningmachine.data.arrays import Array, Arrays
from learningmachine.data.text.subword_tokenizer import NO_REMOTE_CODE, fetching, sanitize_config
from learningmachine.deployment import pooling_block
from learningmachine.deployment.full_disk import naming_a_full_disk
from learningmachine.deployment.probes import probe_rows
from learningmachine.deployment.tracing import export_graph
from learningmachine.deployment.transformers_heads import Parts, calibrated_head, parts_of
from learningmachine.encoders.torch_models import encoder_of, run_encoder
from learningmachine.errors import UserError, import_extra
from learningmachine.files import write_text
from learningmachine.model.model import Model, abstains
from learningmachine.network.network import to_arrays
from learningmachine.problems.capabilities import classes_of
from learningmachine.problems.classes.threshold import POSITIVE
from learningmachine.storage.model_folder import load_network

log = logging.getLogger(__name__)

_PROBLEM_TYPES = {
    "classification": "single_label_classification",
    "multi_label": "multi_label_classification",
    "regression": "regression",
}
_POOLING_KEYS = {"mean": "mean_tokens", "cls": "cls_token", "lasttoken": "lasttoken"}
_CHECKED_LENGTHS, _TOLERANCE = (9, 2, 5), 2e-3


def write_transformers_model(model: Model, source: Path, folder: Path) -> None:
    """Write the model at `source` into an empty folder, with its tokenizer and an ONNX graph."""
    parts = parts_of(model)
    network = load_network(source, model.config, model.processor).network.cpu().eval()
    weights = to_arrays(network.layers.state_dict())
    with naming_a_full_disk(folder), fetching(parts.subwords.name) as transformers:
        twin = _build_twin(transformers, parts, weights)
        twin.save_pretrained(folder)
    for file in folder.glob("*.safetensors"):  # which only their owner could read
        shutil.copymode(folder / "config.json", file)
    names = _write_tokenizer(parts, twin.config, folder)
    if parts.problem.kind == "retrieval":
        _write_sentence_files(parts, twin.config.hidden_size, folder)
    chunk = model.processor.encode(probe_rows(model.processor, _CHECKED_LENGTHS), labels=False)
    batch = chunk.examples.batch(np.arange(len(chunk.examples)))
    arrays = batch.inputs[parts.encoder.id]
    given = {"input_ids": "ids", "attention_mask": "attended", "token_type_ids": "types"}
    inputs = {name: arrays[given[name]].astype(np.int64) for name in names}
    output = "last_hidden_state" if parts.problem.kind == "retrieval" else "logits"
    path = folder / "onnx" / "model.onnx"
    _write_graph(twin, inputs, output, path)
    encoder = network.layer(parts.encoder.id).transformer
    with torch.inference_mode():
        ids, types, attended = (torch.from_numpy(arrays[k]) for k in ("ids", "types", "attended"))
        (states,) = run_encoder(encoder, ids, types, attended, [parts.depth])
    _check_graph(path, inputs, _expected(parts, weights, states.numpy(), arrays["attended"]))
    _log_differences(parts)


def _build_twin(transformers: Any, parts: Parts, weights: Arrays) -> Any:
    """Return the model of transformers that computes the same."""
    problem, settings = parts.problem, sanitize_config(parts.subwords.state["config"])
    pools = problem.kind in _PROBLEM_TYPES and parts.subwords.output == "mean"
    config = transformers.AutoConfig.for_model(**settings)
    if pools or parts.encoder.options["blocks"]:
        config.num_hidden_layers = parts.depth + pools
    prefix = f"{parts.encoder.id}.transformer."
    encoder = {
        n.removeprefix(prefix): array for n, array in weights.items() if n.startswith(prefix)
    }
    auto_class = transformers.AutoModel
    if problem.kind != "retrieval":
        config.id2label = dict(enumerate(classes_of(problem) or [problem.column]))
        config.label2id = {name: number for number, name in config.id2label.items()}
        config.problem_type = _PROBLEM_TYPES.get(problem.kind)
        of_texts = config.problem_type is not None
        auto_class = getattr(
            transformers, f"AutoModelFor{'Sequence' if of_texts else 'Token'}Classification"
        )
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)  # for a pooler that nothing reads, but that loading looks for
        twin = auto_class.from_config(config, dtype=torch.float32, **NO_REMOTE_CODE).eval()
    if problem.kind == "tagging":
        _load(
            twin.classifier,
            dict(zip(("weight", "bias"), calibrated_head(parts, weights), strict=True)),
        )
    elif problem.kind != "retrieval":
        weight, bias = calibrated_head(parts, weights)
        # The scores must be of a usual size, which a regressor's need not be.
        scale = max(1.0, float(abs(weight).max()))
        weight = weight / scale
        if pools:
            encoder |= pooling_block.pooling_block(
                weight, config.intermediate_size, parts.depth + 1
            )
            weight = pooling_block.head_after_block(*weight.shape)
        first, second = pooling_block.through_tanh(weight)
        is_bert = config.model_type == "bert"
        head = twin.classifier
        dense, out = (twin.bert.pooler.dense, head) if is_bert else (head.dense, head.out_proj)
        _load(dense, {"weight": first, "bias": np.zeros(len(first))})
        _load(out, {"weight": second * scale, "bias": bias})
    base = twin.base_model
    base = base.get_encoder() if config.is_encoder_decoder else base
    pooler = {
        name: t.numpy() for name, t in base.state_dict().items() if name.startswith("pooler.")
    }
    _load(base, encoder | pooler)
    return twin


def _load(module: torch.nn.Module, arrays: Arrays) -> None:
    module.load_state_dict({name: torch.tensor(array) for name, array in arrays.items()})


def _write_tokenizer(parts: Parts, config: Any, folder: Path) -> list[str]:
    """Write the tokenizer's files, and return the names of the arrays that it gives."""
    state = parts.subwords.state
    tokenizers = import_extra("tokenizers", "transformers", "This format")
    tokenizer = tokenizers.Tokenizer.from_str(state["tokenizer"])
    tokenizer.no_padding()
    tokenizer.no_truncation()
    write_text(folder / "tokenizer.json", tokenizer.to_str(pretty=True))
    has_types = getattr(config, "type_vocab_size", 0) > 1
    names = ["input_ids", "attention_mask", *(["token_type_ids"] if has_types else [])]
    settings = {
        "tokenizer_class": "PreTrainedTokenizerFast",  # which takes tokenizer.json as it is
        "model_input_names": names,
        "model_max_length": parts.subwords.limit,
        "pad_token": tokenizer.id_to_token(state["padding"]),
        "unk_token": tokenizer.id_to_token(state["unknown"]),
    }
    write_text(folder / "tokenizer_config.json", json.dumps(settings, indent=1) + "\n")
    return names


def _write_sentence_files(parts: Parts, width: int, folder: Path) -> None:
    """Write the files by which sentence-transformers makes a text's vector."""
    sentence, kinds = parts.subwords.sentence, ["Transformer", "Pooling"]
    kinds += ["Normalize"] if sentence["normalize"] or parts.encoder.options["normalize"] else []
    modules = [
        {"idx": n, "name": str(n), "path": f"{n}_{kind}" if n else ""}
        | {"type": f"sentence_transformers.models.{kind}"}
        for n, kind in enumerate(kinds)
    ]
    pooling = {
        f"pooling_mode_{key}": mode == sentence["pooling"] for mode, key in _POOLING_KEYS.items()
    }
    prompts = {"query": sentence["query"], "document": sentence["document"]}
    files = {
        "modules.json": modules,
        "1_Pooling/config.json": {"word_embedding_dimension": width} | pooling,
        "sentence_bert_config.json": {
            "max_seq_length": parts.subwords.limit,
            "do_lower_case": sentence["lowercase"],
        },
        "config_sentence_transformers.json": {"prompts": prompts, "similarity_fn_name": "cosine"}
        | ({"truncate_dim": sentence["features"]} if sentence.get("features") else {}),
    }
    for name, value in files.items():
        write_text(folder / name, json.dumps(value, indent=1) + "\n")


def _write_graph(twin: Any, inputs: Arrays, output: str, path: Path) -> None:
    """Write the graph that transformers.js runs."""
    path.parent.mkdir()
    module = twin if output == "logits" or not twin.config.is_encoder_decoder else encoder_of(twin)

    def run(tensors: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        return {output: module(**tensors)[output]}

    export_graph(twin, run, inputs, path)


def _expected(parts: Parts, weights: Arrays, states: Array, attended: Array) -> Array:
    """Return what the twin must give, from the `[windows, pieces, features]` of our own encoder."""
    if parts.problem.kind == "retrieval":
        return states
    if parts.subwords.output == "mean":
        states = (states * attended[..., None]).sum(axis=1) / attended.sum(axis=1, keepdims=True)
    elif parts.subwords.output == "first":
        states = states[:, 0]
    weight, bias = calibrated_head(parts, weights)
    return states @ weight.T + bias


def _check_graph(path: Path, inputs: Arrays, expected: Array) -> None:
    """Run the graph on each window alone, and so at other sizes than it was made with."""
    session = import_extra("onnxruntime", "onnx", "`export`").InferenceSession(path)
    for window, length in enumerate(inputs["attention_mask"].sum(axis=1)):
        alone = {name: array[window : window + 1, :length] for name, array in inputs.items()}
        actual, right = session.run(None, alone)[0][0], expected[window]
        right = right[:length] if right.ndim > 1 else right
        if not abs(actual - right).max() <= _TOLERANCE * max(1, abs(right).max()):
            raise UserError(
                "in transformers this model would give other answers. Export it with"
                " `--format onnx`."
            )


def _log_differences(parts: Parts) -> None:
    """Say what the folder does otherwise than `predict`."""
    problem, state = parts.problem, parts.problem.state
    if problem.kind == "retrieval":
        log.info("It holds the encoder. The candidates and the search by words are not part of it.")
    elif abstains(problem):
        log.warning("It answers every row, since transformers has no place for `accepted`.")
    if "thresholds" in state or POSITIVE in state:
        log.info("Its scores are shifted, so that the model's thresholds lie at one half.")
    if parts.encoder.options["precision"] != "float32":
        log.info("It computes in float32, and so may differ a little from the model.")
