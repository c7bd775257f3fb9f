"""The commands `train`, `test` and `predict` as NeuronBlocks has them, and `convert`."""

import json
import logging
from argparse import Namespace
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

from learningmachine.api.training import train as train_model
from learningmachine.config.config import Config
from learningmachine.config.description import find_model
from learningmachine.config.document import Document
from learningmachine.config.loader import load_config
from learningmachine.config.sections import DataSection
from learningmachine.config.writer import config_text
from learningmachine.console import log_file, log_held_back, logging_to
from learningmachine.dataset.dataset import prepare
from learningmachine.dataset.findings import plan_with_findings
from learningmachine.dataset.setup import check_before_reading, set_up
from learningmachine.errors import UserError, listed
from learningmachine.files import to_json, write_text
from learningmachine.fitters.callbacks import Callback, Run
from learningmachine.model.plan import plan_of
from learningmachine.model.processor import Processor
from learningmachine.model.scores import Scores
from learningmachine.network.network import check_shapes
from learningmachine.neuronblocks import predictions
from learningmachine.neuronblocks.project import Inputs, Outputs, Paths, Project, Source, Training
from learningmachine.neuronblocks.translation import metric_names, reader_settings, translate
from learningmachine.storage.manifest import Manifest
from learningmachine.storage.model_folder import load_model
from learningmachine.storage.outputs import check_output
from learningmachine.storage.run_folder import RunFolder

log = logging.getLogger(__name__)

