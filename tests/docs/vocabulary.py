"""The commands, flags, keys, routes and names that the product has, to check the manual by."""

import argparse
import re
from collections.abc import Iterator
from typing import Any

from torch import nn, optim

from learningmachine import model_zoo
from learningmachine.cli.parser import command_parser
from learningmachine.config.sections import ConfigFile
from learningmachine.datasets.catalog import catalog
from learningmachine.options import schema_of
from learningmachine.registry import METRICS
from learningmachine.storage.model_folder import load_model
from learningmachine.web.requests import Limits
from learningmachine.web.server import application
from tests.support import stored_fixture


def vocabulary() -> set[str]:
    """Return a line for each, which starts with its kind."""
    app = application(load_model(stored_fixture("classification")), Limits(1, 1, 1, 1), None)
    return {
        *_flags(command_parser(), "command"),
        *_keys(schema_of(ConfigFile), "key "),
        *(f"route {route.method} {route.resource.canonical}" for route in app.router.routes()),
        *(f"template {path.stem}" for path in model_zoo.templates()),
        *(f"metric {name}" for name in METRICS),
        *(f"dataset {name}" for name in catalog()),
    }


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
        yield (inner_path := f"{path}{'' if path.endswith(' ') else '.'}{key}")
        yield from _keys(inner, inner_path)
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
