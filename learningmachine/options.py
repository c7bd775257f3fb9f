"""Derive the JSON Schema of options, which are stated once as typed keyword-only parameters."""

import collections.abc
import dataclasses
import functools
import inspect
import re
import sys
import types
import typing
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

from learningmachine.registry import Registry

Schema = dict[str, Any]

_JSON_TYPES = {bool: "boolean", int: "integer", float: "number", str: "string", type(None): "null"}


class Rule:
    """JSON Schema keywords that narrow a type: `Annotated[int, Rule(minimum=1)]`."""

    def __init__(self, **keywords: Any) -> None:
        self._keywords = keywords

    def keywords(self) -> Schema:
        """Return the keywords to add to the type's schema."""
        return self._keywords


class OneOf(Rule):
    """A rule that a value is the name of a registry entry."""

    def __init__(self, registry: Registry) -> None:
        self._registry = registry

    def keywords(self) -> Schema:
        return {"enum": list(self._registry)}


class Choice(Rule):
    """A rule for a mapping that names a registry entry under `key`, beside that entry's options.

    Args:
        registry: Where the name is looked up.
        key: The key that holds the name.
        shared: A dataclass of the keys that every entry takes.
        required: Whether a name must be given.
    """

    def __init__(
        self,
        registry: Registry,
        key: str = "name",
        *,
        shared: type | None = None,
        required: bool = True,
    ) -> None:
        self._registry, self._key, self._shared = registry, key, shared
        self._required = required

    def keywords(self) -> Schema:
        shared = schema_of(self._shared)["properties"] if self._shared else {}
        shared = {**shared, self._key: {"type": "string", "enum": list(self._registry)}}
        cases = []
        for name in self._registry:
            schema = signature_in(self._registry, name)["schema"]
            named = {"properties": {self._key: {"const": name}}, "required": [self._key]}
            properties = {**schema["properties"], **dict.fromkeys(shared, True)}
            cases.append({"if": named, "then": {**schema, "title": name, "properties": properties}})
        return {
            "properties": shared,
            "required": [self._key] if self._required else [],
            **({"allOf": cases} if cases else {}),
        }


PositiveInt = Annotated[int, Rule(minimum=1)]
Count = Annotated[int, Rule(minimum=0)]
PositiveFloat = Annotated[float, Rule(exclusiveMinimum=0)]
NonNegativeFloat = Annotated[float, Rule(minimum=0)]
Fraction = Annotated[float, Rule(minimum=0, maximum=1)]
Rate = Annotated[float, Rule(minimum=0, exclusiveMaximum=1)]
Depth = Annotated[int, Rule(minimum=1, maximum=100)]
Sizes = PositiveInt | Annotated[Sequence[PositiveInt], Rule(minItems=1)]
ShortSizes = Annotated[Sequence[Annotated[PositiveInt, Rule(maximum=10)]], Rule(uniqueItems=True)]
Name = Annotated[str, Rule(minLength=1)]
Names = Annotated[list[Name], Rule(minItems=1, uniqueItems=True)]


def as_list(option: Any) -> list[Any]:
    """Return the items of an option that takes one value or several."""
    return list(option) if isinstance(option, list | tuple) else [option]


@dataclasses.dataclass(frozen=True)
class Option:
    """One keyword-only parameter, as a user sees it."""

    annotation: Any
    default: Any
    description: str

    @property
    def required(self) -> bool:
        """Whether the option has no default."""
        return self.default is inspect.Parameter.empty


@functools.cache
def options_of(component: Callable[..., Any]) -> dict[str, Option]:
    """Return the keyword-only parameters of a class or function, with their descriptions."""
    described = _described_arguments(component)
    return {
        name: Option(parameter.annotation, parameter.default, described.get(name, ""))
        for name, parameter in inspect.signature(component, eval_str=True).parameters.items()
        if parameter.kind is parameter.KEYWORD_ONLY
    }


def signature_in(registry: Registry, name: str) -> dict[str, Any]:
    """Return a registry entry's signature, if possible without importing the entry."""
    return registry.stored.get(name) or signature_of(registry[name])


