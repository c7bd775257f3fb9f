"""`train`, `test` and `predict`, with the files and log lines of NeuronBlocks."""

import logging
from argparse import Namespace
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext
from pathlib import Path

from learningmachine.config.config import Config
from learningmachine.config.loading import load_config
from learningmachine.config.sections import DataSection
from learningmachine.console import log_held_back, logging_to
from learningmachine.errors import UserError
from learningmachine.files import to_json
from learningmachine.neuronblocks import predictions
from learningmachine.neuronblocks.keys import Project
from learningmachine.neuronblocks.opening import existing, model_at, open_project
from learningmachine.neuronblocks.translation import metric_names, reading_of, translate
from learningmachine.pipeline.scores import Scores
from learningmachine.storage.manifest import Manifest
from learningmachine.storage.model_folder import load_model
from learningmachine.storage.outputs import check_output
from learningmachine.storage.run_folder import RunFolder, log_file
from learningmachine.training import run
from learningmachine.training.assembly import codec_for
from learningmachine.training.devices.forming import launched_rank
from learningmachine.training.preparation import check, prepare
from learningmachine.training.watchers.callbacks import Callback, Run

log = logging.getLogger(__name__)


class _ResultLines(Callback):
    """Scripts search the log for these lines."""

    def __init__(self, project: Project) -> None:
        self._project = project

    def on_validation(self, run: Run) -> None:
        log.info("Epoch %d, valid %s", run.epoch, _result_line(self._project, run.valid))


def train(options: Namespace) -> None:
    """Train, and write the predictions for the test file, or else for the validation file."""
    project = open_project(options)
    config = _config(project, options, training=True)
    scored = [k for k in ("test_data_path", "valid_data_path") if getattr(project.paths, k)]
    for key in ("train_data_path", *scored):
        existing(project, key)
    out = _prediction_file(project, options)
    if options.make_cache_only or any("@" in name for name in predictions.fields_of(project)):
        _prepare(project, config, quietly=not options.make_cache_only)
    if options.make_cache_only:
        return
    force = not options.resume and bool(options.force or options.mode == "philly")
    start = run.Start(force, options.resume, _log_path(project, options, "train"))
    model, metrics = run.train(config, start, options.devices, [_ResultLines(project)])
    if launched_rank():
        return
    with _logged(start.log, append=True):
        _keep_copy(Path(options.conf_path), RunFolder(config.output))
        if scored:
            path = existing(project, scored[0])
            predictions.write_predictions(project, model, path, config.data, out)
        log.info("test %s", _result_line(project, metrics.get("test") or metrics["valid"]))
    print(to_json(metrics, indent=2))


def test(options: Namespace) -> None:
    """Score the test file, and write its predictions."""
    project = open_project(options)
    config = _config(project, options)
    model = load_model(model_at(project, options.previous_model_path), config)
    path, out = existing(project, "test_data_path"), _prediction_file(project, options)
    with _logged(_log_path(project, options, "test")):
        line = f"test {_result_line(project, model.evaluate(path, config.data))}"
        predictions.write_predictions(project, model, path, config.data, out)
        log.info("%s", line)
    print(line)


def predict(options: Namespace) -> None:
    """Write the predictions for a file, or answer what the user types."""
    project = open_project(options)
    # Predicting needs neither the header of the labelled files nor their target.
    complete = project.inputs.file_header and project.inputs.target and project.top.loss
    config = _config(project, options) if complete else None
    model = load_model(model_at(project, options.previous_model_path), config)
    if options.predict_mode == "interactive":
        predictions.converse(project, model)
        return
    falls_back = project.paths.test_data_path and not project.paths.predict_data_path
    path = existing(project, "test_data_path" if falls_back else "predict_data_path")
    settings = config.data if config else DataSection(**reading_of(project))
    settings = settings if falls_back else predictions.layout_of(project, path, settings)
    out = _prediction_file(project, options)
    with _logged(_log_path(project, options, "predict")):
        predictions.write_predictions(project, model, path, settings, out)


def _keep_copy(conf: Path, folder: RunFolder) -> None:
    copy, content = folder.path / conf.name, conf.read_bytes()
    if not copy.exists() or folder.manifest.owns(conf.name):
        with folder.manifest.writing(conf.name) as draft:
            draft.write_bytes(content)
    elif copy.read_bytes() != content:
        log.warning("%s is not this run's, so it stays, and the config is not copied there.", copy)


def _config(project: Project, options: Namespace, *, training: bool = False) -> Config:
    document = translate(project)
    predictions.fields_of(project)
    project.source.report()
    config = document.value
    config["training"]["first_batch_checks"] = False  # its advice is about keys of ours
    if training and project.paths.pretrained_model_path:
        config["training"]["init_from"] = str(
            model_at(project, project.paths.pretrained_model_path)
        )
        del config["architecture"]
        for name, keys in config["inputs"].items():
            config["inputs"][name] = {"column": keys.get("column", name)}
    elif training and project.paths.pre_trained_emb:
        existing(project, "pre_trained_emb")
    if project.outputs.cache_dir and (project.inputs.use_cache or options.make_cache_only):
        config["data"]["cache"] = project.outputs.cache_dir
    return load_config(document, options.set)


def _prepare(project: Project, config: Config, *, quietly: bool) -> None:
    """Encode the data, which also shows whether it has the labels that fields name."""
    codec = codec_for(config)
    with log_held_back() if quietly else nullcontext():
        prepare(codec, check(codec), config.data.cache or RunFolder(config.output).cache)
    predictions.fields_of(project, codec)


def _prediction_file(project: Project, options: Namespace) -> Path:
    folder = Path(str(project.outputs.save_base_dir))
    out = Path(options.predict_output_path or folder / project.outputs.predict_output_name)
    out = out.expanduser()
    if out.is_dir():
        raise UserError(f"{out}: this is a folder. Name a file with --predict_output_path.")
    check_output(out, _inputs(project, options), flag="the output")
    return out


def _inputs(project: Project, options: Namespace) -> list[Path]:
    """The files. A model's path may be that of the run's folder, where outputs do belong."""
    named = map(Path, filter(None, (options.conf_path, *vars(project.paths).values())))
    return [path for path in named if not path.expanduser().is_dir()]


def _log_path(project: Project, options: Namespace, script: str) -> Path | None:
    folder = Path(options.log_dir or str(project.outputs.save_base_dir)).expanduser().absolute()
    if options.disable_log_file:
        return None
    path: Path = folder / vars(project.outputs)[f"{script}_log_name"]
    if not (script == "train" and Manifest(folder).owns(path.name)):
        check_output(path, _inputs(project, options), flag="the log")
    return path


@contextmanager
def _logged(path: Path | None, *, append: bool = False) -> Iterator[None]:
    with closing(log_file(path, append=append)) as handler, logging_to(handler):
        yield


def _result_line(project: Project, scores: Scores) -> str:
    """`auc: 0.712345; accuracy: 0.650000 loss: 0.612345`."""
    names = metric_names(project) or {name: name for name in scores if name != "loss"}
    shown = {theirs: scores[ours] for theirs, ours in names.items() if ours in scores}
    if project.problem == "mrc":
        shown = {f"mrc_{names[theirs]}": 100 * score for theirs, score in shown.items()}
    return "; ".join(f"{n}: {score:.6f}" for n, score in shown.items()) + (
        f" loss: {scores['loss']:.6f}" if "loss" in scores else ""
    )
