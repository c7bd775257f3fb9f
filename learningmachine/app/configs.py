"""The jobs that propose, edit, check and save a config, which may not leave the app's folder."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import chdir, contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

from learningmachine.api import preparation
from learningmachine.app.folder import Folder, numbered, stem_of
from learningmachine.config.config import Config, paths_in
from learningmachine.config.document import (
    Document,
    KeyPath,
    apply_override,
    document_from,
    parse_json,
    parse_yaml,
    read_config_text,
)
from learningmachine.config.loader import load_config, with_data_paths
from learningmachine.config.writer import as_line, config_text
from learningmachine.data.tables.reader import extension_of
from learningmachine.errors import UserError, located, quoted
from learningmachine.files import to_json, write_text
from learningmachine.model.plan import plan_of
from learningmachine.permissions import as_private_as
from learningmachine.reports.page import network_drawing
from learningmachine.storage.row_sources import sources_of_training

_AUTO_SECTION = re.compile(r"^auto:.*\n?(?:[ \t]+.*\n?)*", re.MULTILINE)


def propose(
    folder: Folder,
    table: str,
    target: str,
    reading: Sequence[str] = (),
    problem: str | None = None,
    inputs: Sequence[str] = (),
    changes: Sequence[str] = (),
) -> dict[str, Any]:
    """Return the config that `init` proposes, with its reasons. `changes` are as for `--set`."""
    path = folder.inside(table)
    folder.reading(reading)
    keys, comments = preparation.propose_config(
        path, [target], problem=problem, inputs=inputs, overrides=reading
    )
    if changes:  # the comments may no longer be true
        document = document_from(keys, "config")
        for change in changes:
            apply_override(document, change)
        keys, comments = with_data_paths(document).value, {}
    file = folder.root / f"{stem_of(path)}.yaml"
    reasons = [comments.get(at) for at in (("problem",), ("inputs",), ("data", "group_by"))]
    return {
        "name": file.name,
        "text": config_text(keys, file, comments),
        "problem": keys["problem"],
        "inputs": list(keys["inputs"]),
        "reasons": [" ".join(notes) for notes in reasons if notes],
    }


def read(folder: Folder, name: str) -> str:
    """Return the text of a config's file."""
    return read_config_text(_path_of(folder, name))


def draft(folder: Folder, name: str, text: str, seconds: float | None = None) -> dict[str, Any]:
    """Check a config's text, and return its drawing and the name that it would be saved under.

    `seconds` changes the time of `auto` in the text, and 0 takes `auto` out.
    """
    path = _path_of(folder, name)
    if seconds is not None:
        text = _with_seconds(_parsed(text, name), text, seconds, is_json=path.suffix == ".json")
    with _opened_text(folder, name, text) as config:
        plans = [plan_of(member) for member in config.members]
    outlines = [
        [
            {"id": n.id, "layer": n.layer, "owner": n.owner, "inputs": n.inputs, "shape": ""}
            for n in plan.nodes
        ]
        for plan in plans
    ]
    return {
        "text": text,
        "saved_as": folder.name_of(_place_for(path, text)),
        "seconds": config.auto.seconds if config.auto else 0,
        "drawings": [network_drawing(outline) for outline in outlines if outline],
    }


def check(folder: Folder, name: str, text: str) -> dict[str, Any]:
    """Return what `check` finds in a config's data."""
    with _opened_text(folder, name, text) as config:
        if config.llm:
            asking = preparation.preview_llm(config)
            notes = [f"Training makes {asking.calls:,} calls to {asking.url}."]
            return {"findings": [], "notes": notes}
        result = preparation.check(config)
    findings = [asdict(finding) for finding in result.findings]
    for finding in findings:
        finding["cases"] = list(map(folder.shortened, finding["cases"]))
    return {"findings": findings, "notes": result.agreements}


def save(folder: Folder, name: str, text: str) -> str:
    """Save a config's text where it replaces neither a config nor a run, and return that name."""
    with _opened_text(folder, name, text) as config:
        if "output" in _parsed(text, name).value and config.output.exists():
            raise UserError(f"{config.where('output')}: this folder exists. Name a new one.")
        path = _place_for(_path_of(folder, name), text)
        with as_private_as(sources_of_training(config)):
            if not path.exists():
                write_text(path, text)
    return folder.name_of(path)