_NO_VECTORS = "none"
_FLAG_OF = {"pre_trained_emb": "pretrained_emb_path", "save_base_dir": "model_save_dir"}
_KEYS_WITH_FLAGS = {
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
    """Read the config, and let each flag that is not 0 or empty override its key."""
    if options.unknown:
        log.warning("These are ignored, as NeuronBlocks ignores them: %s.", listed(options.unknown))
    changes: dict[type, dict[str, Any]] = {
        section: {key: value for key in keys if (value := vars(options)[_FLAG_OF.get(key, key)])}
        for section, keys in _KEYS_WITH_FLAGS.items()
    }
    if (options.pretrained_emb_path or "").lower() == _NO_VECTORS:
        changes[Paths]["pre_trained_emb"] = None
    project = Project(Source(Path(options.conf_path)), changes)
    if options.learning_rate:
        params = project.optimizer.params | {"lr": options.learning_rate}
        project.optimizer = replace(project.optimizer, params=params)
    return project


def require_file(project: Project, key: str) -> Path:
    """Return the file that a key of `data_paths`, or its flag, names. Refuse a missing file."""
    flag, filename = _FLAG_OF.get(key, key), getattr(project.paths, key)
    if not filename:
        raise project.fault(Paths, key, f"name the file here, or with --{flag}.")
    if not (path := Path(filename).expanduser()).is_file():
        folder = "" if path.is_absolute() else f" in {Path.cwd()}"
        fix = f"Name it with --{flag}."
        if key == "pre_trained_emb":
            fix += f" To train without vectors, pass --{flag} {_NO_VECTORS}, or remove this key."
        raise project.fault(Paths, key, f"there is no file {filename}{folder}. {fix}")
    return path


def locate_model(project: Project, model_path: str | None) -> Path:
    """Return the folder of the model that a path means. `DIR/model.nb` means the model in DIR."""
    name = project.outputs.model_name
    path = Path(model_path or Path(str(project.outputs.save_base_dir), name)).expanduser()
    names_a_pickle = not path.is_dir() and (path.name == name or path.suffix == ".nb")
    try:
        return find_model(path.parent if names_a_pickle else path)
    except UserError:
        if not path.is_file():
            raise
        raise UserError(
            f"{path}: a model of NeuronBlocks is a pickle, which is never loaded, since that can"
            " run any code. Retrain it with train.py and the same config."
        ) from None


class _ResultLines(Callback):
    """Logs each validation's scores in NeuronBlocks' format, which users' scripts search for."""

    def __init__(self, project: Project) -> None:
        self._project = project

    def on_validation(self, run: Run) -> None:
        log.info("Epoch %d, valid %s", run.epoch, _format_scores(self._project, run.valid))


def train(options: Namespace) -> None:
    """Train, and write the predictions for the test file, or else for the validation file."""
    project = open_project(options)
    config = _load_translated(project, options, training=True)
    scored = [k for k in ("test_data_path", "valid_data_path") if getattr(project.paths, k)]
    for key in ("train_data_path", *scored):
        require_file(project, key)
    out = _prediction_file(project, options)
    if options.make_cache_only or any("@" in name for name in predictions.fields_of(project)):
        _prepare_data(project, config, quietly=not options.make_cache_only)
    if options.make_cache_only:
        return
    force = not options.resume and bool(options.force or options.mode == "philly")
    log_path = _log_path(project, options, "train")
    metrics, fit = train_model(
        config,
        force=force,
        resume=options.resume,
        devices=options.devices,
        callbacks=[_ResultLines(project)],
        log_file=log_path,
    )
    if not fit:  # of the processes of torchrun, only the first has the model
        return
    with _logging_to_file(log_path, append=True):
        _copy_config(Path(options.conf_path), RunFolder(config.output))
        if scored:
            path = require_file(project, scored[0])
            predictions.write_predictions(project, fit.model, path, config.data, out)
        # With no test file, the line has the validation scores.
        if scores := metrics.get("test") if config.data.test else metrics["valid"]:
            log.info("test %s", _format_scores(project, scores))
        else:
            log.warning(
                "There is no test score, since the training data has every row that could be"
                " scored. Name other rows with --test_data_path, or pass --set data.keep_seen=true."
            )
    print(to_json(metrics, indent=2))


def test(options: Namespace) -> None:
    """Score the test file, and write its predictions."""
    project = open_project(options)
    config = _load_translated(project, options)
    model = load_model(locate_model(project, options.previous_model_path), config)
    path, out = require_file(project, "test_data_path"), _prediction_file(project, options)
    with _logging_to_file(_log_path(project, options, "test")):
        line = f"test {_format_scores(project, model.evaluate(path, config.data))}"
        predictions.write_predictions(project, model, path, config.data, out)
        log.info("%s", line)
    print(line)


def predict(options: Namespace) -> None:
    """Write the predictions for a file, or answer what the user types."""
    project = open_project(options)
    # Predicting needs neither the header of the labelled files nor their target.
    complete = project.inputs.file_header and project.inputs.target and project.top.loss
    config = _load_translated(project, options) if complete else None
    model = load_model(locate_model(project, options.previous_model_path), config)
    if options.predict_mode == "interactive":
        predictions.predict_interactively(project, model)
        return
    falls_back = project.paths.test_data_path and not project.paths.predict_data_path
    path = require_file(project, "test_data_path" if falls_back else "predict_data_path")
    settings = config.data if config else DataSection(**reader_settings(project))
    settings = settings if falls_back else predictions.layout_of(project, path, settings)
    out = _prediction_file(project, options)
    with _logging_to_file(_log_path(project, options, "predict")):
        predictions.write_predictions(project, model, path, settings, out)


def _copy_config(conf: Path, folder: RunFolder) -> None:
    """Copy the config into the run folder, unless another file has its name there."""
    copy, content = folder.path / conf.name, conf.read_bytes()
    if not copy.exists() or folder.manifest.owns(conf.name):
        with folder.manifest.writing(conf.name) as draft:
            draft.write_bytes(content)
    elif copy.read_bytes() != content:
        log.warning("%s is not this run's, so it stays, and the config is not copied there.", copy)


def _load_translated(project: Project, options: Namespace, *, training: bool = False) -> Config:
    """Translate the project's config, report its warnings, and load the result."""
    document = translate(project)
    predictions.fields_of(project)
    project.source.report()
    config = document.value
    config["training"]["first_batch_checks"] = False  # they advise keys that NeuronBlocks lacks
    if training and project.paths.pretrained_model_path:
        start_model = locate_model(project, project.paths.pretrained_model_path)
        config["training"]["init_from"] = str(start_model)
        del config["architecture"]
        for name, cfg in config["inputs"].items():
            config["inputs"][name] = {"column": cfg.get("column", name)}
    elif training and project.paths.pre_trained_emb:
        require_file(project, "pre_trained_emb")
    if project.outputs.cache_dir and (project.inputs.use_cache or options.make_cache_only):
        config["data"]["cache"] = project.outputs.cache_dir
    return load_config(document, options.set)


def _prepare_data(project: Project, config: Config, *, quietly: bool) -> None:
    """Encode the data, and check that it has the labels that `predict_fields` names."""
    plan = plan_of(config)
    check_before_reading(plan)
    with log_held_back() if quietly else nullcontext():
        plan = plan_with_findings(plan)  # as in training, which must find this cache
        data = prepare(set_up(plan), config.data.cache or RunFolder(config.output).cache)
    predictions.fields_of(project, data.processor)


def _prediction_file(project: Project, options: Namespace) -> Path:
    folder = Path(str(project.outputs.save_base_dir))
    out = Path(options.predict_output_path or folder / project.outputs.predict_output_name)
    out = out.expanduser()
    if out.is_dir():
        raise UserError(f"{out}: this is a folder. Name a file with --predict_output_path.")
    check_output(out, _input_files(project, options), flag="the output")
    return out


def _input_files(project: Project, options: Namespace) -> list[Path]:
    """Return the input files. Folders are left out, since a model's may also take the outputs."""
    named = map(Path, filter(None, (options.conf_path, *vars(project.paths).values())))
    return [path for path in named if not path.expanduser().is_dir()]


def _log_path(project: Project, options: Namespace, script: str) -> Path | None:
    folder = Path(options.log_dir or str(project.outputs.save_base_dir)).expanduser().absolute()
    if options.disable_log_file:
        return None
    path: Path = folder / vars(project.outputs)[f"{script}_log_name"]
    if not (script == "train" and Manifest(folder).owns(path.name)):
        check_output(path, _input_files(project, options), flag="the log")
    return path


@contextmanager
def _logging_to_file(path: Path | None, *, append: bool = False) -> Iterator[None]:
    with closing(log_file(path, append=append)) as handler, logging_to(handler):
        yield


def _format_scores(project: Project, scores: Scores) -> str:
    """Format scores as NeuronBlocks does: `auc: 0.712345; accuracy: 0.650000 loss: 0.612345`."""
    names = metric_names(project) or {name: name for name in scores if name != "loss"}
    shown = {name: scores[metric] for name, metric in names.items() if metric in scores}
    if project.problem == "mrc":
        shown = {f"mrc_{names[name]}": 100 * score for name, score in shown.items()}
    line = "; ".join(f"{name}: {score:.6f}" for name, score in shown.items())
    return f"{line} loss: {scores['loss']:.6f}" if "loss" in scores else line


def convert(options: Namespace) -> None:
    """Print the translated config, or write it to a new file."""
    out: Path | None = options.out
    if out:
        check_output(out, [options.conf], replace=options.force)
    project = Project(Source(options.conf), {})
    document = translate(project)
    config = json.loads(json.dumps(document.value))
    _check_network(document)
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


def _check_network(document: Document) -> None:
    """Check the translated network's shapes. Word vectors are dropped, so no file is needed."""
    for entry in document.value["architecture"]:
        for key in ("vectors", "extra_words"):
            entry.pop(key, None)
    plan = plan_of(load_config(document))
    check_shapes(plan, Processor.unfitted(plan))


def _mark_paths(config: dict[str, Any]) -> None:
    """Turn the config's paths into `Path`s, so that they are written relative to its folder."""
    config["output"] = Path(config["output"])
    for holder in (config["data"], *config["architecture"]):
        for key in holder.keys() & {"train", "valid", "test", "predict", "vectors", "merges"}:
            holder[key] = Path(holder[key])
