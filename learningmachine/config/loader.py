"""Load a config: expand its shorthand, validate it, and fill in its template and defaults."""

import copy
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from learningmachine.config import blends, templates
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
from learningmachine.config.training_section import merge_optimizers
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
    # These name parts of the full form, so they wait until shorthand and template are expanded.
    column_overrides = [text for text in overrides if text.startswith(("inputs.", "targets."))]
    layer_overrides = [text for text in overrides if text.startswith("architecture.")]
    for override in overrides:
        if override not in column_overrides + layer_overrides:
            apply_override(document, override)
    _run_plugins(document, folder)
    expand_shorthand(document)
    for override in column_overrides:
        apply_override(document, override)
    expand_shorthand(document)  # an override may have set an input to null
    schema = schema_of(ConfigFile)
    validate(document, schema)
    require_a_target(document)
    check_inputs(document)
    document.value.setdefault("output", f"runs/{name}")
    config = _build_config(Written(document, folder), layer_overrides, schema)
    return replace(config, path=path, overrides=tuple(overrides))


def variant_of(config: Config, member: Document, overrides: Sequence[str] = ()) -> Config:
    """Return the config of another model for the same task, given as an item of `blend`."""
    assert config.written
    document = blends.member_document(config.written.document, member)
    for override in overrides:
        apply_override(document, override)
    schema = schema_of(ConfigFile)
    validate(document, schema)
    variant = _build_config(Written(document, config.written.folder), [], schema)
    earlier = variant.earlier_model or config.earlier_model
    variant = replace(variant, earlier_model=earlier, has_findings=config.has_findings)
    return replace(variant, path=config.path, output=config.output).with_llm_labels(
        config.llm_labels
    )


def with_template(config: Config, name: str) -> Config:
    """Return the config as if the user had named this template."""
    assert config.written
    written = copy.deepcopy(config.written)
    written.document.value["template"] = name
    named = _build_config(written, [], schema_of(ConfigFile))
    return replace(named, overrides=config.overrides, path=config.path, output=config.output)


def with_default_network(config: Config) -> Config:
    """Return the config with the default network, if it has a linear model only by default."""
    names_a_model = config.given.keys() & {"template", "architecture"}
    if not config.training.solver or names_a_model or "solver" in config.given["training"]:
        return config
    assert config.written
    written = config.written._replace(needs_network=True)
    network = _build_config(written, [], schema_of(ConfigFile))
    return replace(
        network,
        overrides=config.overrides,
        path=config.path,
        output=config.output,
        data=config.data,
    )


def _build_config(written: Written, layer_overrides: list[str], schema: Schema) -> Config:
    """Complete a validated config and the members of its blend, and freeze them."""
    document, folder = copy.deepcopy(written.document), written.folder
    if blends.hoist_first_member(document):
        validate(document, schema)
    given = copy.deepcopy(document.value) | {"changes": layer_overrides}
    _apply_defaults(document, written, layer_overrides, schema)
    _fill_in_columns_and_defaults(document.value)
    check_inputs(document)
    members = blends.pop_members(document)
    document.value = _PathResolver(document, folder).resolve_in(document.value, schema, ())
    config = replace(Config.from_document(document), given=given, written=written)
    config = replace(config, earlier_model=config.training.init_from)
    partners = [Partner(variant_of(config, member), member.value["weight"]) for member in members]
    if partners:
        document.value["blend"] = [blends.as_blend_item(*partner) for partner in partners]
    return replace(config, partners=tuple(partners))


def with_data_paths(document: Document) -> Document:
    """Return a stored config with the file names under `data` as paths, to tell their formats."""
    data = _PathResolver(document, Path()).resolve_in(
        document.value["data"], schema_of(DataSection), ("data",)
    )
    return Document(document.value | {"data": data}, document.places)


def override_data_section(config: Config, overrides: Sequence[str]) -> DataSection:
    """Return a stored model's `data` section with overrides, which may change nothing else."""
    document = document_from({"data": config.as_json()["data"]}, config.where())
    keys = _data_keys(document, overrides, "of a trained model, only `data` can be changed.")
    with located(document.where("data")):
        return DataSection(**keys)


def data_keys_from_overrides(overrides: Sequence[str]) -> dict[str, Any]:
    """Return the keys under `data` that overrides set, to read a table that has no config yet."""
    refusal = "here only `data` can be set. Edit the config for the rest."
    return _data_keys(document_from({"data": {}}, COMMAND_LINE), overrides, refusal)


