"""Take a config as it is written to its full form."""

import copy
import functools
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from learningmachine.config import blends
from learningmachine.config.config import Config, Partner, Written
from learningmachine.config.document import (
    COMMAND_LINE,
    Document,
    KeyPath,
    apply_override,
    document_from,
    read_document,
)
from learningmachine.config.sections import ConfigFile, DataSection
from learningmachine.config.shorthand import check_inputs, expand_shorthand, require_a_target
from learningmachine.config.templates import apply_recipes, apply_template, complete_layers, inherit
from learningmachine.config.training_section import overlaid
from learningmachine.config.validation import validate
from learningmachine.errors import UserError, located
from learningmachine.options import Schema, options_of, schema_of, schema_of_type, signature_in
from learningmachine.registry import PROBLEMS, run_plugins

ConfigSource = str | os.PathLike[str] | Mapping[str, Any]


def load_config(source: ConfigSource | Document, overrides: Sequence[str] = ()) -> Config:
    """Read, check and complete a config. `overrides` are `key=value`, as for `--set`."""
    path = None
    if isinstance(source, Document):
        document, folder, name = source, Path(), "model"
    elif isinstance(source, Mapping):
        document, folder, name = document_from(dict(source), "config"), Path(), "model"
    elif not isinstance(source, str | os.PathLike):
        raise UserError(
            f"a config is a path or a dict, and no {type(source).__name__}. Rows go under its"
            " `data.train`."
        )
    else:
        path = Path(source)
        document, folder, name = read_document(path), path.parent, path.stem
    if not isinstance(document.value, dict):
        raise UserError(
            f"{document.where()}: a config is a mapping with the keys"
            " problem, data, inputs and target."
        )
    if "tool_version" in document.value:
        raise UserError(
            f"{document.where()}: this is a NeuronBlocks config, which only `train`, `test` and"
            " `predict` run as it is. Rewrite it with `learningmachine convert`."
        )
    # Some name a part of the full form, which the file may spell in shorthand or lack.
    expanded = [o for o in overrides if o.startswith(("inputs.", "targets."))]
    late = [o for o in overrides if o.startswith("architecture.")]
    for override in overrides:
        if override not in expanded + late:
            apply_override(document, override)
    _run_plugins(document, folder)
    expand_shorthand(document)
    for override in expanded:
        apply_override(document, override)
    expand_shorthand(document)  # an override may have set an input to null
    validate(document, schema := schema_of(ConfigFile))
    require_a_target(document)
    check_inputs(document)
    document.value.setdefault("output", f"runs/{name}")
    return replace(_completed(Written(document, folder), late, schema), path=path)


def variant_of(config: Config, member: Document, overrides: Sequence[str] = ()) -> Config:
    """The config of another model for the same task. `member` is as an item of `blend`."""
    assert config.written
    document = blends.of_member(config.written.document, member)
    for override in overrides:
        apply_override(document, override)
    validate(document, schema := schema_of(ConfigFile))
    variant = _completed(Written(document, config.written.folder), [], schema)
    earlier = variant.earlier_model or config.earlier_model
    return replace(variant, path=config.path, output=config.output, earlier_model=earlier)


def _completed(written: Written, late: list[str], schema: Schema) -> Config:
    document, folder = copy.deepcopy(written.document), written.folder
    if blends.hoist_first(document):
        validate(document, schema)
    given = copy.deepcopy(document.value) | {"changes": late}
    _complete(document, folder, late, schema)
    _fill_in(document.value)
    check_inputs(document)
    members = blends.take_members(document)
    document.value = _Anchor(document, folder).paths(document.value, schema, ())
    config = replace(Config.from_document(document), given=given, written=written)
    config = replace(config, earlier_model=config.training.init_from)
    partners = [Partner(variant_of(config, own), own.value["weight"]) for own in members]
    if partners:
        document.value["blend"] = [blends.spelt_out(*partner) for partner in partners]
    return replace(config, partners=tuple(partners))


def with_paths(document: Document) -> Document:
    """Make paths of the file names in a stored config's `data`, whose extensions still matter."""
    data = _Anchor(document, Path()).paths(
        document.value["data"], schema_of(DataSection), ("data",)
    )
    return Document(document.value | {"data": data}, document.places)


