"""Small networks around each registered layer, derived from its signature."""

import inspect
import typing

from learningmachine.layers.specs import (
    Category,
    Grid,
    InputSignature,
    Number,
    Seq,
    Spec,
    Text,
    Vector,
)
from learningmachine.options import schema_of, signature_in
from learningmachine.registry import LAYERS
from tests.tiny_models import tiny_model

COLUMNS = {
    "a": ["the red fox ran over the old wall", "owls", "", "Rain fell in 1999", "the fox"],
    "b": ["who ran", "what is the bird that hunts by night", "why", "", "who ran"],
    "shop": ["x", "y", "", "x", "z"],
    "days": [1, None, 3, 7, 2],
    "label": ["p", "q", "q", "r", "p"],
    "labels": ["p,q", "q", "p", "r,p", "q"],
    "score": [1.5, -2, 0, 4, 1],
    "tags": ["O B-A I-A O O O B-B I-B", "B-A", "", "B-B O O B-A", "O B-A"],
    "spans": [[[4, 11, "A"], [8, 11, "B"]], [[0, 4, "A"]], None, [], [[4, 7, "A"]]],
    "answer": ["red fox", "owls", "", "1999", "fox"],
    "words": ["ran fox", "owls hunt by night", "none", "1999", "fox"],
}

_INPUTS = {"a": {}, "b": {}, "shop": {"type": "category"}, "days": {"type": "number"}}
_TARGETS = {
    "Classification": {"problem": "classification", "column": "label"},
    "MultiLabel": {"problem": "classification", "column": "labels", "multi_label": True},
    "Regression": {"problem": "regression", "column": "score"},
    "Tagging": {"problem": "tagging", "column": "tags", "input": "a"},
    "Spans": {"problem": "spans", "column": "spans", "input": "a"},
    "Mrc": {"problem": "mrc", "column": "answer"},
    "Seq2Seq": {"problem": "seq2seq", "column": "words", "input": "a"},
}
_FEEDERS = {
    "seq": {"layer": "Embedding", "input": "a", "dim": 8},
    "seq2": {"layer": "Embedding", "input": "a", "dim": 8, "form": "suffix"},
    "other": {"layer": "Embedding", "input": "b", "dim": 8},
    "wide": {"layer": "Embedding", "input": "b", "dim": 5},
    "fitting": {"layer": "Embedding", "input": "a", "dim": 16},
    "matches": {"layer": "WordMatch", "input": ["a", "b"]},
    "vector": {"layer": "Pool", "input": "seq", "kind": "mean"},
    "vector2": {"layer": "Pool", "input": "other", "kind": "mean"},
    "grid": {"layer": "Interaction", "input": ["seq", "other"]},
    "weightless": {"layer": "WordMatch", "input": ["b", "a"]},
    "classes": {"layer": "Projection", "input": "vector"},
    "tags": {"layer": "Projection", "input": "seq"},
    "number": {"layer": "Linear", "input": "vector", "dim": 1},
    "two": {"layer": "Linear", "input": "matches", "dim": 2},
}
_USUAL = {
    Spec: ["seq", "seq2"],
    Seq: ["seq", "other"],
    Vector: ["vector", "vector2"],
    Grid: ["grid"],
    Text: ["a", "b"],
    Category: ["shop"],
    Number: ["days"],
}
# Options that need other inputs than the usual ones.
_NEEDS = {
    ("Pool", "first"): ["grid"],
    ("Pool", "second"): ["grid"],
    ("Flatten", "second"): ["grid"],
    ("Classifier", False): ["classes"],
    ("Regressor", False): ["number"],
    ("Tagger", False): ["tags"],
    ("CRF", False): ["tags"],
    ("Span", False): ["two"],
}
_MORE = [
    *(("Attention", ["seq", "other"], {"output": o}) for o in ("attended", "both", "flow")),
    *(("Attention", ["seq", "wide"], {"score": s}) for s in ("bilinear", "match", "full")),
    ("Attention", ["seq", "wide", "seq", "other"], {}),
    ("Concat", ["seq", "vector2"], {}),
    ("Concat", ["grid", "vector"], {}),
    ("Compare", ["vector", "vector2"], {"operations": ["sum", "cosine", "euclidean", "chebyshev"]}),
    ("Conv", ["seq"], {"window": 4, "stride": 2, "padding": "valid"}),
    ("Conv", ["seq"], {"window": 2, "padding": 3}),
    ("Conv", ["grid"], {"window": [2, 3], "stride": [2, 1], "padding": ["valid", 1]}),
    ("SlidingPool", ["seq"], {"window": 3, "stride": 1, "padding": "valid", "kind": "mean"}),
    ("SlidingPool", ["grid"], {"window": [3, 2], "stride": [1, 3], "padding": 1}),
    ("Interaction", ["seq", "other"], {"operations": ["first", "product", "cosine", "manhattan"]}),
    ("Join", ["seq", "other", "seq2"], {}),
    ("MatrixProduct", ["seq", "seq2"], {}),
    ("MatrixProduct", ["seq", "other"], {"by": "features"}),
    ("CharCNN", ["a"], {"dim": [3, 4], "window": [2, 5], "stride": 2, "padding": "valid"}),
    ("NGramBag", ["a", "b"], {}),
    ("Norm", ["vector"], {"kind": "batch"}),
    ("Norm", ["grid"], {"kind": "batch"}),
    ("Recurrent", ["seq"], {"kind": "QRNN", "window": 2, "zoneout": 0.1, "num_layers": 2}),
    *(
        ("Pretrained", ["b", "a"], {"output": o, "window": 8})
        for o in ("tokens", "pieces", "first")
    ),
    ("Pretrained", ["b", "a"], {"output": "mean", "window": 8, "apart": True}),
    ("Residual", ["wide", "other"], {}),
    ("Span", ["seq", "vector2"], {}),
    ("Decoder", ["seq"], {"kind": "transformer", "copy": True, "teacher_forcing": 0.5}),
]


