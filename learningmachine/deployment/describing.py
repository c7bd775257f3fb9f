"""What a server says of its model: a summary, and the OpenAPI schema."""

from typing import Any

from learningmachine import __version__
from learningmachine.deployment import probes
from learningmachine.deployment.requests import OPTIONS
from learningmachine.pipeline.model import Model
from learningmachine.problems.problem import Rendering

_TEXT = {"anyOf": [{"type": "string"}, {"type": "array", "items": {"type": "string"}}]}
_CELLS = {
    "text": _TEXT,
    "category": {"type": ["string", "null"]},
    "number": {"type": ["number", "null"]},
}
_REFUSALS = {
    "400": "The body is no JSON.",
    "401": "The bearer token is missing or wrong.",
    "408": "The body came too slowly.",
    "413": "The body, or the number of rows, is past its limit.",
    "422": "A row or an option is malformed.",
    "503": "Too many requests are waiting.",
}


def summary_of(model: Model) -> dict[str, Any]:
    """The columns that it reads, what it predicts, and the options that apply."""
    config, problems = model.codec.config, model.codec.problems
    return {
        "inputs": {keys.column: keys.type for keys in config.inputs.values()},
        "targets": {
            name: {"problem": config.targets[name].problem, "labels": problem.classes}
            for name, problem in problems.items()
        },
        "options": [
            n for n in OPTIONS if any(n in problem.renders for problem in problems.values())
        ],
    }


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
    for name, (value,) in model.answer(probes.probe(model.codec, (3,)), Rendering()).items():
        added[name] = {"type": "string" if isinstance(value, str) else ["number", "null"]}
    for target, problem in model.codec.problems.items():
        if problem.kind == "classification":
            added[model.codec.key(target, "prediction")]["enum"] = problem.classes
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
