"""Add what is public today to tests/promises/surface.txt. A line there is never taken out."""

import argparse
import inspect
import re
from collections.abc import Iterator
from dataclasses import fields
from pathlib import Path
from typing import Any

from torch import nn, optim

import learningmachine
from learningmachine import model_zoo
from learningmachine.cli.parser import command_parser
from learningmachine.cli.serving_command import TOKEN
from learningmachine.config.sections import ConfigFile
from learningmachine.datasets.catalog import catalog
from learningmachine.deployment.describing import probe, summary_of
from learningmachine.deployment.server import Limits, application
from learningmachine.fitters.callbacks import Run, Validated
from learningmachine.options import schema_of
from learningmachine.problems.problem import PredictOptions
from learningmachine.registry import METRICS
from learningmachine.storage.model_folder import load_model

PROMISES = Path(__file__).parents[1] / "tests" / "promises"
SURFACE, FIXTURES = PROMISES / "surface.txt", PROMISES / "version_1"

# Of these classes, only what the docs describe is public.
_MEMBERS = {
    "Value": ["__init__", "values", "mask", "filled", "with_values"],
    "Layer": ["__init__"],
    **{name: ["with_width"] for name in ("Seq", "Grid")},
    "Vector": ["__init__", "with_width"],
    "Run": [],
    # The estimators inherit some of these, and scikit-learn adds others of its own.
    "TextClassifier": ["__init__", "fit", "predict", "predict_proba", "save"],
    "TextRegressor": ["__init__", "fit", "predict", "save"],
}
_PRIVATE_PARAMETERS = ("axes", "padding_mask", "index")
_OPTIONS = {"top_k": 2, "beam_size": 2}


def surface() -> set[str]:
    """A line for each thing that a program may rely on."""
    model = load_model(FIXTURES / "classification")
    app = application(model, Limits(1, 1, 1, 1), None)
    return {
        *_python(),
        *_flags(command_parser(), "command"),
        *_keys(schema_of(ConfigFile), "key "),
        *(f"route {route.method} {route.resource.canonical}" for route in app.router.routes()),
        *(f"route POST /predict: {field.name}" for field in fields(PredictOptions)),
        *(f"python run.{field.name}" for field in fields(Run)),
        *(f"route GET /model: {key}" for key in summary_of(model)),
        f"variable {TOKEN}",
        *_columns(),
        *(f"history {field.name}" for field in fields(Validated)),
        *(f"template {path.stem}" for path in model_zoo.templates()),
        *(f"metric {name}" for name in METRICS),
        *(f"dataset {name}" for name in catalog()),
    }


def _columns() -> Iterator[str]:
    """Those that each kind of problem adds, with all of its options."""
    for kind in {"ranking", *(key.partition("/")[0] for key in METRICS)}:
        model = load_model(min(PROMISES.glob(f"version_*/{kind}")))
        (problem,) = model.processor.problems.values()
        options = PredictOptions(
            **{option: _OPTIONS.get(option, True) for option in problem.predict_options}
        )
        for name in model.answer(probe(model.processor, (3,)), options):
            yield f"column {kind}/{re.sub('@.*', '@LABEL', name)}"


def _python() -> Iterator[str]:
    for name in learningmachine.__all__:
        yield f"python {name}"
        thing = getattr(learningmachine, name)
        if not isinstance(thing, type):
            yield from _parameters(name, thing)
            continue
        own = [key for key in vars(thing) if key == "__init__" or not key.startswith("_")]
        for member in _MEMBERS.get(name, own):
            yield f"python {name}.{member}"
            if callable(function := getattr(thing, member)):
                yield from _parameters(f"{name}.{member}", function)


def _parameters(name: str, function: Any) -> Iterator[str]:
    for place, parameter in enumerate(inspect.signature(function).parameters.values()):
        position = "" if parameter.kind is parameter.KEYWORD_ONLY else f"{place}: "
        default = "" if parameter.default is parameter.empty else f"={parameter.default!r}"
        if parameter.name not in _PRIVATE_PARAMETERS:
            yield f"python {name}({position}{parameter.name}{default})"


def _flags(parser: argparse.ArgumentParser, words: str) -> Iterator[str]:
    yield words
    for action in parser._actions:
        if isinstance(action.choices, dict):
            for name, command in action.choices.items():
                yield from _flags(command, f"{words} {name}")
            continue
        for flag in action.option_strings or [action.metavar]:
            if flag not in ("-h", "--help"):
                yield f"{words} {flag}"
                yield from (f"{words} {flag} {choice}" for choice in action.choices or [])


def _keys(schema: Any, path: str) -> Iterator[str]:
    if not isinstance(schema, dict):
        return
    if "enum" in schema and not re.search(r"(optimizer|scheduler).*\.name$", path):
        yield from (f"{path} = {value}" for value in schema["enum"])
    for key, inner in schema.get("properties", {}).items():
        if inner is True:  # a key that all choices share, and that is listed once for them all
            continue
        yield (own := f"{path}{'' if path.endswith(' ') else '.'}{key}")
        yield from _keys(inner, own)
    for inner in (*schema.get("anyOf", []), schema.get("items")):
        yield from _keys(inner, path)
    yield from _keys(schema.get("additionalProperties"), f"{path}.*")
    for case in schema.get("allOf", []):
        name = next(iter(case["if"]["properties"].values()))["const"]
        if not _is_torchs(name):
            yield from _keys(case["then"], f"{path}[{name}]")


def _is_torchs(name: str) -> bool:
    """Their arguments are torch's to keep, and differ between its versions."""
    return any(name in home.__all__ for home in (optim, optim.lr_scheduler, nn.modules.loss))


if __name__ == "__main__":
    earlier = SURFACE.read_text().splitlines() if SURFACE.exists() else []
    SURFACE.write_text("".join(f"{line}\n" for line in sorted({*earlier, *surface()})))
