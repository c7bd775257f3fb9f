"""What a model takes and gives: made-up rows to try it on, its summary, and its schema."""

import random
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import Any

from learningmachine import __version__
from learningmachine.data.rows import Rows
from learningmachine.data.tables.table import Table
from learningmachine.deployment.requests import OPTIONS
from learningmachine.model.model import Model
from learningmachine.model.novelty import NOVEL
from learningmachine.model.processor import Processor
from learningmachine.problems.capabilities import classes_of
from learningmachine.problems.classification import Classification
from learningmachine.problems.problem import PredictOptions, Problem

_WORDS_KEPT = 200
_STRANGERS = ["the", "of", "Zyxqt", "1999", ".", "a"]

TRACED = (11, 6, 9)
CHECKED = ((0,), (1,), (2, 1), (23, 0, 4, 17, 1, 8, 30), (70, 45))
"""The tokens in each row of some batches."""
_TEXT = {"anyOf": [{"type": "string"}, {"type": "array", "items": {"type": "string"}}]}
_CELLS = {
    "text": _TEXT,
    "category": {"type": ["string", "null"]},
    "number": {"type": ["number", "null"]},
}
_JSON_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number"}
_SPAN = {
    "start": "integer",
    "end": "integer",
    "label": "string",
    "text": "string",
    "confidence": "number",
}
_SPANS = {
    "type": "array",
    "items": {
        "type": "object",
        "properties": {key: {"type": kind} for key, kind in _SPAN.items()},
        "required": list(_SPAN),
    },
}
_REFUSALS = {
    "400": "The body is no JSON.",
    "401": "The bearer token is missing or wrong.",
    "408": "The body came too slowly.",
    "413": "The body, or the number of rows, is past its limit.",
    "422": "A row or an option is malformed.",
    "503": "Too many requests are waiting.",
}


def probe(processor: Processor, lengths: tuple[int, ...]) -> Rows:
    """Rows whose first text has these lengths. Any other text has lengths of its own."""
    draw, inputs = random.Random(str(lengths)), processor.inputs
    leaders = list(dict.fromkeys(cfg.aligned_with or name for name, cfg in inputs.items()))
    columns: dict[str, list[str]] = {}
    for name, cfg in inputs.items():
        readers = (reader for reader in processor.readers.values() if name in reader.inputs)
        states = [processor.featurizers[reader.owner].state for reader in readers]
        known = list(islice(filter(str.isalnum, _texts_in(states)), _WORDS_KEPT)) + _STRANGERS
        more = leaders.index(cfg.aligned_with or name)
        if cfg.type == "number":
            cells = [draw.choice(["", f"{draw.gauss(0, 3):.2f}"]) for _ in lengths]
        else:
            sizes = [1 if cfg.type == "category" else n + more * (n // 3) for n in lengths]
            cells = [" ".join(draw.choices(known, k=size)) for size in sizes]
        columns[cfg.column] = cells
    table = Table("", list(columns), list(columns.values()), list(range(len(lengths))))
    # Cut at spaces, each feature stays with its token, and every length is as it was asked.
    plain = {
        n: replace(k, tokenizer="whitespace", clean=None, stop_words=None)
        for n, k in inputs.items()
    }
    return Rows.parse(table, plain)[0]


def _texts_in(state: Any) -> Iterator[str]:
    if isinstance(state, str):
        yield state
    elif isinstance(state, list | dict):
        for item in state:
            yield from _texts_in([item, state[item]] if isinstance(state, dict) else item)


def summary_of(model: Model) -> dict[str, Any]:
    """The columns that it reads, what it predicts, and the options that apply."""
    config, problems = model.config, model.problems
    return {
        "inputs": {cfg.column: cfg.type for cfg in config.inputs.values()},
        "targets": {
            name: {"problem": config.targets[name].problem, "labels": _labels_of(problem)}
            for name, problem in problems.items()
        },
        "options": [name for name in OPTIONS if name in model.options],
        "novel_from": NOVEL,
    }


def _labels_of(problem: Problem) -> list[Any]:
    """Return a target's labels, in the type that its predictions have."""
    return problem.label_values if isinstance(problem, Classification) else classes_of(problem)


def openapi_of(model: Model, max_rows: int, *, secured: bool) -> dict[str, Any]:
    """The OpenAPI document. Generated clients name their methods after the `operationId`s."""
    plain = {"responses": {"200": _as_json({}) | {"description": "Successful Response"}}}
    security: dict[str, Any] = {"security": [{"token": []}]} if secured else {}
    predict = {"summary": "Predict", "operationId": "predict_predict_post"}
    schemes = {"securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}}
    return {
        "openapi": "3.1.0",
        "info": {"title": "LearningMachine", "version": __version__},
        "paths": {
            "/predict": {"post": predict | _operation_of(model, max_rows) | security},
            "/health": {"get": {"summary": "Health", "operationId": "health_health_get"} | plain},
            "/model": {
                "get": {"summary": "Describe", "operationId": "describe_model_get"}
                | plain
                | security
            },
        },
    } | ({"components": schemes} if secured else {})


def _operation_of(model: Model, max_rows: int) -> dict[str, Any]:
    """`/predict` in OpenAPI. An answer's columns are those of a trial run."""
    summary = summary_of(model)
    cells: dict[str, Any] = {column: _CELLS[kind] for column, kind in summary["inputs"].items()}
    added: dict[str, Any] = {}
    for name, (value,) in model.answer(probe(model.processor, (3,)), PredictOptions()).items():
        plain = {"type": "string" if isinstance(value, str) else ["number", "null"]}
        plain = {"type": "boolean"} if isinstance(value, bool) else plain
        added[name] = _SPANS if isinstance(value, list) else plain
    for target, problem in model.processor.problems.items():
        if problem.kind == "classification":
            labels = _labels_of(problem)
            schema = {"type": _JSON_TYPES[type(labels[0])], "enum": labels}
            added[model.processor.key(target, "prediction")] = schema
    options = {
        n: {"type": "boolean" if OPTIONS[n] is bool else "integer"} for n in summary["options"]
    }
    detail = {"type": "object", "properties": {"detail": {"type": "string"}}}
    responses = {
        status: _as_json(detail) | {"description": why} for status, why in _REFUSALS.items()
    }
    answered = _as_json(_of_rows(cells | added, {})) | {
        "description": "Each row, with its prediction."
    }
    request = _of_rows(cells, options)
    request["properties"]["rows"]["maxItems"] = max_rows
    return {
        "requestBody": _as_json(request) | {"required": True},
        "responses": {"200": answered} | responses,
    }


def _of_rows(columns: dict[str, Any], beside: dict[str, Any]) -> dict[str, Any]:
    row = {"type": "object", "properties": columns, "required": list(columns)}
    properties = {"rows": {"type": "array", "items": row}, **beside}
    return {"type": "object", "properties": properties, "required": ["rows"]}


def _as_json(schema: dict[str, Any]) -> dict[str, Any]:
    return {"content": {"application/json": {"schema": schema}}}
