"""Check a document against a JSON Schema, and word each failure for the person who wrote it."""

import functools
import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from learningmachine.config.document import Document, KeyPath
from learningmachine.errors import Mistakes, quoted, suggest
from learningmachine.options import Schema

if TYPE_CHECKING:
    from jsonschema import ValidationError

_NOUNS = {
    "array": "a list",
    "boolean": "true or false",
    "integer": "a whole number",
    "null": "null",
    "number": "a number",
    "object": "a mapping of keys to values",
    "string": "text",
}
_BOUNDS = {
    "minimum": "at least {}",
    "exclusiveMinimum": "above {}",
    "maximum": "at most {}",
    "exclusiveMaximum": "below {}",
    "minItems": "{} or more items",
    "maxItems": "{} at most",
}


@functools.cache
def _validator() -> Any:
    """Return the class that checks a schema. It is slow to import, and `predict` needs none."""
    from jsonschema import Draft202012Validator, validators

    types = Draft202012Validator.TYPE_CHECKER.redefine_many(
        {
            "integer": lambda _, value: type(value) is int,
            "number": lambda _, value: type(value) is int or _is_finite_float(value),
        }
    )
    return validators.extend(Draft202012Validator, type_checker=types)


def validate(document: Document, schema: Schema) -> None:
    """Check a document against a schema, and raise one error that lists every mistake."""
    mistakes = [
        f"{document.where(*path)}: {message}"
        for error in _validator()(schema).iter_errors(document.value)
        for path, message in _explain(error, schema)
    ]
    Mistakes(dict.fromkeys(mistakes)).raise_any()


def describe(schema: Schema) -> str:
    """Return in words what a schema accepts."""
    if "anyOf" in schema:
        return ", or ".join(dict.fromkeys(map(describe, schema["anyOf"])))
    if "enum" in schema:
        return " | ".join(map(str, schema["enum"]))
    bounds = [text.format(schema[key]) for key, text in _BOUNDS.items() if key in schema]
    noun = _NOUNS.get(schema.get("type", ""), "any value")
    return f"{noun} ({', '.join(bounds)})" if bounds else noun


def _is_finite_float(value: Any) -> bool:
    return isinstance(value, float) and math.isfinite(value)


def _explain(error: "ValidationError", root: Schema) -> Iterator[tuple[KeyPath, str]]:
    """Yield the key path and a message for each mistake behind a validation error."""
    path = tuple(error.absolute_path)
    value: Any = error.instance
    schema: Any = error.schema
    match error.validator:
        case "anyOf" if failures := _intended_branch_errors(error):
            for failure in failures:
                yield from _explain(failure, root)
        case "additionalProperties":
            for key in value:
                if key not in schema["properties"]:
                    yield (*path, key), _unknown_key_message(key, schema, root)
        case "required":
            for key in schema["required"]:
                if key not in value:
                    purpose = schema.get("properties", {}).get(key, {}).get("description", "")
                    yield path, f"add the key {quoted(key)}. {purpose}".rstrip()
        case "enum" if isinstance(value, str):
            yield path, f"{quoted(value)} is not known. {suggest(value, schema['enum'])}"
        case "minLength" | "minProperties":
            yield path, "this must not be empty."
        case "uniqueItems":
            yield path, f"{quoted(value)} names something twice. Keep one."
        case _:
            hint = " Put it in quotes." if _is_unquoted_text(value, schema) else ""
            yield path, f"expected {describe(schema)}, but found {quoted(value)}.{hint}"


def _intended_branch_errors(error: "ValidationError") -> "list[ValidationError]":
    """Return the errors of the branch of a union that the user meant: the first of their type."""
    branches: Any = error.validator_value
    for number, branch in enumerate(branches):
        if (
            _validator().TYPE_CHECKER.is_type(error.instance, branch["type"])
            and branch["type"] != "integer"
        ):
            return [failure for failure in error.context if failure.schema_path[0] == number]
    return []


def _is_unquoted_text(value: Any, schema: Schema) -> bool:
    """Return whether YAML read a number or boolean where the schema takes free text."""
    branches = schema.get("anyOf", [schema])
    takes_text = any(b.get("type") == "string" and "enum" not in b for b in branches)
    return takes_text and isinstance(value, int | float)


def _unknown_key_message(key: str, schema: Schema, root: Schema) -> str:
    owner = f" for {schema['title']}" if "title" in schema else ""
    homes = [
        f"under {quoted(name)}"
        for name, section in root["properties"].items()
        if any(key in branch.get("properties", {}) for branch in section.get("anyOf", [section]))
    ]
    if key in root["properties"]:
        homes.append("at the top level")
    fix = f"It belongs {homes[0]}." if homes else suggest(key, schema["properties"])
    return f"unknown key{owner}. {fix}"
