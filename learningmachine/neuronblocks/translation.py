"""The translation of a NeuronBlocks config into a LearningMachine config."""

from typing import Any

from learningmachine.config.document import Document, KeyPath
from learningmachine.errors import listed, quoted, suggest
from learningmachine.neuronblocks.architecture import Architecture
from learningmachine.neuronblocks.graph import Node, ancestors_of, architecture_entries
from learningmachine.neuronblocks.objectives import add_head
from learningmachine.neuronblocks.project import Inputs, Optimizer, Paths, Project, Root, Training

_AVERAGED = [
    f"{average}_{rate}"
    for average in ("macro", "micro", "weighted")
    for rate in ("f1", "precision", "recall")
]
_METRICS = {
    "classification": {name: name for name in ("accuracy", "auc", "f1", *_AVERAGED)}
    | {"auc@average": "macro_auc"},
    "tagging": {"seq_tag_f1": "span_f1", "seq_tag_accuracy": "accuracy", "accuracy": "accuracy"},
    "regression": {"mse": "mse", "rmse": "rmse"},
    "mrc": {"f1": "f1", "em": "em", "mrc_f1": "f1", "mrc_em": "em"},
}
_OFFSETS = {"start_column": "start_label", "end_column": "end_label"}
_MAX_BAD_ROW_SHARE = 0.33
_ENDLESS_EPOCHS = 1_000_000
_LONGEST_ANSWER = 500


def translate(project: Project) -> Document:
    """Translate a project's config. Errors will point at the original's lines, and paths stay."""
    source, target, architecture = project.source, _translate_target(project), Architecture(project)
    head, loss_keys = add_head(project, architecture)
    nodes = ancestors_of(head, architecture.nodes)
    for name in architecture.unused(nodes):
        source.warn(architecture.places[name], "the output does not use this, so it is left out.")
    inputs = _used_inputs(project, architecture, nodes)
    frozen = [node for node in architecture.embeddings.frozen if node in nodes]
    for node in frozen:
        node.named_by_user = True
    entries = architecture_entries(nodes, inputs)
    pairs = zip(entries, nodes, strict=True)
    frozen_ids = [entry["id"] for entry, node in pairs if node in frozen and "layer" in entry]
    target |= loss_keys
    config = {
        "problem": project.problem,
        "data": _translate_data(project),
        "inputs": inputs,
        "target": target if len(target) > 1 else target["column"],
        "architecture": entries,
        "training": _translate_training(project, frozen_ids, nodes),
    }
    if metrics := list(dict.fromkeys(metric_names(project).values())):
        config["metrics"] = metrics
    needs_positive_label = project.problem == "classification" and {"auc", "f1"} & {*metrics}
    if needs_positive_label and project.inputs.positive_label is not None:
        config["positive_label"] = project.inputs.positive_label
    document = Document(config | {"output": project.outputs.save_base_dir}, {})
    for key, origin in _key_origins(project, nodes).items():
        document.places[key] = source.document.place(origin)
    return document


def metric_names(project: Project) -> dict[str, str]:
    """Map each of the config's metrics to its LearningMachine name."""
    known, names = _METRICS[project.problem], {}
    for name in project.top.metrics or []:
        is_class_auc = project.problem == "classification" and name.startswith("auc@")
        names[name] = known.get(name.lower(), name if is_class_auc else "")
        if not names[name]:
            fault = f"{quoted(name)} is no metric for {project.problem}. {suggest(name, known)}"
            raise project.fault(Root, "metrics", fault)
    return names


def _key_origins(project: Project, nodes: list[Node]) -> dict[KeyPath, KeyPath]:
    """Map each key of the translated config to the key of the original that it came from."""
    origins: dict[KeyPath, KeyPath] = {
        (): (),
        ("data",): project.place(Paths),
        ("inputs",): project.place(Inputs, "model_inputs"),
        ("target",): project.place(Inputs, "target"),
        ("metrics",): ("metrics",),
        ("positive_label",): project.place(Inputs, "positive_label"),
        ("training",): project.place(Training),
        ("training", "optimizer"): project.place(Optimizer),
        ("training", "init_from"): project.place(Paths, "pretrained_model_path"),
    }
    return origins | {("architecture", number): node.place for number, node in enumerate(nodes)}


