"""What a model must be to have a twin in transformers, and its head with the calibration in it."""

from typing import Any, NamedTuple

import numpy as np

from learningmachine.data.arrays import Array, Arrays
from learningmachine.data.featurizers.subwords import Subwords
from learningmachine.data.text.subword_tokenizer import hidden_size_of
from learningmachine.deployment.pooling_block import SPARE_FEATURES
from learningmachine.encoders.bert import Bert
from learningmachine.encoders.blocks import Blocks
from learningmachine.errors import UserError, listed
from learningmachine.model.model import Model
from learningmachine.model.plan import Node, plan_of
from learningmachine.problems.capabilities import classes_of
from learningmachine.problems.classes.decision import Decision
from learningmachine.problems.classes.threshold import POSITIVE, Threshold
from learningmachine.problems.classification import Classification
from learningmachine.problems.problem import Problem

_HEADS = {
    "classification": ("Classifier", ("mean", "first")),
    "multi_label": ("Classifier", ("mean", "first")),
    "regression": ("Regressor", ("mean", "first")),
    "tagging": ("Tagger", ("first_pieces",)),
    "retrieval": ("Retriever", ("sentence",)),
}
"""For each kind of problem, the head and the encoder's outputs that transformers has a twin of."""
_TEMPLATES = {"tagging": "pretrained_token_tagger"}
_WITHOUT_EFFECT = ("Dropout",)


class Parts(NamedTuple):
    """The two layers of a model that can be exported, and what goes with them."""

    encoder: Node
    head: Node
    subwords: Subwords
    problem: Problem
    depth: int
    """How many of the encoder's blocks are used."""


def parts_of(model: Model) -> Parts:
    """Return a model's encoder and head, or refuse a model that transformers cannot say."""
    problem = next(iter(model.problems.values()))
    if problem.kind not in _HEADS or len(model.problems) > 1:
        raise UserError(
            "transformers has classifiers, regressors, taggers and sentence encoders, each with one"
            " target. Export this model with `--format onnx` or `--format mlflow`."
        )
    nodes = [
        n for n in plan_of(model.config).nodes if not (n.if_needed or n.layer in _WITHOUT_EFFECT)
    ]
    if fault := _fault_in_layers(model, nodes, problem) or _fault_in_decision(problem):
        template = _TEMPLATES.get(problem.kind, "pretrained")
        raise UserError(
            f"this model has no twin in transformers, since {fault}. Train one with `template:"
            f" {template}`, or export this one with `--format onnx` or `--format mlflow`."
        )
    encoder, head = nodes
    subwords: Any = model.processor.featurizers[encoder.id]
    depth = Blocks.of(subwords.state, encoder.options["blocks"], False).depth
    return Parts(encoder, head, subwords, problem, depth)


def _fault_in_layers(model: Model, nodes: list[Node], problem: Problem) -> str | None:
    head, outputs = _HEADS[problem.kind]
    if len(model.members) > 1:
        return "it is a blend"
    if (layers := [node.layer for node in nodes]) != ["Pretrained", head]:
        return f"its layers are {listed(layers, 6)}, and not a Pretrained and a {head} alone"
    options, subwords = nodes[0].options, model.processor.featurizers[nodes[0].id]
    assert isinstance(subwords, Subwords)
    if subwords.output not in outputs:
        return f"its encoder's `output` is {subwords.output}, and not {' or '.join(outputs)}"
    inputs = [model.config.inputs[name] for name in nodes[0].inputs]
    unusual = [key for key in ("prefix", "apart") if options[key]]
    unusual += ["normalize"] if options["normalize"] and problem.kind != "retrieval" else []
    unusual += ["blocks"] if subwords.blocks > 1 else []
    unusual += [k for k in ("lowercase", "clean", "stop_words") for c in inputs if getattr(c, k)]
    unusual += ["projection"] if nodes[1].options.get("projection") is False else []
    if unusual:
        return f"it has the option `{unusual[0]}`"
    if subwords.word_by_word:
        return "it reads its texts word by word, as models of format version 1 do"
    is_bert = Bert.of(subwords.state["config"])
    if not is_bert and (head in ("Classifier", "Regressor") or options["blocks"]):
        return "its encoder is no BERT or RoBERTa"
    most = hidden_size_of(subwords.state) - SPARE_FEATURES
    if head == "Classifier" and len(classes_of(problem)) > most:
        return f"its encoder has room for {most} labels"
    return None


def _fault_in_decision(problem: Problem) -> str | None:
    if not isinstance(problem, Classification) or type(problem.decision) is Decision:
        return None
    if isinstance(problem.decision, Threshold) and len(problem.labels.names) == 2:
        return None
    return "its answer is not always its likeliest class, under `ordered`, `levels` or a threshold"


def calibrated_head(parts: Parts, weights: Arrays) -> tuple[Array, Array]:
    """Return the linear map from the encoder's output to scores that need no calibration.

    A threshold is moved to one half, where every user of transformers expects it.
    """
    problem, prefix = parts.problem, f"{parts.head.id}.projection."
    weight, bias = (weights[prefix + name].astype(float) for name in ("weight", "bias"))
    state = problem.state
    if isinstance(problem, Classification):
        weight, bias = weight / state["temperature"], bias / state["temperature"]
        bias += state.get("shifts") or 0
        if isinstance(problem.decision, Threshold):
            bias[state[POSITIVE]] -= _log_odds(problem.decision.threshold(state))
    elif problem.kind == "multi_label":
        bias -= _log_odds(np.array(state["thresholds"]))
    elif problem.kind == "tagging":
        bias[0] -= state["recall_bias"]
    elif parts.head.options["scaled"]:
        weight, bias = weight * state["spread"], bias * state["spread"] + state["mean"]
    return weight, bias


def _log_odds(probability: Any) -> Any:
    clipped = np.clip(probability, 1e-9, 1 - 1e-9)
    return np.log(clipped / (1 - clipped))
