"""From a command line of NeuronBlocks to its project, and the files that it names."""

import logging
from argparse import Namespace
from dataclasses import replace
from pathlib import Path
from typing import Any

from learningmachine.config.description import find_model
from learningmachine.errors import UserError, listed
from learningmachine.neuronblocks.keys import Inputs, Outputs, Paths, Project, Training
from learningmachine.neuronblocks.reading import Source

log = logging.getLogger(__name__)

_NO_VECTORS = "none"
_FLAG_OF = {"pre_trained_emb": "pretrained_emb_path", "save_base_dir": "model_save_dir"}
_FLAGGED = {
    Paths: list(Paths.__annotations__),
    Inputs: [
        "pretrained_emb_type",
        "pretrained_emb_binary_or_text",
        "involve_all_words_in_pretrained_emb",
    ],
    Outputs: ["save_base_dir", "cache_dir"],
    Training: ["batch_size", "max_epoch"],
}


def open_project(options: Namespace) -> Project:
    """Read the config. A flag beats it, unless the flag is 0 or empty."""
    if options.unknown:
        log.warning("These are ignored, as NeuronBlocks ignores them: %s.", listed(options.unknown))
    changes: dict[type, dict[str, Any]] = {
        section: {key: value for key in keys if (value := vars(options)[_FLAG_OF.get(key, key)])}
        for section, keys in _FLAGGED.items()
    }
    if (options.pretrained_emb_path or "").lower() == _NO_VECTORS:
        changes[Paths]["pre_trained_emb"] = None
    project = Project(Source(Path(options.conf_path)), changes)
    if options.learning_rate:
        params = project.optimizer.params | {"lr": options.learning_rate}
        project.optimizer = replace(project.optimizer, params=params)
    return project


def existing(project: Project, key: str) -> Path:
    """The file that a key of `data_paths`, or its flag, names."""
    flag, given = _FLAG_OF.get(key, key), getattr(project.paths, key)
    if not given:
        raise project.fault(Paths, key, f"name the file here, or with --{flag}.")
    if not (path := Path(given).expanduser()).is_file():
        fault = (
            f"there is no file {given} in {Path.cwd()}"
            if not path.is_absolute()
            else f"there is no file {given}"
        )
        mend = f"Name it with --{flag}."
        if key == "pre_trained_emb":
            mend += f" To train without vectors, pass --{flag} {_NO_VECTORS}, or remove this key."
        raise project.fault(Paths, key, f"{fault}. {mend}")
    return path


def model_at(project: Project, given: str | None) -> Path:
    """The model that a path means. Ours stands in a folder beside where their file would."""
    name = project.outputs.model_name
    path = Path(given or Path(str(project.outputs.save_base_dir), name)).expanduser()
    meant = (
        path.parent if not path.is_dir() and (path.name == name or path.suffix == ".nb") else path
    )
    try:
        return find_model(meant)
    except UserError:
        if not path.is_file():
            raise
        raise UserError(
            f"{path}: a model of NeuronBlocks is a pickle, which is never loaded, since that can"
            " run any code. Retrain it with train.py and the same config."
        ) from None