def changed_data_section(config: Config, overrides: Sequence[str]) -> DataSection:
    """A stored model's way to read files, with changes. The rest of its config is settled."""
    document = document_from({"data": config.as_json()["data"]}, config.where())
    keys = _data_keys(document, overrides, "of a trained model, only `data` can be changed.")
    with located(document.where("data")):
        return DataSection(**keys)


def reading_keys(overrides: Sequence[str]) -> dict[str, Any]:
    """The keys under `data` that some overrides set, to read a table that has no config yet."""
    refusal = "here only `data` can be set. Edit the config for the rest."
    return _data_keys(document_from({"data": {}}, COMMAND_LINE), overrides, refusal)


def _data_keys(document: Document, overrides: Sequence[str], refusal: str) -> dict[str, Any]:
    for override in overrides:
        if not override.startswith("data."):
            raise UserError(f"--set {override}: {refusal}")
        apply_override(document, override)
    validate(document, {"properties": {"data": schema_of(DataSection)}})
    return dict(with_paths(document).value["data"])


def _run_plugins(document: Document, folder: Path) -> None:
    """They come first, since the schema holds the layers that they register."""
    schema = {
        "properties": {"plugins": schema_of_type(options_of(ConfigFile)["plugins"].annotation)}
    }
    validate(document, schema)
    with located(document.where("plugins")):
        run_plugins(
            _Anchor(document, folder).paths(document.value, schema, ()).get("plugins") or []
        )


def _complete(document: Document, folder: Path, late: list[str], schema: Schema) -> None:
    """Take what the config leaves out from a template, or from the model that it starts from."""
    config, training = document.value, document.value["training"]
    optimizer_is_own = "name" in training.get("optimizer", {})
    if training.get("max_steps") or training.get("max_seconds"):
        training.setdefault("epochs", None)
    if training.get("init_from") and not config.keys() & {"architecture", "template"}:
        anchor = _Anchor(document, folder)
        inherit(document, anchor.path(training["init_from"], ("training", "init_from")))
    apply_template(document)
    for override in late:
        apply_override(document, override)
    if all(isinstance(entry, dict) for entry in config["architecture"]):  # or it is refused below
        apply_recipes(document, optimizer_is_own)
    training["optimizer"] = overlaid({}, training.get("optimizer", {}))
    for group in training.get("groups", []):
        if group.get("optimizer"):
            group["optimizer"] = overlaid(training["optimizer"], group["optimizer"])
    validate(document, schema)  # now that each layer and optimizer has its name
    complete_layers(config)


def _fill_in(config: dict[str, Any]) -> None:
    for section in ("inputs", "targets"):
        for name, cfg in config[section].items():
            config[section][name] = {"column": name, **(cfg or {})}
    for name, cfg in config["targets"].items():
        config["targets"][name] = signature_in(PROBLEMS, cfg["problem"])["defaults"] | cfg


class _Anchor:
    """Makes the schema's paths absolute: from the config's folder, or for `--set` from here."""

    def __init__(self, document: Document, folder: Path) -> None:
        self._document, self._folder = document, folder

    def path(self, value: str, at: KeyPath) -> Path:
        typed_in_shell = self._document.where(*at).startswith(COMMAND_LINE)
        folder = Path() if typed_in_shell else self._folder
        return Path(os.path.abspath(folder / os.path.expanduser(value)))

    def paths(self, value: Any, schema: Schema | bool, at: KeyPath) -> Any:
        if isinstance(schema, bool):
            return value
        parts = schema.get("anyOf", []) + [
            case["then"]
            for case in schema.get("allOf", [])
            if isinstance(value, dict) and _is_chosen(case["if"], value)
        ]
        value = functools.reduce(lambda done, part: self.paths(done, part, at), parts, value)
        if isinstance(value, str) and schema.get("format") == "path":
            return self.path(value, at)
        if isinstance(value, str) and schema.get("format") == "name-or-folder":
            return path if os.path.isdir(path := self.path(value, at)) else value
        if isinstance(value, list) and "items" in schema:
            return [self.paths(item, schema["items"], (*at, n)) for n, item in enumerate(value)]
        if isinstance(value, dict):
            known, others = schema.get("properties", {}), schema.get("additionalProperties", True)
            return {k: self.paths(v, known.get(k, others), (*at, k)) for k, v in value.items()}
        return value


def _is_chosen(condition: Schema, value: dict[str, Any]) -> bool:
    return all(value.get(key) == rule["const"] for key, rule in condition["properties"].items())
