"""What a served model takes and gives: its summary, and its OpenAPI document."""

from typing import Any

from learningmachine import __version__
from learningmachine.deployment.columns import ColumnType, predicted_columns
from learningmachine.llm.cascade import ANSWERED_BY, ERROR
from learningmachine.model.model import Model
from learningmachine.model.novelty import NOVEL
from learningmachine.problems.capabilities import classes_of
from learningmachine.problems.classification import Classification
from learningmachine.problems.problem import PredictOptions, Problem
from learningmachine.web.requests import OPTIONS

_TEXT = {"anyOf": [{"type": "string"}, {"type": "array", "items": {"type": "string"}}]}
_CELLS: dict[str, Any] = {
    "text": _TEXT,
    "category": {"type": ["string", "null"]},
    "number": {"type": ["number", "null"]},
}
_JSON_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number"}
_REFUSALS = {
    "400": "The body is no JSON.",
    "401": "The bearer token is missing or wrong.",
    "408": "The body came too slowly.",
    "413": "The body, or the number of rows, is past its limit.",
    "422": "A row or an option is malformed.",
    "503": "Too many requests are waiting.",
}


def summary_of(model: Model) -> dict[str, Any]:
    """Return the columns that a model reads, what it predicts, and the options that apply."""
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


def openapi_of(
    model: Model, max_rows: int, *, secured: bool, asks_llm: bool = False
) -> dict[str, Any]:
    """Return the OpenAPI document. Generated clients name their methods by its `operationId`s."""
    success = {"responses": {"200": _json_content({}) | {"description": "Successful Response"}}}
    security: dict[str, Any] = {"security": [{"token": []}]} if secured else {}
    predict = {"summary": "Predict", "operationId": "predict_predict_post"}
    schemes = {"securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}}
    return {
        "openapi": "3.1.0",
        "info": {"title": "LearningMachine", "version": __version__},
        "paths": {
            "/predict": {
                "post": predict | _predict_operation(model, max_rows, asks_llm) | security
            },
            "/health": {"get": {"summary": "Health", "operationId": "health_health_get"} | success},
            "/model": {
                "get": {"summary": "Describe", "operationId": "describe_model_get"}
                | success
                | security
            },
        },
    } | ({"components": schemes} if secured else {})


def _predict_operation(model: Model, max_rows: int, asks_llm: bool) -> dict[str, Any]:
    """Describe `/predict` in OpenAPI."""
    summary = summary_of(model)
    cells: dict[str, Any] = {column: _CELLS[kind] for column, kind in summary["inputs"].items()}
    columns = predicted_columns(model, PredictOptions())
    added = {name: _column_schema(kind) for name, kind in columns.items()}
    for target, problem in model.processor.problems.items():
        if problem.kind == "classification":
            labels = _labels_of(problem)
            schema = {"type": _JSON_TYPES[type(labels[0])], "enum": labels}
            added[model.processor.key(target, "prediction")] = schema
    if asks_llm:
        added[ANSWERED_BY] = {"type": "string", "enum": ["model", "llm"]}
        added[ERROR] = {"type": "string"}
    options = {
        n: {"type": "boolean" if OPTIONS[n] is bool else "integer"} for n in summary["options"]
    }
    detail = {"type": "object", "properties": {"detail": {"type": "string"}}}
    responses = {
        status: _json_content(detail) | {"description": why} for status, why in _REFUSALS.items()
    }
    answered = _json_content(_rows_schema(cells | added, {})) | {
        "description": "Each row, with its prediction."
    }
    request = _rows_schema(cells, options)
    request["properties"]["rows"]["maxItems"] = max_rows
    return {
        "requestBody": _json_content(request) | {"required": True},
        "responses": {"200": answered} | responses,
    }


def _column_schema(kind: ColumnType) -> dict[str, Any]:
    if not isinstance(kind, dict):
        return {"type": _JSON_TYPES[kind]} if kind in (str, bool) else _CELLS["number"]
    fields = {name: {"type": _JSON_TYPES[field]} for name, field in kind.items()}
    fields["confidence"] = _CELLS["number"]  # an LLM gives none
    return {
        "type": "array",
        "items": {"type": "object", "properties": fields, "required": list(kind)},
    }


def _rows_schema(columns: dict[str, Any], options: dict[str, Any]) -> dict[str, Any]:
    row = {"type": "object", "properties": columns, "required": list(columns)}
    properties = {"rows": {"type": "array", "items": row}, **options}
    return {"type": "object", "properties": properties, "required": ["rows"]}


def _json_content(schema: dict[str, Any]) -> dict[str, Any]:
    return {"content": {"application/json": {"schema": schema}}}
