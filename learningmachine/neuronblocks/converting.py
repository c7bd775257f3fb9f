"""`convert`: write a NeuronBlocks config as one of ours."""

import json
from argparse import Namespace
from pathlib import Path
from typing import Any

from learningmachine.config.document import Document
from learningmachine.config.loading import load_config
from learningmachine.config.writing import config_text
from learningmachine.files import write_text
from learningmachine.network.network import check_wiring
from learningmachine.neuronblocks.keys import Inputs, Paths, Project
from learningmachine.neuronblocks.reading import Source
from learningmachine.neuronblocks.translation import translate
from learningmachine.pipeline.codec import Codec
from learningmachine.storage.outputs import check_output


def convert(options: Namespace) -> None:
    """Print the config, or write it to a file that does not exist yet."""
    out: Path | None = options.out
    if out:
        check_output(out, [options.conf], replace=options.force)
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
    _mark_paths(config)
    text = config_text(config, out)
    if out:
        check_output(out, map(Path, filter(None, vars(project.paths).values())))
        write_text(out, text)
    else:
        print(text, end="")


def _check(document: Document) -> None:
    """Wire the network, which needs no data, and without its vectors no file at all."""
    for entry in document.value["architecture"]:
        for key in ("vectors", "extra_words"):
            entry.pop(key, None)
    check_wiring(Codec(load_config(document)))


def _mark_paths(config: dict[str, Any]) -> None:
    """Their paths start from the working directory, and ours from the config's folder."""
    config["output"] = Path(config["output"])
    for holder in (config["data"], *config["architecture"]):
        for key in holder.keys() & {"train", "valid", "test", "predict", "vectors", "merges"}:
            holder[key] = Path(holder[key])