def signature_of(name):
    return InputSignature.of(signature_in(LAYERS, name))


def problems_of(name):
    first = next(iter(inspect.signature(LAYERS[name]).parameters.values())).annotation
    return (typing.get_args(first) or (first,)) if signature_of(name).problems else ()


def cases():
    """Each layer with its defaults on each kind of input, and with each choice of each option."""
    for name, layer in LAYERS.items():
        if name == "Retriever":  # its loss needs the batch's other rows; test_retrieval.py has it
            continue
        signature = signature_of(name)
        later = [_USUAL[kinds[0]][-1] for kinds in signature.kinds[1 : signature.required]]
        later = ["weightless"] if name == "Align" else later  # it takes only its positions
        wirings = [[_USUAL[kind][0], *later] for kind in signature.kinds[0]]
        for inputs in wirings[: 1 if later else None]:
            for problem in problems_of(name) or [None]:
                yield name, inputs, {}, problem
        for option, rule in schema_of(layer)["properties"].items():
            for value in _choices(option, rule):
                yield name, _NEEDS.get((name, value), wirings[0]), {option: value}, None
    yield from ((*case, None) for case in _MORE)


def config_of(name, inputs, options, problem):
    problem = problem or next(iter(problems_of(name)), None)
    target = _TARGETS[problem.__name__ if problem else "Classification"]
    architecture, read = [{"id": "tested", "layer": name, "input": inputs, **options}], set(inputs)
    if name.startswith("Pretrained"):
        architecture[0]["model"] = tiny_model("t5" if "Decoder" in name else "bert")
        inputs = ["fitting"] if "Decoder" in name else inputs
        architecture[0]["input"], read = inputs, set(inputs)
    for feeder, entry in reversed(_FEEDERS.items()):
        if feeder in read:
            architecture.insert(0, {"id": feeder, **entry})
            read |= set(entry["input"]) if isinstance(entry["input"], list) else {entry["input"]}
    if name == "Span" and "b" not in read:  # the question must be read
        architecture[:1] = [{"id": "seq", "layer": "WordMatch", "input": ["a", "b"]}]
        read.add("b")
    limit = {"max_length": 9} if name == "Flatten" else {}
    used = {key: _INPUTS[key] or limit for key in ("b", "a", "shop", "days") if key in read}
    return {"inputs": used, "targets": {"target": target}, "architecture": architecture}


def _choices(option, rule):
    if "activation" in option or option in (
        "loss",
        "freeze",
        "binary",
        "apart",
    ):  # these have tests of their own
        return []
    if rule.get("type") == "boolean":
        return [not rule["default"]]
    return [value for value in rule.get("enum", []) if value != rule.get("default")]