@contextmanager
def opened(folder: Folder, name: str) -> Iterator[Config]:
    """Yield the config in a file, once it is known to keep to the folder."""
    path = _path_of(folder, name)
    with _confined(folder, path, _parsed(read_config_text(path), name), path) as config:
        yield config


@contextmanager
def _opened_text(folder: Folder, name: str, text: str) -> Iterator[Config]:
    document = _parsed(text, name)
    with _confined(folder, _path_of(folder, name), document, document) as config:
        yield config


@contextmanager
def _confined(
    folder: Folder, path: Path, document: Document, source: Path | Document
) -> Iterator[Config]:
    """Load a config, and work in its folder, so that no name in it can later mean another file."""
    # Loading runs plugins, and opens the model that a config starts from.
    for at, value in _values_in(document.value):
        if at[:1] == ("plugins",) and value:
            raise UserError(
                f"{document.where('plugins')}: the app runs no plugin. Remove this key, or train"
                " with the command."
            )
        if at[-1:] == ("init_from",) and isinstance(value, str):
            with located(document.where(*at)):
                folder.inside(path.parent / os.path.expanduser(value))
    with chdir(path.parent):
        config = load_config(source)
        for member in config.members:
            _refuse_what_leaves(folder, member)
        yield config


def _refuse_what_leaves(folder: Folder, config: Config) -> None:
    for at, value in _values_in(config.document.value):
        with located(config.where(*at)):
            for path in paths_in(value):
                folder.inside(path)
    if config.training.mlflow:
        raise UserError(
            f"{config.where('training', 'mlflow')}: the app sends nothing to MLflow. Remove this"
            " key, or train with the command."
        )
    if config.llm and config.llm.url != (folder.llm and folder.llm.url):
        raise UserError(
            f"{config.where('llm', 'url')}: the app calls only the LLM that it was started with."
            f" Start it with --ask-llm {quoted(config.llm.url)}."
        )


def _values_in(value: Any, at: KeyPath = ()) -> Iterator[tuple[KeyPath, Any]]:
    """Yield each plain value in nested mappings and lists, with the keys that lead to it."""
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _values_in(item, (*at, key))
    else:
        yield at, value


def _path_of(folder: Folder, name: str) -> Path:
    path = folder.inside(name)
    if extension_of(path) not in ("yaml", "yml", "json") or not path.parent.is_dir():
        raise UserError(f"{quoted(name)}: this is no name for a config. End it in .yaml or .json.")
    return path


def _parsed(text: str, name: str) -> Document:
    return (parse_json if name.lower().endswith(".json") else parse_yaml)(text, name)


def _place_for(path: Path, text: str) -> Path:
    """Return the first name like `path` that has no run, and no file with another text."""

    def is_free(other: Path) -> bool:
        is_same = not other.is_symlink() and other.is_file() and other.read_bytes() == text.encode()
        has_a_run = os.path.lexists(other.parent / "runs" / other.stem)
        return not has_a_run and (is_same or not os.path.lexists(other))

    first = path.with_stem(re.sub(r"-\d{1,3}$", "", path.stem) or path.stem)
    first = first if first.exists() else path  # the number may be the user's own
    return path if is_free(path) else next(filter(is_free, numbered(first)))


def _with_seconds(document: Document, text: str, seconds: float, *, is_json: bool) -> str:
    """Return a config's text with another time for `auto`, and with its comments."""
    if not isinstance(keys := document.value, dict):
        return text
    earlier = keys.pop("auto", None)
    auto = (earlier if isinstance(earlier, dict) else {}) | {"seconds": seconds}
    if is_json:
        return to_json(keys | ({"auto": auto} if seconds else {}), indent=2) + "\n"
    line = f"{as_line('auto', auto)}\n" if seconds else ""
    return f"{_AUTO_SECTION.sub('', text).rstrip()}\n{line}"
