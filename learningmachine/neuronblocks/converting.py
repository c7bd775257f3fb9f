"""`convert`: write a NeuronBlocks config as one of ours."""

import json
import os
import re
from argparse import Namespace
from pathlib import Path
from typing import Any

from learningmachine.config.document import Document, parse_yaml
from learningmachine.config.loading import load_config
from learningmachine.errors import UserError
from learningmachine.files import to_json, write_text
from learningmachine.network.network import check_wiring
from learningmachine.neuronblocks.keys import Inputs, Paths, Project
from learningmachine.neuronblocks.reading import Source
from learningmachine.neuronblocks.translation import translate
from learningmachine.pipeline.codec import Codec

_PLAIN = re.compile(r"[\w./][\w./@-]*")
_SPREAD = ("data", "inputs", "training")


def convert(options: Namespace) -> None:
    """Print the config, or write it to a file that does not exist yet."""
    out: Path | None = options.out
    if out and out.exists() and not options.force:
        raise UserError(f"{out}: this file exists. Pass --force to replace it, or another --out.")
    if out and out.exists() and out.samefile(options.conf):
        raise UserError(f"{out}: this is the config to convert. Choose another name for --out.")
    project = Project(Source(options.conf), {})
    document = translate(project)
    config = json.loads(json.dumps(document.value))
    _check(document)
    if project.paths.predict_data_path and "predict" not in config["data"]:
        fault = "these columns differ from those of train, so give that file a header instead."
        project.source.warn(project.place(Inputs, "predict_file_header"), fault)
    if project.paths.pretrained_model_path:
        fault = "this is left out. Name a model of ours in training.init_from."
        project.source.warn(project.place(Paths, "pretrained_model_path"), fault)
    project.source.report()
    _move_paths(config, out.parent if out else Path())
    as_json = out and out.suffix.lower() == ".json"
    text = to_json(config, indent=2) + "\n" if as_json else _as_yaml(config)
    if out:
        write_text(out, text)
    else:
        print(text, end="")


def _check(document: Document) -> None:
    """Wire the network, which needs no data, and without its vectors no file at all."""
    for entry in document.value["architecture"]:
        for key in ("vectors", "extra_words"):
            entry.pop(key, None)
    check_wiring(Codec(load_config(document)))


def _move_paths(config: dict[str, Any], folder: Path) -> None:
    """Their paths start from the working directory, and ours from the config's folder."""
    holders = [config, config["data"], *config["architecture"]]
    for holder in holders:
        files = {"train", "valid", "test", "predict", "vectors", "merges"}
        for key in holder.keys() & ({"output"} if holder is config else files):
            if not os.path.isabs(os.path.expanduser(holder[key])):
                holder[key] = Path(os.path.relpath(holder[key], folder)).as_posix()


def _as_yaml(config: dict[str, Any]) -> str:
    """A line for each layer, input and setting."""
    lines = []
    for key, value in config.items():
        if key == "architecture":
            lines += [f"{key}:", *(f"  - {_inline(entry)}" for entry in value)]
        elif key in _SPREAD:
            lines += [f"{key}:", *(f"  {_inline(k)}: {_inline(v)}" for k, v in value.items())]
        else:
            lines.append(f"{key}: {_inline(value)}")
    return "\n".join(lines) + "\n"


def _inline(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_inline(k)}: {_inline(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_inline, value)) + "]"
    if isinstance(value, str) and _PLAIN.fullmatch(value) and parse_yaml(value, "").value == value:
        return value
    return json.dumps(value, ensure_ascii=False)