def _data_keys(document: Document, overrides: Sequence[str], refusal: str) -> dict[str, Any]:
    """Apply overrides of `data`, refusing any others, and return its validated keys."""
    for override in overrides:
        if not override.startswith("data."):
            raise UserError(f"--set {override}: {refusal}")
        apply_override(document, override)
    validate(document, {"properties": {"data": schema_of(DataSection)}})
    return dict(with_data_paths(document).value["data"])


def _run_plugins(document: Document, folder: Path) -> None:
    """Run the config's plugins. This precedes validation, which needs the layers they register."""
    plugins_schema = schema_of_type(options_of(ConfigFile)["plugins"].annotation)
    schema = {"properties": {"plugins": plugins_schema}}
    validate(document, schema)
    with located(document.where("plugins")):
        config = _PathResolver(document, folder).resolve_in(document.value, schema, ())
        run_plugins(config.get("plugins") or [])


def _apply_defaults(
    document: Document, written: Written, overrides: list[str], schema: Schema
) -> None:
    """Fill in what a config leaves out, from a template or from the model that it starts from.

    `overrides` change the architecture, so they are applied once it is there.
    """
    config, training = document.value, document.value["training"]
    names_optimizer = "name" in training.get("optimizer", {})
    if training.get("max_steps") or training.get("max_seconds"):
        training.setdefault("epochs", None)
    if training.get("init_from") and not config.keys() & {"architecture", "template"}:
        resolver = _PathResolver(document, written.folder)
        model = resolver.resolve(training["init_from"], ("training", "init_from"))
        templates.inherit_from_model(document, model)
    templates.apply_template(document, needs_network=written.needs_network or bool(overrides))
    for override in overrides:
        apply_override(document, override)
    if all(isinstance(entry, dict) for entry in config["architecture"]):  # or it is refused below
        templates.apply_recipes(document, names_optimizer)
    training["optimizer"] = merge_optimizers({}, training.get("optimizer", {}))
    for group in training.get("groups", []):
        if group.get("optimizer"):
            group["optimizer"] = merge_optimizers(training["optimizer"], group["optimizer"])
    validate(document, schema)  # now that each layer and optimizer has its name
    templates.complete_layers(config)


def _fill_in_columns_and_defaults(config: dict[str, Any]) -> None:
    for section in ("inputs", "targets"):
        for name, cfg in config[section].items():
            config[section][name] = {"column": name, **(cfg or {})}
    for name, cfg in config["targets"].items():
        config["targets"][name] = signature_in(PROBLEMS, cfg["problem"])["defaults"] | cfg


class _PathResolver:
    """Makes paths absolute, from the config's folder or, for `--set`, from the current folder."""

    def __init__(self, document: Document, folder: Path) -> None:
        self._document, self._folder = document, folder

    def resolve(self, value: str, at: KeyPath) -> Path:
        typed_in_shell = self._document.where(*at).startswith(COMMAND_LINE)
        folder = Path() if typed_in_shell else self._folder
        return Path(os.path.abspath(folder / os.path.expanduser(value)))

    def resolve_in(self, value: Any, schema: Schema | bool, at: KeyPath) -> Any:
        """Return `value` with every string that the schema marks as a path made absolute."""
        if isinstance(schema, bool):
            return value
        parts = schema.get("anyOf", []) + [
            case["then"]
            for case in schema.get("allOf", [])
            if isinstance(value, dict) and _matches(case["if"], value)
        ]
        for part in parts:
            value = self.resolve_in(value, part, at)
        if isinstance(value, str) and schema.get("format") == "path":
            return self.resolve(value, at)
        if isinstance(value, str) and schema.get("format") == "name-or-folder":
            path = self.resolve(value, at)
            return path if os.path.isdir(path) else value
        if isinstance(value, list) and "items" in schema:
            items = schema["items"]
            return [self.resolve_in(item, items, (*at, n)) for n, item in enumerate(value)]
        if isinstance(value, dict):
            known, others = schema.get("properties", {}), schema.get("additionalProperties", True)
            return {k: self.resolve_in(v, known.get(k, others), (*at, k)) for k, v in value.items()}
        return value


def _matches(condition: Schema, value: dict[str, Any]) -> bool:
    """Return whether a mapping meets the `if` condition of a schema's case."""
    return all(value.get(key) == rule["const"] for key, rule in condition["properties"].items())