def _used_inputs(
    project: Project, architecture: Architecture, nodes: list[Node]
) -> dict[str, dict[str, Any]]:
    """Return the inputs that the nodes read, and warn of any branch that is unused."""
    read = {source for node in nodes for source in node.inputs}
    if unread := [name for name in project.inputs.model_inputs if name not in read]:
        place = project.place(Inputs, "model_inputs")
        project.source.warn(place, f"the output does not use {listed(unread)}, which is left out.")
    return {name: cfg for name, cfg in architecture.embeddings.inputs.items() if name in read}


def _translate_data(project: Project) -> dict[str, Any]:
    paths = project.paths
    files = {
        "train": paths.train_data_path,
        "valid": paths.valid_data_path or paths.test_data_path,
        "test": paths.test_data_path,
    }
    unlabelled = [name for name in project.columns if name not in project.inputs.target]
    if project.predict_columns in (project.columns, unlabelled):  # `columns` can say only these
        files["predict"] = paths.predict_data_path
    return {key: path for key, path in files.items() if path} | reader_settings(project)


def reader_settings(project: Project) -> dict[str, Any]:
    """Return the keys under `data` that say how to read a file."""
    cfg: dict[str, Any] = {"format": "tsv", "columns": project.columns}
    if project.inputs.file_with_col_header:
        cfg["skip_header"] = True
    return cfg | {"quoting": "none", "bad_rows": _MAX_BAD_ROW_SHARE}


def _translate_target(project: Project) -> dict[str, Any]:
    columns = project.inputs.target
    if not (columns and project.inputs.file_header):
        raise project.fault(Inputs, "target", 'add the keys "file_header" and "target".')
    for column in columns:
        project.require_column("target", column)
    if project.problem != "mrc":
        if len(columns) > 1:
            place = project.place(Inputs, "target")
            project.source.warn(place, "only the first is learnt, as in NeuronBlocks.")
        return {"column": columns[0]} | ({"recall_bias": 0} if project.problem == "tagging" else {})
    texts = [column for column in columns if column not in _OFFSETS.values()]
    if len(texts) != 1 or len(columns) != 3:
        fault = 'for mrc, list "start_label", "end_label" and the column of the answer\'s text.'
        raise project.fault(Inputs, "target", fault)
    return {"column": texts[0], **_OFFSETS, "max_answer_length": _LONGEST_ANSWER}


def _translate_training(project: Project, frozen: list[str], nodes: list[Node]) -> dict[str, Any]:
    params = project.training
    if not params.max_epoch:
        warning = "there is no max_epoch, so training goes on until it is stopped."
        project.source.warn(project.place(Training), warning)
    training = {
        "epochs": params.max_epoch or _ENDLESS_EPOCHS,
        "batch_size": params.batch_size,
        "optimizer": {"name": project.optimizer.name, **project.optimizer.params},
        "patience": None,
        "log_every_steps": params.batch_num_to_show_results,
    }
    decays, start = params.lr_decay != 1, params.epoch_start_lr_decay
    flattens = any(node.layer == "Flatten" for node in nodes)
    optional = {
        "lr_decay": params.lr_decay if decays else None,
        "minimum_lr": params.minimum_lr if decays else None,
        "epoch_start_lr_decay": start if decays and start > 1 else None,
        "clip_grad_norm": max(0, params.clip_grad_norm_max_norm),
        "validate_every_steps": params.steps_per_validation,
        # A flattened row is as large for a short text as for a long one.
        "eval_batch_size": params.batch_size if flattens else None,
        "groups": [{"layers": frozen, "freeze": True}] if frozen else None,
        "device": None if params.use_gpu else "cpu",
    }
    return training | {key: value for key, value in optional.items() if value}
