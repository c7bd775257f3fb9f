"""A NeuronBlocks config as one of ours."""

from typing import Any

from learningmachine.config.document import Document, KeyPath
from learningmachine.errors import listed, quoted, suggest
from learningmachine.neuronblocks.architecture import Architecture
from learningmachine.neuronblocks.graph import Node, entries_of, needed_by
from learningmachine.neuronblocks.objectives import add_head
from learningmachine.neuronblocks.project import Inputs, Optimizer, Paths, Project, Top, Training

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
_MOST_BAD_ROWS = 0.33
_ENDLESS = 1_000_000
_LONGEST_ANSWER = 500


def translate(project: Project) -> Document:
    """Our config. Its errors point at the lines of theirs, and its paths are as they were."""
    source, target, architecture = project.source, _target(project), Architecture(project)
    head, of_loss = add_head(project, architecture)
    nodes = needed_by(head, architecture.nodes)
    for name in architecture.unused(nodes):
        source.warn(architecture.places[name], "the output does not use this, so it is left out.")
    inputs = _inputs_read(project, architecture, nodes)
    frozen = [node for node in architecture.embeddings.frozen if node in nodes]
    for node in frozen:
        node.named_by_user = True
    entries = entries_of(nodes, inputs)
    tables = [e["id"] for e, n in zip(entries, nodes, strict=True) if n in frozen and "layer" in e]
    target |= of_loss
    config = {
        "problem": project.problem,
        "data": _data(project),
        "inputs": inputs,
        "target": target if len(target) > 1 else target["column"],
        "architecture": entries,
        "training": _training(project, tables, nodes),
    }
    if metrics := list(dict.fromkeys(metric_names(project).values())):
        config["metrics"] = metrics
    if project.inputs.positive_label is not None and project.problem == "classification":
        config |= (
            {"positive_label": project.inputs.positive_label} if {"auc", "f1"} & {*metrics} else {}
        )
    document = Document(config | {"output": project.outputs.save_base_dir}, {})
    for ours, theirs in _origins(project, nodes).items():
        document.places[ours] = source.document.place(theirs)
    return document


def metric_names(project: Project) -> dict[str, str]:
    """Our name for each of the config's metrics."""
    known, names = _METRICS[project.problem], {}
    for name in project.top.metrics or []:
        of_one_class = project.problem == "classification" and name.startswith("auc@")
        names[name] = known.get(name.lower(), name if of_one_class else "")
        if not names[name]:
            fault = f"{quoted(name)} is no metric for {project.problem}. {suggest(name, known)}"
            raise project.fault(Top, "metrics", fault)
    return names


def _origins(project: Project, nodes: list[Node]) -> dict[KeyPath, KeyPath]:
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


def _inputs_read(
    project: Project, architecture: Architecture, nodes: list[Node]
) -> dict[str, dict[str, Any]]:
    read = {source for node in nodes for source in node.inputs}
    if unread := [name for name in project.inputs.model_inputs if name not in read]:
        place = project.place(Inputs, "model_inputs")
        project.source.warn(place, f"the output does not use {listed(unread)}, which is left out.")
    return {name: own for name, own in architecture.embeddings.inputs.items() if name in read}


def _data(project: Project) -> dict[str, Any]:
    paths = project.paths
    files = {
        "train": paths.train_data_path,
        "valid": paths.valid_data_path or paths.test_data_path,
        "test": paths.test_data_path,
    }
    unlabelled = [name for name in project.columns if name not in project.inputs.target]
    if project.predict_columns in (project.columns, unlabelled):  # `columns` can say only these
        files["predict"] = paths.predict_data_path
    return {key: path for key, path in files.items() if path} | reading_of(project)


def reading_of(project: Project) -> dict[str, Any]:
    """The keys under `data` that say how to read a file."""
    cfg: dict[str, Any] = {"format": "tsv", "columns": project.columns}
    cfg |= {"skip_header": True} if project.inputs.file_with_col_header else {}
    return cfg | {"quoting": "none", "bad_rows": _MOST_BAD_ROWS}


def _target(project: Project) -> dict[str, Any]:
    columns = project.inputs.target
    if not (columns and project.inputs.file_header):
        raise project.fault(Inputs, "target", 'add the keys "file_header" and "target".')
    for column in columns:
        project.require_column("target", column)
    if project.problem != "mrc":
        if columns[1:]:
            place = project.place(Inputs, "target")
            project.source.warn(place, "only the first is learnt, as in NeuronBlocks.")
        return {"column": columns[0]} | ({"recall_bias": 0} if project.problem == "tagging" else {})
    texts = [column for column in columns if column not in _OFFSETS.values()]
    if len(texts) != 1 or len(columns) != 3:
        fault = 'for mrc, list "start_label", "end_label" and the column of the answer\'s text.'
        raise project.fault(Inputs, "target", fault)
    return {"column": texts[0], **_OFFSETS, "max_answer_length": _LONGEST_ANSWER}


def _training(project: Project, frozen: list[str], nodes: list[Node]) -> dict[str, Any]:
    theirs = project.training
    if not theirs.max_epoch:
        place = project.place(Training)
        project.source.warn(
            place, "there is no max_epoch, so training goes on until it is stopped."
        )
    training = {
        "epochs": theirs.max_epoch or _ENDLESS,
        "batch_size": theirs.batch_size,
        "optimizer": {"name": project.optimizer.name, **project.optimizer.params},
        "patience": None,
        "log_every_steps": theirs.batch_num_to_show_results,
    }
    decays = theirs.lr_decay != 1
    start = max(1, theirs.epoch_start_lr_decay)
    optional = {
        "lr_decay": decays and theirs.lr_decay,
        "minimum_lr": decays and theirs.minimum_lr,
        "epoch_start_lr_decay": decays and start > 1 and start,
        "clip_grad_norm": max(0, theirs.clip_grad_norm_max_norm),
        "validate_every_steps": theirs.steps_per_validation,
        # A flattened row is as large for a short text as for a long one.
        "eval_batch_size": any(node.layer == "Flatten" for node in nodes) and theirs.batch_size,
        "groups": [{"layers": frozen, "freeze": True}] * bool(frozen),
        "device": not theirs.use_gpu and "cpu",
    }
    return training | {key: value for key, value in optional.items() if value}
