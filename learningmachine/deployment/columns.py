"""The columns that a model adds to rows, with their types, for schemas in other systems."""

from typing import Any

from learningmachine.deployment.probes import probe_rows
from learningmachine.model.model import Model
from learningmachine.problems.problem import PredictOptions

ColumnType = type | dict[str, type]
"""The type of a column's cells. A mapping stands for a list of records with those fields."""

_PLACE: dict[str, type] = {"start": int, "end": int}


def predicted_columns(model: Model, options: PredictOptions) -> dict[str, ColumnType]:
    """Return each column that a prediction adds. A trial run tells all but the empty lists."""
    model.inputs_for(options)
    answers = model.answer(probe_rows(model.processor, (3,)), options)
    types: dict[str, ColumnType] = {name: type(cell) for name, (cell,) in answers.items()}
    for target, problem in model.problems.items():
        span = _PLACE | {"label": str, "text": str, "confidence": float}
        if problem.target.cfg.options.get("offsets") == "tokens":
            span |= {"token_start": int, "token_end": int}
        known: dict[str, Any] = {
            "entities": {"text": str, "type": str} | _PLACE | {"confidence": float},
            "explanation": {"text": str, "effect": float, "input": str} | _PLACE,
            "prediction_start": int,
            "prediction_end": int,
        } | ({"prediction": span} if problem.kind == "spans" else {})
        named = {model.processor.key(target, name): kind for name, kind in known.items()}
        types |= {name: kind for name, kind in named.items() if name in types}
    return types