def signature_of(component: Callable[..., Any]) -> dict[str, Any]:
    """Return as plain JSON a component's options, bases, and the classes of its positionals."""
    options = options_of(component)
    positional = [
        {
            "classes": [kind.__name__ for kind in typing.get_args(p.annotation) or [p.annotation]],
            "bases": _base_names((typing.get_args(p.annotation) or [p.annotation])[0]),
            "required": p.default is p.empty and p.kind is not p.VAR_POSITIONAL,
            "repeats": p.kind is p.VAR_POSITIONAL,
        }
        for p in inspect.signature(component, eval_str=True).parameters.values()
        if p.kind is not p.KEYWORD_ONLY and isinstance(component, type)
    ]
    return {
        "module": component.__module__,
        "bases": _base_names(component),
        "positional": positional,
        # A stored config spells these out, and so outlives a change of default.
        "defaults": {name: opt.default for name, opt in options.items() if not opt.required},
        "schema": schema_of(component),
    }


def _base_names(kind: Any) -> list[str]:
    return [base.__name__ for base in getattr(kind, "__mro__", [])]


def summary_of(component: Callable[..., Any]) -> str:
    """Return a component's docstring without its `Args` section."""
    return (inspect.getdoc(component) or "").partition("\nArgs:\n")[0].strip()


def schema_of(component: Callable[..., Any]) -> Schema:
    """Return the JSON Schema of a mapping of `component`'s options."""
    properties = {}
    for name, option in options_of(component).items():
        properties[name] = schema_of_type(option.annotation)
        if option.description:
            properties[name]["description"] = option.description
        if isinstance(option.default, (*_JSON_TYPES, tuple)):
            properties[name]["default"] = option.default
    return {
        "type": "object",
        "properties": properties,
        "required": [name for name, option in options_of(component).items() if option.required],
        "additionalProperties": False,
    }


def with_options_of(
    foreign: Callable[..., Any], build: Callable[..., Any], *, without: set[str]
) -> Callable[..., Any]:
    """Wrap `build` so that it shows the options of another library's class, less `without`."""
    # Some names of annotations are imported only for type checkers.
    scope = vars(collections.abc) | vars(sys.modules[foreign.__module__])
    parameters = inspect.signature(foreign, globals=scope, eval_str=True).parameters.values()
    adapter: Any = functools.partial(build)
    adapter.__module__ = getattr(build, "func", build).__module__
    adapter.__doc__ = f"`{foreign.__module__}.{foreign.__name__}`"
    adapter.__signature__ = inspect.Signature(
        [p.replace(kind=p.KEYWORD_ONLY) for p in parameters if p.name not in without]
    )
    return typing.cast(Callable[..., Any], adapter)


def _described_arguments(component: Callable[..., Any]) -> dict[str, str]:
    """Return each argument's text from the `Args` sections of a component and its bases."""
    described = {}
    for owner in reversed(getattr(component, "__mro__", [component])):
        section = inspect.cleandoc(owner.__doc__ or "").partition("\nArgs:\n")[2]
        for name, text in re.findall(r"^ {4}(\w+): (.*(?:\n {8}.*)*)", section, re.MULTILINE):
            described[name] = " ".join(text.split())
    return described


def schema_of_type(annotation: Any) -> Schema:
    """Return the JSON Schema of a type annotation. It is empty if JSON cannot spell the type."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is Annotated:
        schema = schema_of_type(arguments[0])
        for rule in arguments[1:]:
            schema |= rule.keywords()
        return schema
    if origin in (types.UnionType, typing.Union):
        branches = [schema for schema in map(schema_of_type, arguments) if schema]
        return branches[0] if len(branches) == 1 else {"anyOf": branches}
    if origin is Literal:
        return {"type": _JSON_TYPES[type(arguments[0])], "enum": list(arguments)}
    if origin is tuple and arguments[-1] is not Ellipsis:
        size = {"minItems": len(arguments), "maxItems": len(arguments)}
        return {"type": "array", "items": schema_of_type(arguments[0]), **size}
    if origin is dict:
        return {"type": "object", "additionalProperties": schema_of_type(arguments[1]) or True}
    if isinstance(origin, type) and issubclass(list, origin):
        return {"type": "array", "items": schema_of_type(arguments[0])}
    if annotation is Path:
        return {"type": "string", "minLength": 1, "format": "path"}
    if isinstance(annotation, type) and dataclasses.is_dataclass(annotation):
        return schema_of(annotation)
    return {"type": _JSON_TYPES[annotation]} if annotation in _JSON_TYPES else {}
